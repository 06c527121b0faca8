import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from toys import Echo, to_origin

from pidm_agents import BC, PIDM, Demonstrations, collect, evaluate, load_agent, make_agent
from pidm_agents.data import trees

LEARNERS = ["pidm", "bc", "nearest", "darp", "diffusion", "dagger", "gail", "moments"]
BOX = spaces.Box(-1, 1, (3,))
NESTED = spaces.Dict(
    {"arm": spaces.Box(-1, 1, (2, 2), np.float64), "more": spaces.Tuple([spaces.Discrete(3, start=1), BOX])}
)
SPACES = {
    "float64, lopsided": (spaces.Box(-9, 9, (2,), np.float64), spaces.Box(0.1, 100, (2,), np.float64)),
    "infinite": (BOX, spaces.Box(-np.inf, np.inf, (1,))),
    "nested, start": (NESTED, spaces.Discrete(4, start=-2)),
    "multi-discrete": (spaces.Tuple([BOX, spaces.MultiBinary(2)]), spaces.MultiDiscrete([3, 2])),
    "multi-binary": (spaces.Discrete(5), spaces.MultiBinary(3)),
}


def with_expert(name, expert):
    return {"expert": expert} if name == "dagger" else {}


@pytest.mark.parametrize("case", SPACES)
@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("history", [1, 3])
def test_every_agent_takes_every_space_and_comes_back_from_a_file(build, tmp_path, name, case, history):
    env = Echo(*SPACES[case])
    env.action_space.seed(0)

    def expert(observation):
        return env.action_space.sample()

    agent = build(name, env, collect(env, expert, 3), history=history, **with_expert(name, expert)).learn()
    assert evaluate(agent, env, 2).mean == 6  # Echo checks each action
    agent.save(tmp_path / "a.pidm")
    loaded = load_agent(tmp_path / "a.pidm")
    assert type(loaded) is type(agent) and loaded.settings == agent.settings
    singles = [env.observation_space.sample() for _ in range(4)]
    actions, _ = loaded.predict(trees.stack(singles))
    assert actions.dtype == env.action_space.dtype and actions.shape == (4, *env.action_space.shape)
    np.testing.assert_allclose(actions, [agent.predict(one)[0] for one in singles], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", LEARNERS)
def test_the_seed_alone_decides_and_global_generators_are_left_alone(build, cursor_demos, name):
    def actions(seed):
        agent = build(name, "Cursor-v0", cursor_demos, seed=seed, **with_expert(name, to_origin))
        return agent.learn().predict(cursor_demos[0].observations + 0.1)[0]

    torch_before, numpy_before = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    first = actions(3)
    assert torch.equal(torch.get_rng_state(), torch_before)
    np.testing.assert_array_equal(np.random.get_state()[1], numpy_before)  # noqa: NPY002
    np.testing.assert_array_equal(actions(3), first)
    assert np.array_equal(actions(4), first) == (name == "nearest")


@pytest.mark.parametrize("name", ["pidm", "bc", "nearest"])
def test_offline_agents_learn_without_a_step_and_suit_stable_baselines(build, cursor_demos, name):
    env = Monitor(gym.make("Cursor-v0"))
    agent = build(name, env, cursor_demos, **{} if name == "nearest" else {"updates": 200}).learn()
    assert env.unwrapped.steps_taken == 0
    env.reset(seed=0)
    assert evaluate_policy(agent, env, 10)[0] > -8  # standing still gives -19, the expert -4


@pytest.mark.parametrize("name", ["pidm", "bc", "nearest"])
def test_awkward_but_valid_data(build, name):
    observations = [[[0.0, 7], [1, 7]], [[2.0, 7]], [[3.0, 7], [4, 7], [5, 7]], [[9.0, 7], [8, 7]]]
    actions = [[[0.0]], [[2.0]], [[3.0], [3.0], [0.0]], None]  # T + 1, T, T and no actions
    demos = Demonstrations.from_arrays([np.array(o) for o in observations], actions)
    seen = spaces.Box(-99, 99, (2,))
    for taken in (spaces.Discrete(5), spaces.Box(0, 3, (1,))):
        agent = build(name, None, demos, observation_space=seen, action_space=taken).learn()
        assert taken.contains(agent.predict(np.array([2.0, 70.0]))[0])


def test_actions_outside_the_bounds_are_clipped_only_on_request():
    demos = Demonstrations.from_arrays([np.arange(4.0)[:, None]], [np.array([[1.79], [0], [-2]])])
    given = {"observation_space": spaces.Box(0, 9, (1,)), "action_space": spaces.Box(-1, 1, (1,))}
    assert PIDM(None, demos, **given).dataset.actions.max() == pytest.approx(1.79)
    assert PIDM(None, demos, clip_actions=True, **given).dataset.actions.max() == 1


def test_callbacks_count_stop_and_evaluate(cursor_demos):
    class Stopper(BaseCallback):
        def _on_step(self):
            return self.num_timesteps < 7

    seen = []
    agent = PIDM("Cursor-v0", cursor_demos).learn(50, [Stopper(), lambda a: seen.append(a.num_timesteps)])
    assert seen == list(range(1, 8))
    scorer = EvalCallback(Monitor(gym.make("Cursor-v0")), eval_freq=10, n_eval_episodes=1, verbose=0)
    assert agent.learn(20, scorer, progress_bar=True).num_timesteps == 27
    assert np.isfinite(scorer.best_mean_reward)


@pytest.mark.parametrize("name", ["pidm", "bc"])
def test_tensorboard_logs_only_on_request(build, cursor_demos, tmp_path, monkeypatch, name):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    monkeypatch.chdir(tmp_path)
    build(name, "Cursor-v0", cursor_demos).learn()
    assert not list(tmp_path.iterdir())
    build(name, "Cursor-v0", cursor_demos, tensorboard_log=tmp_path).learn(100)
    (run,) = tmp_path.iterdir()
    assert [e.step for e in events.EventAccumulator(str(run)).Reload().Scalars("train/loss")] == [50, 100]


@pytest.mark.parametrize("name", ["pidm", "bc"])
def test_the_paper_preset_has_the_papers_network(build, maze_demos, name):
    agent = build(name, "PIDM-Maze-v0", maze_demos, preset="paper", updates=2).learn()
    layers = [tuple(m.weight.shape) for m in agent.policy.modules() if isinstance(m, torch.nn.Linear)]
    assert layers == [(512, 32), (1024, 512), (256, 1024), (256, 512 if name == "pidm" else 256), (2, 256)]
    full = type(agent).configure("paper")
    assert (full.updates, full.batch_size, full.loss, full.standardize) == (100_000, 4096, "l1", False)


def test_demonstrations_of_another_task_of_the_same_width_are_refused():
    zigzag = collect("PIDM-Zigzag-v0", "planner")
    unlabelled = Demonstrations.from_arrays(zigzag.observations, zigzag.actions)
    for demos in (zigzag, unlabelled):
        with pytest.raises(ValueError, match="Zigzag"):
            PIDM("PIDM-Multiroom-v0", demos)
    with pytest.raises(ValueError, match="learned Zigzag, not Multiroom"):
        evaluate(PIDM("PIDM-Zigzag-v0", zigzag).learn(1), "PIDM-Multiroom-v0")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lerning_rate": 1}, "did you mean 'learning_rate'"),
        ({"preset": "papr"}, "did you mean 'paper'"),
        ({"k": 0}, "k must be above 0"),
        ({"k": (1, 1)}, "different numbers"),
        ({"updates": 1.5}, "updates must be a whole number"),
        ({"jitter": float("nan")}, "jitter must be 0 or more"),
        ({"history": 10**9}, "at most 1000 steps"),
        ({"match_on": [2]}, "columns are 0 to 1"),
        ({"device": "abacus"}, "device 'abacus' is not available"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_a_wrong_setting_is_named(cursor_demos, settings, message):
    with pytest.raises(ValueError, match=message):
        PIDM("Cursor-v0", cursor_demos, **settings)


def test_misuse_gets_the_fix(cursor_demos, monkeypatch):
    agent, env = PIDM("Cursor-v0", cursor_demos), gym.make("Cursor-v0")
    with pytest.raises(RuntimeError, match=r"call learn\(\) before predict"):
        agent.predict(np.zeros(2))
    agent.learn(1)
    for observation, message in [
        (env.reset(), "observation alone"),
        ([0, np.nan], "NaN"),
        ([0] * 3, "shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            agent.predict(observation)
    with pytest.raises(TypeError, match="load_demos"):
        PIDM(env, "demos.npz")
    with pytest.raises(ValueError, match="no actions"):
        PIDM(env, cursor_demos.without_actions())
    with pytest.raises(ValueError, match="did you mean 'pidm'"):
        make_agent("pdim", env, cursor_demos)
    monkeypatch.setitem(sys.modules, "imitation.algorithms.bc", None)
    with pytest.raises(ImportError, match="pip install --no-deps imitation"):
        BC(env, cursor_demos)


def test_noise_columns_are_ignored_and_a_goal_is_not():
    env = gym.make("PIDM-Zigzag-v0", distractors=3)
    assert PIDM(env, collect(env, "noisy")).settings.ignore == (20, 21, 22)
    rng = np.random.default_rng(0)
    seen = rng.normal(size=(300, 3)).cumsum(axis=0)
    seen[:, 0] = np.sin(np.arange(300) / 9)
    demos = Demonstrations.from_arrays([seen], [np.tanh(seen[:, 1:2] / 9)])  # it follows one random walk
    agent = PIDM(
        None, demos, observation_space=spaces.Box(-99, 99, (3,)), action_space=spaces.Box(-1, 1, (1,))
    )
    assert 1 not in agent.settings.ignore


def test_phases_are_found_where_the_environment_does_not_name_them(maze_demos):
    env = gym.make("PIDM-Maze-v0")
    assert PIDM(gym.wrappers.FlattenObservation(env), maze_demos).settings.match_on == env.unwrapped.match_on
    steps = np.arange(100.0)
    seen = np.c_[steps, steps > 0, steps > 40, steps % 20 > 9]  # a landing, a phase, and a blinking light
    given = {"observation_space": spaces.Box(0, 99, (4,)), "action_space": spaces.Box(0, 99, (1,))}
    assert PIDM(None, Demonstrations.from_arrays([seen], [steps]), **given).settings.match_on == (2,)


def test_a_diverged_agent_cannot_be_saved(cursor_demos, tmp_path):
    agent = PIDM("Cursor-v0", cursor_demos, learning_rate=1e30)
    with pytest.raises(ValueError, match="lower learning_rate"):
        agent.learn(10)
    with pytest.raises(RuntimeError, match="has not learned"):
        agent.save(tmp_path / "a.pidm")
