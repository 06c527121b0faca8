"""``pidm analyze``: where knowing the future removes variance from the action."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pidm_agents.cli.options import EnvArgs, JsonFlag, Seed, emit, parse_pairs
from pidm_agents.cli.reading import ReadOptions
from pidm_agents.cli.studying import DemosArgument, MatchOn, OptionalEnv, read_study


def analyze(
    source: DemosArgument,
    env_id: OptionalEnv = None,
    env_args: EnvArgs = None,
    read: ReadOptions = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the figures.")] = None,
    columns: Annotated[
        tuple[int, int] | None,
        typer.Option(
            help="The two observation columns of the map and fans. Default: the position, if known, or an "
            "image's first two principal components."
        ),
    ] = None,
    match_on: MatchOn = None,
    k: Annotated[int, typer.Option("--k", min=1, help="Steps to the future.")] = 1,
    clusters: Annotated[int, typer.Option(min=1, help="Clusters of states for Δ(s).")] = 500,
    fans: Annotated[int, typer.Option(min=0, help="States at which to draw a fan. 0 trains no IDM.")] = 75,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting of the fans' PIDM.")
    ] = None,
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Estimate Δ(s), the action variance that knowing the future removes, and see where an IDM uses it."""
    from pidm_agents.analysis.action_variance import action_variance
    from pidm_agents.analysis.transitions import Transitions

    study = read_study(source, read, env_id, env_args, match_on)
    data = Transitions.of(study.demos, study.observation_space, study.action_space, study.match_on, k)
    images = data.encoded.images
    plane = columns or ((images[0].columns[0], images[0].columns[1]) if images else study.position_columns)
    if plane is None and out is not None:
        raise ValueError("the figures need a plane; name two observation columns, as in --columns 0 1")
    if settings and not (plane and fans):
        raise ValueError("--set is for the fans' IDM, which needs --columns and --fans above 0")
    variance = action_variance(data, clusters, seed)
    result: dict[str, Any] = {
        "episodes": len(study.demos),
        "steps": study.demos.steps,
        "k": k,
        "delta": variance.delta,
        "variance_given_state": variance.given_state_mean,
        "action_variance": variance.total,
    }
    lines = [
        f"Δ = {variance.delta:.3g} over {len(variance.members)} clusters of states, at k = {k}.",
        f"The action's variance is {variance.total:.3g}. Knowing the state leaves "
        f"{variance.given_state_mean:.3g}, of which knowing the future removes Δ.",
    ]
    if images:
        from pidm_agents.analysis.optical_flow import camera_moves

        result["notes"] = [f"{data.encoded.legend()} Components hide small moves, so Δ may be too low."]
        if camera_moves(data):
            result["notes"].append("The camera moves, so PIDM steers by the view's shift, which Δ misses.")
        lines += [f"Note: {note}" for note in result["notes"]]
    if plane is not None:
        from pidm_agents.analysis.action_fans import action_fans, check_plane, train_idm
        from pidm_agents.reports.analysis_figures import Panel, figure_paths, save_figures

        check_plane(data, plane)
        if out is not None:
            figure_paths(out, fans > 0)  # fail before training, not after
        found = None
        if fans:
            agent = train_idm(study.demos, data, seed, parse_pairs(settings))
            found = action_fans(agent, data, variance, plane, fans, seed)
            result |= {"idm_input": agent.settings.idm_input, **found.correlations()}
            lines.append(
                f"Δ(s) against the variance over 8 futures of an IDM that reads {agent.settings.idm_input}: "
                f"{found.summary()}."
            )
        if out is not None:
            background = study.picture if plane == study.position_columns and not images else None
            labels = [data.encoded.name(column) for column in plane if images]
            title = study.demos.task or Path(source).name
            result["figures"] = save_figures([Panel(title, plane, variance, found, background, labels)], out)
            lines.append(f"Wrote {', '.join(map(str, result['figures']))}")
    result["clusters"] = [
        {"centre": centre.tolist(), "size": len(members), "delta": float(delta)}
        for centre, members, delta in zip(variance.centres, variance.members, variance.deltas, strict=True)
    ]
    emit(result, "\n".join(lines), as_json)
