"""`Demonstrations`: an immutable, validated sequence of episodes."""

import hashlib
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from types import MappingProxyType
from typing import Any, overload

import numpy as np

from pidm_agents.base.messages import counted
from pidm_agents.data import frames, trees
from pidm_agents.data.files import StrPath
from pidm_agents.data.trees import Tree


@dataclass(frozen=True, eq=False)
class Episode:
    """One recording of T steps. Its arrays are read-only copies; long runs of images stay on disk.

    ``actions[t]`` was taken on seeing ``observations[t]``. There are T observations, or T + 1 where
    the last action's outcome was recorded. Observations of a `Dict` or `Tuple` space are a dict or
    tuple of such arrays. `name` says where the episode came from, for error messages.
    """

    observations: Tree
    actions: np.ndarray | None = None
    rewards: np.ndarray | None = None
    terminated: bool = False
    name: str = "episode"

    def __post_init__(self) -> None:
        observations = self.observations
        if isinstance(observations, list) and observations and isinstance(observations[0], Mapping | tuple):
            observations = self._stack_steps(observations)
        object.__setattr__(self, "observations", self._freeze(observations, "observations"))
        object.__setattr__(self, "terminated", bool(self.terminated))
        for field in ("actions", "rewards"):
            if getattr(self, field) is not None:
                object.__setattr__(self, field, self._checked(getattr(self, field), field))
        counts = {len(leaf) for _, leaf in trees.leaves(self.observations)}
        if len(counts) != 1:
            raise ValueError(f"{self.name}: the parts of its observations have lengths {sorted(counts)}")
        (count,) = counts
        if self.actions is not None and count - len(self.actions) not in (0, 1):
            raise ValueError(
                f"{self.name} has {count} observations for {len(self.actions)} actions; "
                "give one observation an action, and optionally the final one"
            )
        if self.rewards is not None and count - len(self.rewards) not in (0, 1):
            raise ValueError(f"{self.name} has {len(self.rewards)} rewards for {count} observations")

    def __len__(self) -> int:
        """The number of steps: actions, or transitions where there are no actions."""
        return trees.length(self.observations) - 1 if self.actions is None else len(self.actions)

    def __reduce__(self) -> tuple[Any, ...]:
        observations = trees.map_leaves(np.asarray, self.observations)
        return Episode, (observations, self.actions, self.rewards, self.terminated, self.name)

    def _stack_steps(self, steps: list[Any]) -> Tree:
        try:
            stacked = trees.stack(steps)
        except (KeyError, ValueError) as error:
            raise ValueError(f"{self.name}: its observations differ in form from step to step") from error
        if isinstance(stacked, tuple) and all(np.ndim(part) == 1 for part in stacked):
            return np.stack(stacked, axis=1)  # rows of numbers that were written as tuples
        return stacked

    def _freeze(self, tree: Tree, what: str) -> Tree:
        if isinstance(tree, Mapping):
            return MappingProxyType({k: self._freeze(v, f"{what}[{k!r}]") for k, v in tree.items()})
        if isinstance(tree, tuple):
            return tuple(self._freeze(part, f"{what}[{i}]") for i, part in enumerate(tree))
        return self._checked(tree, what)

    def _checked(self, values: Any, what: str) -> np.ndarray:
        try:
            array = np.asarray(values)
        except ValueError as error:
            raise ValueError(f"{self.name}: its {what} differ in width from step to step") from error
        array = frames.kept(array) if frames.are_frames(array.shape, array.dtype) else array.copy()
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{self.name}: its {what} must be numbers, not {array.dtype.name} values")
        if array.ndim == 0:
            raise ValueError(
                f"{self.name}: its {what} are a single number, not one row a step; "
                "pass a list with one array an episode, as in [array]"
            )
        if array.size == 0:
            raise ValueError(f"{self.name} has no {what}; leave empty episodes out")
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            step, column = np.argwhere(~np.isfinite(array.reshape(len(array), -1)))[0]
            value = "NaN" if np.isnan(array[step].flat[column]) else "infinity"
            raise ValueError(
                f"{self.name}: {value} in its {what} at step {step}, column {column}; "
                "correct the value or leave the episode out"
            )
        array.flags.writeable = False
        return array


@dataclass(frozen=True, eq=False, repr=False)
class Demonstrations:
    """Episodes of one task. An index gives an `Episode`; a slice or a list of indices, `Demonstrations`.

    `env_id` and `task` say where they were recorded, if known, so that an agent can refuse those of
    another task. `source` says who or what played. `observation_names` has a name for each column of a flat
    observation, as a log gives them. Names that do not fit the episodes, as after their observations were
    replaced by wider ones, are dropped.
    """

    episodes: Sequence[Episode]
    env_id: str | None = None
    task: str | None = None
    source: str | None = None
    observation_names: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "episodes", tuple(self.episodes))
        if not self.episodes:
            raise ValueError("there are no episodes; demonstrations need at least one")
        if not all(isinstance(episode, Episode) for episode in self.episodes):
            raise TypeError("Demonstrations() takes Episode objects; for arrays use from_arrays()")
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
        names = self.observation_names
        if isinstance(names, str) or not all(isinstance(name, str) for name in names):
            raise TypeError(f"observation_names is a list with a name for each column, not {names!r}")
        fitting = isinstance(first.observations, np.ndarray) and first.observations[0].size == len(names)
        object.__setattr__(self, "observation_names", tuple(map(str, names)) if fitting else ())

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
    ) -> "Demonstrations":
        """Build from one array an episode. Actions and rewards may be absent."""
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
        episodes = [
            Episode(o, a, r, name=f"episode {i}")
            for i, (o, a, r) in enumerate(zip(observations, *columns, strict=True))
        ]
        demos = cls(episodes, env_id, task, source, observation_names)
        if len(demos.observation_names) != len(observation_names):
            raise ValueError(
                f"there are {len(observation_names)} observation_names for observations of shape "
                f"{_form(demos[0].observations)}; give one for each column of a flat observation"
            )
        return demos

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
        """The episodes of both, which must be of one task."""
        if self.task and other.task and self.task != other.task:
            raise ValueError(f"cannot join demonstrations of {self.task} and of {other.task}")
        source = self.source if self.source == other.source else None
        episodes = [*self.episodes, *other.episodes]
        env_id, task = self.env_id or other.env_id, self.task or other.task
        return Demonstrations(episodes, env_id, task, source, shared_names([self, other]))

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
        """Write one npz file that `load_demos` reads back. A failure leaves the old file whole."""
        from pidm_agents.data.formats.native import write_native

        write_native(self, path)


def shared_names(parts: Iterable[Demonstrations]) -> Sequence[str]:
    """The names of the observation's columns, if all the `parts` that have any agree."""
    named = list({tuple(part.observation_names): part for part in parts if part.observation_names}.items())
    for (names, part), (others, other) in pairwise(named):
        for column, (name, instead) in enumerate(zip(names, others, strict=False)):
            if name != instead and name in others:
                warnings.warn(
                    f"observation column {column} is {name!r} in {part[0].name}, but {instead!r} in "
                    f"{other[0].name}; read both in one order, by naming the columns in observations=",
                    stacklevel=3,
                )
                return ()
    return named[0][0] if len(named) == 1 else ()


def _form(observations: Tree) -> str:
    return ", ".join(f"{path}{leaf.shape[1:]}" for path, leaf in trees.leaves(observations))
