"""Arms and hands whose objects lie somewhere else in each episode, on other people's simulators."""

import gymnasium as gym


def register_arms() -> None:
    """Register each arm as ``PIDM-<name>-v0``, with its limit of steps."""
    for module, name, steps in [
        ("meta_world", "MetaWorld", 250),
        ("panda", "Panda", 50),
        ("door", "Door", 400),
        ("so101", "SO101", 1200),
        ("aloha", "Aloha", 500),
        ("robosuite", "Robosuite", 700),
    ]:
        gym.register(
            f"PIDM-{name}-v0", entry_point=f"pidm_envs.arms.{module}:{name}", max_episode_steps=steps
        )
