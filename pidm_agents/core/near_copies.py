"""Finding episodes that repeat another but for rounding or trimming.

Novelty's scale is how far episodes lie from each other, so such a pair would make it far too small.
"""

import numpy as np
from scipy.spatial import KDTree

MIN_TOLERANCE, MAX_TOLERANCE = 0.02, 0.5  # of a column's spread; its rounding decides between them
OVERLAP = 0.7  # the least share of a copy's steps that its original has too
DECIMALS = range(6, -1, -1)  # that a copy may have been rounded to
CANDIDATES, DIMENSIONS = 16, 8  # the nearest rows that are tried, and the size of the space that finds them


def near_copies(rows: np.ndarray, firsts: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """(episodes,) bool: whether most of each matches a longer or earlier one, step for step.

    Episodes start at `firsts` in the (N, columns) `rows`. `spread` is each column's positive scale.
    """
    lengths = np.diff(firsts, append=len(rows))
    rounding = np.array([_rounding(own) for own in np.split(rows, firsts[1:])])
    tolerances = np.minimum(MIN_TOLERANCE * spread + rounding, MAX_TOLERANCE * spread)
    directions = np.random.default_rng(0).normal(size=(len(spread), min(len(spread), DIMENSIONS)))
    projected = (rows - rows.mean(axis=0)) @ (np.linalg.qr(directions)[0] / spread[:, None]).astype(
        rows.dtype
    )
    tree, is_copy = KDTree(projected), np.zeros(len(firsts), bool)
    for episode in np.flatnonzero(lengths > 1):
        first, length = firsts[episode], lengths[episode]
        # Its fastest step, as a row at rest would not say how the two line up.
        step = np.linalg.norm(np.diff(projected[first : first + length], axis=0), axis=1).argmax()
        for match in tree.query(projected[first + step], min(CANDIDATES, len(rows)))[1]:
            other = firsts.searchsorted(match, side="right") - 1
            if (lengths[other], -other) <= (length, -episode):
                continue
            other_step = match - firsts[other]
            shared = np.arange(-min(step, other_step), min(length - step, lengths[other] - other_step))
            errors = np.abs(rows[first + step + shared] - rows[match + shared]).max(axis=0)
            tolerance = np.maximum(tolerances[episode], tolerances[other])
            is_copy[episode] |= len(shared) >= OVERLAP * length and bool((errors <= tolerance).all())
    return is_copy


def _rounding(rows: np.ndarray) -> np.ndarray:
    """(columns,): the most that rounding can have changed each column, by the decimals that it has."""
    error, sample = np.zeros(rows.shape[1]), rows[:: -(-len(rows) // 32)].astype(float)
    for decimals in DECIMALS:
        error[np.isclose(sample, sample.round(decimals), rtol=2e-7, atol=0).all(axis=0)] = 0.5 / 10**decimals
    return error
