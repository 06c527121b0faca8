import gymnasium as gym
import numpy as np
import pytest
from toys import to_origin

from pidm_agents import collect
from pidm_agents.core import registry


@pytest.fixture(scope="session")
def maze_demos():
    return collect("PIDM-Maze-v0", "noisy", 3, seed=0)


@pytest.fixture(scope="session")
def cursor_demos():
    return collect("Cursor-v0", to_origin, 12, seed=0)


@pytest.fixture(scope="session")
def force_demos():
    return collect(gym.make("Cursor-v0", momentum=True), to_origin, 12, seed=0)


@pytest.fixture
def build():
    """`make_agent`, on a small budget, skipping agents whose extra is missing."""

    def build(name, env, demos, **settings):
        if reason := registry.unavailable(name):
            pytest.skip(reason)
        small = {
            "nearest": {},
            "gail": {"steps": 24, "batch_size": 8, "discriminator_updates": 1, "epochs": 1},
            "moments": {"steps": 36, "round_steps": 12, "batch_size": 8, "epochs": 1},
            "dagger": {"updates": 12, "rounds": 2, "round_episodes": 2, "batch_size": 16},
        }.get(name, {"updates": 12, "batch_size": 16})
        return registry.make_agent(name, env, demos, **small | settings)

    return build


@pytest.fixture
def rng():
    return np.random.default_rng(0)
