"""``pidm eval``: score a checkpoint, an exported file or a built-in demonstrator, or judge from a log."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pidm_agents.cli import offline
from pidm_agents.cli.options import EnvArgs, JsonFlag, Measure, Seed, emit, parse_pairs, refuse, show_progress
from pidm_agents.cli.reading import ReadOptions
from pidm_agents.cli.train import DEFAULT_CHECKPOINT, Device, MovedEncoder, Trust, read_subset

EPISODES = 50


def evaluate(
    checkpoints: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[CHECKPOINT]...",
            help=f"From `pidm train` or `pidm export` ({DEFAULT_CHECKPOINT}). --demos ranks several.",
        ),
    ] = None,
    env_id: Annotated[
        str | None, typer.Option("--env", help="A Gymnasium id or module:Id, if not the one it learned on.")
    ] = None,
    env_args: EnvArgs = None,
    source: Annotated[
        str | None, typer.Option("--demos", help="Judge on this log's episodes, without a simulator.")
    ] = None,
    read: ReadOptions = None,
    plot: offline.Plot = None,
    episodes: Annotated[
        int | None, typer.Option(min=1, help=f"How many to play ({EPISODES}), or to draw from --demos (all).")
    ] = None,
    expert: Annotated[str | None, typer.Option(help="Score this built-in demonstrator instead.")] = None,
    gif: Annotated[
        Path | None, typer.Option(help="Save an episode from the first start here as a GIF.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(help="Write a page here on where failed episodes left the demonstrations.")
    ] = None,
    measure: Measure = "task",
    stochastic: Annotated[bool, typer.Option("--stochastic", help="Sample actions.")] = False,
    device: Device = "cpu",
    encoder: MovedEncoder = None,
    trust: Trust = False,
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Play episodes, and print the mean score with its interval. With --demos, judge from a log instead."""
    import pidm_agents
    from pidm_agents.data.files import check_target
    from pidm_agents.data.tasks import env_to_play, make_env

    checkpoint, *others = checkpoints = checkpoints or [DEFAULT_CHECKPOINT]
    if source is not None:
        played: dict[str, Any] = {"--env": env_id, "--env-arg": env_args, "--expert": expert, "--gif": gif}
        played |= {"--report": report, "--measure": measure != "task", "--stochastic": stochastic}
        refuse(played, "needs a simulator, and --demos judges without one; leave one of them out")
        policies = {str(path): load_policy(path, device, encoder, trust) for path in checkpoints}
        offline.check_plot(plot)
        task = getattr(policies[str(checkpoint)], "task", None)
        demos = read_subset(source, read, task and (task.name or task.env_id), episodes, seed)
        return emit(*offline.describe(pidm_agents.rank_offline(policies, demos, seed), plot), as_json)
    refuse({"--read": read, "--plot": plot, "ranking several checkpoints": others}, "needs --demos")
    options = parse_pairs(env_args)
    policy: Any = None if expert else load_policy(checkpoint, device, encoder, trust)
    env_id, options = env_to_play(policy, env_id, options, ["pidm", "eval", str(checkpoint)])
    if env_id is None:
        raise ValueError("say where to play with --env, or judge it on a log with --demos")
    if gif:
        from pidm_agents.reports.paths import GIF, save_gif

        check_target(gif, GIF)
        with make_env(env_id, **options) as env:
            if "rgb_array" not in env.metadata.get("render_modes", ()):
                raise ValueError(f"{env_id} draws no frames; leave out --gif")
    if expert:
        with make_env(env_id, **options) as env:
            policy = pidm_agents.make_expert(env, expert)
    played = {"seed": seed, "deterministic": not stochastic}
    if report:  # first, as it refuses a name that it cannot write to
        how = {"measure": measure, "env_options": options, **played}
        pidm_agents.report_failures(policy, env_id, report, episodes or EPISODES, **how)
    result = pidm_agents.evaluate(
        policy,
        env_id,
        episodes or EPISODES,
        measure=measure,
        env_options=options,
        progress_bar=show_progress(as_json),
        **played,
    )
    text = f"{expert or checkpoint} on {env_id}: {result}"
    if gif:
        with make_env(env_id, **options | {"render_mode": "rgb_array"}) as env:
            save_gif(gif, policy, env, **played)
        text += f"\nAn episode from the first start is in {gif}"
    if report:
        text += f"\nWhere episodes left the demonstrations: {report}"
    return emit({"env": env_id, **result.to_json(), "gif": gif, "report": report}, text, as_json)


def load_policy(path: Path, device: str = "cpu", encoder: str | None = None, trust: bool = False) -> Any:
    """The agent of a checkpoint, or the policy of an ONNX file."""
    import pidm_agents

    if path.suffix.lower() != ".onnx":
        moved = {"encoder": encoder} if encoder else {}
        return pidm_agents.load_agent(path, device=device, trust_remote_code=trust, **moved)
    if encoder or device not in ("cpu", "auto"):
        raise ValueError(
            "an ONNX file holds its encoder and runs on the CPU; leave out --encoder and --device"
        )
    return pidm_agents.load_onnx(path)
