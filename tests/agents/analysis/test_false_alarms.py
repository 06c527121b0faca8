"""The check is silent on sound logs."""

import gymnasium as gym
import numpy as np
import pytest
from robots import as_demos, legs, served

from pidm_agents import Demonstrations, collect
from pidm_agents.analysis.faults import find_faults
from pidm_envs.extras import MissingExtraError

OPTIONS = {  # beside each environment's defaults
    "PIDM-Maze-v0": [{"observation": "pixels"}],
    "PIDM-SO101-v0": [{"task": "stack"}, {"task": "insert"}],
    "PIDM-Panda-v0": [{"task": "reach"}, {"task": "push"}],
    "PIDM-MetaWorld-v0": [
        {"task": f"{task}-v3"}
        for task in ("push-wall", "door-lock", "lever-pull", "box-close", "plate-slide-back")
    ],
}
CASES = [
    pytest.param(name, options, id="-".join([name, *options.values()]))
    for name in sorted(gym.registry)
    if name.startswith("PIDM-")
    for options in [{}, *OPTIONS.get(name, [])]
]


@pytest.mark.parametrize(("env_id", "options"), CASES)
def test_what_a_built_in_expert_records_has_no_faults(env_id, options):
    try:
        env = gym.make(env_id, **options)
    except MissingExtraError as error:
        pytest.skip(str(error))
    with env:
        if env_id == "PIDM-Door-v0":
            pytest.skip("the door has only a person's demonstrations")
        is_slow = len(env.observation_space.shape or ()) > 1 or (env.spec.max_episode_steps or 1000) >= 1000
        for expert in getattr(env.unwrapped, "experts", None) or ["expert"]:
            demos = collect(env, expert, 1 if is_slow else 10, seed=0)
            for count in {1, min(3, len(demos)), len(demos)}:
                assert find_faults(demos[:count]) == [], (expert, count)
            assert find_faults(demos, env.observation_space, env.action_space) == [], expert


@pytest.mark.parametrize("gain", [1, 10, 100])
@pytest.mark.parametrize("drift", [0, 0.004])
def test_actions_in_proportion_to_an_observed_error_are_no_copies(gain, drift):
    rng, episodes = np.random.default_rng(0), []
    for _ in range(8):
        goals = rng.normal(0.3, 0.05, 3) + drift * np.cumsum(np.sin(np.arange(61)[:, None] / [7, 9, 12]), 0)
        hand = served(goals[:-1] + rng.normal(0, 0.002, (60, 3)), np.zeros(3), 0.15)
        episodes.append((np.c_[hand, goals, goals - hand], gain * (goals - hand)[:-1]))
    assert find_faults(as_demos(episodes)) == []


def reaching(rng, rest=10):
    """The poses and targets of two joints that go to an object, rest there and carry it away."""
    home, there, away = rng.normal([[0, 0], [1, 0.6], [-0.5, 0.9]], 0.03)
    targets = legs((home, 0), (there, 30), (there, rest), (away, 30), (home, 30))
    return served(targets, home, 0.25), targets


@pytest.mark.parametrize("fingers", [1, 2])
@pytest.mark.parametrize("closing", [[0.8, 0.4, 0.25], [0.9, 0.5, 0.3, 0.25], [0.5, 0.25]])
def test_a_gripper_that_closes_fast_drops_no_frames(closing, fingers):
    rng, episodes = np.random.default_rng(0), []
    for _ in range(10):
        poses, targets = reaching(rng, 20)
        opening = np.r_[np.ones(45), closing, np.full(40 - len(closing), 0.25), np.linspace(0.25, 1, 26)]
        closed = (np.arange(110) >= 44) & (np.arange(110) < 85)
        states = np.c_[poses, opening, -opening][:, : 2 + fingers]
        episodes.append((states + rng.normal(0, 5e-4, states.shape), np.c_[targets, ~closed]))
    assert find_faults(as_demos(episodes)) == []


@pytest.mark.parametrize("with_joints", [False, True])
def test_position_targets_beside_a_camera_are_not_shifted(with_joints):
    rng, (y, x), seen, sent = np.random.default_rng(0), np.mgrid[-16:16, -16:16], [], []
    for _ in range(4):
        stops = rng.normal([[0, 0], [0.9, 0.5], [-0.9, -0.6], [0.8, 0.7], [-0.7, -0.5]], 0.03)
        sent.append(legs(*((stop, 15) for stop in stops)))
        poses = served(sent[-1], sent[-1][0], 0.25)
        blobs = np.array([np.exp(-((y - 10 * a) ** 2 + (x - 10 * b) ** 2) / 18) for a, b in poses])
        frames = (40 + 200 * blobs).astype(np.uint8)[..., None].repeat(3, axis=-1)
        seen.append({"joints": poses, "camera": frames} if with_joints else frames)
    assert find_faults(Demonstrations.from_arrays(seen, sent)) == []
