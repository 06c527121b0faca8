"""The methods that `Agent` and `Policy` had in release 0.1.0, for the subclasses written against it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pidm_agents.compat.parts import ReleasedTable


class ReleasedAgent(ReleasedTable):
    """What has moved to `Agent.pipeline`, `Agent.border` and `Policy.observe`. Our code uses none of it."""

    sight = property(lambda self: self.pipeline.images)
    state_space = property(lambda self: self.pipeline.state_space)

    def with_history(self: Any, table: Any) -> Any:
        return self.pipeline.with_history(table)

    def read(self: Any, observation: Any) -> tuple[Tensor, bool]:
        self.check_learned("predict")
        return self.as_rows(observation).to(self.device), self.border.read(observation)[1]

    def as_rows(self: Any, batch: Any) -> Tensor:
        seen = torch.tensor(self.border.read(batch)[0])
        seen = seen.to(self.device) if self.sight is None else self.sight(seen.to(self.device))
        return (seen if self.pipeline.geometry is None else self.pipeline.geometry(seen)).cpu()

    def recall(self: Any, rows: Tensor, state: Any, episode_start: Any) -> tuple[Tensor, Tensor, Any]:
        return ReleasedPolicy.resume(self.policy, rows, state, episode_start)

    def as_actions(self: Any, rows: Tensor, single: bool) -> np.ndarray:
        return self.border.actions(rows.numpy(force=True), single)


class ReleasedPolicy:
    """Before `FeaturePolicy` in a class's bases, it gives a policy that is written as `outputs`."""

    timed = False  # whether it carries its place, a whole number, from step to step
    sight = property(lambda self: self.images)

    def outputs(self, rows: Tensor, places: Tensor) -> Tensor:
        raise NotImplementedError

    def locate(self, rows: Tensor, expected: Tensor) -> Tensor:
        return expected

    def follow(self, rows: Tensor, carried: Tensor) -> tuple[Tensor, Tensor]:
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
            rows, memory = ReleasedPolicy.recall(self, rows, *list(named.values())[-3:])
            after = {"steps": named["steps"] + 1, "memory": memory}
        places, own = torch.zeros_like(rows[:, 0], dtype=torch.long), {}
        if getattr(self, "timed", False):
            places, own["place"] = self.follow(rows, named["place"])
        elif hasattr(self, "predictor") and named.keys() & {"place", "costs"}:  # PIDM's
            anchors, own = self.predictor.locate(self.features(rows), named)
            places = anchors[:, 0]
        elif "place" in named:
            places, own = named["place"], {"place": named["place"] + 1}
        return rows, places, tuple(part.numpy(force=True) for part in (own | after).values())

    def initial_state(self: Any, batch: int) -> dict[str, Tensor]:
        place = {"place": self.features.source.new_zeros(batch)} if self.timed else {}
        return place | super().initial_state(batch)  # type: ignore[misc]

    def decide(self, inputs: Any, state: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        if not self.timed:
            return self.outputs(inputs.rows, torch.zeros_like(inputs.rows[:, 0], dtype=torch.long)), {}
        places, carried = self.follow(inputs.rows, state["place"])
        return self.outputs(inputs.rows, places), {"place": carried}
