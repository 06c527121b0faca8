"""An npy table: (steps, columns), or (episodes, steps, columns). Its columns have only numbers."""

from pathlib import Path
from typing import Any

import numpy as np

from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.formats import splitting
from pidm_agents.data.formats.archive import read_npy_array
from pidm_agents.data.formats.flat import read_flat
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import Selection, indices, unnamed_actions


def read_npy(path: Path, budget: Budget, *, sparse: bool = False, **options: Any) -> Demonstrations:
    """Columns are indices or ranges, as in ``-1`` or ``"0:4"``. Those left over are the observations."""
    table, wanted = read_npy_array(path, budget), Selection(**options)
    if table.ndim not in (2, 3) or table.size == 0 or table.dtype.kind not in "biuf":
        raise ValueError(
            f"{path} holds {table.dtype.name} values of shape {table.shape}; "
            "a table is numbers of shape (steps, columns) or (episodes, steps, columns)"
        )
    width = table.shape[-1]
    if wanted.actions is None:
        raise unnamed_actions(path, width)
    seen, taken, rewards, ids, flags = (
        indices(getattr(wanted, option), width, option, path)
        for option in ("observations", "actions", "rewards", "episode", "done")
    )
    seen = seen or sorted(set(range(width)) - {*taken, *rewards, *ids, *flags})
    if len(rewards) > 1 or len(ids) > 1:
        raise ValueError(f"{path}: rewards= and episode= each take one column")

    rows = table.reshape(-1, width)
    arrays: dict[str, Any] = {"observations": rows[:, seen], "done": rows[:, flags].any(axis=1)}
    arrays |= {key: rows[:, own] for key, own in {"actions": taken, "rewards": rewards}.items() if own}
    last = arrays["done"] | (splitting.changes(rows[:, ids[0]]) if ids else False)
    last[table.shape[-2] - 1 :: table.shape[-2]] = True
    arrays["episode_ends"] = np.flatnonzero(last) + 1
    if table.ndim == 2 and not (ids or flags or wanted.episode_length or wanted.episode is False):
        fix = "name a column with episode= or done=, or give episode_length="
        splitting.warn_of_one_episode(len(rows), path, fix)
    return read_flat(arrays, path, budget, sparse=sparse, episode_length=wanted.episode_length)
