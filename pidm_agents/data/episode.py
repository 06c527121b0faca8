"""`Episode`: one validated, read-only recording."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np

from pidm_agents.data import frames, trees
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


def take_steps(
    observations: Tree, actions: Any, rewards: Any, steps: slice, observed: slice | None = None
) -> tuple[Tree, Any, Any]:
    """Some `steps` of arrays that may be `None`. `observed` is the observations' rows, if they differ."""
    return (
        trees.take(observations, observed or steps),
        None if actions is None else actions[steps],
        None if rewards is None else rewards[steps],
    )


def sliced(episode: Episode, steps: slice, observed: slice | None = None, **changes: Any) -> Episode:
    """An episode with only some of its steps, as in `take_steps`, and with `changes` to its other fields."""
    seen, taken, rewards = take_steps(episode.observations, episode.actions, episode.rewards, steps, observed)
    return replace(episode, **{"observations": seen, "actions": taken, "rewards": rewards, **changes})
