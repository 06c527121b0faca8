"""The batched environment under Gymnasium 0.29's conventions."""

from typing import Any

import numpy as np

from pidm_envs.navigation.vector import NavigationVectorEnv, Step


class LegacyNavigationVectorEnv(NavigationVectorEnv):
    """What ``gym.make_vec(..., vectorization_mode="custom")`` makes on Gymnasium 0.29.

    That version gives the constructor only its ``vector_kwargs``. The task's layout and the caller's other
    keywords arrive afterwards, in the spec, so the environment is built when the spec is set.
    """

    def __init__(self, num_envs: int, max_episode_steps: int | None = None, **vector_kwargs: Any) -> None:
        self._window = None
        self._defaults = {"num_envs": num_envs, "max_episode_steps": max_episode_steps}
        self._vector_kwargs = vector_kwargs

    @property
    def spec(self) -> Any:
        """The ``EnvSpec`` that this was made from."""
        return self._spec

    @spec.setter
    def spec(self, spec: Any) -> None:
        self._spec = spec
        super().__init__(**(self._defaults | spec.kwargs | self._vector_kwargs))

    def step(self, actions: Any) -> Step:
        """Move every agent. A slot whose episode ends starts the next within this same step.

        Its last observation and ``info`` are then in ``"final_observation"`` and ``"final_info"``.
        """
        rewards, terminated, truncated = self._advance(actions)
        ended = terminated | truncated
        slots = ended.nonzero()[0]
        final = {}
        if len(slots):
            last_observations, last_info = self._observe_slots(slots)
            for key in ("final_observation", "final_info"):
                final[key], final[f"_{key}"] = np.full(self.num_envs, None), ended.copy()
            for row, slot in enumerate(slots.tolist()):
                final["final_observation"][slot] = last_observations[row]
                final["final_info"][slot] = {key: values[row] for key, values in last_info.items()}
            self._begin(slots)
        observations, info = self._observe()
        return observations, rewards, terminated, truncated, info | final
