"""What a game on a distant server does to its player: late actions, repeated frames and lossy video."""

import io
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

CHANGE_PROBABILITY = 0.1  # in a step, of the delay and, separately, of the picture's quality
BEST_QUALITY, WORST_QUALITY = 95, 5  # JPEG's


class Stream:
    """One episode's connection. Its random numbers do not depend on its options, so each varies alone."""

    def __init__(self, rng: np.random.Generator, latency: int, repeats: float, artefacts: float) -> None:
        self.rng, self.latency, self.repeats, self.artefacts = rng, latency, repeats, artefacts
        self._sent: deque[Sequence[float]] = deque([(0.0,) * 4] * (latency + 1), maxlen=latency + 1)
        self._lag, self._loss = rng.random(2)
        self._frame: np.ndarray | None = None

    def deliver(self, action: Sequence[float]) -> Sequence[float]:
        """Send `action`, and return the one that reaches the game now: from 0 to `latency` steps old."""
        change, lag = self.rng.random(2)
        self._lag = lag if change < CHANGE_PROBABILITY else self._lag
        self._sent.appendleft(action)
        return self._sent[int(self._lag * (self.latency + 1))]

    def receive(self, draw: Callable[[], np.ndarray]) -> np.ndarray:
        """The frame that the player sees: the last one again, or a new one after compression."""
        repeat, change, loss = self.rng.random(3)
        self._loss = loss if change < CHANGE_PROBABILITY else self._loss
        if self._frame is None or repeat >= self.repeats:
            self._frame = self._compress(draw()) if self.artefacts else draw()
        return self._frame.copy()

    def _compress(self, frame: np.ndarray) -> np.ndarray:
        quality = BEST_QUALITY - (BEST_QUALITY - WORST_QUALITY) * self.artefacts * self._loss
        file = io.BytesIO()
        Image.fromarray(frame).save(file, "JPEG", quality=round(quality))
        return np.asarray(Image.open(file, formats=["JPEG"]))
