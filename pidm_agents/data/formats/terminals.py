"""Which end flags really end an episode.

D4RL's AntMaze sets ``terminals`` on every step near the goal and plays on, so only its ``timeouts`` end
episodes. Its Hopper has the same keys, and starts again after each flag.
"""

import warnings
from collections.abc import Mapping

import numpy as np

from pidm_agents.data import trees
from pidm_agents.data.formats.names import TERMINATED, listed, usual_names
from pidm_agents.data.trees import Tree

_MIN_LENGTH = 10  # steps: among shorter episodes, as of a card game, a run of flags is several episodes
_SAMPLE = 2000  # steps that are compared


def last_rows(flags: Mapping[str, np.ndarray], observations: Tree, where: object) -> np.ndarray:
    """A flag on each episode's last row, from flags that were found by their usual names."""
    flagged = np.any(list(flags.values()), axis=0)
    keys = usual_names(flags, TERMINATED)
    timeouts = np.any([np.zeros_like(flagged), *(flags[key] for key in flags if key not in keys)], axis=0)
    inner = np.append((flagged & ~timeouts)[:-1], False)
    if not inner.any():
        return flagged

    def restarts(rows: np.ndarray) -> bool:
        return _jumps(observations, rows, flagged)

    run_continues = inner & np.roll(flagged, -1)
    run_ends = inner & ~run_continues
    ends = np.append(np.flatnonzero(flagged[:-1]) + 1, len(flagged))
    lengths = np.diff(ends, prepend=0)
    in_runs = run_continues.sum() >= max(run_ends.sum(), 2) and (
        timeouts.any() or lengths.max() >= _MIN_LENGTH
    )
    if in_runs and not restarts(run_continues):
        last = timeouts | run_ends if not timeouts.any() or restarts(run_ends) else timeouts
    elif _have_fixed_interval(timeouts, ends, 2 if restarts(timeouts) else 3) and not restarts(inner):
        last = timeouts
    else:
        return flagged
    warnings.warn(
        f"{where}: play goes on after {(inner & ~last).sum():,} of the flags in {listed(keys)}, so they end "
        f"no episode; name the flags that do, as in done={','.join(flags)} to cut at every one",
        stacklevel=2,
    )
    return last


def _have_fixed_interval(timeouts: np.ndarray, ends: np.ndarray, fewest: int) -> bool:
    """Whether timeouts come at a fixed interval, which a time limit that starts again cannot explain."""
    gaps = np.diff(np.flatnonzero(timeouts), prepend=-1)
    if len(gaps) < fewest or np.ptp(gaps) > 1:
        return False
    lengths = np.diff(ends, prepend=0)
    return bool((lengths[timeouts[ends - 1]] < lengths.max() - 1).any())


def _jumps(observations: Tree, rows: np.ndarray, flagged: np.ndarray) -> bool:
    """Whether some column moves much further after `rows` than in an ordinary step, as at a reset."""

    def moves(leaf: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        at = np.flatnonzero(chosen[:-1])
        at = at[:: len(at) // _SAMPLE + 1]
        return np.abs(leaf[at + 1].astype(float) - leaf[at])

    if not rows[:-1].any() or flagged[:-1].all():
        return False
    for _, leaf in trees.leaves(observations):
        if len(leaf) > len(rows):  # each episode has its final observation, which only the flags explain
            return True
        if leaf.ndim <= 2:
            usual = np.quantile(moves(leaf, ~flagged), 0.99, axis=0)
            if ((np.median(moves(leaf, rows), axis=0) > 2 * usual) & (usual > 0)).any():
                return True
    return False
