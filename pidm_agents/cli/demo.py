"""``pidm demo``: one demonstration, three learners, one picture."""

from pathlib import Path
from typing import Annotated

import typer

from pidm_agents.cli.options import JsonFlag, Seed, columns, emit

ENV = "PIDM-Maze-v0"
AGENTS = {"pidm": "PIDM", "bc": "BC", "nearest": "NearestNeighbor"}
EPISODES, DRAWN = 50, 10


def demo(
    out: Annotated[Path, typer.Option(help="The picture to write.")] = Path("pidm-demo.png"),
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Learn Maze from one simulated demonstration, with PIDM and the baselines. It downloads nothing."""
    from pidm_agents import collect, evaluate
    from pidm_agents.core import registry
    from pidm_agents.data.tasks import make_env
    from pidm_agents.reports.figure_files import check_figure_target
    from pidm_agents.reports.paths import save_paths

    check_figure_target(out)
    skipped = {name: reason for name in AGENTS if (reason := registry.unavailable(name))}
    with make_env(ENV) as env:
        demos = collect(env, "noisy", 1, seed)
        if not as_json:
            print(
                f"Recorded one demonstration of Maze by a simulated player: {demos.steps} steps.\n",
                flush=True,
            )
        agents = {
            n: registry.make_agent(n, env, demos, seed=seed).learn() for n in AGENTS if n not in skipped
        }
        scores = {name: evaluate(agent, ENV, EPISODES, seed) for name, agent in agents.items()}
        titled = {f"{AGENTS[n]}: {scores[n].mean:.0%} of goals": agent for n, agent in agents.items()}
        save_paths(out, env, demos, titled, DRAWN, seed)
    rows = [["agent", "goals reached", f"95% interval ({EPISODES} episodes)"]]
    rows += [[AGENTS[n], f"{s.mean:.3f}", "{:.3f} to {:.3f}".format(*s.interval)] for n, s in scores.items()]
    lines = [columns(rows), "", *skipped.values(), f"Their paths are in {out}"]
    results = {name: score.to_json() for name, score in scores.items()}
    emit({"env": ENV, "agents": results, "skipped": skipped, "picture": out}, "\n".join(lines), as_json)
