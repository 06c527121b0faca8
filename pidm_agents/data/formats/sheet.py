"""Tables with named columns and one row a step: what the CSV and parquet readers share."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pidm_agents.data.alignment import numbered
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.formats import names, splitting, terminals
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import STEP, Choice, listed

OBSERVATIONS = r"(obs|observations?)([_\[].*|\.?\d+)?|observation\.(environment_)?state"
ACTIONS = r"actions?([_\[].*|\.?\d+)?|act_?\d*"


@dataclass(frozen=True)
class Columns:
    """The part that each column plays. `ids`, `steps` and `rewards` have at most one name."""

    observations: list[str]
    actions: list[str]
    rewards: list[str]
    flags: list[str]
    steps: list[str]
    ids: list[str]
    episode_length: int | None
    single: bool  # the user said that it is one episode
    named_flags: bool = True  # the user chose the end flags, so each ends an episode
    pads: Sequence[str] = ()  # flags on rows whose actions are padding

    @property
    def numeric(self) -> list[str]:
        """Those that hold numbers, each once."""
        parts = (self.observations, self.actions, self.rewards, self.flags, self.steps, self.pads)
        return list(dict.fromkeys(name for part in parts for name in part))


def assign_columns(
    header: Sequence[str],
    path: Path,
    *,
    observations: Choice = None,
    actions: Choice = None,
    rewards: Choice = None,
    episode: Choice = None,
    done: Choice = None,
    step: Choice = None,
    episode_length: int | None = None,
) -> Columns:
    """Give the columns of `header` their parts, by their usual names or those in the options."""

    def one(wanted: Choice, usual: str, option: str) -> list[str]:
        name = names.choose_one(header, wanted, usual, option, path)
        return [] if name is None else [name]

    taken = names.choose(header, actions, ACTIONS, "actions", path)
    seen = names.choose(header, observations, OBSERVATIONS, "observations", path)
    if observations is None:
        acted = set(taken)
        seen = [name for name in seen if name not in acted]
    if not seen:
        raise ValueError(
            f"{path} has no obs_* columns, but {listed(header)}; it needs a header, "
            "and other names are given as in observations=x,y and actions=force; without one, give "
            "numbers, as in observations=0:4 and actions=-1, or a second file, as in actions=actions.csv"
        )
    ids = [] if episode_length is not None else one(episode, names.EPISODE, "episode")
    flags = names.choose(header, done, names.END_FLAGS, "done", path)
    steps = one(step, STEP, "step") if ids or step is not None else []
    paid = one(rewards, names.REWARD, "rewards")
    used = {*seen, *taken, *paid, *flags, *steps, *ids}
    if actions is None and not taken and (unused := [name for name in header if name and name not in used]):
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
    pads = names.choose(header, None, rf"actions?[_.]({names.PADDING})", "", path) if taken else []
    pads = [name for name in pads if name not in used]
    return Columns(
        seen, taken, paid, flags, steps, ids, episode_length, episode is False, done is not None, pads
    )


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

    def block(self, columns: Sequence[str], rows: Any) -> np.ndarray:
        """Some rows of some columns, side by side."""
        parts = [self.values[name][rows] for name in columns]
        return np.hstack([part.reshape(len(part), -1) for part in parts])


def to_demonstrations(sheet: Sheet, columns: Columns, budget: Budget) -> Demonstrations:
    """Cut a table into episodes. An episode's last row may have no action: its final observation."""
    if not len(sheet.row_numbers):
        raise ValueError(f"{sheet.path} has a header but no rows; record or copy it again")
    order, ends = _order_and_ends(sheet, columns)
    budget.take_episodes(len(ends), sheet.path)
    for name in filter(sheet.values.__contains__, columns.pads):
        if len(padded := np.flatnonzero(np.nan_to_num(sheet.block([name], slice(None))[:, 0]))):
            warnings.warn(
                f"{sheet.path}: {name!r} marks {len(padded):,} of its rows as padding, first "
                f"{sheet.at(padded[0])}; they were read as steps, so remove them if they are none",
                stacklevel=2,
            )
    episodes = []
    for number, span in enumerate(splitting.spans(ends)):
        rows = span if order is None else order[span]
        label = sheet.values[columns.ids[0]][rows][0] if columns.ids else number
        episodes.append(_episode(sheet, columns, rows, f"{sheet.path}, episode {label}"))
    seen, taken = (
        [each for name in chosen for each in numbered(name, sheet.values[name][0].size)]
        for chosen in (columns.observations, columns.actions)
    )
    return Demonstrations(episodes, observation_names=seen, action_names=taken)


def _order_and_ends(sheet: Sheet, columns: Columns) -> tuple[np.ndarray | None, np.ndarray]:
    """The rows in the order of play, or `None` where they already are, and each episode's end in it."""
    count = len(sheet.row_numbers)
    if columns.episode_length is not None:
        return None, splitting.ends_from_length(count, columns.episode_length, sheet.path)
    if columns.ids:
        return _by_id(sheet, columns, sheet.values[columns.ids[0]])
    if columns.flags:
        flags = {n: np.nan_to_num(sheet.block([n], slice(None))).any(axis=1) for n in columns.flags}
        last, final = np.any(list(flags.values()), axis=0), np.zeros(count, bool)
        if columns.actions:  # a final observation may follow the flagged row
            final = np.isnan(sheet.block(columns.actions, slice(None))).all(axis=1)
            final &= last | np.append(False, last[:-1])
            last = final | (last & ~np.append(final[1:], False))
        if not (columns.named_flags or final.any()):
            last = terminals.last_rows(flags, {n: sheet.values[n] for n in columns.observations}, sheet.path)
        return None, splitting.ends_from_flags(last)
    if columns.steps:
        return _by_id(sheet, columns, np.zeros(count, int))
    if columns.single:
        return None, np.array([count])
    fix = "add an episode column, name one with episode= or end flags with done=, or give episode_length="
    return None, splitting.one_episode(count, sheet.path, fix)


def _by_id(sheet: Sheet, columns: Columns, ids: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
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
        return None, splitting.ends_from_flags(last)
    steps = sheet.values[columns.steps[0]]
    if np.isnan(steps).any():
        raise ValueError(
            f"{sheet.path}, {sheet.at(np.isnan(steps).argmax())}, has no {columns.steps[0]}; "
            "fill it in, or pass step=false to keep the order of the rows"
        )
    if together and ((steps[1:] > steps[:-1]) | last[:-1]).all():
        return None, splitting.ends_from_flags(last)
    ranks = np.argsort(sorted(range(len(labels)), key=lambda code: names.natural_key(labels[code])))
    order = np.lexsort((steps, ranks[codes]))
    last = splitting.changes(codes[order])
    if (again := (np.diff(steps[order]) == 0) & ~last[:-1]).any():
        one, other = order[again.argmax() :][:2]
        raise ValueError(
            f"{sheet.path}, {sheet.at(one)} and {sheet.at(other)}, are both {columns.steps[0]} "
            f"{steps[one]:g} of episode {ids[one]}; give each episode its own id, or pass step=false"
        )
    return order, splitting.ends_from_flags(last)


def _episode(sheet: Sheet, columns: Columns, rows: Any, name: str) -> Episode:
    def finite(wanted: list[str], values: np.ndarray, first: int = 0) -> np.ndarray:
        if not np.isfinite(values).all():
            step, index = np.argwhere(~np.isfinite(values))[0]
            column = np.repeat(wanted, [sheet.values[c][0].size for c in wanted])[index]
            fault = "a blank or NaN" if np.isnan(values[step, index]) else "infinity"
            raise ValueError(
                f"{name}: {fault} in column {str(column)!r} at step {first + step} "
                f"({sheet.unit} {sheet.row_numbers[rows][first + step]}); correct it or leave the episode out"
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
    if columns.rewards and not np.isnan(paid := sheet.block(columns.rewards, rows)).all():
        first = int(np.isnan(paid[0, 0]) and not np.isnan(paid[-1, 0]))  # each logged with its outcome
        stop = len(paid) if first else min(steps, len(paid) - int(np.isnan(paid[-1, 0])))
        rewards = finite(columns.rewards, paid[first:stop], first)[:, 0]
    flags = names.choose(columns.flags, None, names.TERMINATED, "done", name)
    terminated = bool(flags) and bool(np.nan_to_num(sheet.block(flags, rows)[steps - 1 :]).any())
    return Episode(observations, actions, rewards, terminated, name)
