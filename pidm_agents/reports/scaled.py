"""The report's section that puts tasks on one scale, and asks whether one agent is safe to choose."""

from collections.abc import Iterator

import pandas as pd

from pidm_agents.base.intervals import Bounds, difference_bounds, score_bounds
from pidm_agents.experiments.spec import Section, short_name
from pidm_agents.experiments.store import Results
from pidm_agents.reports import blocks
from pidm_agents.reports.blocks import Block, Heading, Table, Text

BEHIND, AHEAD = -0.05, 0.1  # margins that count as a loss and as a win
SCALE = (
    "A random policy is 0 and the demonstrator 1. Intervals are cut there, or at the furthest score beyond."
)


def scale_of(results: Results, env: str) -> tuple[float, float] | None:
    """The scores of a random policy and of the demonstrator, if both are known and differ."""
    run, rows = results.run, results.scored
    random = [name for name, entry in run["agents"].items() if entry["agent"] == "random"]
    floor, top = rows.score[rows.agent.isin(random) & (rows.env == env)], run["envs"][env]["demonstrator"]
    return None if floor.empty or top is None or top == floor.mean() else (floor.mean(), top)


def scaled_bounds(scores: pd.Series) -> Bounds:
    """Where the intervals of scaled `scores` are cut: at 0 and 1, or at the furthest score beyond them."""
    return min(scores.min(), 0.0), max(scores.max(), 1.0)


def scaled(results: Results, section: Section) -> Iterator[Block]:
    """Scores where a random policy is 0 and the demonstrator 1, and one agent's margin over the rest."""
    scored = results.scored
    agents = list(dict.fromkeys(scored.agent[scored.demos > 0]))
    body, anchors, margins = [], [], []
    for name, rows in blocks.groups(scored, "env").items():
        if (scale := scale_of(results, name)) is None:
            continue
        floor, top = scale
        anchors.append(f"{short_name(name)} {blocks.number(floor)} and {blocks.number(top)}")
        rows = rows.assign(score=(rows.score - floor) / (top - floor))
        bounds = scaled_bounds(rows.score)
        for size, cell in blocks.groups(rows[rows.demos > 0], "demos").items():
            seeds = cell.pivot(index="seed", columns="agent", values="score").reindex(columns=agents)
            cells = [blocks.estimate(seeds[agent].dropna(), 1, bounds) for agent in agents]
            others = seeds.drop(columns=section.agent, errors="ignore").mean().dropna()
            margin = pd.Series(dtype=float)
            if section.agent in seeds and len(others):
                margin = (seeds[section.agent] - seeds[others.idxmax()]).dropna()
                margins.append(margin.mean())
            lead = blocks.estimate(margin, 1, difference_bounds(bounds))
            body.append([short_name(name), str(size), *cells, lead])
    if not body:
        return
    yield Heading("Scaled scores")
    yield Text(f"{SCALE} The two score: {'; '.join(anchors)}.")
    yield Table(["Environment", "Demos", *agents, f"{section.agent} minus the best other"], body)
    if margins:
        behind, ahead = sum(m < BEHIND for m in margins), sum(m >= AHEAD for m in margins)
        yield Text(
            f"Of {len(margins)} cells, {section.agent} is more than {-BEHIND} behind the best other agent in "
            f"{behind}, and at least {AHEAD} ahead of all others in {ahead}."
        )
    yield from _published(results, section)


def _published(results: Results, section: Section) -> Iterator[Block]:
    """Our scores beside a paper's, which are given by environment, number of demonstrations and agent."""
    scored, body = results.scored, []
    for env, sizes in section.published.items():
        bounds = score_bounds(scored.score[scored.env == env])
        for size, figures in sizes.items():
            cell = scored[(scored.env == env) & (scored.demos.astype(str) == size)]
            for agent, rows in blocks.groups(cell, "agent").items():
                theirs = blocks.number(figures[agent]) if agent in figures else "–"
                body.append(
                    [short_name(env), size, agent, blocks.estimate(rows.score, bounds=bounds), theirs]
                )
    if body:
        yield Heading("Beside the published figures")
        yield Table(["Environment", "Demos", "Agent", "Ours", "Published"], body)
