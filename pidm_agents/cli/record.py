"""``pidm record``: play a task in a window."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from pidm_agents.cli.options import EnvArgs, EnvOption, JsonFlag, Seed, emit, parse_pairs


def record(
    env_id: EnvOption,
    out: Annotated[Path, typer.Option(help="The npz file. If it exists, episodes are added to it.")],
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
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Record demonstrations with a keyboard, mouse or gamepad. Each episode is saved as it ends."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # its greeting would spoil the JSON
    from pidm_agents import recording
    from pidm_agents.data.tasks import make_env

    with make_env(env_id, **{**parse_pairs(env_args), "render_mode": "rgb_array"}) as env:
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
        )
    held = f"{out} holds {result.total}" if result.total else "no file was written"
    emit(asdict(result), f"Episodes saved: {result.saved}, discarded: {result.discarded}; {held}.", as_json)
