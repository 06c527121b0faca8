"""The report's section on a family of tasks: the mean over them, and a table with a row for each."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from pidm_agents.base.intervals import Bounds, score_bounds
from pidm_agents.base.messages import counted
from pidm_agents.experiments.spec import Section, grid_parts
from pidm_agents.experiments.store import Results
from pidm_agents.reports import blocks
from pidm_agents.reports.blocks import Block, Heading, Picture, Table, Text


def tasks(results: Results, section: Section) -> Iterator[Block]:
    """Means over all tasks, and over each ``[envs.NAME]`` grid where there are several."""
    if results.scored.empty:
        return
    # A row a task, and a column for each agent and number of demonstrations.
    means = results.scored.astype({"score": float}).pivot_table("score", "env", ["agent", "demos"])
    agents, names = list(results.run["agents"]), list(dict.fromkeys(results.table.env))
    means = means.reindex(names, columns=sorted(means, key=lambda key: (agents.index(key[0]), key[1])))
    grids = dict(iter(means.groupby(lambda name: grid_parts(name)[0] or "other", sort=False)))
    groups = {"all": means} | (grids if len(grids) > 1 else {})
    titles = {name: f"{name} ({counted(len(rows), 'task')})" for name, rows in groups.items()}
    rates = all(entry["measure"] == "success" for entry in results.run["envs"].values())
    what, bounds = "success" if rates else "score", score_bounds(results.scored.score)

    yield Heading(f"Mean {what} over tasks")
    yield Text(
        "Each task counts once, with its mean over seeds. The 95% intervals are over tasks, so they hold the "
        "differences between tasks as well as chance: a bootstrap from ten tasks on, Student's t below that."
    )
    body = [
        [agent, str(size or "–"), *(_estimate(rows[agent, size], bounds) for rows in groups.values())]
        for agent, size in means
    ]
    yield Table(["Agent", "Demos", *titles.values()], body)
    shown = list(dict.fromkeys(agent for agent, _ in means))
    if len(sizes := sorted({size for _, size in means} - {0})) > 1:
        curves = {titles[name]: {agent: rows[agent].T for agent in shown} for name, rows in groups.items()}
        figure = blocks.curves_over_demos(results, curves, what, bounds)
        yield Picture("tasks", figure, "The mean over tasks, with 95% intervals over tasks.")

    yield Heading("By task")
    yield Text(f"The mean {what} over seeds, from {' / '.join(map(str, sizes)) or 'no'} demonstrations.")
    for name, rows in grids.items():
        body = [
            [grid_parts(task)[1], *(_by_size(row[agent], sizes, rates) for agent in shown)]
            for task, row in rows.iterrows()
        ]
        yield Table([f"Task ({name})" if len(grids) > 1 else "Task", *shown], body)


def _estimate(scores: pd.Series, bounds: Bounds) -> str:
    """The mean over tasks and its interval. It says so where some tasks have no score."""
    known = scores.dropna()
    text = blocks.estimate(known, bounds=bounds)
    return f"{text} on only {counted(len(known), 'task')}" if 0 < len(known) < len(scores) else text


def _by_size(scores: pd.Series, sizes: list[int], rates: bool) -> str:
    values = scores if 0 in scores.index else scores.reindex(sizes)
    return " / ".join("–" if np.isnan(v) else f"{v:.2f}" if rates else blocks.number(v) for v in values)
