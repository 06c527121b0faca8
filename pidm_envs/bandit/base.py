"""What the single and the batched bandit share: options, spaces and the task's contract."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from pidm_envs.arguments import check_amount, check_integer
from pidm_envs.bandit.expert import BanditExpert
from pidm_envs.contracts import Expert

MAX_ARMS = 1_000
MAX_HORIZON = 1_000_000


class BanditBase:
    """A bandit with one correct arm an episode.

    The observation is the last arm, one-hot, then its feedback: +1 for the correct arm and -1 for another,
    flipped with probability `eps_obs`. It is all zeros at reset. The reward is 1 for the correct arm and is
    only for scoring. `eps_exp` is how often the expert slips; the environment itself never changes a pull.
    """

    task = "bandit"

    def _configure(
        self,
        render_mode: None = None,
        arms: int = 5,
        eps_obs: float = 0.3,
        eps_exp: float = 0.2,
        horizon: int = 2000,
    ) -> None:
        if render_mode is not None:  # A TypeError, which makes SB3's make_vec_env try again without it.
            raise TypeError(f"the bandit has nothing to draw; leave out render_mode={render_mode!r}")
        self.arms = check_integer("arms", arms, 2, MAX_ARMS)
        check_amount("eps_obs", eps_obs, 1)
        check_amount("eps_exp", eps_exp, 1)
        self.eps_obs, self.eps_exp = float(eps_obs), float(eps_exp)
        self.horizon = check_integer("horizon", horizon, 1, MAX_HORIZON)

    @property
    def experts(self) -> Mapping[str, Callable[[], Expert]]:
        """Factories of the built-in demonstrators."""
        return {"expert": partial(BanditExpert, self.arms, self.eps_exp)}

    def _make_spaces(self) -> tuple[spaces.Box, spaces.Discrete]:
        """The observation and action spaces of one environment."""
        low = np.array([0] * self.arms + [-1], dtype=np.float32)
        return spaces.Box(low, np.ones_like(low), dtype=np.float32), spaces.Discrete(self.arms)

    def _read_context(self, options: Mapping[str, Any] | None, *shapes: tuple[int, ...]) -> np.ndarray | None:
        """The correct arms that the reset options ask for, if any."""
        for name in options or {}:
            if name != "context":
                raise ValueError(f"unknown reset option {name!r}; the only one is 'context'")
        context = (options or {}).get("context")
        return None if context is None else self._read_arms("context", context, *shapes)

    def _read_arms(self, name: str, value: Any, *shapes: tuple[int, ...]) -> np.ndarray:
        """`value` as an array of arms with one of these `shapes`."""
        arms = np.asarray(value)
        if arms.shape not in shapes:
            raise ValueError(f"{name} must have shape {' or '.join(map(str, shapes))}, not {arms.shape}")
        if arms.dtype.kind not in "iu" or arms.min() < 0 or arms.max() >= self.arms:
            given = " ".join(repr(value).split())
            raise ValueError(f"{name} must be a whole number from 0 to {self.arms - 1}, not {given:.60}")
        return arms
