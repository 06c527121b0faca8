"""The methods that `Agent` had in release 0.1.0, for the subclasses written against it."""

from copy import copy
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pidm_agents.compat.overrides import accept_table, overridden, refuse_overrides
from pidm_agents.compat.parts import ReleasedTable


class ReleasedAgent(ReleasedTable):
    """What has moved to `Agent.pipeline`, `Agent.border` and `Policy.observe`."""

    sight = property(lambda self: self.pipeline.images)
    state_space = property(lambda self: self.pipeline.state_space)

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        accept_table(cls, "prepare", "choose_settings", "fit")

    def _honour_overrides(self: Any) -> None:
        """Have `predict` go through a subclass's `read`, `as_rows` and `as_actions`. Others pay nothing."""
        kind, instead = type(self), "override predict() instead"
        refuse_overrides(kind, ReleasedAgent, "recall", instead=instead)
        refuse_overrides(kind, ReleasedAgent, "with_history", instead="override prepare() instead")
        if self.sight is not None:
            refuse_overrides(kind, ReleasedAgent, "read", "as_rows", instead=f"with images, {instead}")
        if overridden(kind, ReleasedAgent, "read", "as_rows", "as_actions"):
            self._plain_border = self._border()
            self.border = copy(self._plain_border)
            self.border.actions = self._own_actions
            if self.sight is None:
                self.border.read = self._own_rows

    def _border(self: Any) -> Any:
        return getattr(self, "_plain_border", self.border)

    def _own_rows(self: Any, observation: Any) -> tuple[np.ndarray, bool]:
        rows, single = self.read(observation)
        geometry = self.pipeline.geometry
        return rows[:, : None if geometry is None else geometry.width].float().numpy(force=True), single

    def _own_actions(self, rows: np.ndarray, single: bool = False) -> np.ndarray:
        return self.as_actions(torch.tensor(rows), single)

    def with_history(self: Any, table: Any) -> Any:
        return self.pipeline.with_history(table)

    def read(self: Any, observation: Any) -> tuple[Tensor, bool]:
        self.check_learned("predict")
        single = self._border().read(observation)[1]
        if single:
            nested = self.observation_space.shape is None
            stack = resolve_name("pidm_agents.data.trees:stack")
            observation = stack([observation]) if nested else np.asarray(observation)[None]
        return self.as_rows(observation).to(self.device), single

    def as_rows(self: Any, batch: Any) -> Tensor:
        seen = torch.tensor(self._border().read(batch)[0])
        seen = seen.to(self.device) if self.sight is None else self.sight(seen.to(self.device))
        return (seen if self.pipeline.geometry is None else self.pipeline.geometry(seen)).cpu()

    def recall(self: Any, rows: Tensor, state: Any, episode_start: Any) -> tuple[Tensor, Tensor, Any]:
        return self.policy.resume(rows, state, episode_start)

    def as_actions(self: Any, rows: Tensor, single: bool) -> np.ndarray:
        return self._border().actions(rows.numpy(force=True), single)
