"""Refusing demonstrations whose numbers an agent cannot use: other units, or error codes."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from pidm_agents.data.centring import find_origin
from pidm_agents.data.dataset import Dataset, column_bounds
from pidm_agents.data.demonstrations import Demonstrations

ERROR_CODES = (-99999, -32768, -32767, -9999, 9999, 32767, 65535, 99999)  # what failed sensors often read
RARE = 0.05  # of the rows. A code that is more common means something, such as "no echo"
OUTSIDE = 3  # widths of a space. A script may overshoot its bounds, but most values do not lie this far out


def check_units(dataset: Dataset, seen: spaces.Space, taken: spaces.Space, origin: np.ndarray | None) -> None:
    """Refuse observations or actions that mostly lie far outside the bounds of their spaces."""
    for what, space, rows, remedy in (
        ("observations", seen, dataset.observations + (0 if origin is None else origin), ""),
        ("actions", taken, dataset.actions[dataset.acted], ", or set clip_actions=True if it clips them"),
    ):
        low, high = column_bounds(space)
        bounded = np.flatnonzero(np.isfinite(high - low) & (high > low))
        rows, low, high = rows[:, bounded], low[bounded], high[bounded]
        far = np.maximum(low - rows, rows - high) > OUTSIDE * (high - low)
        if far.size and far.mean() > 0.5:
            i = int(far.mean(axis=0).argmax())
            raise ValueError(
                f"the recorded {what} lie far outside their space: column {bounded[i]} goes from "
                f"{rows[:, i].min():.4g} to {rows[:, i].max():.4g}, and the space from {low[i]:.4g} to "
                f"{high[i]:.4g}; convert them to the environment's units{remedy}"
            )


def check_error_codes(dataset: Dataset, names: Sequence[str], ignored: Sequence[int]) -> None:
    """Refuse a rare code of a failed sensor, far from its column's other values. `names` are the episodes'.

    It would stretch every range and limit that is taken from the demonstrations.
    """
    for what, rows in (("observation", dataset.observations), ("action", dataset.actions)):
        is_code = np.isin(rows, ERROR_CODES)
        for column in np.flatnonzero(is_code.any(axis=0) & (is_code.mean(axis=0) <= RARE)):
            sound, row = rows[~is_code[:, column], column], int(is_code[:, column].argmax())
            is_far = max(sound.min() - rows[row, column], rows[row, column] - sound.max()) > np.ptp(sound)
            if is_far and not (what == "observation" and column in ignored):
                episode = len(np.unique(dataset.first[: row + 1])) - 1
                raise ValueError(
                    f"{names[episode]} has {rows[row, column]:g} in {what} column {column} at step "
                    f"{row - dataset.first[row]}, as a failed sensor would; correct that value, or leave the "
                    "episode out"
                )


def check_action_precision(demos: Demonstrations) -> None:
    """Refuse actions that float32 would blur, such as waypoints in map coordinates."""
    recorded = [actions.reshape(len(actions), -1) for actions in demos.actions if actions is not None]
    if recorded and (rows := np.vstack(recorded)).dtype != np.float32:
        for column in np.flatnonzero((find_origin(rows.astype(float)) != 0) & (np.ptp(rows, axis=0) > 0)):
            raise ValueError(
                f"action column {column} varies too little about {rows[0, column]:.7g} for float32, in which "
                "agents act; subtract that offset from the actions and from the positions that they ask for"
            )
