"""``pidm train``: from demonstrations to a checkpoint."""

import time
from dataclasses import asdict, is_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pidm_agents.cli.options import EnvArgs, JsonFlag, Seed, SetOptions, emit, parse_pairs, show_progress
from pidm_agents.cli.reading import ReadOptions, read_demos

if TYPE_CHECKING:
    from pidm_agents.data.demonstrations import Demonstrations

DEFAULT_CHECKPOINT = Path("agent.pidm")
DemosHelp = "A file or folder, a Minari id, a published set, or human or astar for the environment's own."
Subset = Annotated[
    int | None, typer.Option("--episodes", min=1, help="Learn from this many, drawn at random.")
]
Device = Annotated[str, typer.Option(help="cpu, cuda or auto.")]
MovedEncoder = Annotated[str | None, typer.Option(help="Where its image encoder is now, if moved.")]
Trust = Annotated[bool, typer.Option("--trust-remote-code", help="Let an image encoder run its own code.")]


def train(
    name: Annotated[
        str, typer.Argument(metavar="AGENT", help="A name from `pidm list`, or module:Class.")
    ] = "pidm",
    env_id: Annotated[
        str | None,
        typer.Option("--env", help="A Gymnasium id, or module:Id. Without it, the data gives the spaces."),
    ] = None,
    source: Annotated[str | None, typer.Option("--demos", help=DemosHelp)] = None,
    episodes: Subset = None,
    out: Annotated[Path, typer.Option(help="The checkpoint to write.")] = DEFAULT_CHECKPOINT,
    preset: Annotated[str | None, typer.Option(help="Named settings, such as paper.")] = None,
    pairs: SetOptions = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Gradient updates, or an interactive agent's environment steps.")
    ] = None,
    actions: Annotated[
        str | None, typer.Option(help="discrete or continuous, where there is no environment to say.")
    ] = None,
    read: ReadOptions = None,
    env_args: EnvArgs = None,
    device: Device = "cpu",
    trust: Trust = False,
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Train an agent and save it."""
    from functools import partial

    from pidm_agents.core import registry
    from pidm_agents.data.inferred import infer_spaces
    from pidm_agents.data.tasks import make_env, task_of

    kind, given = registry.agent_class(name), parse_pairs(pairs)
    if "seed" in given:
        raise ValueError("give the seed with --seed, not with --set")
    given |= {"preset": preset} if preset else {}
    given |= {"device": device} if device != "cpu" else {}
    given |= {"trust_remote_code": True} if trust else {}
    if source is None and getattr(kind, "needs_demos", True) and not getattr(kind, "asks_expert", False):
        raise ValueError("give --demos: a file, a folder, a set from `pidm data list`, or human")
    if not hasattr(kind, "save"):
        raise ValueError(f"the agent {name!r} has no save(), so it can only run in `pidm bench`")
    check_replaceable(out)
    notes = []
    demos: Demonstrations | None
    if env_id is None:
        if env_args or source is None:
            raise ValueError("--env-arg needs --env" if env_args else f"{name} needs --env")
        demos = read_subset(source, read, None, episodes, seed)
        seen, acted = infer_spaces(demos, actions)
        agent = kind(None, demos, seed=seed, observation_space=seen, action_space=acted, **given)
        notes.append(f"With no environment, the actions were taken to be {acted}.")
        if is_dataclass(getattr(agent, "task", None)):
            agent.task = replace(agent.task, env_id=demos.env_id, name=demos.task)
    else:
        if actions:
            raise ValueError("the environment says what its actions are; leave out --actions")
        factory = partial(make_env, env_id, **parse_pairs(env_args))
        env = factory()
        demos = read_subset(source, read, task_of(env) or env_id, episodes, seed) if source else None
        agent = kind(factory if getattr(kind, "interactive", False) else env, demos, seed=seed, **given)
    if points := getattr(getattr(agent, "pipeline", None), "points", ()):
        notes.append(f"The points are {'; '.join(map(str, points))}, the hand first.")
    began = time.perf_counter()
    learning: dict[str, Any] = {"total_timesteps": steps, "progress_bar": show_progress(as_json)}
    agent.learn(**{key: value for key, value in learning.items() if value})
    seconds = time.perf_counter() - began
    agent.save(out)
    settings = getattr(agent, "settings", None)
    result = {"agent": name, "path": out, "episodes": len(demos or ()), "seconds": seconds, "notes": notes}
    result["settings"] = asdict(settings) if is_dataclass(settings) else None  # type: ignore[arg-type]
    text = f"Trained {name} on {demos or 'no demonstrations'} in {seconds:.1f} s, and saved it to {out}"
    emit(result, "\n".join([*notes, text]), as_json)


def read_subset(
    source: str, read: list[str] | None, task: str | None, episodes: int | None, seed: int
) -> "Demonstrations":
    """All of the demonstrations, or a random number of them."""
    demos = read_demos(source, read, task)
    return demos if episodes is None else demos.sample(episodes, seed)


def check_replaceable(out: Path) -> None:
    """Refuse, before training, to put a checkpoint in the place of anything but another."""
    if out.is_dir():
        raise FileExistsError(f"{out} is a folder; give a file's name as --out")
    if out.exists() and out.suffix != ".pidm" and out.stat().st_size:
        from pidm_agents.io.checkpoint import read_checkpoint

        try:
            read_checkpoint(out)
        except ValueError as error:
            raise FileExistsError(f"{out} exists and is not a checkpoint; give another --out") from error
