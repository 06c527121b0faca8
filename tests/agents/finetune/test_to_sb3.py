import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from toys import Cursor, Echo, to_origin

from pidm_agents import PIDM, NearestNeighbor, collect, evaluate, load_agent
from pidm_agents.core.rollout import play
from pidm_agents.finetune import critic, distil, to_sb3
from pidm_agents.finetune.distil import RandomPolicy
from pidm_agents.finetune.experience import label

pytestmark = pytest.mark.filterwarnings("error:the model")


@pytest.fixture(autouse=True)
def small_rounds(monkeypatch):
    monkeypatch.setattr(distil, "FIRST_ROUND", 250)
    monkeypatch.setattr(distil, "UPDATES", 60)
    monkeypatch.setattr(critic, "UPDATES", 25)


class OddUnits(gym.Env):
    """The cursor, seen as a dict of very large and very small numbers, with actions from 0 to 500."""

    observation_space = spaces.Dict(x=spaces.Box(-np.inf, np.inf, (1,)), y=spaces.Box(-np.inf, np.inf, (1,)))
    action_space = spaces.Box(0, 500, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.left = self.np_random.uniform(-1, 1, 2), 25
        return self.observe(), {}

    def step(self, action):
        self.place, self.left = self.place + 0.1 * (action / 250 - 1), self.left - 1
        return self.observe(), -1000 * float(np.linalg.norm(self.place)), False, not self.left, {}

    def observe(self):
        return {"x": np.float32(self.place[:1] * 1000 + 5000), "y": np.float32(self.place[1:] / 1000)}


def odd_expert(seen):
    return np.float32(250 + 250 * to_origin(np.append(seen["x"] / 1000 - 5, seen["y"] * 1000)))


class Mirror(Echo):
    """Pays for each part of the action that repeats the observation."""

    def __init__(self, space):
        super().__init__(space, space)

    def reset(self, **how):
        self.seen, info = super().reset(**how)
        return self.seen, info

    def step(self, action):
        reward = float(np.sum(action == self.seen))
        self.seen, _, *rest = super().step(np.asarray(action, self.action_space.dtype)[()])
        return self.seen, reward, *rest


def share(model, agent, env):
    score, target, floor = (evaluate(p, env, 20, seed=7).mean for p in (model, agent, RandomPolicy(model)))
    return (score - floor) / (target - floor)


@pytest.mark.parametrize(("algorithm", "kind", "steps"), [("PPO", PPO, 1024), (SAC, SAC, 100)])
def test_it_starts_as_the_agent_does_and_survives_a_file_and_its_first_updates(
    algorithm, kind, steps, tmp_path
):
    agent = NearestNeighbor(OddUnits, collect(OddUnits(), odd_expert, 30)).learn()
    small = {"n_steps": 64} if kind is PPO else {"batch_size": 64}
    model = to_sb3(agent, algorithm, episodes=8, policy_kwargs={"net_arch": [32, 32]}, **small)
    assert type(model) is kind and share(model, agent, OddUnits) > 0.9
    model.save(tmp_path / "model.zip")
    loaded, seen = kind.load(tmp_path / "model.zip", env=OddUnits()), OddUnits().reset(seed=1)[0]
    before = model.predict(seen, deterministic=True)[0]
    assert np.allclose(loaded.predict(seen, deterministic=True)[0], before)
    assert loaded.head_start == model.head_start
    for learner in (model, loaded):
        learner.learn(steps)
        assert not np.array_equal(learner.predict(seen, deterministic=True)[0], before)
        assert share(learner, agent, OddUnits) > 0.9
    if kind is SAC:  # its buffer was filled, it never acts at random, and a time limit is no end
        buffer = model.replay_buffer
        assert buffer.pos > 1000 and model.learning_starts == 0 and not buffer.dones[:1000].any()
        moves = buffer.next_observations["x"][: buffer.pos] - buffer.observations["x"][: buffer.pos]
        assert np.allclose(moves[:, 0, 0], 100 * buffer.actions[: buffer.pos, 0, 0], atol=0.01)
        assert loaded.actor.optimizer.param_groups[0]["taken"] == steps


def test_learning_passes_a_slow_agent_from_a_checkpoint(tmp_path):
    demos = collect("Cursor-v0", lambda seen: 0.3 * to_origin(seen), 20)
    NearestNeighbor("Cursor-v0", demos).learn().save(tmp_path / "slow.pidm")
    agent = load_agent(tmp_path / "slow.pidm")
    with pytest.raises(ValueError, match="pass env="):
        to_sb3(agent, PPO)
    model = to_sb3(agent, PPO, "Cursor-v0", episodes=8, gamma=0.9, n_steps=32)
    near, far = model.policy.predict_values(torch.tensor([[0.0, 0.0], [0.8, 0.8]])).flatten().tolist()
    assert -12 < far < -5 and near > -3  # its distance, summed over about ten steps
    assert share(model.learn(4000), agent, "Cursor-v0") > 1.1


@pytest.mark.parametrize("space", [spaces.Discrete(3), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)])
def test_discrete_actions(space, monkeypatch):
    monkeypatch.setattr(distil, "FIRST_ROUND", 60)
    monkeypatch.setattr(critic, "SWEEPS", 1)
    env = Mirror(space)
    agent = NearestNeighbor(env, collect(env, lambda seen: seen, 10)).learn()
    model = to_sb3(agent, "ppo", DummyVecEnv([lambda: env]), episodes=8, policy_kwargs={"net_arch": [32]})
    assert model.head_start["share"] == 1 and evaluate(model, env, 3).mean == 6 * np.size(space.sample())


class Recall(gym.Env):
    """The action to take is shown at the first step only."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer, self.left = int(self.np_random.integers(2)), 6
        return np.float32([2 * self.answer - 1]), {"answer": self.answer}

    def step(self, action):
        self.left -= 1
        return np.float32([0]), float(action == self.answer), False, not self.left, {"answer": self.answer}


def test_a_copy_that_lacks_the_agents_memory_warns_with_its_share(monkeypatch):
    monkeypatch.setattr(distil, "FIRST_ROUND", 60)
    env = Recall()
    agent = NearestNeighbor(Recall, collect(env, lambda seen: env.answer, 8), history=6).learn()
    with pytest.warns(UserWarning, match=r"starts at -?\d+% .* has a memory"):
        model = to_sb3(agent, "ppo", max_steps=1, policy_kwargs={"net_arch": [16]})
    assert model.head_start["agent"] == 6 and model.head_start["share"] < 0.9


def test_the_teacher_is_told_the_students_actions(cursor_demos):
    agent = PIDM("Cursor-v0", cursor_demos, history=2, history_actions=True, hidden=(16,)).learn(20)
    rollouts = list(play(lambda seen: np.float32([1, -1]), "Cursor-v0", 2, 0, "test", record=True))
    state = None
    for seen, taught in zip(rollouts[1].observations, label(agent, rollouts)[1], strict=False):
        action, state = agent.predict(seen, state)
        assert np.allclose(action, taught, atol=1e-5)
        state = (*state[:-1], np.float32([[1, -1]]))


def test_labels_end_where_the_agent_refuses_an_observation(cursor_demos):
    agent = NearestNeighbor("Cursor-v0", cursor_demos).learn()
    rollouts = list(play(to_origin, "Cursor-v0", 3, 0, "test", record=True))
    whole = label(agent, rollouts)
    rollouts[0].observations[4][:] = rollouts[1].observations[0][:] = 1e6
    for labels, expected in zip(label(agent, rollouts), (whole[0][:4], whole[1][:0], whole[2]), strict=True):
        assert torch.equal(labels, expected)


def echoing(seen, taken):
    env = Echo(seen, taken)
    return NearestNeighbor(env, collect(env, lambda _: taken.sample(), 2)).learn()


def test_what_it_cannot_do_is_refused(cursor_demos):
    agent, box = NearestNeighbor("Cursor-v0", cursor_demos), spaces.Box(-1, 1, (2,))
    with pytest.raises(RuntimeError, match="not learned"):
        to_sb3(agent, PPO)
    agent.learn()
    for arguments, message in [
        ((agent, "td3"), "unknown algorithm"),
        ((agent, A2C), "PPO or SAC"),
        (("agent.pidm", PPO), "load_agent"),
        ((agent, PPO, "Pendulum-v1"), "learned Cursor-v0"),
        ((agent, PPO, Cursor(momentum=True)), "observation_space"),
        ((agent, PPO, VecNormalize(DummyVecEnv([Cursor]))), "scales its own inputs"),
        ((echoing(box, spaces.Discrete(2)), SAC), "continuous actions"),
        ((echoing(box, spaces.Discrete(2, start=3)), PPO), "counts from 0"),
        ((echoing(box, spaces.Box(-np.inf, np.inf, (1,))), PPO), "finite bounds"),
        ((echoing(spaces.Tuple([box, box]), box), PPO), "Tuple"),
        ((echoing(spaces.Box(0, 255, (16, 16, 3), np.uint8), box), PPO), "images"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            to_sb3(*arguments)
