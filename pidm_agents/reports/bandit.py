"""The report's section on the causal bandit: Figure 1 of Swamy et al."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from pidm_agents.base.intervals import SHARE, difference_bounds
from pidm_agents.experiments.spec import Section
from pidm_agents.experiments.store import Results
from pidm_agents.reports import blocks
from pidm_agents.reports.blocks import Block, Heading, Picture, Table, Text

SLACK = 0.12  # an agent is inconsistent if it errs this much more often than the expert
PHASES = {"consistent": "#7FCDB5", "inconsistent": "#E8906A", "unidentifiable": "#D0D0D0"}


def bandit(results: Results, section: Section) -> Iterator[Block]:
    """Phase diagrams over a grid of noise levels, and curves over time where they were kept."""
    options = {name: entry["options"] for name, entry in results.run["envs"].items()}
    timed = results.scored.probes.map(lambda probes: "reward-curve" in probes).astype(bool)
    grid = results.scored[~timed]
    grid = grid.assign(**{key: [options[env].get(key) for env in grid.env] for key in ("eps_obs", "eps_exp")})
    if agents := blocks.groups(grid.dropna(subset=["eps_obs", "eps_exp"]), "agent"):
        yield from _phase_diagrams(results, agents, section)
    if envs := blocks.groups(results.scored[timed], "env"):
        yield from _over_time(results, envs, section)


def _phase_diagrams(results: Results, agents: dict[str, pd.DataFrame], section: Section) -> Iterator[Block]:
    figure, plots = blocks.panels(list(agents), columns=2)
    figure.set_size_inches(4.8 * min(len(agents), 2), 4.2 * -(-len(agents) // 2))
    body = []
    for plot, (agent, rows) in zip(plots, agents.items(), strict=True):
        chance = rows.pivot_table(index="eps_obs", columns="eps_exp", values="score")
        eps_obs, eps_exp = np.meshgrid(chance.index, chance.columns, indexing="ij")
        phase = np.where(eps_obs == 0.5, 2, 1 - chance.to_numpy() > eps_exp + SLACK)
        plot.imshow(phase, cmap=ListedColormap(list(PHASES.values())), vmin=0, vmax=2, origin="lower")
        for (row, column), value in np.ndenumerate(chance.to_numpy()):
            plot.text(column, row, f"{value:.2f}", ha="center", va="center", fontsize=7)
        plot.set_xticks(range(chance.shape[1]), [f"{value:g}" for value in chance.columns])
        plot.set_yticks(range(chance.shape[0]), [f"{value:g}" for value in chance.index])
        plot.set(xlabel="eps_exp", ylabel="eps_obs")
        plot.grid(False)
        # The paper's diagrams, as the largest inconsistent eps_exp for each eps_obs up to 0.5.
        edges = section.published.get(results.run["agents"][agent]["agent"], {})
        edge = np.array([[edges.get(f"{min(p, 1 - p):.1f}", np.nan)] for p in chance.index], dtype=float)
        known = (phase < 2) & ~np.isnan(edge)
        same = f"{((phase == 1) == (eps_exp <= edge))[known].sum()} of {known.sum()}" if known.any() else "–"
        body.append([agent, f"{(phase == 1).sum()} of {(phase < 2).sum()}", same])
    key = [Patch(color=colour, label=name) for name, colour in PHASES.items()]
    figure.legend(handles=key, loc="outside lower center", ncols=3, frameon=False)
    yield Heading("Phase diagrams")
    yield Picture(
        "phases",
        figure,
        f"The chance of the correct arm at the last step. An agent is inconsistent where it errs {SLACK} "
        "more often than the expert. At eps_obs 0.5 the feedback says nothing. From eps_exp 0.8 the expert "
        "is no better than chance, so matching it says nothing either.",
    )
    yield Table(["Agent", "Identifiable cells that are inconsistent", "Cells that match the paper's"], body)


def _over_time(results: Results, envs: dict[str, pd.DataFrame], section: Section) -> Iterator[Block]:
    figure, plots = blocks.panels(list(envs), columns=2)
    figure.set_figwidth(10)
    body = []
    for plot, (name, rows) in zip(plots, envs.items(), strict=True):
        late = {}
        for agent, own in blocks.groups(rows, "agent").items():
            steps, curves = blocks.curves_over_time(blocks.probe(own, "reward-curve"))
            blocks.band(plot, steps, curves.T, SHARE, **blocks.style(results, agent) | {"marker": ""})
            late[agent] = (
                pd.Series(curves[:, steps > 0.9 * steps[-1]].mean(axis=1), own.seed).groupby(level=0).mean()
            )
        for agent, values in late.items():
            compared = section.baseline in late and agent != section.baseline
            gaps = (values - late[section.baseline]).dropna() if compared else []
            gap = blocks.estimate(gaps, bounds=difference_bounds(SHARE))
            body.append([name, agent, blocks.estimate(values, bounds=SHARE), gap])
        plot.set(xlabel="step", ylabel="chance of the correct arm", ylim=(0, 1))
    blocks.add_legend(figure)
    yield Heading("Over time")
    yield Picture(
        "over-time", figure, "The chance of pulling the correct arm, with 95% intervals over seeds."
    )
    yield Text("The same chance over the last tenth of the episode:")
    yield Table(["Environment", "Agent", "Chance", f"Minus {section.baseline}"], body)
