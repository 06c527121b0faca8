"""The methods that `Agent` and `Policy` had in release 0.1.0, for the subclasses written against it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


class ReleasedAgent:
    """What has moved to `Agent.pipeline`, `Agent.border` and `Policy.observe`. Our code uses none of it."""

    table = property(lambda self: self.dataset)
    sight = property(lambda self: self.pipeline.images)
    state_space = property(lambda self: self.pipeline.state_space)

    def tabulate(self: Any, demos: Any) -> Any:
        return self.pipeline.tabulate(demos)

    def with_history(self: Any, table: Any) -> Any:
        return self.pipeline.with_history(table)

    def read(self: Any, observation: Any) -> tuple[Tensor, bool]:
        rows, single = self.border.read(observation)
        seen = torch.tensor(rows, device=self.device)
        return seen if self.sight is None else self.sight(seen), single

    def as_rows(self: Any, batch: Any) -> Tensor:
        return self.read(batch)[0].cpu()

    def as_actions(self: Any, rows: Tensor, single: bool) -> np.ndarray:
        return self.border.actions(rows.numpy(force=True), single)


class ReleasedPolicy:
    """Before `FeaturePolicy` in a class's bases, it gives a policy that is written as `outputs`."""

    timed = False  # whether it carries its place, a whole number, from step to step

    def outputs(self, rows: Tensor, places: Tensor) -> Tensor:
        raise NotImplementedError

    def locate(self, rows: Tensor, expected: Tensor) -> Tensor:
        return expected

    def follow(self, rows: Tensor, carried: Tensor) -> tuple[Tensor, Tensor]:
        places = self.locate(rows, carried)
        return places, places + 1

    def forward(self: Any, rows: Tensor, places: Tensor) -> Tensor:
        return self.actions(self.outputs(rows, places))

    def initial_state(self: Any, batch: int) -> dict[str, Tensor]:
        place = {"place": self.features.source.new_zeros(batch)} if self.timed else {}
        return place | super().initial_state(batch)  # type: ignore[misc]

    def decide(self, inputs: Any, state: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        if not self.timed:
            return self.outputs(inputs.rows, torch.zeros_like(inputs.rows[:, 0], dtype=torch.long)), {}
        places, carried = self.follow(inputs.rows, state["place"])
        return self.outputs(inputs.rows, places), {"place": carried}
