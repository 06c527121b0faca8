"""The smaller things of release 0.1.0 that an agent written against it may use. Our code uses none."""

from typing import Any

import torch
from torch import Tensor

PAPER_DESIGN = {
    "detours": False,
    "steering": "full",
    "steering_gain": 1,
    "residual": False,
    "limit_future": False,
    "idm_input": "state+future",
    "train_on": "true",
}


class ReleasedTable:
    table = property(lambda self: self.dataset, lambda self, table: setattr(self, "dataset", table))


class ReleasedFeatures:
    pictured = property(lambda self: self.is_component)
    of_present = property(lambda self: torch.arange(self.width, device=self.scale.device) < len(self.source))

    def jitter(self: Any, features: Tensor, settings: Any) -> Tensor:
        return self.noise(settings)(features)


class ReleasedSight:
    pictured = property(lambda self: self.is_component)
    views = property(lambda self: self.thumbnails)

    def states(self: Any, batch: Any) -> Any:
        def see(camera: Any, frames: Any, what: str) -> Any:
            return camera(camera.embed(torch.cat(list(camera.pieces(frames, what))))).numpy(force=True)

        return self._map(see, batch, "the observations")


def follow_schedule(optimizer: torch.optim.Optimizer, settings: Any, updates: int) -> None:
    """Have `optimizer` set its rate, and clip its gradients, before each of `updates` steps."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    steps, first = iter(range(updates)), settings.learning_rate

    def before_step(*_: Any) -> None:
        progress = min(next(steps) / (updates * settings.decay_fraction), 1)
        for group in optimizer.param_groups:
            group["lr"] = first + progress * (settings.final_learning_rate - first)
        if settings.max_grad_norm:
            torch.nn.utils.clip_grad_norm_(parameters, settings.max_grad_norm)

    optimizer.register_step_pre_hook(before_step)
