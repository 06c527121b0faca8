"""`Demonstrations`: an immutable, validated sequence of episodes."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

import numpy as np
from gymnasium import spaces

from pidm_agents.base.messages import counted
from pidm_agents.data import frames, native, trees
from pidm_agents.data.alignment import are_positions, column_order, key_order
from pidm_agents.data.episode import Episode
from pidm_agents.data.files import StrPath
from pidm_agents.data.trees import Tree

_NAMES = {"observations": "observation_names", "actions": "action_names"}
_OTHER_FORMATS = (".csv", ".tsv", ".txt", ".npy", ".hdf5", ".h5", ".zarr", ".parquet", ".arrow")


@dataclass(frozen=True, eq=False, repr=False)
class Demonstrations:
    """Episodes of one task. An index gives an `Episode`; a slice or a list of indices, `Demonstrations`.

    `env_id` and `task` say where they were recorded, if known, so that an agent can refuse those of
    another task. `source` says who or what played. `observation_names` and `action_names` have a name for
    each column of a flat observation and of an action, as a log gives them. Sets are joined by these names.
    Names that do not fit the episodes, as after their observations were replaced by wider ones, are dropped.
    `robot` is the name that the environment or the dataset gives its robot.
    """

    episodes: Sequence[Episode]
    env_id: str | None = None
    task: str | None = None
    source: str | None = None
    observation_names: Sequence[str] = ()
    action_names: Sequence[str] = ()
    robot: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "episodes", tuple(self.episodes))
        if not self.episodes:
            raise ValueError("there are no episodes; demonstrations need at least one")
        if not all(isinstance(episode, Episode) for episode in self.episodes):
            raise TypeError("Demonstrations() takes Episode objects; for arrays use from_arrays()")
        if self.task and Path(self.task).is_absolute():  # files get shared, so they name no folder
            object.__setattr__(self, "task", Path(self.task).name)
        first = self.episodes[0]
        acted = next((e.actions for e in self.episodes if e.actions is not None), None)
        for episode in self.episodes:
            if _form(episode.observations) != _form(first.observations):
                raise ValueError(
                    f"{episode.name} has observations of shape {_form(episode.observations)}, but "
                    f"{first.name} has {_form(first.observations)}; keep each task's episodes apart"
                )
            if acted is not None and episode.actions is not None and episode.actions[0].size != acted[0].size:
                raise ValueError(
                    f"{episode.name} has actions of width {episode.actions[0].size}, but earlier "
                    f"episodes have {acted[0].size}; keep each task's episodes apart"
                )
        for field, values in {"observation_names": first.observations, "action_names": acted}.items():
            names = getattr(self, field)
            if isinstance(names, str) or not all(isinstance(name, str) for name in names):
                raise TypeError(f"{field} is a list with a name for each column, not {names!r}")
            fits = isinstance(values, np.ndarray) and values[0].size == len(names)
            object.__setattr__(self, field, tuple(map(str, names)) if fits else ())

    @classmethod
    def from_arrays(
        cls,
        observations: Iterable[Tree],
        actions: Iterable[Any] | None = None,
        rewards: Iterable[Any] | None = None,
        *,
        env_id: str | None = None,
        task: str | None = None,
        source: str | None = None,
        observation_names: Sequence[str] = (),
        action_names: Sequence[str] = (),
    ) -> "Demonstrations":
        """Build from one array an episode. Actions and rewards may be absent.

        The columns of DataFrames are matched by name, and give the set its names.
        """
        if isinstance(observations, Mapping) or (
            isinstance(observations, np.ndarray) and observations.ndim < 3 and observations.dtype != object
        ):
            raise ValueError("give a list with one entry an episode: for a single one, observations=[array]")
        observations = list(observations)
        columns = []
        for what, values in (("actions", actions), ("rewards", rewards)):
            column = [None] * len(observations) if values is None else list(values)
            if len(column) != len(observations):
                raise ValueError(
                    f"{len(observations)} episodes of observations but {len(column)} of {what}; "
                    "give a list with one array an episode for each"
                )
            columns.append(column)
        named = [
            cls([Episode(o, a, r, name=f"episode {i}")], env_id, task, source, _headers(o), _headers(a))
            for i, (o, a, r) in enumerate(zip(observations, *columns, strict=True))
        ]
        demos = join(named)
        if {*observation_names, *action_names} <= {*demos.observation_names, *demos.action_names}:
            demos = demos.aligned(observation_names, action_names)
        return demos.named(observation_names, action_names)

    @classmethod
    def from_trajectories(cls, trajectories: Iterable[Any]) -> "Demonstrations":
        """Build from the `imitation` library's trajectory objects."""
        return cls(
            [
                Episode(
                    t.obs.unwrap() if hasattr(t.obs, "unwrap") else t.obs,  # its DictObs
                    t.acts,
                    getattr(t, "rews", None),
                    t.terminal,
                    f"episode {i}",
                )
                for i, t in enumerate(trajectories)
            ]
        )

    def __len__(self) -> int:
        return len(self.episodes)

    def __iter__(self) -> Iterator[Episode]:
        return iter(self.episodes)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> "Demonstrations": ...
    def __getitem__(self, index: Any) -> "Episode | Demonstrations":
        if isinstance(index, int | np.integer):
            return self.episodes[int(index)]
        chosen = np.arange(len(self))[index if isinstance(index, slice) else np.asarray(index)]
        return replace(self, episodes=[self.episodes[i] for i in chosen])

    def __add__(self, other: "Demonstrations") -> "Demonstrations":
        """The episodes of both, which must be of one task. Named columns take the order of this set's."""
        return join([self, other])

    def __repr__(self) -> str:
        origin = "".join(f", {part}" for part in (self.env_id, self.source) if part)
        return f"Demonstrations({counted(len(self), 'episode')}, {counted(self.steps, 'step')}{origin})"

    @property
    def steps(self) -> int:
        """The number of steps in all episodes."""
        return sum(map(len, self.episodes))

    @property
    def observations(self) -> tuple[Tree, ...]:
        """One array an episode."""
        return tuple(episode.observations for episode in self.episodes)

    @property
    def actions(self) -> tuple[np.ndarray | None, ...]:
        """One array an episode, or `None` for an episode without actions."""
        return tuple(episode.actions for episode in self.episodes)

    def sample(self, n: int, seed: int = 0) -> "Demonstrations":
        """`n` random episodes. With one seed, a larger sample starts with the smaller one."""
        if not 1 <= n <= len(self):
            raise ValueError(f"cannot take {n} of {counted(len(self), 'episode')}; ask for 1 to {len(self)}")
        return self[np.random.default_rng(seed).permutation(len(self))[:n]]

    def without_actions(self) -> "Demonstrations":
        """The same episodes as an observer would have recorded them."""
        return replace(self, episodes=[replace(episode, actions=None) for episode in self.episodes])

    def named(
        self, observation_names: Sequence[str] = (), action_names: Sequence[str] = ()
    ) -> "Demonstrations":
        """The same episodes with new names for their columns. Names that are not given stay."""
        given = {"observations": observation_names, "actions": action_names}
        changes: dict[str, Any] = {_NAMES[field]: names for field, names in given.items() if len(names)}
        demos = replace(self, **changes)
        for field, names in given.items():
            if len(names) and not getattr(demos, _NAMES[field]):
                values = next((values for values in getattr(self, field) if values is not None), None)
                found = f"no {field}" if values is None else f"{field} of shape {_form(values)}"
                raise ValueError(
                    f"there are {len(names)} {_NAMES[field]} for {found}; give one for each column"
                )
        return demos

    def aligned(
        self, observation_names: Sequence[str] = (), action_names: Sequence[str] = ()
    ) -> "Demonstrations":
        """The same episodes with their columns in the order of these names; see `column_order`.

        No column is dropped: rows of another width stay as they are, for the caller to refuse.
        """
        demos = self
        for field, wanted in {"observations": observation_names, "actions": action_names}.items():
            if len(own := getattr(self, _NAMES[field])) == len(wanted):
                demos = demos._reordered(field, column_order(own, wanted, f"the {field} of {self[0].name}"))
        return demos

    def aligned_to(self, observation_space: spaces.Space) -> "Demonstrations":
        """The same episodes with flat, named observations in the order of a `Dict` space's keys."""
        what = f"the observations of {self[0].name}"
        return self._reordered("observations", key_order(self.observation_names, observation_space, what))

    def _reordered(self, field: str, order: np.ndarray | None) -> "Demonstrations":
        if order is None:
            return self

        def reorder(episode: Episode) -> Episode:
            if (values := getattr(episode, field)) is None:
                return episode
            return replace(
                episode, **{field: values.reshape(len(values), -1)[:, order].reshape(values.shape)}
            )

        names: dict[str, Any] = {_NAMES[field]: [getattr(self, _NAMES[field])[column] for column in order]}
        return replace(self, episodes=[reorder(episode) for episode in self], **names)

    def digest(self) -> str:
        """A SHA-256 of the observations and actions, in order."""
        digest = hashlib.sha256()
        for episode in self.episodes:
            arrays = (episode.observations, () if episode.actions is None else episode.actions)
            for path, leaf in trees.leaves(arrays):
                digest.update(f"{path}{leaf.dtype.str}{leaf.shape}".encode())
                for piece in frames.pieces(leaf):
                    digest.update(piece.data)
        return digest.hexdigest()

    def save(self, path: StrPath) -> None:
        """Write one npz file that `load_demos` reads back. It replaces only an earlier file of this kind."""
        if (suffix := Path(path).suffix.lower()) in _OTHER_FORMATS:
            raise ValueError(
                f"save() writes npz, but {path} ends in {suffix}; end the name in .npz, "
                "or write other formats with pidm_agents.data.save.save_demos"
            )
        native.write(path, self.episodes, self.metadata)

    @property
    def metadata(self) -> dict[str, Any]:
        """Every field but the episodes, as our files store them."""
        return {field: getattr(self, field) for field in native.METADATA}


def join(sets: Sequence[Demonstrations]) -> Demonstrations:
    """The episodes of all `sets`, which must be of one task, with named columns in the order of the first."""
    if not sets:
        raise ValueError("there are no episodes; demonstrations need at least one")
    tasks = list(dict.fromkeys(part.task for part in sets if part.task))
    if len(tasks) > 1:
        raise ValueError(f"cannot join demonstrations of {tasks[0]} and of {tasks[1]}")
    episodes: list[Episode] = []
    names: dict[str, Sequence[str]] = dict.fromkeys(_NAMES.values(), ())
    for part in sets:
        episodes += (aligned := part.aligned(**names)).episodes
        for field, known in names.items():
            own = getattr(aligned, field)
            if not known or (own and are_positions(known) and not are_positions(own)):
                names[field] = own
    env_id = next((part.env_id for part in sets if part.env_id), None)
    source = sets[0].source if len({part.source for part in sets}) == 1 else None
    robots = {part.robot for part in sets if part.robot}
    robot = robots.pop() if len(robots) == 1 else None
    return Demonstrations(episodes, env_id, next(iter(tasks), None), source, robot=robot, **names)


def _headers(table: Any) -> list[str]:
    """The names of a DataFrame's columns. Arrays have none."""
    return [str(name) for name in getattr(table, "columns", ())]


def _form(observations: Tree) -> str:
    return ", ".join(f"{path}{leaf.shape[1:]}" for path, leaf in trees.leaves(observations))
