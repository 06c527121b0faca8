import gymnasium as gym
import numpy as np
import pytest

from pidm_agents import collect, evaluate
from pidm_agents.algorithms.replay import Replay
from pidm_envs.tour.level import on_ramp
from pidm_envs.tour.stream import Stream

pytest.importorskip("pybullet")
CLEAN = {"latency": 0, "repeats": 0, "artefacts": 0}
BLIND = {"image_size": 16, "repeats": 1}  # draws one small frame an episode, which is far quicker


def make(**options):
    return gym.make("PIDM-Tour-v0", **options)


def hold(env, action, steps):
    return [env.step(np.array(action, np.float32)) for _ in range(steps)][-1]


def test_the_demonstrator_finishes_by_varied_routes_and_its_actions_fail_blind():
    with make(**BLIND) as env:
        demos = collect(env, episodes=10, seed=0)
        assert [episode.rewards.sum() for episode in demos] == [11] * 10
        assert all(episode.terminated and 950 < len(episode) < 1200 for episode in demos)
        assert len(set(map(len, demos))) > 7
        assert evaluate(Replay(env, demos).learn(), env, 10).mean < 0.5


def test_movement_is_relative_to_the_camera():
    with make(**CLEAN, image_size=16) as env:
        for turn in (0, 12):
            env.reset(seed=0)
            x, y, _, yaw, *_ = hold(env, [0, 0, 1, 0], turn + 1)[4]["privileged"]
            ahead, right = np.array([np.cos(yaw), np.sin(yaw)]), np.array([np.sin(yaw), -np.cos(yaw)])
            moved = hold(env, [0.3, 0.6, 0, 0], 12)[4]["privileged"][:2] - (x, y)
            assert moved @ ahead == pytest.approx(2 * moved @ right, rel=0.01) and moved @ ahead > 0.5


def test_milestones_count_only_in_order_and_a_fall_or_a_long_wait_ends_the_episode():
    with make(**BLIND, patience=40) as env:
        env.reset(seed=0)
        env.unwrapped._world.reset(5, 3, np.pi)  # on the pickup, but not turned around
        assert hold(env, [0] * 4, 39)[1:4] == (0, False, False)
        assert hold(env, [0] * 4, 1)[3]
        env.reset(seed=0)
        env.unwrapped._world.reset(*on_ramp(0.5, 4)[:2], np.pi)
        _, _, terminated, _, info = hold(env, [0] * 4, 20)
        assert terminated and info["score"] == 0


def test_each_fault_of_the_stream_can_be_turned_off():
    def frames(**options):
        with make(**CLEAN | options, image_size=32) as env:
            env.reset(seed=3)
            return np.array([hold(env, [0, 0, 1, 0], 1)[0] for _ in range(40)], dtype=float)

    def repeated(seen):
        return (seen[1:] == seen[:-1]).all(axis=(1, 2, 3)).mean()

    clean = frames()
    assert repeated(clean) == 0 and 0.3 < repeated(frames(repeats=0.5)) < 0.7
    assert 0 < np.abs(frames(artefacts=0.2) - clean).mean() < np.abs(frames(artefacts=1) - clean).mean() < 20


def test_actions_arrive_up_to_the_latency_late():
    stream = Stream(np.random.default_rng(0), 3, 0, 0)
    assert {step - stream.deliver([step] * 4)[0] for step in range(1, 500)} == {0, 1, 2, 3}


@pytest.mark.parametrize("option", [{"latency": -1}, {"repeats": 2}, {"image_size": 8}, {"latency": 0.5}])
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        make(**option)
