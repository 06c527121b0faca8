"""2D navigation: a square agent touches a list of goals in order."""

import gymnasium as gym

from pidm_envs.navigation.tasks import EXAMPLE, TASKS, Task

BEFORE_GYMNASIUM_1 = gym.__version__.startswith("0.")


def register_navigation() -> None:
    """Register the four tasks and ``PIDM-Navigation-v0``, each with its batched form."""
    batched = (
        "vector_legacy:LegacyNavigationVectorEnv" if BEFORE_GYMNASIUM_1 else "vector:NavigationVectorEnv"
    )
    for name, task in {**TASKS, "Navigation": Task(EXAMPLE, 800, 500)}.items():
        gym.register(
            f"PIDM-{name}-v0",
            entry_point="pidm_envs.navigation.env:NavigationEnv",
            vector_entry_point=f"pidm_envs.navigation.{batched}",
            max_episode_steps=task.max_episode_steps,
            kwargs={"layout": task.layout, "size": task.size},
        )
