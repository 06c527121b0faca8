"""The report's section on hidden contexts: Figure 4 of Swamy et al., and latching."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from pidm_agents.base.intervals import NON_NEGATIVE, UNBOUNDED, seed_interval
from pidm_agents.experiments.spec import Section
from pidm_agents.experiments.store import Results
from pidm_agents.reports import blocks
from pidm_agents.reports.blocks import Block, Heading, Picture, Table, Text


def context(results: Results, section: Section) -> Iterator[Block]:
    """For each robot: returns, action error, the average imitation gap, latching, and the orderings."""
    envs = blocks.groups(results.scored, "env")
    if envs:
        yield Heading("Returns, action error and latching")
        yield Text(
            "Action error is the squared distance to the expert's action, on ten of the learner's own "
            "episodes a seed, among those still running; the table has its mean over the last fifth of the "
            "steps. The published error is an unsquared norm, so only its order compares. The average "
            "imitation gap (Definition 5.2) is the expert's reward a step minus the learner's, up to step T. "
            "Latching is how far an action moves when the agent is shown the same observations with another "
            "episode's past actions, over how far those moved: 0 ignores them and 1 copies them."
        )
    for index, (name, rows) in enumerate(envs.items()):
        agents = blocks.groups(rows, "agent")
        published = section.published.get(name, {})
        figure, plots = blocks.panels(["Return", "Action error", "Average imitation gap"])
        figure.set_size_inches(12, 4)
        body = []
        for row, (agent, own) in enumerate(agents.items()):
            style = blocks.style(results, agent) | {"marker": ""}
            returns, paper = own["return"].to_numpy(), published.get(agent, {})
            _bar(plots[0], row, returns, style["color"], paper.get("return"))
            cells = _over_time(plots, own, agents.get("expert"), style)
            quoted = [str(paper.get(key, "–")) for key in ("return", "error")]
            body.append([agent, blocks.estimate(returns, 100, UNBOUNDED), *cells, *quoted])
        plots[0].set_yticks(range(len(agents)), agents)
        plots[0].invert_yaxis()
        plots[1].set(xlabel="step", ylim=(0, None))
        plots[2].set(xlabel="T")
        for plot in plots[1:]:
            plot.set_visible(bool(plot.get_lines()))  # each needs its probe, and the gap an expert too
        if any(plot.get_visible() for plot in plots[1:]):
            blocks.add_legend(figure)
        yield Heading(name)
        yield Picture(
            f"context-{index + 1}",
            figure,
            "Means over seeds, with 95% intervals. Diamonds are published returns.",
        )
        header = [
            "Agent",
            "Return",
            "Share of the expert's",
            "Imitation gap",
            "Late action error",
            "Latching",
        ]
        yield Table([*header, "Published return", "Published error"], body)
        yield from _orderings(agents, section, published)


def _bar(plot: Axes, row: int, returns: np.ndarray, colour: str, published: float | None) -> None:
    plot.barh(row, returns.mean(), color=colour, alpha=0.8)
    plot.hlines(row, *seed_interval(returns, UNBOUNDED), color="black", linewidth=1)
    if published is not None:
        plot.scatter(published, row, marker="D", color="white", edgecolor="black", zorder=3, s=22)


def _over_time(plots: list[Axes], own: pd.DataFrame, expert: pd.DataFrame | None, style: dict) -> list[str]:
    """Draw one agent's curves, and return its share of the expert's return, gap, late error and latching."""
    cells = ["–"] * 4
    if expert is not None and own is not expert and (paired := own[own.seed.isin(expert.seed)]).size:
        theirs = expert.set_index("seed").loc[paired.seed]
        cells[0] = f"{paired['return'].mean() / theirs['return'].mean():.0%}"
        if found := blocks.probe(theirs, "reward-curve") + blocks.probe(paired, "reward-curve"):
            steps, curves = blocks.curves_over_time(found)
            earned = np.cumsum(np.nan_to_num(curves) * np.diff(steps, prepend=0), axis=1) / steps
            gaps = earned[: len(paired)] - earned[len(paired) :]
            blocks.band(plots[2], steps, gaps.T, UNBOUNDED, **style)
            cells[1] = blocks.estimate(gaps[:, -1], bounds=UNBOUNDED)
    if found := blocks.probe(own, "latching"):
        steps, errors = blocks.curves_over_time([probe["error"] for probe in found])
        blocks.band(plots[1], steps, errors.T, NON_NEGATIVE, **style)
        late = errors[:, steps > 0.8 * steps[-1]]
        late_means = [np.nanmean(row) for row in late if not np.isnan(row).all()]
        cells[2] = blocks.estimate(late_means, 1, NON_NEGATIVE)
        cells[3] = blocks.estimate([probe["latching"] for probe in found], 1, NON_NEGATIVE)
    return cells


def _orderings(agents: dict[str, pd.DataFrame], section: Section, published: dict) -> Iterator[Block]:
    body = []
    for first, second in section.compare:
        if first in agents and second in agents:
            returns = [agents[name].groupby("seed")["return"].mean() for name in (first, second)]
            gaps = (returns[0] - returns[1]).dropna()
            low, high = seed_interval(gaps, UNBOUNDED)
            verdict = f"{first} is ahead" if low > 0 else f"{second} is ahead" if high < 0 else "not resolved"
            quoted = [published.get(name, {}).get("return") for name in (first, second)]
            paper = "–" if None in quoted else f"{quoted[0] - quoted[1]:g}"
            body.append([f"{first} minus {second}", blocks.estimate(gaps, 100, UNBOUNDED), verdict, paper])
    if body:
        yield Table(["Return, seed by seed", "Difference", "At 95%", "Published"], body)
