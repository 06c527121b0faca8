"""``pidm record``: play a task in a window."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from pidm_agents.cli.evaluate import load_policy
from pidm_agents.cli.options import EnvArgs, JsonFlag, Seed, emit, parse_pairs
from pidm_agents.cli.train import MovedEncoder, Trust


def record(
    out: Annotated[Path, typer.Option(help="The npz file. If it exists, episodes are added to it.")],
    env_id: Annotated[
        str | None, typer.Option("--env", help="A Gymnasium id or module:Id. A policy knows its own.")
    ] = None,
    env_args: EnvArgs = None,
    episodes: Annotated[
        int | None, typer.Option(min=1, help="Stop after this many, not only at Esc.")
    ] = None,
    fps: Annotated[float | None, typer.Option(help="Steps a second, if not the environment's own.")] = None,
    keys: Annotated[
        str | None, typer.Option(help="A key an action (left,right), or a pair a dimension (a/d,w/s).")
    ] = None,
    mouse: Annotated[
        bool | None, typer.Option("--mouse/--no-mouse", help="Set two continuous actions with the pointer.")
    ] = None,
    invert: Annotated[
        list[int] | None, typer.Option(metavar="DIMENSION", help="Reverse a dimension.")
    ] = None,
    rest: Annotated[int | None, typer.Option(help="The discrete action while no key is down.")] = None,
    checkpoint: Annotated[
        Path | None,
        typer.Option("--policy", help="A checkpoint or .onnx that drives. Only your takeovers are saved."),
    ] = None,
    encoder: MovedEncoder = None,
    trust: Trust = False,
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Record demonstrations, or corrections of a policy, with a keyboard, mouse or gamepad."""
    from pidm_agents import recording
    from pidm_agents.data.tasks import env_to_play, make_env

    policy = checkpoint and load_policy(checkpoint, encoder=encoder, trust=trust)
    command = ["pidm", "record", "--policy", str(checkpoint), "--out", str(out)]
    env_id, options = env_to_play(policy, env_id, parse_pairs(env_args), command)
    if env_id is None:
        raise typer.BadParameter("say where to play with --env")
    with make_env(env_id, **{**options, "render_mode": "rgb_array"}) as env:
        result = recording.record(
            env,
            out,
            episodes=episodes,
            seed=seed,
            fps=fps,
            keys=keys,
            mouse=mouse,
            invert=invert or (),
            rest=rest,
            policy=policy,
        )
    held = f"{out} holds {result.total}" if result.total else "no file was written"
    what = "Episodes" if policy is None else "Corrections"
    emit(asdict(result), f"{what} saved: {result.saved}, discarded: {result.discarded}; {held}.", as_json)
