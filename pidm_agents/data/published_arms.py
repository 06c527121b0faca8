"""Readers that give published arm episodes the observations of our environments."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.episode import Episode
from pidm_agents.data.load import load_demos
from pidm_envs.arguments import check_choice
from pidm_envs.contracts import SUCCESS
from pidm_envs.extras import require

ALOHA, ROBOSUITE = "PIDM-Aloha-v0", "PIDM-Robosuite-v0"
ALOHA_KEYS = {"observation.state": "joints", "observation.images.top": "top"}
# The (x, y) in metres at which the environment draws each object where the episode's first frame shows it.
ALOHA_STARTS = {
    "transfer-cube": {"cube": (0.110, 0.543)},
    "insertion": {"peg": (0.155, 0.543), "socket": (-0.145, 0.485)},
}


def read_aloha(task: str, path: Path, sees: str = "camera", **options: Any) -> Demonstrations:
    """The recorded joints and pictures or, with ``sees="poses"``, a replay of the recorded actions."""
    check_choice("sees", sees, ["poses", "camera"])
    if sees == "poses":
        (actions,) = load_demos(path).actions
        return _with_options([_replay_aloha(task, np.asarray(actions))], options)
    demos = load_demos(path, **{"observations": list(ALOHA_KEYS), **options})
    return replace(demos, episodes=[_renamed(episode, ALOHA_KEYS) for episode in demos])


def read_robosuite(task: str, path: Path, sees: str = "poses", **options: Any) -> Demonstrations:
    """What the environment observes in each recorded state, with the actions clipped as it clips them."""
    size = {"image_size": options.pop("image_size")} if "image_size" in options else {}
    env: Any = gym.make(ROBOSUITE, task=task, sees=sees, **size).unwrapped
    with env, require("h5py", "robosuite", "Reading robosuite's episodes").File(path) as file:
        episodes = [
            Episode(
                [env.observe_state(state) for state in group["states"][:]],
                np.clip(group["actions"][:], -1, 1).astype(np.float32),
                terminated=True,
            )
            for group in file["data"].values()
        ]
    return _with_options(episodes, options)


def _replay_aloha(task: str, actions: np.ndarray) -> Episode:
    with gym.make(ALOHA, task=task).unwrapped as env:
        first, _ = env.reset(options=ALOHA_STARTS[task])
        later, rewards, _, _, infos = zip(*map(env.step, actions), strict=True)
    if not any(info[SUCCESS] for info in infos):
        raise ValueError(
            f"the person's {task} has no recorded object poses, and its actions fail when they are replayed "
            'in this simulator; use sees="camera", or the environment\'s demonstrator'
        )
    return Episode([first, *later], actions, np.array(rewards), terminated=True)


def _renamed(episode: Episode, keys: Mapping[str, str]) -> Episode:
    if not isinstance(episode.observations, Mapping):
        return episode
    return replace(episode, observations={keys.get(k, k): v for k, v in episode.observations.items()})


def _with_options(episodes: list[Episode], options: Mapping[str, Any]) -> Demonstrations:
    """`episodes`, as `load_demos` reads them from a file with `options`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "episodes.npz"
        Demonstrations(episodes).save(path)
        demos = load_demos(path, **options)
    return replace(demos, episodes=[replace(e, name=f"episode {i}") for i, e in enumerate(demos)])
