import json
import pickle

import gymnasium as gym
import numpy as np
import pytest
from safetensors.numpy import save_file

import pidm_envs
from pidm_agents import collect
from pidm_agents.experts.trained import TrainedExpert, shipped_expert

CHEETAH, ANT = "PIDM-ContextualCheetah-v0", "PIDM-ContextualAnt-v0"


@pytest.fixture
def expert():
    """Gives (tanh(x), 3 tanh((context - 1) / 2) + 0.5), clipped."""
    layers = ((np.eye(2), np.zeros(2)), (np.diag([1.0, 3.0]), np.array([0.0, 0.5])))
    return TrainedExpert("toy", "pidm expert train", 7, np.array([0.0, 1.0]), np.array([1.0, 2.0]), layers)


def test_the_context_comes_from_info_or_from_the_end_of_the_observation(expert):
    assert isinstance(expert, pidm_envs.Expert)
    expected = [np.tanh(0.5), 3 * np.tanh(-0.25) + 0.5]
    assert expert.act([0.5], {"privileged": 0.5}) == pytest.approx(expected)
    assert expert.act([0.5, 0.5], {}) == pytest.approx(expected)
    assert expert.act([0.0], {"privileged": 3.0}).tolist() == [0, 1]


def test_it_says_when_the_context_is_missing_or_the_task_is_another(expert):
    with pytest.raises(ValueError, match="needs the context"):
        expert.act([0.5], {})
    with pytest.raises(ValueError, match=r"toy expert .* not shape \(3,\)"):
        expert.act([0, 0, 0], {"privileged": 1})


def test_saving_keeps_everything(expert, tmp_path):
    expert.save(tmp_path / "toy.safetensors")
    np.testing.assert_equal(vars(TrainedExpert.load(str(tmp_path / "toy.safetensors"))), vars(expert))


def test_other_files_are_refused(expert, tmp_path):
    path = tmp_path / "file"
    with pytest.raises(FileNotFoundError, match="no file"):
        TrainedExpert.load(path)
    expert.save(path)
    for content in (path.read_bytes()[:-9], pickle.dumps(expert.mean), b""):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a pidm expert file"):
            TrainedExpert.load(path)
    save_file({"mean": expert.mean}, path)
    with pytest.raises(ValueError, match="not a pidm expert file"):
        TrainedExpert.load(path)
    save_file({"mean": expert.mean}, path, {"pidm": json.dumps({"format": "expert", "version": 2})})
    with pytest.raises(ValueError, match="version 2: upgrade"):
        TrainedExpert.load(path)


def test_none_is_shipped_for_other_tasks():
    assert shipped_expert(gym.make("PIDM-CausalBandit-v0")) is None
    assert shipped_expert(gym.make("CartPole-v1")) is None
    pytest.importorskip("pybullet")
    with gym.make(ANT, control_cost=0.3) as env:
        assert shipped_expert(env) is None


def play(env, target, steps, seed=0):
    expert = shipped_expert(env)
    observation, info = env.reset(seed=seed, options={"context": target})
    for _ in range(steps):
        observation, reward, terminated, _, info = env.step(expert.act(observation, info))
        yield reward, info["velocity"]
        if terminated:
            return


@pytest.mark.parametrize(("env_id", "options", "targets"), [(CHEETAH, {}, (0.5, 1.8)), (ANT, {}, (0.1, 0.6))])
def test_shipped_experts_hold_the_target_whether_or_not_it_is_shown(env_id, options, targets):
    pytest.importorskip("pybullet")
    with gym.make(env_id, **options) as env, gym.make(env_id, show_context=True, **options) as shown:
        expert = shipped_expert(env)
        assert expert.task == env.unwrapped.task
        assert expert.command.startswith(f"pidm expert train --env {env_id} ")
        for target in targets:
            # A gait is chaotic, so one episode's speed differs from one processor to another.
            steps = [step for seed in range(8) for step in list(play(env, target, 300, seed))[50:]]
            reward, velocity = np.mean(steps, axis=0)
            assert len(steps) > 1500 and velocity == pytest.approx(target, abs=0.24)
            assert reward > 0.4
        assert list(play(shown, target, 20)) == list(play(env, target, 20))


def test_unreliable_hints_do_not_mislead_the_expert():
    pytest.importorskip("pybullet")
    envs = (
        gym.make("PIDM-ContextualCheetah-v0", hint_error=error, max_episode_steps=40) for error in (0, 0.5)
    )
    plain, unreliable = (collect(env)[0] for env in envs)
    np.testing.assert_array_equal(unreliable.actions, plain.actions)
    assert (unreliable.observations != plain.observations).any()
