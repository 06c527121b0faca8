"""The `imitation` library's trajectories: a table with a row an episode, in Arrow or parquet files.

Its ``infos`` are jsonpickle, which can run code, so they are never read.
"""

import json
from pathlib import Path
from typing import Any

from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.formats import arrow_tables
from pidm_agents.data.formats.damage import MALFORMED, check_shards
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import Choice, choose, listed, natural_key
from pidm_agents.data.trees import Tree

_NEEDED = {"obs", "acts", "terminal"}


def is_imitation(path: Path) -> bool:
    """Whether a saved dataset is of trajectories. LeRobot's have the same files, with other columns."""
    try:
        if not path.is_dir():
            return set(arrow_tables.Table(path).schema.names) >= _NEEDED
        return json.loads((_split(path) / "dataset_info.json").read_bytes())["features"].keys() >= _NEEDED
    except (OSError, *MALFORMED):
        return path.is_dir() and any(map(is_imitation, _tables(_split(path))[:1]))


def read_imitation(path: Path, budget: Budget, *, observations: Choice = None) -> Demonstrations:
    """`observations` picks keys of `Dict` observations."""
    episodes: list[Episode] = []
    for file in _files(_split(path)) if path.is_dir() else [path]:
        for batch in arrow_tables.Table(file).read_fields(["obs", "acts", "rews", "terminal"], budget):
            if absent := _NEEDED - set(batch.schema.names):
                raise ValueError(f"{file} lacks imitation's columns {listed(sorted(absent))}")
            budget.take_episodes(batch.num_rows, file)
            for row in range(batch.num_rows):
                name = f"{path}, episode {len(episodes)}"
                obs, acts, rews = (
                    _of_episode(batch, column, row, f"{name}: its {column}", budget)
                    for column in ("obs", "acts", "rews")
                )
                if observations is not None:
                    keys = choose(
                        [*obs] if isinstance(obs, dict) else [], observations, "", "observations", path
                    )
                    obs = obs[keys[0]] if len(keys) == 1 else {key: obs[key] for key in keys}
                episodes.append(Episode(obs, acts, rews, batch["terminal"][row].as_py(), name))
    if not episodes:
        raise ValueError(f"{path} has no episodes; record some first")
    return Demonstrations(episodes)


def _of_episode(batch: Any, column: str, row: int, where: str, budget: Budget) -> Tree:
    if column not in batch.schema.names:
        return None
    return trees.take(arrow_tables.to_tree(batch[column].slice(row, 1), where, budget), 0)


def _split(folder: Path) -> Path:
    """Where the tables lie: a saved `DatasetDict` has them in ``train``, and a published one in ``data``."""
    if (folder / "state.json").exists():
        return folder
    return next((inner for inner in (folder / "train", folder / "data") if inner.is_dir()), folder)


def _tables(folder: Path) -> list[Path]:
    found = [file for kind in ("arrow", "parquet") for file in folder.glob(f"[!.]*.{kind}")]
    return sorted([file for file in found if file.name.startswith("train-")] or found, key=natural_key)


def _files(folder: Path) -> list[Path]:
    if not (files := arrow_tables.saved_shards(folder)):
        check_shards(files := _tables(folder))
    if absent := [file.name for file in files if not file.is_file()]:
        raise ValueError(
            f"{folder}: state.json lists {listed(absent)}, missing from its folder; copy it again"
        )
    return files
