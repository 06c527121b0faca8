"""The encoder "motion", on films of other colours and sizes than any task's."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from pidm_agents import (
    PIDM,
    Demonstrations,
    NearestNeighbor,
    collect,
    evaluate,
    export_onnx,
    load_agent,
    load_onnx,
)

SIDE, TIME = 40, np.linspace(0, 1, 60)
ARC = np.c_[8 + 24 * TIME, 20 + 9 * np.sin(3 * TIME)]
SPACES = {
    "observation_space": gym.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8),
    "action_space": gym.spaces.Box(-9, 9, (2,)),
}


def film(*discs, lamp=(), grain=0.0):
    """Each disc is a colour, a radius and a path. The lamp is lit in the frames given."""
    rng, (y, x) = np.random.default_rng(0), np.indices((SIDE, SIDE)) + 0.5
    frames = np.tile(rng.uniform(0.2, 0.4, (SIDE, SIDE, 3)), (len(TIME), 1, 1, 1))
    frames[list(lamp), 1:4, 1:4] = (0.1, 0.9, 0.9)
    for colour, radius, path in discs:
        distance = np.hypot(x - path[:, :1, None], y - path[:, 1:, None])
        frames += (radius + 0.5 - distance).clip(0, 1)[..., None] * (colour - frames)
    return (255 * (frames + rng.normal(0, grain, frames.shape)).clip(0, 1)).round().astype(np.uint8)


def columns(*films, **settings):
    demos = Demonstrations.from_arrays(films, [np.diff(ARC, axis=0)] * len(films))
    return (
        NearestNeighbor(None, demos, encoder="motion", **SPACES, **settings)
        .pipeline.images.convert(demos)
        .observations
    )


@pytest.mark.parametrize(
    ("colour", "radius", "grain"), [((1, 1, 0), 3, 0), ((0.9, 0.9, 0.9), 1, 0), ((1, 0, 0.6), 5, 0.02)]
)
def test_it_finds_a_disc_and_a_lamp(colour, radius, grain):
    (found,) = columns(film((colour, radius, ARC), lamp=range(25, 60), grain=grain))
    np.testing.assert_allclose(SIDE * found[:, :2], ARC, atol=0.3)
    assert found[:, 8].tolist() == [0] * 25 + [1] * 35 and not found[:, [*range(2, 8), *range(9, 23)]].any()


def test_objects_are_ordered_by_how_much_they_move():
    pushed = np.c_[8 + 60 * (TIME - 0.7).clip(0), np.full(60, 8)]
    (found,) = columns(film(((1, 0, 0), 2, pushed), ((1, 1, 1), 2, ARC)))
    np.testing.assert_allclose(SIDE * found[:, :4], np.c_[ARC, pushed], atol=0.3)


def test_a_goal_that_lies_elsewhere_in_each_episode_is_an_object():
    goals = [(8, 6), (20, 8), (33, 5)]
    found = columns(*(film(((1, 1, 1), 2, ARC), ((0, 0, 1), 2, np.tile(goal, (60, 1)))) for goal in goals))
    np.testing.assert_allclose([SIDE * rows[30, 2:4] for rows in found], goals, atol=0.3)


def test_a_moving_camera_and_a_still_life_are_refused(pan_demos):
    with pytest.raises(ValueError, match="needs a fixed camera"):
        PIDM("Pan-v0", pan_demos, encoder="motion")
    with pytest.raises(ValueError, match="found nothing"):
        columns(film())


def test_a_maze_from_one_demonstration_and_back_from_its_files(tmp_path):
    env = gym.make("PIDM-Maze-v0", observation="pixels")
    demos = collect(env, "noisy", seed=50)
    agent = PIDM(env, demos, encoder="motion").learn()
    assert evaluate(agent, env, 3).mean >= 0.9
    agent.save(tmp_path / "a.pidm")
    seen = demos[0].observations[::20]
    np.testing.assert_array_equal(load_agent(tmp_path / "a.pidm").predict(seen)[0], agent.predict(seen)[0])
    pytest.importorskip("onnxruntime")
    export_onnx(agent, tmp_path / "a.onnx")
    np.testing.assert_allclose(
        load_onnx(tmp_path / "a.onnx").predict(seen)[0], agent.predict(seen)[0], atol=1e-3
    )


def test_a_stored_agent_sees_what_it_saw():
    agent = load_agent(Path(__file__).parents[1] / "fixtures/version2/motion.pidm")
    frames = film(((1, 1, 0), 3, ARC), lamp=range(25, 60))
    np.testing.assert_allclose(agent.predict(frames[:-1])[0], np.diff(ARC, axis=0), atol=1e-5)
