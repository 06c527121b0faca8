"""Spaces for demonstrations that have no environment, as of a real machine."""

from collections.abc import Mapping

import numpy as np
from gymnasium import spaces

from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.images import space_of
from pidm_agents.data.trees import Tree

FEW = 32  # whole numbers that span no more values than this may be ids
MAX_IDS = 1000


def look_like_ids(actions: np.ndarray) -> bool:
    """Whether (N, columns) recorded actions are stored as integers, and span only a few."""
    return actions.dtype.kind in "biu" and bool((np.ptp(actions.astype(float), axis=0) < FEW).all())


def infer_spaces(demos: Demonstrations, actions: str | None = None) -> tuple[spaces.Space, spaces.Space]:
    """Images or unbounded observations, and actions in the recorded range, which a policy never exceeds.

    `actions` is ``"discrete"`` or ``"continuous"``. It is needed where a few whole numbers could be either.
    """
    if actions not in (None, "discrete", "continuous"):
        raise ValueError(f"actions are 'discrete' or 'continuous', not {actions!r}")
    if not (recorded := [a for a in demos.actions if a is not None]):
        raise ValueError("these demonstrations have no actions; at least one episode needs them")
    stored = np.concatenate([a.reshape(len(a), -1) for a in recorded])
    values = stored.astype(float)
    low, high = values.min(axis=0), values.max(axis=0)
    whole, counts = (values == values.round()).all(), high - low + 1
    if actions is None and whole and counts.max() <= FEW:
        if not look_like_ids(stored):
            raise ValueError(
                f"the actions are all whole numbers from {low.min():g} to {high.max():g}, which could be "
                "ids or quantities; give --env, or say which with --actions discrete or --actions continuous"
            )
        actions = "discrete"
    observed = observation_space_of(demos[0].observations)
    if actions != "discrete":
        return observed, spaces.Box(
            *(end.astype(np.float32).reshape(recorded[0].shape[1:] or 1) for end in (low, high))
        )
    if not whole or counts.max() > MAX_IDS:
        raise ValueError(
            f"discrete actions are whole numbers that span at most {MAX_IDS}; these are continuous"
        )
    first, counts = low.astype(int), counts.astype(int)
    if len(counts) == 1:
        return observed, spaces.Discrete(counts[0], start=first[0])
    return observed, spaces.MultiDiscrete(counts, start=first)


def observation_space_of(observations: Tree) -> spaces.Space:
    """A space with the structure of a batch, and the `space_of` each of its arrays."""
    if isinstance(observations, Mapping):
        return spaces.Dict({key: observation_space_of(part) for key, part in observations.items()})
    if isinstance(observations, tuple):
        return spaces.Tuple([observation_space_of(part) for part in observations])
    return space_of(observations)
