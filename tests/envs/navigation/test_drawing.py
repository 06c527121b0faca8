import copy
import sys

import gymnasium as gym
import numpy as np
import pytest

from pidm_envs.extras import MissingExtraError
from pidm_envs.navigation import drawing


def box(image, colour):
    """(left, top, right, bottom) of the pixels that have exactly this colour."""
    ys, xs = np.nonzero((image == colour).all(axis=2))
    return xs.min(), ys.min(), xs.max() + 1, ys.max() + 1


def test_a_frame_shows_the_agent_and_each_goals_status():
    env = gym.make("PIDM-FourRoom-v0", render_mode="rgb_array")
    env.reset(options={"position": (300, 100), "goals_reached": 1})
    frame = env.render()
    assert frame.shape == (800, 800, 3) and frame.dtype == np.uint8
    assert box(frame, drawing.AGENT) == (290, 90, 310, 110)
    assert box(frame, drawing.REACHED_GOAL) == (63, 60, 83, 80)
    assert box(frame, drawing.CURRENT_GOAL) == (681, 60, 701, 80)
    assert box(frame, drawing.LATER_GOAL) == (63, 686, 701, 706)


def test_the_map_has_the_observations_coordinates_and_no_agent():
    env = gym.make("PIDM-Maze-v0").unwrapped
    x, y = env.reset()[0][list(env.position_columns)].astype(int)
    image = env.draw_map()
    assert box(image, drawing.START) == (x - 10, y - 10, x + 10, y + 10)
    assert not (image == drawing.AGENT).all(axis=2).any()
    wall = (image == drawing.WALL).all(axis=2)
    for x, y in np.random.default_rng(0).integers(10, 790, (500, 2)).tolist():
        assert wall[y - 10 : y + 10, x - 10 : x + 10].any() == env.arena.touches_wall(x, y)


def test_a_small_observation_is_the_frame_averaged_down():
    env = gym.make("PIDM-Maze-v0", observation="pixels", image_size=50, render_mode="rgb_array")
    image, _ = env.reset(options={"position": (700, 500)})
    averaged = env.render().reshape(50, 16, 50, 16, 3).mean(axis=(1, 3))
    assert np.abs(image - averaged).max() < 4  # blending is inexact where a goal and a wall share a pixel
    assert (env.reset(options={"position": (701, 500)})[0] != image).any()


@pytest.fixture
def pygame(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    return pytest.importorskip("pygame")


def test_the_window_shows_each_step(pygame):
    shown, drawn = (gym.make("PIDM-Maze-v0", render_mode=mode) for mode in ("human", "rgb_array"))
    for env in (shown, drawn):
        env.reset(seed=0)
        env.step((1, 1))
    screen = pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1)
    assert np.array_equal(screen, drawn.render())
    assert copy.deepcopy(shown).render_mode == "human"
    shown.close()
    assert pygame.display.get_surface() is None


def test_an_episode_goes_on_after_its_window_is_closed(pygame):
    env = gym.make("PIDM-Maze-v0", render_mode="human")
    env.reset(seed=0)
    pygame.event.post(pygame.event.Event(pygame.QUIT))
    env.step((1, 1)), env.step((1, 1))
    assert pygame.display.get_surface() is None
    env.close()


def test_a_window_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygame", None)
    with pytest.raises(MissingExtraError, match=r"\[window\]"):
        gym.make("PIDM-Maze-v0", render_mode="human")
