"""Writing CSV and TSV files that `read_csv` reads with no options."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pidm_agents.data import trees
from pidm_agents.data.alignment import are_positions, listed, numbered
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.formats import names, sheet
from pidm_agents.data.formats.header import MAX_COLUMNS


def write_csv(demos: Demonstrations, path: Path) -> list[str]:
    """Write one row an observation. Returns notes on what a table cannot hold."""
    if len({episode.actions is None for episode in demos}) > 1:
        raise ValueError("a CSV file cannot mix episodes with and without actions; write npz instead")
    first, own, notes = demos[0], demos.observation_names, []
    leaves = dict(trees.leaves(first.observations))
    width = sum(leaf[0].size for leaf in leaves.values())
    if width >= MAX_COLUMNS:
        raise ValueError(f"observations of {width:,} numbers are too wide for a CSV file; write npz instead")
    if not (isinstance(first.observations, np.ndarray) and first.observations.ndim <= 2):
        parts = ", ".join(f"{path}{leaf.shape[1:]}" for path, leaf in leaves.items())
        notes.append(f"observations of the form {parts} became {width} columns")
    if isinstance(first.observations, Mapping):
        keys = {"/".join(re.findall(r"[^\[\]']+", path)): leaf for path, leaf in leaves.items()}
        own = [name for key, leaf in keys.items() for name in numbered(key, leaf[0].size)]
    seen = _header(own, width, "obs", notes)
    taken = []
    if first.actions is not None:
        taken = _header(demos.action_names, first.actions[0].size, "action", notes)
        if first.actions.ndim == 1 and taken == ["action_0"]:
            taken = ["action"]
    rewarded = any(episode.rewards is not None for episode in demos)
    delimiter = "\t" if path.suffix.lower() == ".tsv" else ","
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, episode in enumerate(demos):
            frame = _frame(episode, number, seen, taken, rewarded)
            frame.to_csv(file, sep=delimiter, index=False, header=number == 0, lineterminator="\n")
    if origin := [part for part in (demos.env_id, demos.task, demos.source) if part]:
        notes.append(f"a table does not record where it came from ({', '.join(origin)})")
    return notes


def _header(own: Sequence[str], width: int, prefix: str, notes: list[str]) -> list[str]:
    """The columns' `own` names after `prefix`, or numbers where those would not be read back as they are."""
    numbers = [f"{prefix}_{i}" for i in range(width)]
    if not own or are_positions(own):
        return numbers
    option, usual = ("observations", sheet.OBSERVATIONS) if prefix == "obs" else ("actions", sheet.ACTIONS)
    header = [name if name.startswith(f"{prefix}_") else f"{prefix}_{name}" for name in own]
    readable = all(re.fullmatch(r"[\w./\[\]() -]+(?<! )", name) for name in header)
    distinct = len({names.plain(name) for name in header}) == width
    if readable and distinct and names.choose(header, None, usual, option, "") == header:
        return header
    notes.append(f"the columns {listed(own)} became {numbers[0]} to {numbers[-1]}")
    return numbers


def _frame(episode: Episode, number: int, seen: list[str], taken: list[str], rewarded: bool) -> pd.DataFrame:
    count = trees.length(episode.observations)
    columns: dict[str, Any] = {"episode": number, "step": np.arange(count)}
    values = [
        column for _, leaf in trees.leaves(episode.observations) for column in leaf.reshape(count, -1).T
    ]
    columns |= dict(zip(seen, values, strict=True))
    if episode.actions is not None:
        for name, column in zip(taken, episode.actions.reshape(len(episode), -1).T, strict=True):
            # As text, or a blank in the last row would turn whole numbers into floats.
            columns[name] = pd.Series(column.astype(str))
    if rewarded:
        columns["reward"] = pd.Series([] if episode.rewards is None else episode.rewards.ravel(), dtype=float)
    columns["terminated"] = (np.arange(count) == count - 1) * int(episode.terminated)
    return pd.DataFrame(columns, index=range(count))
