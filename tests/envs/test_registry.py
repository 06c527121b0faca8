"""What every registered environment must do, whatever its family."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

import pidm_envs
from pidm_agents import make_expert
from pidm_envs.contracts import SCORE
from pidm_envs.extras import MissingExtraError

IDS = sorted(name for name in gym.registry if name.startswith("PIDM-"))


@pytest.fixture(params=IDS)
def make(request):
    made = []

    def make():
        try:
            made.append(gym.make(request.param))
        except MissingExtraError as error:
            pytest.skip(str(error))
        return made[-1]

    yield make
    for env in made:
        env.close()


def play(env, seed, steps=30):
    """Everything that the environment returns under one fixed sequence of actions."""
    env.action_space.seed(0)
    record = [env.reset(seed=seed)]
    for _ in range(steps):
        record.append(env.step(env.action_space.sample()))
        if record[-1][2] or record[-1][3]:
            break
    return tuple(record)


def test_the_navigation_ids_are_registered():
    assert {f"PIDM-{name}-v0" for name in ["FourRoom", "Zigzag", "Maze", "Multiroom", "Navigation"]} <= {*IDS}


def test_gymnasiums_checker(make, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    env = make().unwrapped
    try:
        check_env(env)
    except (MissingExtraError, gym.error.DependencyNotInstalled):
        # It makes the environment in every render mode. A window needs an extra, and MuJoCo needs OpenGL.
        check_env(env, skip_render_check=True)


def test_sb3s_checker(make):
    from stable_baselines3.common.env_checker import check_env

    check_env(make())


def test_a_seed_fixes_the_episode(make):
    env = make()
    first = play(env, seed=1)
    assert not data_equivalence(first, play(env, seed=2))
    assert data_equivalence(first, play(env, seed=1))
    assert data_equivalence(first, play(make(), seed=1))


def test_the_best_expert_follows_the_contract(make):
    env = make()
    if env.spec.id == "PIDM-Door-v0":
        pytest.skip("the door has only a person's demonstrations")
    expert = make_expert(env)
    assert isinstance(expert, pidm_envs.Expert)
    observation, info = env.reset(seed=0)
    expert.reset(np.random.default_rng(0))
    for _ in range(5):
        action = expert.act(observation, info)
        assert env.action_space.contains(action)
        observation, _, _, _, info = env.step(action)
        assert env.observation_space.contains(observation)
        assert np.isfinite(info.get(SCORE, 0))
