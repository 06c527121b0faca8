"""Wrappers that put an environment in other units than its demonstrations."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from toys import Cursor, to_origin

from pidm_agents import NearestNeighbor, collect, collect_corrections, evaluate
from pidm_agents.data.tasks import Task
from pidm_agents.recording.tape import Tape

make = partial(gym.make, "Cursor-v0")


def normalised():
    return gym.wrappers.NormalizeObservation(make())


def normalised_vector():
    wrappers = getattr(gym.wrappers, "vector", gym.wrappers)
    return wrappers.NormalizeObservation(gym.vector.SyncVectorEnv([make]))


@pytest.mark.parametrize(
    "factory",
    [
        normalised,
        normalised_vector,
        lambda: gym.wrappers.ClipAction(normalised()),
        lambda: DummyVecEnv([make, normalised]),
        lambda: VecNormalize(DummyVecEnv([make]), training=False),
        lambda: gym.vector.AsyncVectorEnv([lambda: gym.wrappers.NormalizeObservation(Cursor())]),
    ],
)
def test_no_agent_is_built_or_scored_under_a_normaliser(cursor_demos, factory):
    agent = NearestNeighbor("Cursor-v0", cursor_demos).learn()
    with closing(factory()) as env:
        for use in (partial(NearestNeighbor, env, cursor_demos), partial(evaluate, agent, env, 1)):
            with pytest.raises(ValueError, match="normalises the observations"):
                use()


def test_nothing_is_recorded_under_a_normaliser(tmp_path):
    for record in (
        partial(collect, expert=to_origin),
        partial(collect_corrections, policy=to_origin, corrector=lambda seen, proposed: proposed),
        partial(Tape, path=tmp_path / "a.npz", source="human"),
    ):
        with pytest.raises(ValueError, match="normalises the observations"):
            record(normalised())


def test_normalised_rewards_alone_are_no_obstacle(cursor_demos):
    env = VecNormalize(DummyVecEnv([make]), norm_obs=False)
    assert NearestNeighbor(env, cursor_demos).task.env_id == "Cursor-v0"


def test_a_model_under_its_own_vec_normalize_is_recorded_in_raw_units():
    class Model:
        def predict(self, observation, **_):
            return to_origin(observation * 2 + 0.5), None

    env = VecNormalize(DummyVecEnv([make]), training=False)
    env.obs_rms.mean[:], env.obs_rms.var[:] = 0.5, 4
    recorded, raw = collect(env, Model())[0], collect("Cursor-v0", to_origin)[0]
    np.testing.assert_allclose(recorded.observations, raw.observations, atol=1e-5)
    np.testing.assert_allclose(recorded.actions, raw.actions, atol=1e-5)


def test_rescaled_actions_need_demonstrations_and_agents_in_the_same_units(cursor_demos):
    env = gym.wrappers.RescaleAction(make(), np.float32(0), np.float32(1))
    with pytest.raises(ValueError, match="rescales the actions"):
        NearestNeighbor(env, cursor_demos)
    rescaled = NearestNeighbor(env, collect(env, lambda seen: (to_origin(seen) + 1) / 2)).task
    rescaled.check_scale(env)
    for task, other in ((rescaled, make()), (Task.of(make()), env)):
        with pytest.raises(ValueError, match="use RescaleAction as in its training"):
            task.check_scale(other)
