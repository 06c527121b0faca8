"""Independent seeds from one, so that a demonstration never shares its start or noise with a test episode."""

import zlib

import numpy as np


def derive(seed: int, purpose: str, index: int = 0) -> int:
    """The seed of the `index`-th use of `purpose` under `seed`."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise ValueError(f"seed must be a whole number, 0 or more, not {seed!r}")
    sequence = np.random.SeedSequence(int(seed), spawn_key=(zlib.crc32(purpose.encode()), index))
    return int(sequence.generate_state(1)[0] >> 1)
