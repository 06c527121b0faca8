"""One page with every agent on every suite, from the tables that runs leave in their folders."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from pidm_agents.base.intervals import SHARE, Bounds, score_bounds
from pidm_agents.base.messages import counted
from pidm_agents.experiments.spec import short_name
from pidm_agents.experiments.store import Results
from pidm_agents.reports import blocks
from pidm_agents.reports.blocks import Block, Heading, Table, Text
from pidm_agents.reports.scaled import SCALE, scale_of, scaled_bounds

FILE, VERSION = "leaderboard.csv", 1
TRIAL = ["env", "agent", "demos", "seed"]
COSTS = ["train_seconds", "step_seconds"]


def entries(results: Results) -> pd.DataFrame:
    """A run's rows of ``leaderboard.csv``. The scores are scaled if every task has a `scale_of`."""
    scored = results.scored.astype({"score": float})
    scales = {name: scale_of(results, name) for name in scored.env.unique()}
    if scaled := bool(scales) and all(scales.values()):
        floor, top = (scored.env.map({n: s[i] for n, s in scales.items() if s}) for i in (0, 1))
        scored = scored.assign(score=(scored.score - floor) / (top - floor))
    return scored[[*TRIAL, "score", *COSTS]].assign(
        suite=results.run["suite"], scaled=scaled, version=VERSION
    )


def read_entries(folder: Path) -> pd.DataFrame:
    """A folder's `entries`. One with only ``results.csv`` is a suite of its name, and has no times."""
    path = folder / FILE if (folder / FILE).exists() else folder / "results.csv"
    if not path.exists():
        raise FileNotFoundError(f"{folder} has no {FILE} or results.csv; give the --out of `pidm bench`")
    try:
        text = dict.fromkeys(["env", "agent", "suite"], lambda cell: cell.removeprefix("'"))
        table = pd.read_csv(path, converters=text, encoding="utf-8-sig", keep_default_na=False, na_values="")
        defaults = {"suite": folder.resolve().name, "scaled": False, "version": 1} | dict.fromkeys(
            COSTS, np.nan
        )
        table = table if path.name == FILE else table.assign(**defaults)
        table = table[[*TRIAL, "score", *defaults]].dropna(subset="score")
        table = table.astype(
            {"demos": int, "seed": int, "version": int} | dict.fromkeys(["score", *COSTS], float)
        )
    except (KeyError, ValueError) as error:
        raise ValueError(
            f"{path} is not as `pidm bench` wrote it ({error}); `pidm report` writes it again"
        ) from error
    if (table.version > VERSION).any():
        raise ValueError(f"{path} is of version {table.version.max()}; upgrade pidm to read it")
    return table


def leaderboard(folders: Sequence[Path]) -> Iterator[Block]:
    """A table for each suite. Folders of one suite are joined, and of a repeated trial the last counts."""
    table = pd.concat(map(read_entries, folders)).drop_duplicates(["suite", *TRIAL], keep="last")
    yield Text(
        "Each entry is a mean over seeds and tasks, with a 95% interval over seeds. Times are CPU times on "
        "one core, of training and of one predict call. They compare only within one run."
    )
    for suite, rows in blocks.groups(table, "suite").items():
        if rows.scaled.nunique() > 1:
            raise ValueError(f"only some runs of {suite} have the agent 'random' for a scale; add it to each")
        yield Heading(suite)
        if rows.scaled.all():
            yield Text(SCALE)
        alike = rows.scaled.all() or score_bounds(rows.score) == SHARE
        for name, part in ({"Agent": rows} if alike else blocks.groups(rows, "env")).items():
            yield _table(short_name(name), part)


def _table(title: str, rows: pd.DataFrame) -> Table:
    """A row an agent, the best first, and a column for each number of demonstrations."""
    sizes, scale = dict(iter(rows.groupby("demos"))), float(rows.score.abs().max())
    bounds = scaled_bounds(rows.score) if rows.scaled.all() else score_bounds(rows.score)
    order = (
        rows.groupby(["agent", "demos"])
        .score.mean()
        .unstack()
        .reindex(columns=sorted(sizes, key=lambda n: not n))
    )
    body = []
    for agent in order.sort_values(list(order.columns), ascending=False).index:
        train, step = rows[rows.agent == agent][COSTS].mean()
        costs = [
            "–" if np.isnan(cost) else f"{cost:.{digits}f}" for cost, digits in ((train, 1), (step * 1e3, 2))
        ]
        body.append([agent, *(_cell(part, agent, scale, bounds) for part in sizes.values()), *costs])
    names = [counted(n, "demo") if n else "No demos" for n in sizes]
    header = [
        f"{name} ({counted(part.env.nunique(), 'task')})"
        for name, part in zip(names, sizes.values(), strict=True)
    ]
    return Table([title, *header, "Training, s", "A step, ms"], body)


def _cell(rows: pd.DataFrame, agent: str, scale: float, bounds: Bounds) -> str:
    seeds = rows[rows.agent == agent].pivot(index="seed", columns="env", values="score")
    if seeds.empty:
        return "–"
    text = blocks.estimate(seeds.fillna(seeds.mean()).mean(axis=1), scale, bounds)
    return (
        text if seeds.shape[1] == rows.env.nunique() else f"{text} on only {counted(seeds.shape[1], 'task')}"
    )
