"""`pidm record` in a real window, on a virtual X display, played with xdotool."""

import ctypes
import json
import os
import select
import shutil
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest

from pidm_agents import NearestNeighbor
from pidm_agents.data.load import load_demos
from pidm_agents.recording.screen import Screen

pygame = pytest.importorskip("pygame")
COMMAND = "import typer; from pidm_agents.cli.record import record; typer.run(record)"
PATIENCE = 120  # seconds for any one wait; it only ends a run that has already failed
WINDOW = {
    "SDL_VIDEODRIVER": "x11",
    "SDL_VIDEO_X11_WMCLASS": "recorder",
    "SDL_FRAMEBUFFER_ACCELERATION": "0",  # or SDL replaces its first window with an OpenGL one
    "SDL_MOUSE_FOCUS_CLICKTHROUGH": "1",  # or it drops a click that is read together with the focus
}


@contextmanager
def running(words, **options):
    with subprocess.Popen(words, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()


@pytest.fixture
def display():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool: apt-get install xvfb xdotool")
    words = ["Xvfb", "-displayfd", "1", "-screen", "0", "1280x1024x24", "-nolisten", "tcp", "-noreset"]
    with running(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        assert select.select([server.stdout], [], [], PATIENCE)[0], "Xvfb did not start"
        yield {**os.environ, **WINDOW, "DISPLAY": f":{int(server.stdout.readline())}"}


class Player:
    def __init__(self, process, environment):
        self.process, self.environment = process, environment
        self.window = self.wait(self.focus)

    def focus(self):
        """The window's id, once it has the keyboard. With no window manager, nothing else hands that over."""
        if window := self.do("search", "--limit", 1, "--onlyvisible", "--class", "recorder"):
            return self.do("windowfocus", window, "getwindowfocus", "-f") == window and window
        return None

    def do(self, *words):
        options = {"env": self.environment, "capture_output": True, "text": True, "timeout": PATIENCE}
        return subprocess.run(["xdotool", *map(str, words)], **options).stdout.strip()

    def wait(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not (result := condition()):
            assert self.process.poll() is None, "the recorder stopped early"
            assert time.monotonic() < deadline, "the recorder did not respond"
            time.sleep(0.2)
        return result

    def finish(self, key):
        self.do("key", key)
        output, _ = self.process.communicate(timeout=PATIENCE)
        assert self.process.returncode == 0
        return json.loads(output)


@contextmanager
def playing(display, *words):
    command = [sys.executable, "-c", COMMAND, *map(str, words), "--json"]
    with running(command, env=display, stdout=subprocess.PIPE) as process:
        yield Player(process, display)


def test_keyboard_saves_and_discards(display, tmp_path):
    out = tmp_path / "maze.npz"
    with playing(
        display, "--env", "PIDM-Maze-v0", "--env-arg", "max_episode_steps=5", "--out", out
    ) as player:
        player.do("keydown", "Left")
        player.wait(out.exists)
        assert load_demos(out)[0].actions.tolist() == [[-1, 0]] * 5
        player.do("keyup", "Left", "key", "BackSpace")
        player.wait(lambda: not out.exists())
        player.do("keydown", "w")
        player.wait(out.exists)
        result = player.finish("Escape")
    (episode,) = demos = load_demos(out)
    assert (result["saved"], result["discarded"], demos.task) == (1, 1, "Maze")
    assert episode.actions.tolist() == [[0, -1]] * 5
    assert episode.observations[-1, 1] < episode.observations[0, 1] - 50


def test_the_keyboard_corrects_a_policy(display, tmp_path, maze_demos):
    NearestNeighbor("PIDM-Maze-v0", maze_demos).learn().save(tmp_path / "maze.pidm")
    out = tmp_path / "corrections.npz"
    with playing(display, "--policy", tmp_path / "maze.pidm", "--out", out) as player:
        player.do("key", "Left")
        player.wait(out.exists)  # once the policy drives again
        assert player.finish("Escape")["saved"] == 1
    (episode,) = load_demos(out)
    assert np.unique(episode.actions, axis=0).tolist() == [[-1, 0]]


def test_mouse_plays_push_t(display, tmp_path):
    pytest.importorskip("gym_pusht")
    out = tmp_path / "pusht.npz"
    words = ["--env", "gym_pusht/PushT-v0", "--env-arg", "max_episode_steps=8", "--episodes", 1, "--out", out]
    with playing(display, *words) as player:
        player.do("mousemove", "--window", player.window, 160, 480, "click", 1)
        player.wait(out.exists)
        assert player.finish("space")["total"] == 1
    (episode,) = load_demos(out)
    assert np.allclose(episode.actions, [128, 384], atol=1)
    assert np.allclose(episode.observations[-1, :2], [128, 384], atol=10)


def test_a_gamepad_plugged_in_later(monkeypatch):
    maps = Path("/proc/self/maps")
    loaded = [word for word in maps.read_text().split() if "/libSDL2-2" in word] if maps.exists() else []
    if not loaded:
        pytest.skip("a virtual gamepad needs the path of pygame's SDL library, which only Linux shows")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_JOYSTICK_ALLOW_BACKGROUND_EVENTS", "1")
    sdl = ctypes.CDLL(loaded[0])
    sdl.SDL_JoystickOpen.restype = ctypes.c_void_p
    with closing(Screen("test", (8, 8, 3), ["help"], ["commands"])) as screen:
        index = sdl.SDL_JoystickAttachVirtual(1, 6, 15, 0)  # a gamepad with 6 axes and 15 buttons
        screen.poll()
        pad = ctypes.c_void_p(sdl.SDL_JoystickOpen(index))
        screen.poll()
        sdl.SDL_JoystickSetVirtualAxis(pad, 0, 16384)
        sdl.SDL_JoystickSetVirtualAxis(pad, 3, -32768)
        for button in (pygame.CONTROLLER_BUTTON_START, pygame.CONTROLLER_BUTTON_DPAD_LEFT):
            sdl.SDL_JoystickSetVirtualButton(pad, button, 1)
        inputs = screen.poll()
        assert np.allclose(inputs.sticks, [0.5, 0, 0, -1], atol=0.01) and inputs.pressed == {"space", "left"}
        sdl.SDL_JoystickDetachVirtual(index)
        inputs = screen.poll()
        assert not any(inputs.sticks) and not inputs.held


def test_no_desktop_is_an_error_not_an_unseen_window(monkeypatch):
    monkeypatch.delenv("SDL_VIDEODRIVER", raising=False)
    monkeypatch.setattr(pygame.display, "init", lambda: None)
    monkeypatch.setattr(pygame.display, "get_driver", lambda: "offscreen")
    with pytest.raises(OSError, match="needs a desktop"):
        Screen("test", (8, 8, 3), [], [])
