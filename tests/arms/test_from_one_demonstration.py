"""Real arm tasks, from a demonstration to a score."""

import gymnasium as gym
import pytest

from pidm_agents import PIDM, collect, evaluate, export_onnx, load_onnx


def taught(env, **settings):
    return PIDM(env, collect(env, episodes=1, seed=3, successes_only=True), **settings).learn()


@pytest.mark.parametrize("points", ["auto", ["0:3", "4:7", "11:14", "36:39"]])
def test_meta_world(points, tmp_path):
    pytest.importorskip("metaworld")
    with gym.make("PIDM-MetaWorld-v0", task="pick-place-wall-v3") as env:
        agent = taught(env, points=points)
        assert agent.settings.design == "relative"
        assert {"0:3", "4:7", "36:39"} <= set(agent.settings.points)
        assert evaluate(agent, env, 5, seed=9, measure="success").mean >= 0.8
        pytest.importorskip("onnxruntime")
        export_onnx(agent, tmp_path / "arm.onnx")
        assert evaluate(load_onnx(tmp_path / "arm.onnx"), env, 5, seed=9, measure="success").mean >= 0.8


def test_panda():
    pytest.importorskip("panda_gym")
    with gym.make("PIDM-Panda-v0", task="pick-and-place") as env:
        agent = taught(env, points=["observation[0:3]", "achieved_goal", "desired_goal"])
        assert evaluate(agent, env, 10, seed=9, measure="success").mean >= 0.7
