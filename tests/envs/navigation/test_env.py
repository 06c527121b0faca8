import copy
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from pidm_envs.navigation.tasks import TASKS

OPEN = "....\n.@..\n..ba\n...."  # at size 400: start (100, 100), a (300, 200), b (200, 200)


def open_room(**options):
    return gym.make("PIDM-Navigation-v0", layout=OPEN, size=400, **options)


def wander(env, seed=0, steps=60):
    actions = np.random.default_rng(7).uniform(-1, 1, (steps, 2))
    return np.array([env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)])


@pytest.mark.parametrize(
    ("action", "position"),
    [([0.5, -0.25], [110, 95]), ([7, -7], [120, 80]), ([0.09, -0.1], [100, 98]), ((0, 1), [100, 120])],
)
def test_actions_are_clipped_and_have_a_dead_zone(action, position):
    env = open_room(noise=0)
    env.reset()
    assert env.step(action)[0][:2].tolist() == position


def test_goals_count_only_in_order():
    env = open_room(noise=0)
    assert env.reset(options={"position": (200, 200)})[1] == {"score": 0}
    steps = [env.step(action) for action in [(0, 0)] + [(1, 0)] * 5 + [(-1, 0)] * 5]
    assert [step[1] for step in steps] == [0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1]
    assert [step[4]["score"] for step in steps] == [0] * 5 + [0.5] * 5 + [1]
    assert [step[2] for step in steps] == [False] * 10 + [True]
    assert steps[5][0].tolist() == [300, 200, 300, 200, 1, 200, 200, 0]


@pytest.mark.parametrize("name", TASKS)
def test_the_step_limit_truncates(name):
    env = gym.make(f"PIDM-{name}-v0", noise=0)
    env.reset()
    limit = {"FourRoom": 200, "Zigzag": 150, "Maze": 300, "Multiroom": 500}[name]
    assert [env.step((0, 0))[3] for _ in range(limit)].index(True) == limit - 1


def test_reset_can_start_in_a_later_phase():
    env = gym.make("PIDM-Maze-v0")
    state, info = env.reset(options={"goals_reached": 3})
    assert state[list(env.unwrapped.match_on)].tolist() == [1] * 3 + [0] * 7
    assert info["score"] == 0.3


@pytest.mark.parametrize("clip", [False, True])
def test_noise_and_its_clip(clip):
    env = open_room(noise=0.5, clip_noise=clip)
    for seed in range(20):
        env.reset(seed=seed)
        stick = np.array([1, 0]) + np.random.default_rng(seed).normal(0, 0.5, 2)
        expected = 100 + 20 * (stick.clip(-1, 1) if clip else stick)
        np.testing.assert_allclose(env.step((1, 0.05))[0][:2], expected, atol=1e-3)


def test_random_starts_and_goals_are_reachable_and_leave_the_noise_alone():
    env = gym.make("PIDM-Multiroom-v0", random_start=True, random_goals=True).unwrapped
    states = np.array([env.reset(seed=0)[0], *(env.reset()[0] for _ in range(50))]).astype(int)
    places = np.concatenate([states[:, :2], states[:, 2:].reshape(-1, 3)[:, :2]])
    assert len(np.unique(places, axis=0)) > 0.99 * len(places)
    assert not any(env.arena.touches_wall(x, y) for x, y in places.tolist())
    assert env.np_random.random() == np.random.default_rng(0).random()
    assert env.task == "Multiroom"


@pytest.mark.parametrize("kind", ["independent", "walk"])
def test_distractors_fill_the_room_and_change_nothing_else(kind):
    env = gym.make("PIDM-Maze-v0", distractors=40, distractor_kind=kind)
    states = wander(env)
    np.testing.assert_array_equal(states[:, :32], wander(gym.make("PIDM-Maze-v0")))
    assert all(map(env.observation_space.contains, states))
    assert states[:, 32:].std() > 180
    jumps = np.abs(np.diff(states[:, 32:], axis=0))
    assert 15 < jumps.max() <= 20.001 if kind == "walk" else jumps.mean() > 200


def test_pixels_keep_the_state_for_experts():
    env = gym.make("PIDM-Maze-v0", observation="pixels", image_size=48)
    image, info = env.reset(seed=0)
    assert image.shape == (48, 48, 3) and env.observation_space.contains(image)
    np.testing.assert_array_equal(info["privileged"], gym.make("PIDM-Maze-v0").reset(seed=0)[0])
    assert env.unwrapped.match_on == ()


@pytest.mark.parametrize(
    "options",
    [{"observation": "pixels"}, {"random_start": True, "random_goals": True, "distractors": 3}],
)
def test_gymnasiums_checker_with_options(options):
    check_env(gym.make("PIDM-Zigzag-v0", **options).unwrapped, skip_render_check=True)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_continues_the_same_episode(clone):
    env = gym.make("PIDM-Maze-v0", random_start=True, distractors=2, distractor_kind="walk")
    wander(env, steps=5)
    twin = clone(env)
    assert twin.unwrapped.arena is env.unwrapped.arena
    np.testing.assert_array_equal(twin.step((1, 1))[0], env.step((1, 1))[0])
    np.testing.assert_array_equal(twin.reset()[0], env.reset()[0])


def test_observations_of_another_task_are_named():
    zigzag, multiroom = wander(gym.make("PIDM-Zigzag-v0")), gym.make("PIDM-Multiroom-v0").unwrapped
    multiroom.check_observations(wander(multiroom))
    with pytest.raises(ValueError, match="not those of Multiroom: they come from Zigzag; use PIDM-Zigzag-v0"):
        multiroom.check_observations(zigzag)
    with pytest.raises(ValueError, match=r"shape \(20,\), but Maze gives \(32,\): they come from Zigzag"):
        gym.make("PIDM-Maze-v0").unwrapped.check_observations(zigzag)
    scattered = gym.make("PIDM-Multiroom-v0", random_goals=True).unwrapped
    scattered.check_observations(zigzag)
    with pytest.raises(ValueError, match="random_goals"):
        multiroom.check_observations(wander(scattered))
    with pytest.raises(ValueError, match=r"gives \(84, 84, 3\)"):
        gym.make("PIDM-Zigzag-v0", observation="pixels").unwrapped.check_observations(zigzag)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nosie": 0.1}, "option 'nosie'; did you mean 'noise'"),
        ({"walls": 2}, "choose from noise, clip_noise"),
        ({"noise": -1}, "noise must be a number from 0"),
        ({"noise": float("nan")}, "noise must be"),
        ({"noise": "0.2"}, "noise must be"),
        ({"random_start": "false"}, "random_start must be True or False"),
        ({"distractors": 1.5}, "distractors must be a whole number"),
        ({"distractor_kind": "drift"}, "'independent' or 'walk'"),
        ({"observation": "rgb"}, "'state' or 'pixels'"),
        ({"observation": "pixels", "distractors": 2}, "pixels cannot show them"),
        ({"image_size": 0}, "image_size must be a whole number from 16"),
        ({"size": 10**6}, "size must be a whole number from 100 to 2000"),
        ({"render_mode": "ansi"}, "render_mode must be"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*render_mode")
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        gym.make("PIDM-Maze-v0", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"postion": (100, 100)}, "did you mean 'position'"),
        ({"position": (5, 5)}, "in a wall"),
        ({"position": (900, 100)}, "outside the room"),
        ({"position": (1, 2, 3)}, r"shape \(2,\)"),
        ({"position": (np.nan, 100)}, "NaN"),
        ({"goals_reached": 10}, "from 0 to 9"),
    ],
)
def test_bad_reset_options(options, message):
    with pytest.raises(ValueError, match=message):
        gym.make("PIDM-Maze-v0").reset(options=options)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (np.array([np.nan, 0], dtype=np.float32), "NaN"),
        (np.array([np.inf, -np.inf]), "infinity"),
        (np.zeros((1, 2)), r"not of shape \(1, 2\)"),
        (1, r"not of shape \(\)"),
        ("up", "not 'up'"),
    ],
)
def test_a_bad_action_is_refused_and_changes_nothing(action, message):
    env, twin = open_room().unwrapped, open_room().unwrapped
    env.reset(seed=0), twin.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        env.step(action)
    np.testing.assert_array_equal(env.step((1, 0))[0], twin.step((1, 0))[0])


def test_frames_need_no_heavy_library():
    code = """
import sys, gymnasium, pidm_envs
assert "pidm_envs.navigation.env" not in sys.modules
env = gymnasium.make("PIDM-Maze-v0", render_mode="rgb_array")
env.reset()
env.render()
print(sorted({"pygame", "torch", "scipy", "matplotlib"} & set(sys.modules)))
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert result.stdout.strip() == "[]"
