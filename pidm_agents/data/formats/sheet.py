"""Tables with named columns and one row a step: what the CSV and parquet readers share."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pidm_agents.data.alignment import numbered
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.formats import names, padding, splitting, terminals
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import STEP, Choice, Selection, listed, usual_names

OBSERVATIONS = r"(obs|observations?)([_\[].*|\.?\d+)?|observation\.(environment_)?state"
ACTIONS = r"actions?([_\[].*|\.?\d+)?|act_?\d*"


@dataclass(frozen=True)
class Columns:
    """The role of each column. `ids`, `steps` and `rewards` have at most one name."""

    observations: list[str]
    actions: list[str]
    rewards: list[str]
    flags: list[str]
    steps: list[str]
    ids: list[str]
    wanted: Selection  # the options that chose them
    pads: Sequence[str] = ()  # flags and masks that may mark padding
    starts: Sequence[str] = ()  # counts, clocks and flags that may show where episodes start

    @property
    def numeric(self) -> list[str]:
        """Those that hold numbers, each once."""
        certain = [name for name in self.pads if "is_pad" in names.plain(name)]
        parts = (self.observations, self.actions, self.rewards, self.flags, self.steps, certain)
        return list(dict.fromkeys(name for part in parts for name in part))

    @property
    def optional(self) -> list[str]:
        """Those that are used if they hold numbers, and are otherwise ignored."""
        return [name for name in (*self.pads, *self.starts) if name not in (*self.numeric, *self.ids)]


def assign_columns(header: Sequence[str], path: Path, wanted: Selection) -> Columns:
    """Give the columns of `header` their roles, by their usual names or those that are `wanted`."""
    observations, actions = wanted.observations, wanted.actions

    def one(choice: Choice, usual: str, option: str) -> list[str]:
        name = names.choose_one(header, choice, usual, option, path)
        return [] if name is None else [name]

    action_columns = names.choose(header, actions, ACTIONS, "actions", path)
    observation_columns = names.choose(header, observations, OBSERVATIONS, "observations", path)
    if observations is None:
        acted = set(action_columns)
        observation_columns = [name for name in observation_columns if name not in acted]
    if not observation_columns:
        raise ValueError(
            f"{path} has no obs_* columns, but {listed(header)}; it needs a header, "
            "and other names are given as in observations=x,y and actions=force; without one, give "
            "numbers, as in observations=0:4 and actions=-1, or a second file, as in actions=actions.csv"
        )
    ids = [] if wanted.episode_length is not None else one(wanted.episode, names.EPISODE, "episode")
    flags = names.choose(header, wanted.done, names.END_FLAGS, "done", path)
    steps = one(wanted.step, STEP, "step") if ids or wanted.step is not None else []
    rewards = one(wanted.rewards, names.REWARD, "rewards")
    used = {*observation_columns, *action_columns, *rewards, *flags, *steps, *ids}
    pads = [name for name in usual_names(header, padding.MARKS) if name not in used]
    starts = []
    if not ids and wanted.episode is None and wanted.step is not False:
        starts = [name for name in usual_names(header, splitting.STARTS) if name not in action_columns]
    unused = [name for name in header if name and name not in used and name not in pads]
    if actions is None and not action_columns and unused:
        raise ValueError(
            f"{path} has no action_* columns, but {listed(unused)}; name them as in actions={unused[0]}, "
            "or pass actions=false to read observations alone"
        )
    counts = Counter(map(names.plain, header))
    named = observations is not None and actions is not None  # then x and X may well be two columns
    if repeated := [
        n for n in sorted(used) if counts[names.plain(n)] > 1 and (not named or header.count(n) > 1)
    ]:
        raise ValueError(f"{path} has more than one column named {repeated[0]!r}; rename or remove one")
    return Columns(observation_columns, action_columns, rewards, flags, steps, ids, wanted, pads, starts)


@dataclass(frozen=True)
class Sheet:
    """Columns as (rows,) or (rows, width) arrays, with NaN for a blank, and where each row stands."""

    path: Path
    values: Mapping[str, np.ndarray]
    row_numbers: np.ndarray  # as the file counts them
    unit: str  # what the file calls a row

    def at(self, row: int) -> str:
        """A row's place, for a message."""
        return f"{self.unit} {self.row_numbers[row]}"

    def present(self, columns: Sequence[str]) -> dict[str, np.ndarray]:
        """Those of `columns` that were read."""
        return {name: self.values[name] for name in columns if name in self.values}

    def block(self, columns: Sequence[str], rows: Any) -> np.ndarray:
        """Some rows of some columns, side by side."""
        parts = [self.values[name][rows] for name in columns]
        return np.hstack([part.reshape(len(part), -1) for part in parts])


def to_demonstrations(sheet: Sheet, columns: Columns, budget: Budget) -> Demonstrations:
    """Cut a table into episodes. An episode's last row may have no action: its final observation."""
    episodes = []
    for number, rows in enumerate(_episode_rows(sheet, columns, budget)):
        label = sheet.values[columns.ids[0]][rows[0]] if columns.ids else number
        episodes.append(_episode(sheet, columns, rows, f"{sheet.path}, episode {label}"))
    observation_names, action_names = (
        [each for name in chosen for each in numbered(name, sheet.values[name][0].size)]
        for chosen in (columns.observations, columns.actions)
    )
    return Demonstrations(episodes, observation_names=observation_names, action_names=action_names)


def _episode_rows(sheet: Sheet, columns: Columns, budget: Budget) -> list[np.ndarray]:
    """The indices of each episode's rows, in the order of play. Padding is left out, and ends an episode."""
    count = len(sheet.row_numbers)
    if not count:
        raise ValueError(f"{sheet.path} has a header but no rows; record or copy it again")
    recorded = list(sheet.present([*columns.observations, *columns.actions]).values())
    padded = padding.padded_rows(sheet.present(columns.pads), recorded or [sheet.row_numbers], sheet.path)
    if (length := columns.wanted.episode_length) is not None:
        last = splitting.at_fixed_length(count, length, sheet.path)
        return [np.r_[span] for span in splitting.spans(last, padded, budget, sheet.path)]

    real = np.flatnonzero(~padded)
    if padded.any():
        values = {name: column[real] for name, column in sheet.values.items()}
        sheet = replace(sheet, values=values, row_numbers=sheet.row_numbers[real])
    order, last = _order_and_last_rows(sheet, columns)
    rows = real[order]
    gaps = np.diff(np.cumsum(padded)[rows]) != 0
    if columns.steps and gaps.any():  # the padding between two rows may be of an interleaved episode
        strides = np.diff(sheet.values[columns.steps[0]][order].astype(float))
        gaps &= strides > strides[strides > 0].min(initial=np.inf)
    last[:-1] |= gaps
    if not (
        last[:-1].any() or columns.ids or columns.flags or columns.steps or columns.wanted.episode is False
    ):
        fix = "add an episode column, name one with episode= or end flags with done=, or give episode_length="
        splitting.warn_of_one_episode(len(rows), sheet.path, fix)
    return [rows[span] for span in splitting.spans(last, padded[rows], budget, sheet.path)]


def _order_and_last_rows(sheet: Sheet, columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """The rows in the order of play, and in that order, a flag on each episode's last row."""
    count = len(sheet.row_numbers)
    if columns.ids:
        return _by_id(sheet, columns, sheet.values[columns.ids[0]])
    steps = sheet.values[columns.steps[0]] if columns.steps else None
    if (
        steps is not None
        and not columns.flags
        and (columns.wanted.episode is False or pd.Index(steps).is_unique)
    ):
        return _by_id(sheet, columns, np.zeros(count, int))
    # A column that the user named with step= is a step count, whatever it is called.
    starts = sheet.present(columns.starts) if steps is None else {"step": steps}
    last = splitting.before_starts(starts, count, lambda row: f"{sheet.path}, {sheet.at(row)}")
    return np.arange(count), last | _flagged(sheet, columns) if columns.flags else last


def _flagged(sheet: Sheet, columns: Columns) -> np.ndarray:
    """Returns (rows,) whether the end flags make each row an episode's last."""
    flags = {name: np.nan_to_num(sheet.block([name], slice(None))).any(axis=1) for name in columns.flags}
    last, final = np.any(list(flags.values()), axis=0), np.zeros(len(sheet.row_numbers), bool)
    if columns.actions:  # a final observation may follow the flagged row
        final = np.isnan(sheet.block(columns.actions, slice(None))).all(axis=1)
        final &= last | np.append(False, last[:-1])
        last = final | (last & ~np.append(final[1:], False))
    if columns.wanted.done is not None or final.any():
        return last
    return terminals.last_rows(flags, sheet.present(columns.observations), sheet.path)


def _by_id(sheet: Sheet, columns: Columns, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    codes, labels = pd.factorize(ids)
    if (codes < 0).any():
        raise ValueError(f"{sheet.path}, {sheet.at(codes.argmin())}, has no episode; give every row one")
    together = (np.diff(codes) >= 0).all()
    last = splitting.changes(codes)
    if not columns.steps:
        if not together:
            row = int((np.diff(codes) < 0).argmax()) + 1
            raise ValueError(
                f"{sheet.path}, {sheet.at(row)}: episode {ids[row]} comes again after another; give each "
                "episode its own id and keep its rows together, or name their order with step=COLUMN"
            )
        return np.arange(len(ids)), last
    steps = sheet.values[columns.steps[0]]
    if np.isnan(steps).any():
        raise ValueError(
            f"{sheet.path}, {sheet.at(np.isnan(steps).argmax())}, has no {columns.steps[0]}; "
            "fill it in, or pass step=false to keep the order of the rows"
        )
    if together and ((steps[1:] > steps[:-1]) | last[:-1]).all():
        return np.arange(len(ids)), last
    ranks = np.argsort(sorted(range(len(labels)), key=lambda code: names.natural_key(labels[code])))
    order = np.lexsort((steps, ranks[codes]))
    last = splitting.changes(codes[order])
    if (again := (np.diff(steps[order]) == 0) & ~last[:-1]).any():
        one, other = order[again.argmax() :][:2]
        raise ValueError(
            f"{sheet.path}, {sheet.at(one)} and {sheet.at(other)}, are both {columns.steps[0]} "
            f"{steps[one]:g} of episode {ids[one]}; give each episode its own id, or pass step=false"
        )
    return order, last


def _episode(sheet: Sheet, columns: Columns, rows: np.ndarray, name: str) -> Episode:
    def finite(wanted: list[str], values: np.ndarray, first: int = 0) -> np.ndarray:
        if not np.isfinite(values).all():
            step, index = np.argwhere(~np.isfinite(values))[0]
            column = np.repeat(wanted, [sheet.values[c][0].size for c in wanted])[index]
            fault = "a blank or NaN" if np.isnan(values[step, index]) else "infinity"
            raise ValueError(
                f"{name}: {fault} in column {str(column)!r} at step {first + step} "
                f"({sheet.at(rows[first + step])}); correct it or leave the episode out"
            )
        return values

    observations = finite(columns.observations, sheet.block(columns.observations, rows))
    actions = rewards = None
    steps = len(observations)
    if columns.actions:
        actions = sheet.block(columns.actions, rows)
        steps -= int(steps > 1 and np.isnan(actions[-1]).all())
        actions = finite(columns.actions, actions[:steps])
        if actions.shape[1] == 1 and names.plain(columns.actions[0]) in ("action", "actions", "act"):
            actions = actions[:, 0]
    if columns.rewards and not np.isnan(logged := sheet.block(columns.rewards, rows)).all():
        first = int(np.isnan(logged[0, 0]) and not np.isnan(logged[-1, 0]))  # each logged with its outcome
        stop = len(logged) if first else min(steps, len(logged) - int(np.isnan(logged[-1, 0])))
        rewards = finite(columns.rewards, logged[first:stop], first)[:, 0]
    flags = names.usual_names(columns.flags, names.TERMINATED)
    terminated = bool(flags) and bool(np.nan_to_num(sheet.block(flags, rows)[steps - 1 :]).any())
    return Episode(observations, actions, rewards, terminated, name)
