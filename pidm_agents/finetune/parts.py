"""What a model from `to_sb3` has beyond Stable-Baselines3's own parts. Its file names these by this path."""

import copy
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN, Actor, SACPolicy
from torch import Tensor, nn

LIMIT = 10.0  # of a scaled input, as in VecNormalize
TRAILING = 5e-4  # the share of its way to the actor that the prior goes in an update


class ScaledInputs(BaseFeaturesExtractor):
    """Flattens and standardises observations, by fixed numbers that are saved with the weights.

    In the first layer's weights they would not do: Adam's steps would then grow with a column's units.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, observation_space: spaces.Space) -> None:
        parts = observation_space.spaces if isinstance(observation_space, spaces.Dict) else {}
        width = sum(int(get_flattened_obs_dim(part)) for part in [*parts.values()] or [observation_space])
        super().__init__(observation_space, width)
        self.keys = sorted(parts)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def flatten(self, observations: Any) -> Tensor:
        """(batch, width), in the observations' own units."""
        parts = [observations[key] for key in self.keys] or [observations]
        return torch.cat([part.reshape(len(part), -1) for part in parts], dim=1)

    def fit(self, rows: Tensor) -> None:
        """Take the scaling from flattened observations. A rare flag is not blown up, nor a constant lost."""
        mean, extent = rows.mean(0), rows.amax(0) - rows.amin(0)
        spread = torch.maximum(rows.std(0, correction=0), extent / 4)
        self.mean.copy_(mean)
        self.scale.copy_(torch.where(extent > 1e-5 * mean.abs() + 1e-8, spread, mean.abs().clamp(min=1)))

    def forward(self, observations: Any) -> Tensor:
        return ((self.flatten(observations) - self.mean) / self.scale).clamp(-LIMIT, LIMIT)


class TetheredActor(Actor):
    """SAC's actor, whose entropy is relative to a prior: its own slowly trailing copy.

    So the temperature holds it in a trust region. A critic that has seen only actions close to the actor's
    has arbitrary slopes elsewhere, and a free actor slides down them within a few hundred updates.
    """

    action_dist: Any
    log_std: Any

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.prior = copy.deepcopy(self._own()).requires_grad_(False)

    def _own(self) -> Any:
        return nn.ModuleList([self.latent_pi, self.mu, self.log_std])

    @torch.no_grad()
    def trail(self, share: float) -> None:
        """Move the prior towards the actor."""
        for old, new in zip(self.prior.parameters(), self._own().parameters(), strict=True):
            old.lerp_(new, share)

    def action_log_prob(self, obs: Any) -> tuple[Tensor, Tensor]:
        """Sampled actions and, where SAC expects their log-probability, the KL divergence from the prior."""
        if torch.is_grad_enabled():  # once an update
            self.trail(TRAILING)
        mean, log_std, _ = self.get_action_dist_params(obs)
        body, to_mean, to_log_std = self.prior
        latent = body(self.extract_features(obs, self.features_extractor))
        prior_log_std = to_log_std(latent).clamp(LOG_STD_MIN, LOG_STD_MAX)
        widening, shift = log_std - prior_log_std, (mean - to_mean(latent)) / prior_log_std.exp()
        divergence = ((2 * widening).expm1() + shift.square()) / 2 - widening
        return self.action_dist.actions_from_params(mean, log_std), divergence.sum(dim=1)


class TetheredPolicy(SACPolicy):
    """SAC's policy with a `TetheredActor`."""

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> Actor:
        return TetheredActor(**self._update_features_extractor(self.actor_kwargs, features_extractor)).to(
            self.device
        )


class PacedAdam(torch.optim.Adam):
    """Adam at a share of the rate that it is given, since SAC gives its actor and critics the same one.

    The share rises from nothing over `warmup` updates, and the count is saved with the model.
    """

    def pace(self, share: float, warmup: int) -> None:
        """Slow this optimiser down."""
        self.param_groups[0].update(share=share, warmup=warmup, taken=0)

    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[0]
        rate = group["lr"]
        if "share" in group:
            group["taken"] += 1
            group["lr"] = rate * group["share"] * min(group["taken"] / group["warmup"], 1)
        try:
            return super().step(closure)
        finally:
            group["lr"] = rate
