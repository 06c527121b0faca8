"""How much one call of `load_demos` may read."""

import math
from collections.abc import Sequence

import numpy as np

MAX_GIGABYTES = 8.0
MAX_EPISODES = 1_000_000


class Budget:
    """Counts what a reader is about to decode, so that too much is refused before it is allocated."""

    def __init__(self, gigabytes: float = MAX_GIGABYTES) -> None:
        if not isinstance(gigabytes, int | float) or not gigabytes > 0:
            raise ValueError(f"max_gigabytes must be a positive number, not {gigabytes!r}")
        self._gigabytes = gigabytes
        self._bytes = 0
        self._episodes = 0

    def check(self, count: int, where: object) -> None:
        """Refuse `count` more bytes, which `where` holds or claims to hold, if they would not fit."""
        if self._bytes + count > self._gigabytes * 1e9:
            total = (self._bytes + count) / 10**9
            shown = f"{total:.3g}" if total > 1.01 * self._gigabytes else f"{total:.10g}"
            raise ValueError(
                f"{where} brings the data to {shown} GB, past the limit of "
                f"{self._gigabytes:g} GB; read fewer episodes or keys, or raise max_gigabytes"
            )

    def take_bytes(self, count: int, where: object) -> None:
        """Check `count` bytes, and count them."""
        self.check(count, where)
        self._bytes += count

    def take_array(self, shape: Sequence[int], dtype: np.dtype, where: object) -> None:
        """Count an array from its header. An empty row still counts, as work is done for each."""
        self.take_bytes(math.prod(max(int(size), 1) for size in shape) * max(dtype.itemsize, 1), where)

    def take_episodes(self, count: int, where: object) -> None:
        """Count episodes before they are built."""
        self._episodes += count
        if self._episodes > MAX_EPISODES:
            raise ValueError(
                f"{where} brings the data to {self._episodes:,} episodes, past the limit of "
                f"{MAX_EPISODES:,}; check what marks its episodes, or read a part of it"
            )
