from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from toys import to_origin

from pidm_agents import NearestNeighbor, collect, evaluate, make_expert
from pidm_agents.base.intervals import mean_interval, seed_interval


class PushRight:
    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return np.ones(np.shape(observation)[:-1], dtype=int), None


def test_every_way_of_playing_gives_the_same_episodes():
    make = partial(gym.make, "CartPole-v1")
    expected = evaluate(lambda observation: 1, make(), 8, seed=3)
    assert len(set(expected.lengths)) > 1
    shared, vectors = make(), [gym.vector.SyncVectorEnv([make] * 3), DummyVecEnv([make] * 3)]
    for env in (make(), make, lambda: shared, "CartPole-v1", *vectors, VecNormalize(DummyVecEnv([make]))):
        result = evaluate(PushRight(), env, 8, seed=3)
        np.testing.assert_array_equal(result.returns, expected.returns)
        np.testing.assert_allclose(result.mean_rewards.sum(), expected.returns.mean())


def test_the_native_batch_scores_as_single_environments_do(maze_demos):
    agent = NearestNeighbor("PIDM-Maze-v0", maze_demos).learn()
    batched = evaluate(agent, "PIDM-Maze-v0", 6, env_options={"noise": 0.3})
    single = evaluate(agent, gym.make("PIDM-Maze-v0", noise=0.3), 6)
    np.testing.assert_array_equal(batched.scores, single.scores)
    np.testing.assert_allclose(batched.scores, batched.returns / 10)
    assert len(set(batched.scores)) > 1


def native(env_id, count):
    mode = "custom" if gym.__version__.startswith("0.") else "vector_entry_point"
    return gym.make_vec(env_id, count, vectorization_mode=mode)


def test_every_form_of_vector_gives_the_tasks_own_score(maze_demos):
    agent = NearestNeighbor("PIDM-Maze-v0", maze_demos).learn()
    copies = [partial(gym.make, "PIDM-Maze-v0")] * 3
    expected = evaluate(agent, "PIDM-Maze-v0", 4)
    assert len(set(expected.lengths)) > 1 and (expected.scores != expected.returns).any()
    modes = [{"autoreset_mode": mode} for mode in getattr(gym.vector, "AutoresetMode", ())] or [{}]
    listing = getattr(gym.wrappers, "VectorListInfo", None) or gym.wrappers.vector.DictInfoToList
    vectors = [gym.vector.SyncVectorEnv(copies, **mode) for mode in modes]
    vectors += [*map(listing, vectors), native("PIDM-Maze-v0", 3)]
    vectors += [gym.vector.AsyncVectorEnv(copies, **modes[-1])]
    if not gym.__version__.startswith("0."):
        vectors.append(listing(native("PIDM-Maze-v0", 3)))
    for env in vectors:
        result = evaluate(agent, env, 4)
        np.testing.assert_array_equal(result.scores, expected.scores)
        np.testing.assert_array_equal(result.lengths, expected.lengths)
    for env in vectors:
        env.close()


def test_an_agent_is_built_and_scored_on_a_native_bandit_batch():
    batch = native("PIDM-CausalBandit-v0", 2)
    agent = NearestNeighbor(batch, collect("PIDM-CausalBandit-v0")).learn()
    assert not {"num_envs", "vectorization_mode"} & agent.task.options.keys()
    expected = evaluate(agent, gym.make("PIDM-CausalBandit-v0"), 2)
    np.testing.assert_array_equal(evaluate(agent, batch, 2).scores, expected.scores)


def test_gymnasiums_own_native_batch_is_scored_repeatably():
    with closing(gym.make_vec("CartPole-v1", 3)) as env:
        first, again, other = (evaluate(PushRight(), env, 20, seed) for seed in (0, 0, 1))
    assert (
        first.returns.tolist() == first.lengths.tolist() == again.returns.tolist() != other.returns.tolist()
    )
    assert first.mean == pytest.approx(evaluate(PushRight(), "CartPole-v1", 20).mean, abs=1)
    assert first.lengths[:9].tolist() != first.lengths[9:18].tolist()


def test_returns_are_in_the_tasks_own_units_or_refused(cursor_demos):
    agent, make = NearestNeighbor("Cursor-v0", cursor_demos).learn(), partial(gym.make, "Cursor-v0")
    with pytest.raises(ValueError, match="NormalizeReward normalises the rewards"):
        evaluate(to_origin, gym.wrappers.NormalizeReward(make()), 1)
    with pytest.raises(ValueError, match="normalises the observations"):
        evaluate(agent, gym.wrappers.NormalizeObservation(make()), 1)
    rewards_only = evaluate(agent, VecNormalize(DummyVecEnv([make]), norm_obs=False), 2)
    np.testing.assert_allclose(rewards_only.returns, evaluate(agent, make(), 2).returns, rtol=1e-5)


class Glitch(gym.Wrapper):
    """Cursor, where episodes that start on the right read -9999 from step `at` on. The score counts steps."""

    def __init__(self, at=5):
        super().__init__(gym.make("Cursor-v0"))
        self.at = at

    def reset(self, **given):
        observation, info = self.env.reset(**given)
        self.steps, self.fails = 0, observation[0] > 0
        return self.read(observation), info

    def step(self, action):
        observation, *outcome, _ = self.env.step(action)
        self.steps += 1
        return self.read(observation), *outcome, {"score": self.steps}

    def read(self, observation):
        return np.full_like(observation, -9999) if self.fails and self.steps >= self.at else observation


@pytest.mark.parametrize("at", [0, 5])
def test_an_impossible_reading_ends_only_its_own_episode(cursor_demos, at):
    agent, make = NearestNeighbor("Cursor-v0", cursor_demos).learn(), partial(Glitch, at)
    sound = evaluate(agent, "Cursor-v0", 8)
    for env in (make(), make, gym.vector.SyncVectorEnv([make] * 3), DummyVecEnv([make] * 3)):
        with pytest.warns(UserWarning, match="of 8 episodes ended early.*-9999"):
            result = evaluate(agent, env, 8)
        stopped = np.isin(range(8), result.stopped)
        assert 0 < stopped.sum() < 8 and f"{stopped.sum()} episodes ended early" in str(result)
        assert result.lengths.tolist() == np.where(stopped, at, 25).tolist()
        assert not at or result.scores.tolist() == result.lengths.tolist()
        np.testing.assert_allclose(result.returns[~stopped], sound.returns[~stopped], rtol=1e-5)
        assert (result.returns[stopped] < sound.returns[stopped]).all()  # stopping spares no cost


def test_an_agent_that_refuses_every_start_gets_no_score(cursor_demos):
    class Far(gym.ObservationWrapper):
        def observation(self, observation):
            return observation + 1e6

    agent = NearestNeighbor("Cursor-v0", cursor_demos).learn()
    with pytest.raises(ValueError, match="first observation of every episode"):
        evaluate(agent, Far(gym.make("Cursor-v0")), 2)


def test_demonstrations_and_test_episodes_start_apart():
    demonstrated = collect("Cursor-v0", to_origin, 4, seed=0)
    tested = evaluate(to_origin, "Cursor-v0", 4, seed=0)
    assert not np.isin(tested.returns.round(5), [e.rewards.sum().round(5) for e in demonstrated]).any()


def test_an_expert_is_scored_too():
    result = evaluate(make_expert("PIDM-Zigzag-v0"), "PIDM-Zigzag-v0", 3)
    assert (result.mean, result.interval, result.returns.tolist()) == (1, (1, 1), [6, 6, 6])


def test_intervals():
    values = np.random.default_rng(0).normal(size=400)
    half = 1.96 * values.std() / 20
    assert mean_interval(values) == pytest.approx((values.mean() - half, values.mean() + half), abs=0.012)
    assert seed_interval([1, 2, 3, 4]) == pytest.approx((0.446, 4.554), abs=1e-3)
    assert np.isnan(seed_interval([1])).all()
