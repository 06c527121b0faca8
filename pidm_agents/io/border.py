"""Stable-Baselines3's ``predict`` around a policy's step, for agents and for exported files alike.

Inside, a state is a dict of named arrays. Outside, it is their tuple, which ends with any `LAST_ACTIONS`.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from pidm_agents.data.spaces import categories, check_ids, row_width
from pidm_agents.io.masks import check_allowed, read_masks
from pidm_agents.io.observations import ObservationReader
from pidm_agents.io.ranges import Ranges

LAST_ACTIONS = "last_actions"  # the part of a state that a caller replaces, after executing other actions
NO_ACTION = -(2**62)  # stands there before the first step, unless `STEPS` tells. float32 and int64 hold it
STEPS = "steps"  # a history's count
ACTION_MASKS = "action_masks"  # joins a state for one step
Arrays = dict[str, np.ndarray]
Carried = tuple[np.ndarray, ...] | None


class Border:
    """Between the values of two spaces and a policy's rows."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self.read, self.action_space = ObservationReader(observation_space), action_space
        self.ranges: Ranges | None = None
        self.bounds = None  # to clip to again, as float32 may round them outwards
        if isinstance(action_space, spaces.Box) and action_space.dtype != np.float32:
            self.bounds = action_space.low, action_space.high

    def predict(
        self,
        initial_state: Callable[[int], Arrays],
        step: Callable[[np.ndarray, Arrays], tuple[np.ndarray, Arrays]],
        observation: Any,
        state: Carried,
        episode_start: np.ndarray | None,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, Carried]:
        """One `step` for an observation or a batch. The two functions are a `Policy`'s, on NumPy's arrays."""
        rows, single = self.read(observation)
        given = before = initial_state(len(rows))
        if not len(rows):
            return self._answer(np.empty((0, row_width(self.action_space))), dict(before), before, single)
        if before and state is not None:
            self._check(given := resume(before, state, episode_start), before)
        if action_masks is not None:
            given = given | {ACTION_MASKS: read_masks(self.action_space, action_masks, len(rows))}
        possible = self.ranges is None or self.ranges.check(rows)
        chosen, after = step(rows, given)
        if not (possible or np.isfinite(chosen).all()):
            raise ValueError(f"the observations hold {np.abs(rows).max():g}, too large to give any action")
        if action_masks is not None:
            check_allowed(self.action_space, given[ACTION_MASKS], chosen)
        return self._answer(chosen, after, before, single)

    def _answer(self, chosen: np.ndarray, after: Arrays, before: Arrays, single: bool) -> tuple[Any, Carried]:
        if not before:
            return self.actions(chosen, single), None
        after[LAST_ACTIONS] = self.actions(chosen)
        return self.actions(chosen, single), tuple(after[name] for name in in_order(before))

    def _check(self, state: Arrays, initial: Arrays) -> None:
        """Refuse last actions that are none. A policy would remember them, and never act again."""
        if (last := state.get(LAST_ACTIONS)) is None:
            return
        what = "the last actions in state"
        if not np.isfinite(last).all():
            raise ValueError(
                f"{what} hold NaN or infinity; put the executed ones there, or set episode_start"
            )
        if not isinstance(self.action_space, spaces.Box):
            first, count = categories(self.action_space)
            rows, fresh = (part.reshape(len(last), -1) for part in (last, initial[LAST_ACTIONS]))
            check_ids(np.where(rows == fresh, first, rows), first, count, what)

    def actions(self, rows: np.ndarray, single: bool = False) -> np.ndarray:
        """Action rows as a new array in the shape and dtype of the action space."""
        space = self.action_space
        actions = rows.astype(space.dtype).reshape(len(rows), *space.shape or ())
        if self.bounds is not None:
            actions = actions.clip(*self.bounds)
        return actions[0, ...] if single else actions


def in_order(state: Mapping[str, Any]) -> list[str]:
    """The names of a state's parts, as its tuple has them."""
    return sorted(state, key=LAST_ACTIONS.__eq__)


def resume(initial: Arrays, state: tuple[np.ndarray, ...], episode_start: np.ndarray | None) -> Arrays:
    """A copy of `state` by name, with the `initial` one for the episodes that start."""
    if len(state) != len(initial):
        raise ValueError(f"state must hold {', '.join(in_order(initial))}; pass the one that predict() gave")
    resumed = {}
    for name, given in zip(in_order(initial), state, strict=True):
        fresh = initial[name]
        # As floats, so that a NaN among whole-number actions is still one.
        part = np.array(given, dtype=np.float32 if name == LAST_ACTIONS else fresh.dtype)
        if part.size != fresh.size:
            raise ValueError(
                f"state is of {len(state[0])} episodes, but there are {len(fresh)} observations"
                if len(state[0]) != len(fresh)
                else f"the state's {name} must have the shape {fresh.shape}, not {part.shape}"
            )
        resumed[name] = part.reshape(fresh.shape)
        if episode_start is not None:
            starts = np.broadcast_to(np.ravel(episode_start), len(fresh)).astype(bool)
            resumed[name][starts] = fresh[starts]
    return resumed
