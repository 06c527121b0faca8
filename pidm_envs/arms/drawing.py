"""Frames from a MuJoCo environment, with or without a screen."""

import os
import sys
from typing import Any

import gymnasium as gym
import numpy as np

BACKEND = "MUJOCO_GL"


def draw(simulator: Any) -> np.ndarray:
    """What a Gymnasium ``MujocoEnv`` renders. Without a screen it uses EGL, unless `BACKEND` is set."""
    if (viewer := simulator.mujoco_renderer.viewer) is not None:
        viewer.make_context_current()  # another environment may have drawn since
        return np.array(simulator.render())
    headless = sys.platform == "linux" and not {BACKEND, "DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if headless:
        os.environ[BACKEND] = "egl"
    try:
        return np.array(simulator.render())
    except Exception as error:  # each backend fails in its own way
        raise gym.error.DependencyNotInstalled(
            f"MuJoCo cannot draw here ({type(error).__name__}: {error}); install EGL "
            f"(Debian: libegl1 and libgl1-mesa-dri), or set {BACKEND} to egl, osmesa or glfw"
        ) from error
    finally:
        if headless:
            del os.environ[BACKEND]
