"""`Policy` as release 0.1.0 had it: `outputs` from rows and places, where there is now `decide`."""

from functools import cached_property
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pidm_agents.compat.overrides import accept_table, refuse_overrides

State = dict[str, Tensor]
HISTORY = {"steps", "memory", "last_actions"}


class ReleasedPolicy:
    """A base of `FeaturePolicy`. A subclass that overrides `outputs`, `locate` or `follow` acts by them."""

    sight = property(lambda self: self.images)
    _decide: Any = None  # the subclass's own `decide`, if it has given way to `outputs`

    def __init_subclass__(cls: Any, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        accept_table(cls, "read")
        released = {"outputs", "locate", "follow", "resume", "recall"}
        nearest = next(base for base in cls.__mro__ if {"decide", "step", *released} & vars(base).keys())
        if not {"decide", "step"} & vars(nearest).keys():
            refuse_overrides(cls, ReleasedPolicy, "resume", "recall", instead="override step() instead")
            if cls.decide is not _decide_by_outputs:
                cls._decide, cls.decide = cls.decide, _decide_by_outputs
            if cls.initial_state is not _with_place:
                cls._initial_state, cls.initial_state = cls.initial_state, _with_place

    @property
    def is_released(self: Any) -> bool:
        """Whether it acts by `outputs`."""
        return type(self).decide is _decide_by_outputs

    @cached_property
    def timed(self: Any) -> bool:
        """Whether it carries its place from step to step."""
        return bool(getattr(self, "_initial_state", self.initial_state)(1).keys() - HISTORY)

    def outputs(self: Any, rows: Tensor, places: Tensor) -> Tensor:
        inputs = resolve_name("pidm_agents.core.policy:Inputs")(self.features(rows), rows)
        if not _is_pidms(self):
            return (self._decide or self.decide)(inputs, {"place": places})[0]
        if not hasattr(self, "horizons") or self.settings.idm_input == "shift":
            raise TypeError("this design of PIDM needs more than rows and places; use predict() or step()")
        anchors = places[:, None] if self.timed else self.predictor.locate(inputs.features, {})[0]
        request = self.steering(inputs, self.predictor(inputs, anchors, 0), 0)
        return self.inverse.correct(self.inverse(inputs.features, request, 0), anchors)

    def locate(self: Any, rows: Tensor, expected: Tensor) -> Tensor:
        if "place" not in _predictors_state(self):
            return expected
        return self.predictor.locate(self.features(rows), {"place": expected})[0][:, 0]

    def follow(self: Any, rows: Tensor, carried: Tensor) -> tuple[Tensor, Tensor]:
        if "costs" in _predictors_state(self):
            anchors, state = self.predictor.locate(self.features(rows), {"costs": carried})
            return anchors[:, 0], state["costs"]
        places = self.locate(rows, carried)
        return places, places + 1

    def forward(self: Any, rows: Tensor, places: Tensor) -> Tensor:
        return self.actions(self.outputs(rows, places))

    def recall(
        self: Any, rows: Tensor, steps: Tensor, memory: Tensor, executed: Tensor
    ) -> tuple[Tensor, Tensor]:
        memory = self.history.advance(
            memory, self.features.present(rows), self.actions.encode(executed), steps
        )
        return torch.cat([rows, self.history.columns(memory, steps)], dim=1), memory

    def resume(self: Any, rows: Tensor, state: Any, episode_start: Any) -> tuple[Tensor, Tensor, Any]:
        """`rows` with any history's columns, their places, and the next state without its actions."""
        named, after = self.initial_state(len(rows)), {}
        going = ~np.broadcast_to(False if episode_start is None else episode_start, len(rows)).astype(bool)
        for fresh, part in zip(named.values(), state or (), strict=False):
            fresh[going] = torch.tensor(part).to(fresh).reshape(fresh.shape)[going]
        if self.history is not None:
            rows, memory = self.recall(rows, *list(named.values())[-3:])
            after = {"steps": named["steps"] + 1, "memory": memory}
        places, own = torch.zeros_like(rows[:, 0], dtype=torch.long), {}
        if self.timed:
            places, own["place"] = self.follow(rows, next(iter(named.values())))
        return rows, places, tuple(part.numpy(force=True) for part in (own | after).values())


def _is_pidms(policy: Any) -> bool:
    return any(base.__module__.startswith("pidm_agents.algorithms.pidm") for base in type(policy).__mro__)


def _predictors_state(policy: Any) -> State:
    if not _is_pidms(policy):
        return {}
    if not hasattr(policy, "horizons"):
        raise TypeError("the design 'relative' carries more than a place; use predict() or step()")
    return policy.predictor.initial_state(1)


def _with_place(self: Any, batch: int) -> State:
    state = self._initial_state(batch)
    lacking = self.timed and not state.keys() - HISTORY
    return {"place": self.features.source.new_zeros(batch)} | state if lacking else state


def _decide_by_outputs(self: Any, inputs: Any, state: State) -> tuple[Tensor, State]:
    if not self.timed:
        return self.outputs(inputs.rows, torch.zeros_like(inputs.rows[:, 0], dtype=torch.long)), {}
    name = "costs" if "costs" in state else "place"
    places, carried = self.follow(inputs.rows, state[name])
    return self.outputs(inputs.rows, places), {name: carried}
