"""``pidm compare``: find the agent that suits a task, and keep it."""

from pathlib import Path
from typing import Annotated

import typer

from pidm_agents.cli import options
from pidm_agents.cli.reading import ReadOptions
from pidm_agents.cli.train import DEFAULT_CHECKPOINT, DemosHelp, Subset, check_replaceable, read_subset


def compare(
    env_id: options.EnvOption,
    source: Annotated[str, typer.Option("--demos", help=DemosHelp)],
    agents: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME...", help="The candidates: pidm, bc and nearest by default."),
    ] = None,
    episodes: Subset = None,
    rollouts: Annotated[int, typer.Option(min=2, help="Evaluation episodes for each candidate.")] = 50,
    out: Annotated[Path, typer.Option(help="Where to save the best.")] = DEFAULT_CHECKPOINT,
    measure: options.Measure = "task",
    pairs: options.SetOptions = None,
    read: ReadOptions = None,
    env_args: options.EnvArgs = None,
    seed: options.Seed = 0,
    as_json: options.JsonFlag = False,
) -> None:
    """Train the candidates, play them from the same starts, and save the best."""
    from pidm_agents.data.tasks import make_env, task_of
    from pidm_agents.experiments import comparison

    check_replaceable(out)
    env_options = options.parse_pairs(env_args)
    with make_env(env_id, **env_options) as env:
        demos = read_subset(source, read, task_of(env) or env_id, episodes, seed)
    found = comparison.compare(
        env_id,
        demos,
        agents or comparison.CANDIDATES,
        rollouts,
        seed,
        measure=measure,
        env_options=env_options,
        progress_bar=options.show_progress(as_json),
        **options.parse_pairs(pairs),
    )
    if saved := hasattr(found.agents[found.best], "save"):
        found.agents[found.best].save(out)
    rows, candidates = [["agent", "score (95% interval)", f"minus {found.best}", ""]], {}
    for name, score in found.scores.items():
        gap, low, high = found.difference(name)
        candidates[name] = {**score.to_json(), "difference": gap, "difference_interval": [low, high]}
        verdict = "best" if name == found.best else "behind" if high < 0 else "too close to call"
        against = "" if name == found.best else f"{gap:.3f} ({low:.3f} to {high:.3f})"
        rows.append([name, "{:.3f} ({:.3f} to {:.3f})".format(score.mean, *score.interval), against, verdict])
    if found.fresh.success_rate is not None and measure != "success":
        rates = ["success rate", *(f"{score.success_rate or 0:.3f}" for score in found.scores.values())]
        rows = [[*row[:2], rate, *row[2:]] for row, rate in zip(rows, rates, strict=True)]
    lines = [
        options.columns(rows),
        "",
        *found.skipped.values(),
        f"{found.best} on fresh episodes: {found.fresh}",
    ]
    lines.append(f"Saved it to {out}" if saved else "It has no save(), so no file was written.")
    result = {"best": found.best, "fresh": found.fresh.to_json(), "path": out if saved else None}
    options.emit({**result, "agents": candidates, "skipped": found.skipped}, "\n".join(lines), as_json)
