"""An npy table: (steps, columns), or (episodes, steps, columns). Its columns have only numbers."""

from pathlib import Path

import numpy as np

from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.formats import padding, splitting
from pidm_agents.data.formats.archive import read_array
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import Choice, indices


def read_npy(
    path: Path,
    budget: Budget,
    *,
    observations: Choice = None,
    actions: Choice = None,
    rewards: Choice = None,
    episode: Choice = None,
    done: Choice = None,
    episode_length: int | None = None,
    sparse: bool = False,
) -> Demonstrations:
    """Columns are indices or ranges, as in ``-1`` or ``"0:4"``. Those left over are the observations."""
    with path.open("rb") as file:
        table = read_array(file, path.stat().st_size, str(path), budget)
    if table.ndim not in (2, 3) or table.size == 0 or table.dtype.kind not in "biuf":
        raise ValueError(
            f"{path} holds {table.dtype.name} values of shape {table.shape}; "
            "a table is numbers of shape (steps, columns) or (episodes, steps, columns)"
        )
    width = table.shape[-1]
    if actions is None:
        raise ValueError(
            f"{path} has {width} unnamed columns; say which are the actions, as in actions=-1 for the "
            "last, or pass actions=false to read observations alone"
        )
    options = {"actions": actions, "rewards": rewards, "episode": episode, "done": done}
    action_columns, reward_columns, ids, flags = (
        indices(value, width, option, path) for option, value in options.items()
    )
    observation_columns = indices(observations, width, "observations", path)
    observation_columns = observation_columns or sorted(
        set(range(width)) - {*action_columns, *reward_columns, *ids, *flags}
    )
    if len(reward_columns) > 1 or len(ids) > 1:
        raise ValueError(f"{path}: rewards= and episode= each take one column")

    rows = table.reshape(-1, width)
    if episode_length is not None:
        ends = splitting.ends_from_length(len(rows), episode_length, path)
    elif table.ndim == 3 or ids or flags:
        last = np.count_nonzero(rows[:, flags], axis=1) > 0
        if ids:
            last |= splitting.changes(rows[:, ids[0]])
        last[table.shape[-2] - 1 :: table.shape[-2]] = True
        ends = splitting.ends_from_flags(last)
    else:
        ends = np.array([len(rows)])
        if episode is not False:
            fix = "name a column with episode= or done=, or give episode_length="
            splitting.warn_of_one_episode(len(rows), path, fix)
    budget.take_episodes(len(ends), path)
    episodes = [
        Episode(
            rows[span, observation_columns],
            rows[span, action_columns] if action_columns else None,
            rows[span, reward_columns[0]] if reward_columns else None,
            bool(rows[span.stop - 1, flags].any()),
            f"{path}, episode {i}",
        )
        for i, span in enumerate(splitting.spans(ends))
    ]
    return Demonstrations(episodes if sparse else padding.without_unwritten_rows(episodes))
