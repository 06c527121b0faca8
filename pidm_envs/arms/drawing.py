"""Frames from MuJoCo, with or without a screen. Without one it uses EGL, unless `BACKEND` is set."""

import atexit
import importlib
import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

BACKEND = "MUJOCO_GL"
MAX_GEOMS = 1000
SHADOW_SIZE = 2048  # pixels a side


def draw(simulator: Any) -> np.ndarray:
    """What a Gymnasium ``MujocoEnv`` renders."""
    if (viewer := simulator.mujoco_renderer.viewer) is not None:
        viewer.make_context_current()  # another environment may have drawn since
        return np.array(simulator.render())
    with _opening_gl():
        return np.array(simulator.render())


class Renderer:
    """Draws a bare ``MjModel`` off screen, without reflections or multisampling, which are slow.

    Unlike ``mujoco.Renderer``, it does not need the backend to be chosen before MuJoCo is imported.
    `options` is the ``MjvOption`` that selects which groups of geoms and sites are drawn.
    """

    def __init__(self, model: Any, height: int, width: int, shadows: bool = False) -> None:
        import mujoco

        model.vis.global_.offheight, model.vis.global_.offwidth = height, width
        model.vis.quality.offsamples = 0
        model.vis.quality.shadowsize = SHADOW_SIZE if shadows else 0
        with _opening_gl():
            backend = os.environ.get(BACKEND, "").strip().lower()
            module = importlib.import_module(f"mujoco.{backend}") if backend in ("egl", "osmesa") else mujoco
            gl = module.GLContext(width, height)
            gl.make_current()
            self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._model, self._viewport = model, mujoco.MjrRect(0, 0, width, height)
        self._scene, self.options = mujoco.MjvScene(model, MAX_GEOMS), mujoco.MjvOption()
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = shadows
        self._scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        # Only the finalizer owns the context, whose destructor fails if it lives until Python shuts down.
        self._gl, self._free = weakref.proxy(gl), weakref.finalize(self, _free, gl, self._context)
        atexit.register(self._free)  # so that it runs before EGL's own exit handler

    def draw(self, data: Any, camera: str) -> np.ndarray:
        """The named camera's picture of `data`, as (height, width, 3) bytes."""
        import mujoco

        view = mujoco.MjvCamera()
        view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, self._model.camera(camera).id
        mujoco.mjv_updateScene(
            self._model, data, self.options, None, view, mujoco.mjtCatBit.mjCAT_ALL, self._scene
        )
        picture = np.empty((self._viewport.height, self._viewport.width, 3), np.uint8)
        self._gl.make_current()
        mujoco.mjr_render(self._viewport, self._scene, self._context)
        mujoco.mjr_readPixels(picture, None, self._viewport, self._context)
        return picture[::-1].copy()

    def close(self) -> None:
        """Free the OpenGL context."""
        self._free()


def _free(gl: Any, context: Any) -> None:
    gl.make_current()  # or MuJoCo would delete the textures of whichever context drew last
    context.free()
    gl.free()


@contextmanager
def _opening_gl() -> Iterator[None]:
    """Choose EGL where there is no screen, and turn a backend's failure into advice."""
    headless = sys.platform == "linux" and not {BACKEND, "DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if headless:
        os.environ[BACKEND] = "egl"
    try:
        yield
    except Exception as error:  # each backend fails in its own way
        raise gym.error.DependencyNotInstalled(
            f"MuJoCo cannot draw here ({type(error).__name__}: {error}); install EGL "
            f"(Debian: libegl1 and libgl1-mesa-dri), or set {BACKEND} to egl, osmesa or glfw"
        ) from error
    finally:
        if headless:
            del os.environ[BACKEND]
