import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import to_origin

from pidm_agents import PIDM, Demonstrations, NearestNeighbor, collect, evaluate, load_agent, load_published
from pidm_agents.algorithms.pidm.control import controlled_directions
from pidm_agents.preprocess.preparation import PushT

PLANE = {"observation_space": spaces.Box(-99, 99, (2,)), "action_space": spaces.Box(-9, 9, (2,))}
PAPERS_FUTURE = {"steering": "full", "steering_gain": 1, "limit_future": False, "standardize": False}


def walks(*paths, **settings):
    """A PIDM on walks in a plane, whose actions are their steps."""
    paths = [np.array(path, dtype=float) for path in paths]
    demos = Demonstrations.from_arrays(paths, [np.diff(path[:, :2], axis=0) for path in paths])
    given = PLANE | {"observation_space": spaces.Box(-99, 99, paths[0].shape[1:])}
    return PIDM(None, demos, **given, **PAPERS_FUTURE | {"ignore": (), "updates": 1} | settings).learn()


EAST = [(x, 0) for x in range(10)]
NORTH = [(3, y) for y in range(1, 11)]


def test_one_demonstration_solves_a_maze_where_copying_does_not(maze_demos):
    assert evaluate(PIDM("PIDM-Maze-v0", maze_demos[:1]).learn(), "PIDM-Maze-v0", 20).mean >= 0.95
    assert evaluate(NearestNeighbor("PIDM-Maze-v0", maze_demos[:1]).learn(), "PIDM-Maze-v0", 20).mean < 0.7


@pytest.mark.parametrize("task", ["four_room", "zigzag", "maze", "multiroom"])
def test_one_human_demonstration_is_enough(data_dir, task):
    demos = load_published(f"{task}_human")
    assert evaluate(PIDM(demos.env_id, demos[:1]).learn(), demos.env_id, 20).mean >= 0.95


@pytest.mark.parametrize(
    ("settings", "future"),
    [
        ({"predictor": "nearest"}, (3, 0)),  # k = 1 is the next state
        ({"predictor": "nearest", "k": (4, 1)}, (6, 0)),
        ({"predictor": "nearest", "k": 50}, (9, 0)),  # never into the next episode
        ({"predictor": "average", "neighbors": 2}, (3.5, 0)),
        ({"predictor": "time"}, (1, 0)),
        ({"predictor": "nearest", "steering": "none"}, (3.2, -0.5)),
        ({"predictor": "nearest", "steering_gain": 0.5}, (3.1, -0.25)),
    ],
)
def test_predicted_futures(settings, future):
    np.testing.assert_allclose(walks(EAST, NORTH, **settings).predict_future([2.2, -0.5]), future, atol=1e-5)


def test_a_far_future_is_brought_within_reach():
    future = walks(EAST, predictor="nearest", limit_future=True, scale_displacement=False).predict_future(
        [-8, 0]
    )
    np.testing.assert_allclose(future, (-7, 0), atol=1e-5)


def test_neighbours_keep_to_the_phase_or_else_the_most_alike():
    there, back = [(x, 0, 0) for x in range(10)], [(x, 50, 1) for x in range(9, -1, -1)]
    agent = walks(there, back, predictor="nearest", match_on=[2], detours=False)
    futures = agent.predict_future([[4, 49, 0], [4, 1, 1], [4, 1, 2]])
    np.testing.assert_allclose(futures[:, :2], [(5, 0), (3, 50), (3, 50)], atol=1e-4)


def test_a_detour_walks_another_phases_path_backwards():
    corner = [(x, 0, int(x > 2)) for x in range(10)] + [(9, y, 1) for y in range(1, 10)]
    for detours, future in [(True, (9, 5)), (False, (3, 0))]:
        agent = walks(corner, predictor="nearest", match_on=[2], detours=detours)
        np.testing.assert_allclose(agent.predict_future([9, 6, 0])[:2], future, atol=1e-4)


def test_a_piece_that_stops_short_is_followed_only_while_it_leads_back():
    whole = [(x, 0) for x in range(30)]
    rejoins, strays = [(5, y) for y in range(6, -1, -1)], [(20, y) for y in range(3, 9)]
    futures = walks(whole, rejoins, strays, predictor="nearest", detours=True).predict_future(
        [[5, 5], [20, 5]]
    )
    np.testing.assert_allclose(futures, [(5, 4), (21, 0)], atol=1e-4)


def test_tracking_holds_its_course_at_a_crossing_and_finds_its_place_after_a_jump():
    agent, state = walks(EAST, NORTH, predictor="tracking", residual=True, steering="none"), None
    taken = []
    for seen in [(2, 0.3), (3, 0.55), (3, 6)]:
        action, state = agent.predict(np.array(seen), state)
        taken.append(action)
    np.testing.assert_allclose(taken, [(1, 0), (1, 0), (0, 1)], atol=0.15)
    np.testing.assert_allclose(agent.predict(np.array((3, 0.55)))[0], (0, 1), atol=0.15)


def test_the_residual_gives_the_recorded_actions_even_untrained(force_demos):
    agent = PIDM(gym.make("Cursor-v0", momentum=True), force_demos, predictor="nearest")
    agent.learn(callback=lambda agent: False)
    np.testing.assert_allclose(
        agent.predict(force_demos[2].observations[:9])[0], force_demos[2].actions[:9], atol=1e-4
    )


def test_controlled_directions_are_those_that_actions_move():
    states, actions = np.random.default_rng(0).normal(size=(2, 200, 2))
    moves = np.c_[0.1 * states[:, 1], 0.3 * actions[:, 0] - 0.2 * states[:, 0]]
    np.testing.assert_allclose(
        controlled_directions(states, actions[:, :1], moves), [[0, 0], [0, 1]], atol=1e-3
    )


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"predictor": "learned", "joint": True, "encoder_layers": (32,), "k": (1, 3)},
        {"predictor": "learned", "steering": "controllable", "steering_gain": 0.3, "train_on": "both"},
        {"predictor": "average", "train_on": "predicted"},
        {"predictor": "tracking"},
    ],
    ids=str,
)
def test_each_design_controls_a_point_with_momentum(force_demos, settings):
    env = gym.make("Cursor-v0", momentum=True)
    agent = PIDM(env, force_demos, updates=250, batch_size=64, hidden=(32, 32), **settings).learn()
    assert evaluate(agent, env, 10).mean > 1.6 * evaluate(to_origin, env, 10).mean  # both are negative


def test_only_joint_training_lets_the_actions_teach_the_predictor(force_demos):
    def predictor_weights(joint, scale):
        demos = Demonstrations.from_arrays(force_demos.observations, [scale * a for a in force_demos.actions])
        agent = PIDM(gym.make("Cursor-v0", momentum=True), demos, predictor="learned", joint=joint)
        return agent.learn(5).policy.predictor.head[0].weight

    assert torch.equal(predictor_weights(False, 1), predictor_weights(False, -1))
    assert not torch.equal(predictor_weights(True, 1), predictor_weights(True, -1))


def test_play_teaches_the_idm_and_observation_the_predictor(cursor_demos):
    env = gym.make("Cursor-v0")
    env.action_space.seed(0)
    play = collect(env, lambda seen: env.action_space.sample(), 4, seed=1)
    still = collect(env, lambda seen: np.zeros(2, np.float32), 1)
    agent = PIDM(env, play[:1], predictor_demos=cursor_demos.without_actions(), idm_demos=play).learn()
    np.testing.assert_allclose(agent.inverse_action([0.5, 0.5], [0.55, 0.42]), (0.5, -0.8), atol=0.08)
    assert len(agent.policy.predictor.states) == 13 * 26  # the play is no future to aim for
    assert evaluate(agent, env, 10).mean > evaluate(PIDM(env, still).learn(1), env, 10).mean + 5


def test_a_users_own_predictor_is_used_and_must_be_given_back(cursor_demos, tmp_path):
    def halfway(observations, k):
        return observations / 2

    agent = PIDM("Cursor-v0", cursor_demos, predictor=halfway).learn()
    np.testing.assert_allclose(agent.predict_future([0.1, -0.06]), (0.05, -0.03), atol=1e-5)
    agent.save(tmp_path / "a.pidm")
    with pytest.raises(ValueError, match="your own predictor, halfway"):
        load_agent(tmp_path / "a.pidm")
    assert evaluate(load_agent(tmp_path / "a.pidm", predictor=halfway), "Cursor-v0", 5).mean > -7
    with pytest.raises(ValueError, match="finite futures of shape"):
        PIDM("Cursor-v0", cursor_demos, predictor=lambda seen, k: seen[:, 0]).learn(1).predict(np.zeros(2))


@pytest.mark.parametrize(
    ("name", "design"),
    [
        ("maze_human", ("nearest", "full")),
        ("imitation_pendulum", ("regression", "controllable")),
        ("imitation_cartpole", ("regression", "none")),
        ("mountaincar_human", ("regression", "none")),
        ("pusht", ("tracking", "controllable")),
    ],
)
def test_the_data_alone_chooses_the_design(data_dir, name, design):
    demos = load_published(name)[:20]
    demos = PushT.convert(demos) if name == "pusht" else demos
    taken = spaces.Discrete(3) if "car" in name else spaces.Box(-np.inf, np.inf, demos.actions[0].shape[1:])
    seen = spaces.Box(-np.inf, np.inf, demos.observations[0].shape[1:])
    settings = PIDM(None, demos, observation_space=seen, action_space=taken).settings
    assert (settings.predictor, settings.steering) == design
