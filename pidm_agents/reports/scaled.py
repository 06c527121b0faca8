"""The report's section that puts tasks on one scale, and asks whether one agent is safe to choose."""

from collections.abc import Iterator

from pidm_agents.experiments.spec import Section, short_name
from pidm_agents.experiments.store import Results
from pidm_agents.reports import blocks
from pidm_agents.reports.blocks import Block, Heading, Table, Text

BEHIND, AHEAD = -0.05, 0.1


def scale_of(results: Results, env: str) -> tuple[float, float] | None:
    """The scores of a random policy and of the demonstrator, if both are known and differ."""
    run, rows = results.run, results.scored
    random = [name for name, entry in run["agents"].items() if entry["agent"] == "random"]
    floor, top = rows.score[rows.agent.isin(random) & (rows.env == env)], run["envs"][env]["demonstrator"]
    return None if floor.empty or top is None or top == floor.mean() else (floor.mean(), top)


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
        for size, cell in blocks.groups(rows[rows.demos > 0], "demos").items():
            seeds = cell.pivot(index="seed", columns="agent", values="score").reindex(columns=agents)
            line = [short_name(name), str(size), *(blocks.estimate(seeds[a].dropna(), 1) for a in agents)]
            others = seeds.drop(columns=section.agent, errors="ignore").mean().dropna()
            margin = seeds[[]]
            if section.agent in seeds and len(others):
                margin = (seeds[section.agent] - seeds[others.idxmax()]).dropna()
                margins.append(margin.mean())
            body.append([*line, blocks.estimate(margin, 1) if margin.size else "–"])
    if not body:
        return
    yield Heading("Scaled scores")
    yield Text(f"A random policy is 0 and the demonstrator 1. They score: {'; '.join(anchors)}.")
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
        for size, figures in sizes.items():
            cell = scored[(scored.env == env) & (scored.demos.astype(str) == size)]
            for agent, rows in blocks.groups(cell, "agent").items():
                theirs = blocks.number(figures[agent]) if agent in figures else "–"
                body.append([short_name(env), size, agent, blocks.estimate(rows.score), theirs])
    if body:
        yield Heading("Beside the published figures")
        yield Table(["Environment", "Demos", "Agent", "Ours", "Published"], body)
