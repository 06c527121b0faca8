"""The report's section on a task of ordered milestones: how far each agent gets, and what that looks like."""

import base64
from collections.abc import Iterator

import numpy as np

from pidm_agents.experiments.spec import Section, short_name
from pidm_agents.experiments.store import Results
from pidm_agents.reports import blocks
from pidm_agents.reports.blocks import Block, Film, Heading, Table, Text


def milestones(results: Results, section: Section) -> Iterator[Block]:
    """For each environment, a table by milestone, and films of the section's two agents."""
    for index, (env, rows) in enumerate(blocks.groups(results.scored, "env").items()):
        if not (found := blocks.probe(rows, "milestones")):
            continue
        body = []
        for agent, own in blocks.groups(rows, "agent").items():
            for size, trials in blocks.groups(own, "demos").items():
                shares = np.mean([one["reached"] for one in blocks.probe(trials, "milestones")], axis=0)
                body.append([agent, str(size or "–"), *(f"{share:.0%}" for share in shares)])
        names = [f"{number} {name}" for number, name in enumerate(found[0]["names"], 1)]
        yield Heading(f"Milestones of {short_name(env)}")
        yield Text(f"The share of all rollouts that reached each milestone: {'; '.join(names)}.")
        yield Table(["Agent", "Demos", *(str(number + 1) for number in range(len(names)))], body)
        for role, agent in (("agent", section.agent), ("baseline", section.baseline)):
            own = rows[rows.agent == agent]
            for film in blocks.probe(own[own.demos == own.demos.min()], "film")[:1]:
                caption = (
                    f"What {agent} saw in the first rollout of seed 0, at {film['speed']:.3g} times the "
                    f"speed. Demonstrations: {own.demos.min()}. Score: {blocks.number(film['score'])}."
                )
                yield Film(f"film-{index}-{role}", base64.b64decode(film["gif"]), caption)
