"""The random streams that one seed gives, and a fast way to read one stream per slot of a batch."""

from collections.abc import Callable
from typing import Any

import numpy as np

# Spawn keys of the streams beside the motion noise, which they must leave alone.
# They are far from the small keys that `SeedSequence.spawn` hands to a caller who uses the same seed.
PLACEMENT_STREAM, DISTRACTOR_STREAM = 1 << 30, 1 << 31
# Numbers drawn ahead for each slot. Not a power of two, a stride that processor caches handle badly.
_BLOCK = 600


def side_stream(seed: int | None, stream: int) -> np.random.Generator:
    """A generator that follows from `seed` and is independent of ``default_rng(seed)``."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream,)))


class SlotStreams:
    """Rows of `width` numbers from one generator per slot, as if each were called once a row.

    `sample` is a method of `Generator` that takes ``out=``. Drawing blocks ahead makes this about as fast
    as one generator for the whole batch.
    """

    def __init__(self, slots: int, width: int, sample: Callable[..., Any]) -> None:
        self._sample = sample
        self._generators: dict[int, np.random.Generator] = {}
        self._block = max(_BLOCK // width, 1)
        self._rows = np.empty((slots * self._block, width))
        self._ends = (np.arange(slots) + 1) * self._block
        self._next = self._ends.copy()

    def seed(self, slot: int, generator: np.random.Generator) -> None:
        """Read a slot from `generator` from now on."""
        self._generators[slot] = generator
        self._next[slot] = self._ends[slot]

    def draw(self, slots: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The next (slots, width) rows."""
        for slot in (self._next == self._ends).nonzero()[0].tolist():
            first = self._next[slot] = slot * self._block
            self._sample(self._generators[slot], out=self._rows[first : first + self._block])
        rows = self._rows.take(self._next[slots], axis=0)
        self._next[slots] += 1
        return rows

    def put_back(self, slots: np.ndarray) -> None:
        """Undo the latest `draw` for these slots."""
        self._next[slots] -= 1
