"""The 400 published episodes replay through the environments."""

import json

import gymnasium as gym
import numpy as np
import pytest

import pidm_envs  # noqa: F401

TASKS = {"four_room": "FourRoom", "zigzag": "Zigzag", "maze": "Maze", "multiroom": "Multiroom"}


def episodes(data_dir, name):
    """Each episode's states, actions and rewards, and the generator that its noise came from."""
    folder = data_dir / "navigation"
    offsets = json.loads((folder / "noise_offsets.json").read_text())[name]
    files = sorted((folder / f"{name}_data").glob("*_trajectory_data.npz"))
    assert len(files) == 50
    for file, offset in zip(files, offsets, strict=True):
        rng = np.random.default_rng(42)
        rng.normal(size=(offset, 2))
        with np.load(file) as episode:
            yield episode["state"], episode["action"], episode["reward"], rng


@pytest.mark.parametrize("source", ["human", "astar"])
@pytest.mark.parametrize("task", TASKS)
def test_whole_episodes_replay(data_dir, task, source):
    env = gym.make(f"PIDM-{TASKS[task]}-v0").unwrapped
    # This set was recorded without the rounding to three decimals, so it drifts.
    tolerance = 3.1 if (task, source) == ("multiroom", "human") else 0.002
    for states, actions, rewards, rng in episodes(data_dir, f"{task}_{source}"):
        env.np_random = rng
        first, _ = env.reset()
        played, earned, terminated, _, _ = zip(*map(env.step, actions), strict=True)
        played = np.array([first, *played])
        assert np.abs(played[:, :2] - states[:, :2]).max() <= tolerance
        np.testing.assert_array_equal(played[:, 2:], states[:, 2:])
        np.testing.assert_array_equal(earned, rewards)
        assert terminated[-1] and not any(terminated[:-1])
        env.check_observations(states)


def test_multiroom_human_replays_one_step_at_a_time(data_dir):
    env = gym.make("PIDM-Multiroom-v0").unwrapped
    for states, actions, _, rng in episodes(data_dir, "multiroom_human"):
        env.np_random = rng
        played = []
        for state, action in zip(states, actions, strict=False):
            env.reset(options={"position": state[:2], "goals_reached": int(state[4::3].sum())})
            played.append(env.step(action)[0])
        assert np.abs(np.array(played) - states[1:]).max() <= 0.002
