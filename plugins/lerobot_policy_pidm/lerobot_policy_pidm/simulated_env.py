"""The simulated SO-101 as an environment of ``lerobot-eval``: ``--env.type=pidm_so101``."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.envs import EnvConfig

from lerobot_policy_pidm.scene import Scene
from pidm_envs.contracts import SCORE


@EnvConfig.register_subclass("pidm_so101")
@dataclass(kw_only=True)
class SimulatedEnvConfig(Scene, EnvConfig):
    """Its features have the names of the simulated robot's."""

    # Steps at most.
    episode_length: int = 900

    def __post_init__(self) -> None:
        self.features = {
            "action": PolicyFeature(FeatureType.ACTION, (6,)),
            "agent_pos": PolicyFeature(FeatureType.STATE, (6,)),
        }
        self.features_map = {"action": "action", "agent_pos": "observation.state"}
        for name in self.camera_names:
            self.features[f"pixels/{name}"] = PolicyFeature(FeatureType.VISUAL, (*[self.image_size] * 2, 3))
            self.features_map[f"pixels/{name}"] = f"observation.images.{name}"

    @property
    def gym_kwargs(self) -> dict[str, Any]:
        """`create_envs` needs none."""
        return {}

    def create_envs(self, n_envs: int, use_async_envs: bool = False) -> dict[str, dict[int, Any]]:
        """Copies in this process, as the policy and not the simulator takes the time."""
        makers = [lambda: AsLeRobot(self.make(self.episode_length), self)] * n_envs
        envs = gym.vector.SyncVectorEnv(makers, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)
        return {self.type: {0: envs}}


class AsLeRobot(gym.Wrapper):
    """Gives the keys that ``lerobot-eval`` reads."""

    def __init__(self, env: gym.Env, config: SimulatedEnvConfig) -> None:
        super().__init__(env)
        self._cameras, self._max_episode_steps = config.camera_names, config.episode_length
        self.task = self.task_description = config.task
        parts = self._renamed(env.observation_space).items()
        self.observation_space = gym.spaces.Dict(
            {key: gym.spaces.Dict(part) if isinstance(part, dict) else part for key, part in parts}
        )

    def _renamed(self, parts: Any) -> dict[str, Any]:
        pixels = {name: parts[name] for name in self._cameras}
        return {"agent_pos": parts["joints"]} | ({"pixels": pixels} if pixels else {})

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """LeRobot's own `options` mean nothing here."""
        return self._renamed(self.env.reset(seed=seed)[0]), {"is_success": False}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """It has succeeded once the task has been done."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._renamed(observation), reward, terminated, truncated, {"is_success": bool(info[SCORE])}
