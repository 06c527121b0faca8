"""``pidm compare``: find the agent that suits a task, and keep it."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from pidm_agents.cli import offline, options
from pidm_agents.cli.reading import ReadOptions
from pidm_agents.cli.train import DEMOS_HELP, CheckpointOut, Subset, checkpoint_target, read_subset

if TYPE_CHECKING:
    from pidm_agents.experiments.comparison import Comparison

ROLLOUTS = 50


def compare(
    source: Annotated[str, typer.Option("--demos", help=DEMOS_HELP)],
    env_id: Annotated[
        str | None,
        typer.Option("--env", help="A Gymnasium id, or module:Id. Without it, held-out episodes judge."),
    ] = None,
    agents: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME...", help="The candidates: pidm, bc and nearest by default."),
    ] = None,
    episodes: Subset = None,
    rollouts: Annotated[int, typer.Option(min=2, help="Evaluation episodes for each candidate.")] = ROLLOUTS,
    out: CheckpointOut = None,
    measure: options.Measure = "task",
    pairs: options.SetOptions = None,
    read: ReadOptions = None,
    env_args: options.EnvArgs = None,
    actions: Annotated[
        str | None, typer.Option(help="discrete or continuous, where there is no --env.")
    ] = None,
    plot: offline.Plot = None,
    seed: options.Seed = 0,
    as_json: options.JsonFlag = False,
) -> None:
    """Train several agents, score them from the same starts or on held-out episodes, and save the best."""
    from pidm_agents.data.inferred import infer_spaces
    from pidm_agents.data.tasks import make_env, task_of
    from pidm_agents.experiments import comparison

    out = checkpoint_target(out, source)
    settings = options.parse_pairs(pairs)
    if env_id is None:
        played = {"--env-arg": env_args, "--measure": measure != "task", "--rollouts": rollouts != ROLLOUTS}
        options.refuse(played, "needs --env")
        offline.check_plot(plot)
        demos = read_subset(source, read, None, episodes, seed)
        settings |= {"action_space": infer_spaces(demos, actions)[1]}
    else:
        options.refuse({"--actions": actions, "--plot": plot}, "is for comparing without --env")
        settings |= {"measure": measure, "env_options": (env_options := options.parse_pairs(env_args))}
        with make_env(env_id, **env_options) as env:
            demos = read_subset(source, read, task_of(env) or env_id, episodes, seed)
    names, watched = agents or comparison.CANDIDATES, options.show_progress(as_json)
    found = comparison.compare(env_id, demos, names, rollouts, seed, progress_bar=watched, **settings)
    if env_id is None and hasattr(found.agents[found.best], "infer_actions"):
        found.agents[found.best].infer_actions()
    ending = "It has no save(), so no file was written."
    if saved := hasattr(found.agents[found.best], "save"):
        holds = found.agents[found.best].save(out)  # a plug-in's save() may return nothing
        ending = f"Saved it to {out}" + (f", which holds {holds}." if isinstance(holds, str) else "")
    if env_id is None:
        result, text = offline.describe(found.scores, plot)
        result["held_out"] = found.held_out
        text += f"\nHeld out: {len(found.held_out)} of {len(demos)} episodes. "
        text += f"{found.best} was then trained again on all of them."
    else:
        result, text = _describe(found, measure)
    result |= {"path": out if saved else None, "skipped": found.skipped}
    options.emit(result, "\n".join([*found.skipped.values(), text, ending]), as_json)


def _describe(found: "Comparison", measure: str) -> tuple[dict[str, Any], str]:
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
    text = f"{options.columns(rows)}\n\n{found.best} on fresh episodes: {found.fresh}"
    return {"best": found.best, "fresh": found.fresh.to_json(), "agents": candidates}, text
