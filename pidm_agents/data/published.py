"""The published demonstration sets: where they come from, where they lie, and how to read them."""

import functools
import importlib.util
import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from importlib import resources
from pathlib import Path
from typing import Any

from pidm_agents.base.messages import unknown
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.formats import navigation
from pidm_agents.data.load import load_demos
from pidm_agents.data.published_arms import ALOHA, ROBOSUITE, read_aloha, read_robosuite
from pidm_agents.data.published_pickle import repack
from pidm_envs.extras import INSTALL


class DataNotFoundError(FileNotFoundError):
    """A published set is not on this computer."""


@dataclass(frozen=True)
class PublishedSet:
    """A file or folder of a GitHub repository at a pinned commit."""

    name: str
    path: str  # inside PIDM_DATA_DIR or the cache, or else inside `package`
    env_id: str | None  # a real robot has none
    source: str  # who or what played
    episodes: int
    licence: str
    repository: str
    commit: str
    remote_path: str  # inside the repository; empty where the set is all of it
    task: str | None = None
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)  # for `read`
    read: Callable[..., Demonstrations] = load_demos
    repack: str | None = None  # a local file with the same episodes, read instead where it exists
    pickle_keys: Mapping[str, str] = field(default_factory=dict)  # the source's keys, if it is a pickle
    package: str | None = None  # the installed library that holds it, so that nothing is downloaded

    @property
    def page(self) -> str:
        """Where a person can download it."""
        return f"https://github.com/{self.repository}/tree/{self.commit}/{self.remote_path}".rstrip("/")

    @property
    def checksums(self) -> dict[str, str]:
        """The SHA-256 of each of its files as the source serves them, by path."""
        return {p: digest for p, digest in _checksums().items() if f"{p}/".startswith(f"{self.path}/")}

    def by_hand(self) -> str:
        """How to get it without `fetch`."""
        return f"download {self.page} by hand to DIR/{self.path} and set PIDM_DATA_DIR=DIR"


@functools.cache
def _checksums() -> dict[str, str]:
    lines = resources.files("pidm_agents.data").joinpath("published.sha256").read_text("utf-8").splitlines()
    return {path: digest for digest, path in map(str.split, lines)}


_SETS = [
    *(
        PublishedSet(
            name=f"{stem}_{kind}",
            path=f"navigation/{stem}_{kind}_data",
            env_id=f"PIDM-{task}-v0",
            task=task,
            source=source,
            episodes=50,
            licence="CDLA-Permissive-2.0",
            repository="microsoft/understanding_pidm_for_imitation_learning",
            commit="3f010523c7933f8e09b5d8bfe615275bef5808f4",
            remote_path=f"datasets/{stem}_{kind}_data",
        )
        for stem, task in navigation.TASKS.items()
        for kind, source in navigation.SOURCES.items()
    ),
    *(
        PublishedSet(
            name=f"imitation_{stem}",
            path=f"public/imitation_{stem}.npz",
            env_id=env_id,
            source="published agent",
            episodes=episodes,
            licence="MIT",
            repository="HumanCompatibleAI/imitation",
            commit="e5ef18806c449ca47153b494a02471c5e2ae3a14",
            remote_path=f"tests/testdata/expert_models/{stem}_0/rollouts/final.npz",
        )
        for stem, env_id, episodes in [("cartpole", "CartPole-v1", 57), ("pendulum", "Pendulum-v1", 56)]
    ),
    PublishedSet(
        name="stable_baselines_pendulum",
        path="public/stable_baselines_pendulum.npz",
        env_id="Pendulum-v1",
        source="published agent",
        episodes=100,
        licence="MIT",
        repository="hill-a/stable-baselines",
        commit="259f27868f0d727d990f50e04da6e3a5d5367582",
        remote_path="stable_baselines/gail/dataset/expert_pendulum.npz",
    ),
    PublishedSet(
        name="mountaincar_human",
        path="public/mountaincar_human.npy",
        env_id="MountainCar-v0",
        source="human",
        episodes=20,
        licence="MIT",
        repository="reinforcement-learning-kr/lets-do-irl",
        commit="2ce7496dddf95e9e9f418817150108bd66d65407",
        remote_path="mountaincar/maxent/expert_demo/expert_demo.npy",
        # Each row holds the action that led to it, and the recordings run on past the flag at 0.5.
        options={"actions": -1, "shift_actions": 1, "end_at": (0, 0.5)},
    ),
    PublishedSet(
        name="pusht",
        path="public/pusht_cchi_v7_replay.zarr",
        repack="public/pusht.npz",
        env_id="gym_pusht:gym_pusht/PushT-v0",
        env_kwargs={"obs_type": "state"},
        source="human",
        episodes=206,
        licence="MIT",
        repository="humanoid-collective/diffusion_policy_soup",
        commit="091389f2ee9861d61bdf4b91cc4dbbe71a7adf7a",
        remote_path="data/pusht/pusht_cchi_v7_replay.zarr",
    ),
    *(
        PublishedSet(  # the first homework of Berkeley's course CS 285
            name=f"cs285_{robot.lower()}",
            path=f"public/expert_data_{robot}-v4.pkl",
            repack=f"public/cs285_{robot.lower()}.npz",
            pickle_keys={"observations": "observation", "actions": "action", "rewards": "reward"},
            env_id=f"{robot}-v4",
            source="published agent",
            episodes=2,
            licence="MIT",
            repository="berkeleydeeprlcourse/homework_fall2023",
            commit="f401a13ce9139d633c1d242c2557ae29506a7e05",
            remote_path=f"hw1/cs285/expert_data/expert_data_{robot}-v4.pkl",
        )
        for robot in ("Hopper", "Walker2d", "HalfCheetah", "Ant")
    ),
    PublishedSet(  # Rajeswaran et al. (2018), "Learning complex dexterous manipulation ..."
        name="adroit_door_human",
        path="public/door-v0_demos.pickle",
        repack="public/adroit_door_human.npz",
        pickle_keys={"observations": "observations", "actions": "actions"},
        env_id="PIDM-Door-v0",
        task="door",
        source="human",
        episodes=25,
        licence="Apache-2.0",
        repository="aravindr93/hand_dapg",
        commit="9a1de23df6574e1b94e1da742e3326eb1f61c013",
        remote_path="dapg/demonstrations/door-v0_demos.pickle",
    ),
    *(
        PublishedSet(  # Zhao et al. (2023), "Learning fine-grained bimanual manipulation ..."
            name=f"aloha_{stem}_human",
            path=f"public/aloha_sim_{stem}_human",
            read=functools.partial(read_aloha, task),
            env_id=ALOHA,
            env_kwargs={"task": task, "sees": "camera"},
            task=f"aloha-{task}",
            source="human",
            episodes=1,
            licence="Apache-2.0",
            repository="huggingface/lerobot",
            commit="b2cda12f871c89fb4a1b42424a171d52fbb4a2b4",
            remote_path=f"tests/data/lerobot/aloha_sim_{stem}_human",
        )
        for stem, task in [("transfer_cube", "transfer-cube"), ("insertion", "insertion")]
    ),
    PublishedSet(  # Zhu et al. (2020), "robosuite: a modular simulation framework and benchmark ..."
        name="robosuite_lift_human",
        package="robosuite",
        path="models/assets/demonstrations/lift/demo.hdf5",
        read=functools.partial(read_robosuite, "Lift"),
        env_id=ROBOSUITE,
        env_kwargs={"task": "Lift"},
        task="robosuite-Lift",
        source="human",
        episodes=3,
        licence="MIT",
        repository="ARISE-Initiative/robosuite",
        commit="b466a4cea93f8ecb050ef3a6716da1952e7e8f7b",
        remote_path="robosuite/models/assets/demonstrations/lift/demo.hdf5",
    ),
    PublishedSet(  # Yifan Tian's recordings of a Unitree G1, with the video of episode 1 alone
        name="g1",
        path="public/g1_lerobot",
        env_id=None,
        source="real robot",
        episodes=100,
        licence="MIT",
        repository="YifanTian07/G1-policy-train",
        commit="d1d3bb45f16a99eb3220c88b4f84f6c92d306f88",
        remote_path="",
    ),
]
PUBLISHED: Mapping[str, PublishedSet] = {entry.name: entry for entry in _SETS}


def published_set(name: str) -> PublishedSet:
    """The catalogue's entry for `name`."""
    if name not in PUBLISHED:
        raise ValueError(unknown("published set", name, PUBLISHED))
    return PUBLISHED[name]


def published_name(task: str | None, kind: str) -> str:
    """The ``"human"`` or ``"astar"`` set of a task such as ``"Maze"``, or of an environment id."""
    if kind not in navigation.SOURCES:
        raise ValueError(f"published demonstrations are {' or '.join(navigation.SOURCES)}, not {kind!r}")
    sets = [entry for entry in PUBLISHED.values() if entry.source == navigation.SOURCES[kind]]
    for entry in sets:
        if task is not None and task in (entry.task, entry.env_id, str(entry.env_id).rpartition(":")[2]):
            return entry.name
    raise ValueError(
        f"there are no published {kind} demonstrations of {task or 'this task'}, only of "
        f"{', '.join(str(entry.task or entry.env_id) for entry in sets)}; give a file, or use `pidm record`"
    )


def cache_dir() -> Path:
    """Where `fetch` keeps its downloads."""
    import pooch

    return Path(pooch.os_cache("pidm")) / "data"


def find_published(name: str) -> Path:
    """A whole set's file or folder, in its package, ``PIDM_DATA_DIR`` or the cache. It downloads nothing."""
    entry = published_set(name)
    if entry.package:
        spec = importlib.util.find_spec(entry.package)
        if spec and spec.origin and (path := Path(spec.origin).parent / entry.path).is_file():
            return path
        raise DataNotFoundError(f"{name} comes with {entry.package}; run: {INSTALL[entry.package]}")
    named = os.environ.get("PIDM_DATA_DIR")
    roots = [*([Path(named).expanduser()] if named else []), cache_dir()]
    for root in roots:
        if entry.repack and (root / entry.repack).is_file():
            return root / entry.repack
        if all((root / file).is_file() for file in entry.checksums):
            return root / entry.path
    raise DataNotFoundError(
        f"{name} is missing or incomplete in {' and '.join(map(str, roots))}; "
        f"run `pidm data fetch {name}`, or {entry.by_hand()}"
    )


def load_published(name: str, **options: Any) -> Demonstrations:
    """A published set with its known faults corrected. `options` override the set's, for `load_demos`.

    A set of an arm that takes `sees` takes it too: ``"poses"`` or ``"camera"``.
    """
    entry = published_set(name)
    path, options = find_published(name), {"env_id": entry.env_id, **entry.options, **options}
    if path.suffix in (".pickle", ".pkl"):
        with tempfile.TemporaryDirectory() as folder:
            repacked = Path(folder) / f"{name}.npz"
            repack(path, entry.checksums[entry.path], entry.pickle_keys, repacked)
            demos = load_demos(repacked, **options)
    else:
        demos = entry.read(path, **options)
    return replace(demos, task=entry.task, source=entry.source)
