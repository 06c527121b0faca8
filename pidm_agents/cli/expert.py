"""``pidm expert``: train the privileged experts of the robots."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from pidm_agents.cli.options import EnvArgs, EnvOption, JsonFlag, Seed, emit, parse_pairs

app = typer.Typer(no_args_is_help=True)


@app.callback()
def _group() -> None:
    """Train experts that see the hidden context."""


@app.command()
def train(
    env: EnvOption,
    out: Annotated[Path, typer.Option(help="The safetensors file to write. A checkpoint is kept beside it.")],
    env_arg: EnvArgs = None,
    steps: Annotated[
        int, typer.Option(help="Environment steps in all, counting those already done.")
    ] = 2_400_000,
    learning_rate: Annotated[float, typer.Option(help="Adam's rate.")] = 4e-4,
    decay: Annotated[
        float, typer.Option(help="The last share of the steps, where the rate falls to 0.")
    ] = 0.5,
    epochs: Annotated[int, typer.Option(help="Passes over each round's data.")] = 6,
    noise: Annotated[float, typer.Option(help="Standard deviation of a new run's exploration.")] = 0.5,
    entropy: Annotated[float, typer.Option(help="Weight of the entropy bonus.")] = 0.005,
    tilt_cost: Annotated[float, typer.Option(help="Cost of a squared radian of pitch, in training.")] = 0.0,
    targets: Annotated[
        tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help="Practise only these targets.")
    ] = None,
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Train an expert for Cheetah or Ant with PPO. Run it again to resume, or with more --steps to go on."""
    from threadpoolctl import threadpool_limits

    from pidm_agents.experts.training import TrainingSettings, checkpoint_path, train_expert

    words = ["pidm", "expert", "train", "--env", env]
    for pair in env_arg or []:
        words += ["--env-arg", pair]
    words += ["--out", out.name]
    settings = TrainingSettings(steps, learning_rate, decay, epochs, noise, entropy, tilt_cost, targets, seed)
    for name, value in asdict(settings).items():
        if value is not None:
            words += [
                f"--{name.replace('_', '-')}",
                *map(str, value if isinstance(value, tuple) else [value]),
            ]
    with threadpool_limits(1):  # The networks are too small to gain from threads.
        expert = train_expert(
            env, out, settings, env_options=parse_pairs(env_arg), command=shlex.join(words), progress_bar=True
        )
    result = {"path": out, "checkpoint": checkpoint_path(out), "task": expert.task, "steps": expert.steps}
    text = f"{out} holds an expert for {expert.task}, trained for {expert.steps:,} steps."
    emit({**result, "command": expert.command}, text, as_json)
