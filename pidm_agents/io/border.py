"""Stable-Baselines3's ``predict`` around a policy's step, for agents and for exported files alike.

Inside, a state is a dict of named arrays. Outside, it is their tuple, which ends with any `LAST_ACTIONS`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from pidm_agents.data.spaces import categories, check_ids, row_width
from pidm_agents.io.dropped_state import DroppedStateCheck
from pidm_agents.io.masks import check_allowed, read_masks
from pidm_agents.io.observations import ObservationReader
from pidm_agents.io.ranges import Ranges

LAST_ACTIONS = "last_actions"  # the part of a state that a caller replaces, after executing other actions
NO_ACTION = -(2**62)  # stands there before the first step, unless `STEPS` tells. float32 and int64 hold it
STEPS = "steps"  # a history's count
ALARMS = "alarms"  # has a number for each of a policy's reasons to hold still
ACTION_MASKS = "action_masks"  # joins a state for one step
Arrays = dict[str, np.ndarray]
Carried = tuple[np.ndarray, ...] | None
Step = Callable[[np.ndarray, Arrays], tuple[np.ndarray, Arrays]]  # a `Policy`'s, on NumPy's arrays


class Border:
    """Checks and converts the arguments and results of ``predict``, to and from a policy's rows.

    `names` are as for `ObservationReader`, and `ranges` are those of `Guard.ranges`.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        names: Sequence[str] = (),
        ranges: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        origin = np.zeros(row_width(observation_space)) + (ranges or {}).get("origin", 0)
        self.read, self.action_space = ObservationReader(observation_space, names, origin), action_space
        self.ranges = None if ranges is None else Ranges(ranges, origin)
        self.dropped_state = DroppedStateCheck()
        self.bounds = None  # to clip to again, as float32 may round them outwards
        if isinstance(action_space, spaces.Box) and action_space.dtype == np.float64:
            self.bounds = action_space.low, action_space.high

    def predict(
        self,
        initial_state: Callable[[int], Arrays],
        step: Step,
        observation: Any,
        state: Carried,
        episode_start: np.ndarray | bool | None,
        action_masks: Any = None,
        sample: Step | None = None,
    ) -> tuple[np.ndarray, Carried]:
        """One `step`, or one `sample` if that is given, for an observation or a batch."""
        rows, single = self.read(observation)
        given = initial = initial_state(len(rows))
        if not len(rows):
            nothing = np.empty((0, row_width(self.action_space)))
            return self.actions(nothing), self._carried(
                initial | {LAST_ACTIONS: self.actions(nothing)}, initial
            )
        if self.ranges is not None:
            self.ranges.check(rows)
        starts = bool(initial and episode_start is not None and np.asarray(episode_start).all())
        if initial and state is not None and not starts:
            self._check(given := resume(initial, state, episode_start), initial)
        masks = {}
        if action_masks is not None:
            masks[ACTION_MASKS] = read_masks(self.action_space, action_masks, len(rows))

        def advance(function: Step, before: Arrays) -> tuple[np.ndarray, Arrays]:
            chosen, after = function(rows, before | masks if masks else before)
            return chosen, after | {LAST_ACTIONS: self.actions(chosen)} if initial else after

        chosen, after = advance(sample or step, given)
        if not math.isfinite(np.vdot(chosen, chosen)):  # in a third of the time of np.isfinite
            raise ValueError(f"the observations hold {np.abs(rows).max():g}, too large to give any action")
        if masks:
            check_allowed(self.action_space, masks[ACTION_MASKS], chosen)
        if initial and state is None and not starts:
            self.dropped_state.note(
                lambda kept: advance(step, resume(initial, self._carried(kept, initial) or (), None)),
                *advance(step, given) if sample else (chosen, after),
            )
        elif initial:
            self.dropped_state.reset()
        return self.actions(chosen, single), self._carried(after, initial)

    @staticmethod
    def _carried(state: Arrays, initial: Arrays) -> Carried:
        return tuple(state[name] for name in in_order(initial)) if initial else None

    def _check(self, state: Arrays, initial: Arrays) -> None:
        """Refuse last actions that are NaN or no ids. A policy would remember them, and never act again."""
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
        if self.bounds is not None:  # a target that is further out is on its way from the present pose
            clipped = actions.clip(*self.bounds)
            actions = np.where(np.abs(clipped - actions) <= 1e-6 * np.abs(clipped), clipped, actions)
        return actions[0, ...] if single else actions


def in_order(state: Mapping[str, Any]) -> list[str]:
    """The names of a state's parts, in the order of its tuple."""
    return sorted(state, key=LAST_ACTIONS.__eq__)


def resume(initial: Arrays, state: tuple[np.ndarray, ...], episode_start: np.ndarray | bool | None) -> Arrays:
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
