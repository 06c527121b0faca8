"""The sections of every report: warnings, failed trials, scores and method."""

from collections.abc import Iterator

from pidm_agents.base.intervals import score_bounds
from pidm_agents.base.messages import counted
from pidm_agents.experiments.spec import short_name
from pidm_agents.experiments.store import Results
from pidm_agents.reports import blocks
from pidm_agents.reports.blocks import Block, Heading, Picture, Table, Text

MAX_PANELS, LISTED = 24, 6


def warnings(results: Results) -> list[str]:
    """What a reader must know before trusting the numbers."""
    run, table = results.run, results.table
    found = [f"{agent} was not run: {reason}" for agent, reason in run["skipped"].items()]
    if stand_ins := dict.fromkeys(short_name(data["env"]) for data in run["data"] if data["stand_in"]):
        found.append(
            f"The published data is not on this computer, so a simulated player stands in on "
            f"{', '.join(stand_ins)}. These are not results on human data. `pidm data fetch` gets it."
        )
    if failed := len(results.failed):
        found.append(f"{failed} of {len(table)} trials failed, and are left out of the means.")
    stopped = results.scored.astype({"stopped": float}).groupby(["agent", "env"], sort=False).stopped.sum()
    found += [
        f"{agent} on {short_name(env)}: {counted(int(count), 'episode')} ended early at an impossible "
        "reading."
        for (agent, env), count in stopped[stopped > 0].items()
    ]
    if pending := len(table) - failed - len(results.scored):
        found.append(
            f"{pending} of {len(table)} trials have not run. The same `pidm bench` command runs them."
        )
    return found


def opening(results: Results) -> Iterator[Block]:
    """The suite's own words, the warnings, the failures, and the curves."""
    if description := results.run["description"]:
        yield Text(" ".join(description.split()))
    yield from (Text(warning, warning=True) for warning in warnings(results))
    if len(results.failed):
        counts = results.failed.groupby(["env", "agent", "error"], sort=False).size()
        yield Heading("Failed trials")
        yield Table(["Environment", "Agent", "Error", "Trials"], [[*k, str(n)] for k, n in counts.items()])
    envs = blocks.groups(results.scored, "env")
    curved = {name: blocks.by_seed(rows) for name, rows in envs.items() if len(set(rows.demos) - {0}) > 1}
    if 0 < len(curved) <= MAX_PANELS:
        figure = blocks.curves_over_demos(results, curved, "score")
        yield Picture("scores", figure, "The final checkpoint's score, with 95% intervals over seeds.")


def scores(results: Results) -> Iterator[Block]:
    """A table of scores for each environment. The cells of a large grid are left to their section."""
    envs = blocks.groups(results.scored, "env")
    if len(envs) > MAX_PANELS:
        envs = {name: rows for name, rows in envs.items() if rows.demos.any()}
    if not envs or (len(envs) > 3 and any(section["kind"] == "tasks" for section in results.run["sections"])):
        return
    yield Heading("Scores")
    yield Text(
        "Each entry is the final checkpoint's mean score over seeds, with a 95% interval: a bootstrap from "
        "ten seeds on, and Student's t below that. The interval of a share is cut at 0 and 1."
    )
    for name, rows in envs.items():
        sizes, scale = sorted(set(rows.demos) - {0}) or [0], float(rows.score.abs().max())
        body, bounds = [], score_bounds(rows.score)
        for agent, own in blocks.groups(rows, "agent").items():
            cells = [blocks.estimate(own.score[own.demos.isin([size, 0])], scale, bounds) for size in sizes]
            body.append([agent, *(cells if own.demos.any() else [cells[0]] + [""] * (len(sizes) - 1))])
        header = [counted(size, "demo") if size else "score" for size in sizes]
        yield Table([short_name(name), *header], body)


def method(results: Results) -> Iterator[Block]:
    """The data, the settings, the cost and the versions."""
    run, scored = results.run, results.scored
    yield Heading("What was run")
    played: dict[str, dict[str, None]] = {}
    for data in run["data"]:
        played.setdefault(data["env"], {})[data["note"]] = None
    rows = []
    for name, entry in run["envs"].items():
        if name in played or len(run["envs"]) <= MAX_PANELS:
            made = " ".join([entry["id"], _pairs(entry["options"])]).strip()
            if entry.get("eval_options"):
                made += f"; scored with {_pairs(entry['eval_options'])}"
            data = " / ".join(played.get(name, "–"))
            rows.append(
                [short_name(name), made, data, f"{entry['measure']}, {counted(entry['rollouts'], 'rollout')}"]
            )
    if rows:
        yield Table(["Environment", "Made as", "Demonstrations", "Measure"], rows)
    rows = []
    for name, own in blocks.groups(scored, "agent").items():
        entry = run["agents"][name]
        overrides = [f"on {short_name(env)}: {_pairs(values)}" for env, values in entry["by_env"].items()]
        settings = "; ".join([_pairs(entry["settings"]) or "defaults", *overrides])
        for design, tasks in own.groupby("design").env.unique().items():
            on = ", ".join(map(short_name, tasks)) if len(tasks) <= LISTED else counted(len(tasks), "task")
            settings += f"; design {design} on {on}"
        rows.append(
            [name, entry["agent"], settings, str(own.seed.nunique()), f"{own.train_seconds.mean():.1f}"]
        )
    yield Table(["Agent", "Registered as", "Settings", "Seeds", "CPU-seconds to train"], rows)
    stacks = dict.fromkeys(", ".join(f"{k} {v}" for k, v in versions.items()) for versions in scored.versions)
    minutes = scored.seconds.sum() / 60
    yield Text(f"{counted(len(scored), 'trial')} took {minutes:.1f} CPU-minutes. {'. '.join(stacks)}")


def _pairs(values: dict[str, object]) -> str:
    return " ".join(f"{key}={value!s:.60}" for key, value in values.items())
