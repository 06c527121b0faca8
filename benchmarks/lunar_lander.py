"""The defaults on the continuous LunarLander, with Gymnasium's own controller as the demonstrator.

    python benchmarks/lunar_lander.py [--out runs/lunar-lander]

It needs Box2D, and the current Gymnasium beside imitation, as in docs/install.md.
"""

import argparse
from functools import partial
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.box2d.lunar_lander import heuristic

from pidm_agents import collect, run_suite

ENV = "LunarLanderContinuous-v3"
SUITE = f"""
description = "A simulated demonstrator, and every agent at its defaults."
data = "demos.npz"
demos = [1, 5]
rollouts = 20
envs = ["{ENV}"]
agents = ["pidm", "bc", "nearest", "random"]
report = [{{ kind = "scaled" }}]
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("runs/lunar-lander"))
    out = parser.parse_args().out
    with gym.make(ENV) as env:
        collect(env, partial(heuristic, env), 50).save(out / "demos.npz")
    (out / "lunar-lander.toml").write_text(SUITE)
    run_suite(out / "lunar-lander.toml", out, progress_bar=True)
    print(f"The report is {out / 'report.html'}")


if __name__ == "__main__":
    main()
