"""The window behind ``render_mode="human"``."""

from typing import Any

import numpy as np

from pidm_envs.extras import require


class Window:
    """Shows frames at a steady rate. It opens at the first frame; a process has one window at a time.

    If the user closes it, the environment plays on unseen until `close` is called.
    """

    def __init__(self, title: str, fps: float) -> None:
        self.title = title
        self.fps = fps
        self._pygame = require("pygame", "window", "render_mode='human'")
        self._clock: Any = None
        self._dismissed = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts closed."""
        return Window, (self.title, self.fps)

    def show(self, frame: np.ndarray) -> None:
        """Display a (height, width, 3) uint8 frame, then wait until the next is due."""
        if self._dismissed:
            return
        pygame = self._pygame
        size = frame.shape[1], frame.shape[0]
        screen = pygame.display.get_surface()
        if self._clock is None or screen is None or screen.get_size() != size:
            pygame.display.init()
            pygame.display.set_caption(self.title)
            screen = pygame.display.set_mode(size)
            self._clock = pygame.time.Clock()
        # Taking only these events keeps the window responsive and leaves key presses to the caller.
        if pygame.event.get(pygame.QUIT):
            self.close()
            self._dismissed = True
            return
        screen.blit(pygame.image.frombuffer(np.ascontiguousarray(frame).data, size, "RGB"), (0, 0))
        pygame.display.flip()
        self._clock.tick(self.fps)

    def close(self) -> None:
        """Close the window. A later frame opens it again."""
        if self._clock is not None:
            self._pygame.display.quit()
        self._clock = None
        self._dismissed = False
