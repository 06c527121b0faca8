"""``pidm demo-arm``: an arm learns a task from one video, and a page shows how."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pidm_agents.cli.options import JsonFlag, Seed, emit

if TYPE_CHECKING:
    from pidm_agents.reports.blocks import Film

ENV, CAMERA = "PIDM-SO101-v0", "fixed_camera"
ROLLOUTS, EVERY, RATE = 4, 3, 30  # that are shown; every so many of their frames; steps a second


def demo_arm(
    out: Annotated[Path, typer.Option(help="The page to write.")] = Path("pidm-arm.html"),
    task: Annotated[str, typer.Option(help="pick-place, stack, sort or insert.")] = "pick-place",
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Teach a simulated SO-101 from one demonstration of joints and pictures, and then move its objects."""
    import time

    import gymnasium as gym

    from pidm_agents import PIDM, collect
    from pidm_agents.data.files import check_target
    from pidm_agents.reports.blocks import Heading
    from pidm_agents.reports.understood import PAGE, save_page, understood

    check_target(out, PAGE)
    with gym.make(f"pidm_envs:{ENV}", task=task, sees="camera", camera_seed=seed) as env:
        demos = collect(env, "expert", 1, seed, successes_only=True)
        began = time.perf_counter()
        agent = PIDM(env, demos, seed=seed).learn()
        seconds, rollouts = time.perf_counter() - began, collect(env, agent, ROLLOUTS, seed + 1)
    done = [bool(episode.terminated) for episode in rollouts]
    films = [
        _film(f"rollout-{number}", episode, "It succeeds." if success else "It fails.")
        for number, (episode, success) in enumerate(zip(rollouts, done, strict=True))
    ]
    shown: list[Any] = [
        Heading("The demonstration"),
        _film("shown", demos[0], "A simulated demonstrator, as the agent sees it."),
    ]
    save_page([*shown, *understood(agent), Heading("With the objects elsewhere"), *films], out)
    text = (
        f"Learned {task} in {seconds:.0f} s, from {demos.steps} steps of a simulated demonstration.\n"
        f"With the objects elsewhere, it succeeded in {sum(done)} of {ROLLOUTS} rollouts. Open {out}"
    )
    emit({"env": ENV, "task": task, "seconds": seconds, "successes": done, "page": out}, text, as_json)


def _film(name: str, episode: Any, caption: str) -> "Film":
    from PIL import Image

    from pidm_agents.base.gif import gif
    from pidm_agents.reports.blocks import Film

    frames = [Image.fromarray(frame) for frame in episode.observations[CAMERA][::EVERY]]
    return Film(name, gif(frames, RATE / EVERY), caption)
