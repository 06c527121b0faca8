import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

from pidm_agents import collect, evaluate, make_expert

pytest.importorskip("panda_gym")


@pytest.fixture(params=["reach", "push", "pick-and-place"])
def env(request):
    with gym.make("PIDM-Panda-v0", task=request.param) as env:
        yield env


def test_the_demonstrator_nearly_always_succeeds(env):
    assert evaluate(make_expert(env), env, 10, measure="success").mean >= 0.9


def test_earlier_episodes_leave_no_trace(env):
    first, again = (collect(env, episodes=2) for _ in range(2))
    assert first.digest() == again.digest()


def test_no_episode_starts_solved(env):
    starts = [env.reset(seed=seed)[0] for seed in range(60)]
    assert min(np.linalg.norm(start["achieved_goal"] - start["desired_goal"]) for start in starts) >= 0.05


def test_making_one_prints_nothing_and_importing_ours_loads_no_simulator():
    code = (
        "import sys, gymnasium, pidm_envs;"
        "assert not {'pybullet', 'mujoco', 'metaworld', 'gymnasium_robotics'} & sys.modules.keys();"
        "gymnasium.make('PIDM-Panda-v0').close(); print('{}')"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.split() == [
        b"{}"
    ]
