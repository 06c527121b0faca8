"""The report's sections on sample efficiency and on the state predictor (Schäfer et al.)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from pidm_agents.analysis.efficiency import fewest_demos, ratio
from pidm_agents.base.intervals import NON_NEGATIVE
from pidm_agents.experiments.spec import Section, short_name
from pidm_agents.experiments.store import Results
from pidm_agents.reports import blocks
from pidm_agents.reports.blocks import Block, Curves, Heading, Picture, Table, Text

LEVELS = (0.8, 0.9, 0.95)
NOT_REACHED = "not reached"


def efficiency(results: Results, section: Section) -> Iterator[Block]:
    """Best scores and η, from the final checkpoint and then from the best one."""
    learned = results.scored[results.scored.demos > 0]
    envs = {
        name: rows
        for name, rows in blocks.groups(learned, "env").items()
        if section.baseline in set(rows.agent) and rows.agent.nunique() > 1
    }
    if not envs:
        return
    yield Heading(f"Sample efficiency against {section.baseline}")
    yield Text(
        f"η(c) is how many times more demonstrations {section.baseline} needs to reach the fraction c of "
        "the task's best score. Brackets hold a 95% bootstrap interval over seeds. The first table uses "
        "the final checkpoint."
        + " Published figures used the best of four, chosen on the test rollouts."
        * bool(section.published)
    )
    yield _table({name: blocks.by_seed(rows) for name, rows in envs.items()}, section)
    if (most := learned.checkpoints.map(len).max()) > 1:
        yield Text(
            f"The same with the best of {most} checkpoints for each task and size, as in the paper. It is "
            "chosen on the test rollouts, so every agent's score is optimistic."
        )
        yield _table({name: blocks.by_seed(_best(rows)) for name, rows in envs.items()}, section)


def _best(rows: pd.DataFrame) -> pd.DataFrame:
    """`rows` with the scores of the checkpoint with the best mean over seeds, for each agent and size."""
    parts = []
    for _, own in rows.groupby(["agent", "demos"], sort=False):
        scores = pd.DataFrame(list(own.checkpoints), index=own.index)
        parts.append(own.assign(score=scores[scores.mean().idxmax()]))
    return pd.concat(parts)


def _table(curves: Curves, section: Section) -> Table:
    agents = list(dict.fromkeys(agent for own in curves.values() for agent in own))
    rows = []

    def add(label: str, cells: list[str], key: str | None) -> None:
        rows.append([label, *cells])
        if published := section.published.get(key or ""):
            known = [published.get(short_name(env)) for env in curves]
            mean = (
                published.get("Mean") if published.keys() - {"Mean"} == set(map(short_name, curves)) else None
            )
            rows.append(
                ["    published", *("–" if value is None else f"{value:g}" for value in [*known, mean])]
            )

    for agent in agents:
        best = [own[agent].mean(axis=1).max() if agent in own else None for own in curves.values()]
        add(f"best {agent}", ["–" if b is None else blocks.number(b) for b in [*best, None]], f"best {agent}")
    needed = {level: [fewest_demos(own, level) for own in curves.values()] for level in LEVELS}
    for agent in agents:
        counts = [_with_interval(n[agent]) if agent in n else "–" for n in needed[0.9]]
        add(f"demos to 90%, {agent}", [*counts, "–"], None)
    for agent in [agent for agent in agents if agent != section.baseline]:
        for level in LEVELS:
            found = [ratio(n[section.baseline], n[agent]) if agent in n else None for n in needed[level]]
            present = [eta for eta in found if eta is not None]
            mean = (
                _with_interval(np.mean(present, axis=0))
                if all(eta[0] > 0 for eta in present)
                else NOT_REACHED
            )
            cells = ["–" if eta is None else _with_interval(eta) for eta in found]
            key = f"eta {level:.0%}" if agent == section.agent else None
            add(f"η({level:.0%}), {agent}", [*cells, mean if len(present) == len(found) else "–"], key)
    shown = slice(None if len(curves) > 1 else -1)  # one environment needs no mean
    return Table(["", *map(short_name, curves), "Mean"][shown], [row[shown] for row in rows])


def _with_interval(values: np.ndarray) -> str:
    """The first value, and the interval of the resampled ones after it."""
    if not 0 < values[0] < np.inf:
        return NOT_REACHED
    ends = np.nanquantile(values[1:], [0.025, 0.975], method="nearest")
    low, high = (f"{end:.3g}" if 0 < end < np.inf else NOT_REACHED for end in ends)
    return f"{values[0]:.3g} ({low} to {high})"


def predictor_error(results: Results, section: Section) -> Iterator[Block]:
    """The nearest-state predictor's held-out error on the data of the section's two agents."""
    rows = results.scored[results.scored.agent.isin([section.agent, section.baseline])]
    rows = rows.assign(rmse=[probes.get("predictor-error") for probes in rows.probes]).dropna(subset="rmse")
    if not (envs := blocks.groups(rows, "env")):
        return
    sizes, body = sorted(set(rows.demos)), []
    for name, own in envs.items():
        for agent, trials in blocks.groups(own, "agent").items():
            cells = [blocks.estimate(trials.rmse[trials.demos == n], bounds=NON_NEGATIVE) for n in sizes]
            body.append([short_name(name), agent, *cells])
    curves = {name: blocks.by_seed(own, "rmse") for name, own in envs.items()}
    figure = blocks.curves_over_demos(results, curves, "root mean square error", NON_NEGATIVE)
    yield Heading("The state predictor's error")
    caption = (
        "The distance between the nearest-state predictor's future and the true one, in the observation's "
        "units, on five episodes outside the subset."
    )
    yield Picture("predictor-error", figure, caption)
    yield Table(["Environment", "Data of", *map(str, sizes)], body)
