import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv
from toys import Oracle, to_origin

from pidm_agents import BC, GAIL, DAgger, collect, evaluate

pytest.importorskip("imitation")


def test_imitation_does_the_training(cursor_demos, monkeypatch):
    from imitation.algorithms import bc

    agent = BC("Cursor-v0", cursor_demos)
    before = torch.nn.utils.parameters_to_vector(agent.policy.parameters())
    monkeypatch.setattr(bc.BC, "train", lambda *_, **__: None)
    assert torch.equal(torch.nn.utils.parameters_to_vector(agent.learn().policy.parameters()), before)


def test_batch_norm_goes_on_learning_after_a_prediction(cursor_demos):
    agent = BC("Cursor-v0", cursor_demos, encoder_layers=(8,))
    agent.learn(6, lambda agent: agent.predict(np.zeros(2)) and None)
    assert agent.policy.network[0].layers[-1].num_batches_tracked == 6


def test_the_private_names_that_we_use_still_exist():
    from imitation.algorithms import bc, dagger

    assert "_try_load_demos" in dagger.DAggerTrainer.extend_and_update.__code__.co_names
    assert "_bc_logger" in bc.BC.train.__code__.co_names


def test_dagger_with_the_planner_beats_cloning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = "PIDM-Zigzag-v0"
    demos = collect(env, "planner")
    dagger = DAgger(env, demos, expert="planner", updates=600, rounds=5, round_episodes=4).learn()
    assert evaluate(dagger, env, 20).mean > max(0.9, evaluate(BC(env, demos).learn(600), env, 20).mean + 0.2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("beta", [0, 0.5])
def test_histories_hold_executed_actions_and_targets_the_experts(build, cursor_demos, beta):
    class Logged(gym.Wrapper):
        def step(self, action):
            executed.append(action.copy())
            return super().step(action)

    executed = []
    env = Logged(gym.make("Cursor-v0"))
    agent = build("dagger", env, cursor_demos[:1], expert=to_origin, history=2, beta=beta, rounds=1).learn(25)
    features, head = agent.policy.features, agent.policy.actions
    states, targets = agent._batches.states[25:], agent._batches.targets[25:]
    window = (states[:, 2:] * features.past_scale + features.past_centre).reshape(25, 2, 5)
    np.testing.assert_allclose(head(window[1:, 1, 2:4]), executed[:-1], atol=1e-4)
    labels = np.array(
        [to_origin(seen) for seen in (states[:, :2] * features.scale + features.centre).numpy()]
    )
    np.testing.assert_allclose(head(targets), labels, atol=1e-4)
    assert 0.5 * beta <= np.isclose(labels, executed, atol=1e-4).all(axis=1).mean() <= 1.5 * beta


def test_a_privileged_expert_needs_no_demonstrations():
    agent = DAgger("Cue-v0", expert=Oracle(), history="all", updates=200, rounds=2, batch_size=64).learn()
    assert evaluate(agent, "Cue-v0", 20).mean == 12


@pytest.mark.parametrize("vector", [False, True])
def test_dagger_asks_a_stable_baselines_model_and_counts_environment_steps(build, cursor_demos, vector):
    env = gym.make("Cursor-v0")
    model = PPO("MlpPolicy", gym.make("Cursor-v0"), seed=0, device="cpu")
    agent = build("dagger", DummyVecEnv([lambda: env]) if vector else env, cursor_demos[:1], expert=model)
    assert agent.learn(61).num_timesteps == env.unwrapped.steps_taken == 61
    features, batches = agent.policy.features, agent._batches
    seen = batches.states[-1] * features.scale + features.centre
    expected = model.predict(seen.numpy(), deterministic=True)[0]
    np.testing.assert_allclose(agent.policy.actions(batches.targets[-1]), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["pidm", "bc", "nearest", "dagger", "gail"])
def test_neither_the_reward_nor_the_context_reaches_a_learner(build, name):
    class Telling(gym.Wrapper):
        def step(self, action):
            return *super().step(action)[:4], {"privileged": self.unwrapped.reward_scale}

    def actions(scale):
        env = Telling(gym.make("Cursor-v0", reward_scale=scale))
        agent = build(
            name, env, collect(env, to_origin, 2), **{"expert": to_origin} if name == "dagger" else {}
        )
        return agent.learn().predict(np.eye(2))[0]

    np.testing.assert_array_equal(actions(1), actions(-50))


def test_interactive_agents_say_what_they_lack(cursor_demos):
    with pytest.raises(ValueError, match="no built-in expert"):
        DAgger("Cursor-v0", cursor_demos)
    box = gym.spaces.Box(-1, 1, (2,))
    with pytest.raises(ValueError, match="needs an environment"):
        GAIL(None, cursor_demos, observation_space=box, action_space=box)


def test_gail_learns_to_balance_a_pole():
    demos = collect("CartPole-v1", lambda seen: int(seen @ [0.1, 0.3, 3, 1] > 0), 3)
    agent = GAIL("CartPole-v1", demos, round_steps=1024).learn(16_000)
    assert evaluate(agent, "CartPole-v1", 10).mean > 150  # random play gives 22


def test_dagger_can_cut_its_episodes_short(build, cursor_demos):
    agent = build("dagger", "Cursor-v0", cursor_demos, expert=to_origin, episode_steps=7, rounds=3)
    assert agent.learn().num_timesteps == 3 * 2 * 7


def test_dagger_learns_what_the_first_demonstration_held_still():
    class Goal(gym.Env):
        observation_space = gym.spaces.Tuple([gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)])
        action_space = gym.spaces.Box(-2, 2, (1,))

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.seen = self.np_random.uniform(-1, 1, 1).astype(np.float32), int(self.np_random.integers(2))
            return self.seen, {}

        def step(self, action):
            return self.seen, 0.0, True, False, {}

    def expert(seen):
        return seen[0] + seen[1]

    agent = DAgger(Goal(), collect(Goal(), expert), expert=expert, updates=300, batch_size=32).learn()
    actions, _ = agent.predict((np.array([[-0.5], [0.5], [0.5]]), np.array([0, 0, 1])))
    np.testing.assert_allclose(actions[:, 0], [-0.5, 0.5, 1.5], atol=0.1)
