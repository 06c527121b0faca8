import gymnasium as gym
import numpy as np
import pytest

import pidm_envs  # noqa: F401

CORRIDORS = """
#########
#@..#..b#
###.#.###
#...#...#
#.#####.#
#.......#
#.#######
#......a#
#########
"""


def play(env, name, seed, deterministic=False):
    """The score and the actions of one episode."""
    expert = env.unwrapped.experts[name]()
    expert.reset(np.random.default_rng([seed, 1]))
    observation, info = env.reset(seed=seed)
    actions, done = [], False
    while not done:
        actions.append(expert.act(observation, info, deterministic))
        observation, _, terminated, truncated, info = env.step(actions[-1])
        done = terminated or truncated
    assert env.action_space.contains(actions[0]) and np.abs(actions).max() <= 1
    return info["score"], np.array(actions)


@pytest.mark.parametrize(
    ("task", "planner_length", "human_length"),
    [("FourRoom", 123, 116), ("Zigzag", 76, 80), ("Maze", 196, 196), ("Multiroom", 263, 259)],
)
def test_both_finish_in_about_the_published_time(task, planner_length, human_length):
    env, spread = gym.make(f"PIDM-{task}-v0"), {}
    for name, published in [("planner", planner_length), ("noisy", human_length)]:
        scores, actions = zip(*(play(env, name, seed) for seed in range(20)), strict=True)
        lengths = list(map(len, actions))
        assert min(scores) == 1
        assert np.mean(lengths) == pytest.approx(published, rel=0.07)
        assert (np.abs(np.concatenate(actions)).max() <= np.float32(0.8)) == (name == "planner")
        spread[name] = np.std(lengths)
    assert spread["noisy"] > 1.4 * spread["planner"]


@pytest.mark.parametrize("name", ["planner", "noisy"])
@pytest.mark.parametrize(
    "options",
    [
        {"noise": 0.4, "clip_noise": True},
        {"noise": 0, "random_start": True},
        {"random_start": True, "random_goals": True, "distractors": 4, "max_episode_steps": 600},
        {"observation": "pixels", "image_size": 16},
    ],
)
def test_both_finish_under_every_option(name, options):
    env = gym.make("PIDM-Zigzag-v0", **options)
    assert [play(env, name, seed)[0] for seed in range(3)] == [1] * 3


@pytest.mark.parametrize("name", ["planner", "noisy"])
@pytest.mark.parametrize("noise", [0, 0.2])
@pytest.mark.parametrize("cell", [21, 24, 50])
def test_both_pass_narrow_corridors(name, noise, cell):
    env = gym.make("PIDM-Navigation-v0", layout=CORRIDORS, size=9 * cell, noise=noise)
    assert [play(env, name, seed)[0] for seed in range(3)] == [1] * 3


def test_the_planner_passes_a_corridor_of_the_agents_own_width():
    score, actions = play(gym.make("PIDM-Navigation-v0", layout=CORRIDORS, size=180, noise=0), "planner", 0)
    assert score == 1 and np.abs(actions).max() <= np.float32(0.8)


def test_the_planner_labels_states_in_any_order():
    env = gym.make("PIDM-Maze-v0", random_start=True)
    states = [env.reset(seed=seed, options={"goals_reached": seed % 10})[0] for seed in range(60)]
    planner = env.unwrapped.experts["expert"]()
    labels = [planner.act(state, {}).tolist() for state in states]
    assert [planner.act(state, {}).tolist() for state in reversed(states)] == labels[::-1]
    assert len(set(map(tuple, labels))) >= 8


def test_the_planner_answers_where_no_route_exists():
    env = gym.make("PIDM-Navigation-v0", layout="@..#...\n.a.#...", size=350)
    state, info = env.reset(options={"position": (300, 50)})
    assert env.unwrapped.experts["planner"]().act(state, info).tolist() == pytest.approx([-0.8, 0.8])


def test_the_noisy_players_randomness_comes_from_its_generator():
    env = gym.make("PIDM-Zigzag-v0", noise=0)
    assert np.array_equal(play(env, "noisy", 1)[1], play(env, "noisy", 1)[1])
    assert not np.array_equal(play(env, "noisy", 1)[1], play(env, "noisy", 2)[1])
    (score, first), (_, second) = (play(env, "noisy", seed, deterministic=True) for seed in (1, 2))
    assert score == 1 and np.array_equal(first, second)


def test_bad_observations():
    env = gym.make("PIDM-Maze-v0", observation="pixels")
    image, info = env.reset()
    planner = env.unwrapped.experts["planner"]()
    with pytest.raises(ValueError, match="pass the info"):
        planner.act(image, {})
    with pytest.raises(ValueError, match="NaN"):
        planner.act(info["privileged"] * np.nan, {})
