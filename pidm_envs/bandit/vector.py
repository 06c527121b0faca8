"""Many causal bandits stepped as arrays."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

from pidm_envs.arguments import check_integer
from pidm_envs.bandit.base import MAX_HORIZON, BanditBase
from pidm_envs.contracts import PRIVILEGED, SCORE
from pidm_envs.navigation import BEFORE_GYMNASIUM_1

if TYPE_CHECKING:
    VectorEnv = Any  # the class differs between versions
elif BEFORE_GYMNASIUM_1:
    from gymnasium.experimental.vector import VectorEnv
else:
    from gymnasium.vector import VectorEnv

MAX_ENVS = 100_000
# How many steps' random numbers each slot draws at once.
_BLOCK = 256


class CausalBanditVectorEnv(BanditBase, VectorEnv):
    """`num_envs` bandits that play exactly as a ``SyncVectorEnv`` of `CausalBandit` would, seed for seed.

    So Gymnasium 0.29 restarts an episode in the step that ends it, and later versions in the next.
    """

    _spec: Any = None

    def __init__(self, num_envs: int, max_episode_steps: int | None = None, **options: Any) -> None:
        self.num_envs = check_integer("num_envs", num_envs, 1, MAX_ENVS)
        self._step_limit = MAX_HORIZON
        if max_episode_steps is not None:
            self._step_limit = check_integer("max_episode_steps", max_episode_steps, 1, MAX_HORIZON)
        self._options = options
        self._set_up()
        self._rngs: list[np.random.Generator] = []
        self.metadata: dict[str, Any] = {"render_modes": []}
        if modes := getattr(gym.vector, "AutoresetMode", None):  # from Gymnasium 1.1
            self.metadata["autoreset_mode"] = modes.NEXT_STEP

    @property
    def spec(self) -> Any:
        """How the environment was made."""
        return self._spec

    @spec.setter
    def spec(self, spec: Any) -> None:
        self._spec = spec
        if BEFORE_GYMNASIUM_1:  # The make_vec of 0.29 puts its keyword arguments here and nowhere else.
            self._options = {**spec.kwargs, **self._options}
            self._set_up()

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start every episode. One `seed` gives slot i ``seed + i``; ``context`` is one arm or one each."""
        context = self._read_context(options, (), (self.num_envs,))
        self._seed(seed)
        self._correct = np.array([rng.integers(self.arms) for rng in self._rngs])
        if context is not None:
            self._correct[:] = context
        self._steps = 0
        self._hits = np.zeros(self.num_envs)
        return np.zeros((self.num_envs, self.arms + 1), dtype=np.float32), self._info()

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Pull one arm in each slot. All episodes end together, and restart by themselves."""
        if not self._rngs:
            raise gym.error.ResetNeeded("call reset() before step()")
        count, length = self.num_envs, min(self.horizon, self._step_limit)
        never = np.zeros(count, dtype=bool)
        if self._steps == length:
            observations, info = self.reset()
            return observations, np.zeros(count), never, never.copy(), info

        actions = self._read_arms("actions", actions, (count,))
        if self._steps % _BLOCK == 0:
            ahead = min(_BLOCK, length - self._steps)
            self._flips = np.stack([rng.random(ahead) < self.eps_obs for rng in self._rngs], axis=1)
        hit = actions == self._correct
        observations = np.zeros((count, self.arms + 1), dtype=np.float32)
        observations[np.arange(count), actions] = 1.0
        observations[:, -1] = np.where(hit != self._flips[self._steps % _BLOCK], 1.0, -1.0)
        self._steps += 1
        self._hits += hit
        info, ended = self._info(), self._steps == length
        if ended and BEFORE_GYMNASIUM_1:
            observations, info = self._restart_at_once(observations, info)
        return observations, hit.astype(np.float64), never, np.full(count, ended), info

    def _set_up(self) -> None:
        self._configure(**self._options)
        self.single_observation_space, self.single_action_space = self._make_spaces()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def _seed(self, seed: int | Sequence[int | None] | None) -> None:
        """Give each slot its generator. A slot without a seed keeps the one that it has."""
        count = self.num_envs
        if isinstance(seed, int | np.integer):
            seed = range(seed, seed + count)
        seeds = [None] * count if seed is None else seed
        if len(seeds) != count:
            raise ValueError(f"seed must be one number or {count} of them, not {len(seeds)}")
        self._rngs = [
            self._rngs[i] if self._rngs and one is None else np.random.default_rng(one)
            for i, one in enumerate(seeds)
        ]

    def _info(self) -> dict[str, Any]:
        info = {PRIVILEGED: self._correct.copy(), SCORE: self._hits / max(self._steps, 1)}
        return info | {f"_{key}": np.ones(self.num_envs, dtype=bool) for key in info}

    def _restart_at_once(
        self, last: np.ndarray, last_info: dict[str, Any]
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """New episodes, with the ends of the old ones in ``info`` as Gymnasium 0.29 lays them out."""
        observations, info = self.reset()
        for key in ("final_observation", "final_info"):
            info[key], info[f"_{key}"] = np.empty(self.num_envs, dtype=object), np.ones(self.num_envs, bool)
        for i in range(self.num_envs):
            info["final_observation"][i] = last[i]
            info["final_info"][i] = {key: last_info[key][i].item() for key in (PRIVILEGED, SCORE)}
        return observations, info
