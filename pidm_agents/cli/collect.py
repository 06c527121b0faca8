"""``pidm collect``: record a built-in demonstrator."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pidm_agents.base.messages import counted
from pidm_agents.cli.options import EnvArgs, EnvOption, JsonFlag, Seed, emit, parse_pairs, show_progress


def collect(
    env_id: EnvOption,
    expert: Annotated[str, typer.Option(help="A built-in's name, or a checkpoint.")] = "expert",
    episodes: Annotated[int, typer.Option(min=1, help="How many to record.")] = 1,
    out: Annotated[Path, typer.Option(help="The npz file to write.")] = Path("demos.npz"),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier demonstrations.")] = False,
    successes_only: Annotated[
        bool,
        typer.Option("--successes-only", help="Drop failed episodes, and play on until there are enough."),
    ] = False,
    env_args: EnvArgs = None,
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Record a simulated demonstrator."""
    import pidm_agents
    from pidm_agents.data import native
    from pidm_agents.data.files import check_target
    from pidm_agents.data.tasks import make_env
    from pidm_agents.experts.builtin import refuse_pickles

    if out.suffix.lower() != ".npz":
        raise ValueError("--out must end in .npz; `pidm convert` writes the other formats")
    check_target(out, native.KIND)
    if out.exists() and not overwrite:
        raise FileExistsError(f"{out} exists; give another --out, or --overwrite")
    player: Any = expert
    if Path(expert).is_file():
        refuse_pickles(expert)
        player = pidm_agents.load_agent(expert)
    with make_env(env_id, **parse_pairs(env_args)) as env:
        demos = pidm_agents.collect(
            env, player, episodes, seed, successes_only=successes_only, progress_bar=show_progress(as_json)
        )
    demos.save(out)
    returns = [float(episode.rewards.sum()) for episode in demos if episode.rewards is not None]
    result = {"path": out, "episodes": len(demos), "steps": demos.steps, "returns": returns}
    text = f"Wrote {counted(len(demos), 'episode')}, {counted(demos.steps, 'step')}, to {out}"
    emit(result, f"{text} (mean return {sum(returns) / len(returns):.4g})", as_json)
