"""Whether demonstrations have the form of an environment's spaces."""

import gymnasium as gym

from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.spaces import categories, check_ids, to_rows


def check_fits(env: gym.Env, demos: Demonstrations) -> None:
    """Refuse observations or actions of another width, and ids that a discrete space lacks."""
    demos = demos.aligned_to(env.observation_space)
    for field, space in {"observations": env.observation_space, "actions": env.action_space}.items():
        ids = categories(space)
        for episode in demos:
            if (values := getattr(episode, field)) is not None:
                what = f"{episode.name}: its {field}"
                check_ids(to_rows(space, values, what), *ids, what)
