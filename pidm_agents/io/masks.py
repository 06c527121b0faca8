"""Action masks, laid out as sb3-contrib has them: for each action column in turn, a flag for each id."""

from typing import Any

import numpy as np
from gymnasium import spaces

from pidm_agents.data.spaces import categories


def read_masks(space: spaces.Space, given: Any, batch: int) -> np.ndarray:
    """(batch, ids) bool. One mask may stand for the whole batch."""
    if isinstance(space, spaces.Box):
        raise ValueError(f"action_masks are for discrete actions, and these are {space}")
    sizes = categories(space)[1]
    width, masks = int(sizes.sum()), np.asarray(given)
    if masks.size != width and (masks.size != batch * width or len(masks) != batch):
        raise ValueError(
            f"action_masks must have the shape ({width},) or ({batch}, {width}), with a flag for each id of "
            f"{space}, not {masks.shape}"
        )
    if not np.isin(masks, (0, 1)).all():
        raise ValueError("action_masks must be True for each allowed action and False for the others")
    masks = np.broadcast_to(masks.reshape(-1, width), (batch, width)).astype(bool)
    for row, column in np.argwhere(~np.logical_or.reduceat(masks, sizes.cumsum() - sizes, axis=1)):
        raise ValueError(
            f"action_masks forbid every action in row {row}, column {column}; allow at least one"
        )
    return masks


def check_allowed(space: spaces.Space, masks: np.ndarray, chosen: np.ndarray) -> None:
    """Refuse the action rows of a policy that took no notice of its `masks`."""
    first, sizes = categories(space)
    places = chosen.reshape(len(masks), -1).astype(int) - first + sizes.cumsum() - sizes
    if not np.take_along_axis(masks, places, axis=1).all():
        raise ValueError("this agent's policy chose a forbidden action: it does not read action_masks")
