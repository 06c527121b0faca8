"""The recorder's window: the task's picture above a panel of help, and the devices that play it."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from pidm_agents.recording.controls import Inputs
from pidm_envs.extras import require

_SIDE = 640  # the picture's longer side, in pixels, where the desktop has room
_LINE = 20
_MARGIN = 10
_HELP_ROWS = 10  # more lines of help go in further columns
_KEY_NAMES = {"left shift": "shift", "right shift": "shift", "enter": "return", "[+]": "+", "=": "+"}
_MOUSE = {1: "left-click", 2: "middle-click", 3: "right-click"}
# SDL gives every gamepad that it knows these numbers.
_PAD = {
    0: "pad-a", 1: "pad-b", 2: "pad-x", 3: "pad-y", 4: "backspace", 6: "space", 9: "pad-lb", 10: "pad-rb",
    11: "up", 12: "down", 13: "left", 14: "right",
}  # fmt: skip


class Screen:
    """A window sized for frames of `shape`. Closing it counts as pressing ``escape``."""

    def __init__(
        self, title: str, shape: Sequence[int], help: Sequence[str], commands: Sequence[str]
    ) -> None:
        pygame = self._pygame = require("pygame", "window", "recording")
        self._gamepads = require("pygame._sdl2.controller", "window", "recording")
        no_display = "recording needs a desktop, and none was found; run it on a computer with a screen"
        try:
            pygame.display.init()
        except pygame.error as error:
            raise OSError(f"{no_display} ({error})") from error
        if pygame.display.get_driver() in ("offscreen", "dummy") and not os.environ.get("SDL_VIDEODRIVER"):
            pygame.display.quit()
            raise OSError(no_display)
        pygame.font.init()
        self._gamepads.init()
        self._font = pygame.font.Font(None, 22)
        self._panel = self._draw_panel(help, commands)
        below = self._panel.get_height() + _LINE + 2 * _MARGIN
        room = max(pygame.display.get_desktop_sizes()[0][1] - below - 80, 200)
        scale = min(_SIDE / max(shape[:2]), room / shape[0])
        self._picture = pygame.Rect(0, 0, max(round(shape[1] * scale), 2), max(round(shape[0] * scale), 2))
        width = max(self._picture.width, self._panel.get_width(), _SIDE)
        self._picture.centerx = width // 2
        pygame.display.set_caption(title)
        self._surface = pygame.display.set_mode((width, self._picture.height + below))
        pygame.key.stop_text_input()  # or holding a letter opens a menu of accents
        self._clock = pygame.time.Clock()
        self._frame: np.ndarray | None = None
        self._held: set[str] = set()
        self._sticks = [0.0] * 4
        self._pointer = self._picture.center
        self._open: dict[int, Any] = {}
        self._open_gamepads()

    def _draw_panel(self, help: Sequence[str], commands: Sequence[str]) -> Any:
        placed, x = [], _MARGIN
        for first in range(0, len(help), _HELP_ROWS):
            column = [self._font.render(line, True, "gray90") for line in help[first : first + _HELP_ROWS]]
            placed += [(text, (x, row * _LINE)) for row, text in enumerate(column)]
            x += max(text.get_width() for text in column) + 2 * _MARGIN
        top = min(len(help), _HELP_ROWS) * _LINE + _MARGIN // 2
        for row, line in enumerate(commands):
            placed.append((self._font.render(line, True, "gray65"), (_MARGIN, top + row * _LINE)))
        width = max(x + text.get_width() for text, (x, _) in placed) + _MARGIN
        panel = self._pygame.Surface((width, top + len(commands) * _LINE))
        panel.fill("gray12")
        panel.blits(placed)
        return panel

    def _open_gamepads(self) -> None:
        """A gamepad sends events only while it is open."""
        indices = filter(self._gamepads.is_controller, range(self._gamepads.get_count()))
        self._open = {index: self._gamepads.Controller(index) for index in indices}

    def poll(self) -> Inputs:
        """What the player has done since the last call."""
        pygame, pressed = self._pygame, set()
        for event in pygame.event.get():
            name = None
            if event.type in (pygame.KEYDOWN, pygame.KEYUP):
                name = pygame.key.name(event.key)
                name = _KEY_NAMES.get(name, name.strip("[]"))  # the keypad's are in brackets
            elif event.type in (pygame.MOUSEMOTION, pygame.MOUSEBUTTONDOWN, pygame.MOUSEBUTTONUP):
                self._pointer, name = event.pos, _MOUSE.get(getattr(event, "button", 0))
            elif event.type in (pygame.CONTROLLERBUTTONDOWN, pygame.CONTROLLERBUTTONUP):
                name = _PAD.get(event.button)
            elif event.type == pygame.CONTROLLERAXISMOTION and event.axis < len(self._sticks):
                self._sticks[event.axis] = max(event.value / 32767, -1.0)
            elif event.type in (pygame.CONTROLLERDEVICEADDED, pygame.CONTROLLERDEVICEREMOVED):
                self._open_gamepads()
            elif event.type == pygame.QUIT:
                pressed.add("escape")
            if name and event.type in (pygame.KEYDOWN, pygame.MOUSEBUTTONDOWN, pygame.CONTROLLERBUTTONDOWN):
                pressed.add(name)
                self._held.add(name)
            elif name:
                self._held.discard(name)
        share = np.subtract(self._pointer, self._picture.topleft) / self._picture.size
        x, y = np.clip(2 * share - 1, -1, 1).tolist()
        return Inputs(frozenset(self._held | pressed), frozenset(pressed), tuple(self._sticks), (x, y))

    def show(self, frame: np.ndarray, status: str, fps: float, banner: tuple[str, str] | None = None) -> None:
        """Draw a (height, width, 3) uint8 frame and a line of status, then wait until the next is due.

        A `banner` is words and a colour, which frames the picture.
        """
        pygame = self._pygame
        if frame is not self._frame:
            image = pygame.image.frombuffer(np.ascontiguousarray(frame).data, frame.shape[1::-1], "RGB")
            self._frame, self._scaled = frame, pygame.transform.smoothscale(image, self._picture.size)
        self._surface.fill("gray12")
        self._surface.blit(self._scaled, self._picture)
        top = self._picture.bottom + _MARGIN
        left = _MARGIN
        if banner:
            words, colour = banner
            pygame.draw.rect(self._surface, colour, self._picture, width=5)
            label = self._font.render(words, True, "black")
            box = label.get_rect(topleft=(left, top))
            self._surface.fill(colour, box.inflate(_MARGIN, _MARGIN))
            left = self._surface.blit(label, box).right + _MARGIN + _MARGIN // 2
        self._surface.blit(self._font.render(status, True, "gold"), (left, top))
        self._surface.blit(self._panel, (0, top + _LINE + _MARGIN // 2))
        pygame.display.flip()
        self._clock.tick(fps)

    def close(self) -> None:
        """Close the window and let go of the gamepads."""
        self._open.clear()
        self._gamepads.quit()
        self._pygame.display.quit()
