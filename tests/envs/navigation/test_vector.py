import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest

from pidm_envs.navigation import BEFORE_GYMNASIUM_1

NATIVE = "custom" if BEFORE_GYMNASIUM_1 else "vector_entry_point"


def native(count, task="Zigzag", **options):
    return gym.make_vec(f"PIDM-{task}-v0", count, vectorization_mode=NATIVE, **options)


def assert_same(ours, theirs):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        assert_same(tuple(ours[key] for key in theirs), tuple(theirs.values()))
    elif isinstance(theirs, tuple) or getattr(theirs, "dtype", None) == np.dtype(object):
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other)
    else:
        assert np.array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (40, {}),
        (3, {"noise": 0.5, "clip_noise": True, "distractors": 7}),
        (3, {"random_start": True, "random_goals": True, "distractors": 700, "distractor_kind": "walk"}),
        (2, {"observation": "pixels", "image_size": 36, "random_goals": True}),
    ],
)
def test_it_equals_gymnasiums_own_batch_of_single_environments(count, options):
    ours = native(count, **options)
    theirs = gym.make_vec("PIDM-Zigzag-v0", count, vectorization_mode="sync", **options)
    assert ours.single_observation_space == theirs.single_observation_space
    assert ours.observation_space == theirs.observation_space and ours.action_space == theirs.action_space
    rng, planner = np.random.default_rng(0), ours.experts["planner"]()
    observations, info = ours.reset(seed=5)
    assert_same((observations, info), theirs.reset(seed=5))
    terminations = truncations = 0
    for step in range(330):
        if step % 40 == 0:  # held for long enough to press into walls
            actions = rng.uniform(-1.3, 1.3, (count, 2)).astype(np.float32)
        actions[0] = planner.act(info.get("privileged", observations)[0], {})
        result = ours.step(actions)
        assert_same(result, theirs.step(actions))
        observations, _, terminated, truncated, info = result
        terminations, truncations = terminations + terminated.sum(), truncations + truncated.sum()
    assert terminations and truncations
    assert ours.observation_space.contains(observations)
    assert_same(ours.reset(), theirs.reset())


def test_each_slot_takes_its_own_seed():
    seeds = [9, 2, 9]
    starts, _ = native(3, random_start=True).reset(seed=seeds)
    single = gym.make("PIDM-Zigzag-v0", random_start=True)
    np.testing.assert_array_equal(starts, [single.reset(seed=seed)[0] for seed in seeds])


def test_unseeded_slots_differ():
    envs = native(2)
    envs.reset()
    first, second = envs.step(np.zeros((2, 2)))[0]
    assert (first != second).any()


def test_reset_options_for_all_slots_or_for_each():
    envs = native(2)
    states, info = envs.reset(options={"position": (100, 200), "goals_reached": [0, 3]})
    assert states[:, :2].tolist() == [[100, 200]] * 2 and info["score"].tolist() == [0, 0.5]
    states, info = envs.reset(options={"position": [(100, 200), (150, 250)], "goals_reached": 3})
    assert states[:, :2].tolist() == [[100, 200], [150, 250]] and states[:, 4::3].sum() == 6


def test_a_users_layout_and_step_limit():
    envs = native(2, "Navigation", layout="@...\n...a", size=400, max_episode_steps=3)
    assert envs.task == gym.make("PIDM-Navigation-v0", layout="@...\n...a", size=400).unwrapped.task
    envs.reset(seed=0)
    assert [envs.step(np.zeros((2, 2)))[3].all() for _ in range(3)] == [False, False, True]


def test_options_may_come_as_vector_kwargs_on_the_gymnasium_that_allows_it():
    options = {"vector_kwargs": {"distractors": 2}} if BEFORE_GYMNASIUM_1 else {"distractors": 2}
    assert native(2, **options).reset()[0].shape == (2, 22)


def test_frames_match_the_single_environments():
    envs = native(2, random_start=True, render_mode="rgb_array")
    single = gym.make("PIDM-Zigzag-v0", random_start=True, render_mode="rgb_array")
    envs.reset(seed=0), single.reset(seed=1)
    assert np.array_equal(envs.render()[1], single.render())


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda envs: pickle.loads(pickle.dumps(envs))])
def test_a_copy_continues_the_same_episodes(clone):
    envs, actions = native(3, distractors=2), np.ones((3, 2))
    envs.reset(seed=0), envs.step(actions)
    assert_same(clone(envs).step(actions), envs.step(actions))


def test_bad_input():
    with pytest.raises(ValueError, match="did you mean 'noise'"):
        native(2, nois=0.1)
    envs = native(3)
    with pytest.raises(gym.error.ResetNeeded):
        envs.step(np.zeros((3, 2)))
    with pytest.raises(ValueError, match="seed lists 2 values"):
        envs.reset(seed=[1, 2])
    with pytest.raises(ValueError, match="position lists 2 values"):
        envs.reset(options={"position": [(100, 200)] * 2})
    envs.reset(seed=0)
    with pytest.raises(ValueError, match=r"shape \(3, 2\), not of shape \(2,\)"):
        envs.step(np.zeros(2))
    with pytest.raises(ValueError, match="NaN"):
        envs.step(np.full((3, 2), np.nan))
