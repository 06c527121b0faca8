"""The time of one action, and of the suite `navigation`, as ratios within one run.

    PIDM_DATA_DIR=path/to/data python benchmarks/speed.py [--release c747217] [--only predict]

Times are CPU times on one thread. The suite's slice is also run with the code of the commit `--release`,
so this needs the git checkout. It exits with 1 if a target is missed.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from stable_baselines3 import PPO

from pidm_agents import PIDM, export_onnx, load_onnx, load_published

ENV, ROOT = "PIDM-Maze-v0", Path(__file__).resolve().parents[1]
ROUNDS = 40
SLICE = ["--demos", "1", "10", "50", "--seeds", "2", "--workers", "1"]


def microseconds(policies: dict[str, Any], observations: np.ndarray) -> dict[str, float]:
    """The median time of each policy's `predict`, over rounds in which they take turns."""
    taken: dict[str, list[float]] = {name: [] for name in policies}
    for _ in range(ROUNDS):
        for name, policy in policies.items():
            began = time.process_time()
            for observation in observations:
                policy.predict(observation, deterministic=True)
            taken[name].append((time.process_time() - began) / len(observations) * 1e6)
    return {name: float(np.median(times)) for name, times in taken.items()}


def predict(folder: Path) -> bool:
    demos, ppo, met = load_published("maze_human"), PPO("MlpPolicy", ENV, device="cpu"), True
    print("One `predict` on Maze. The targets are 1 of PPO's time for PIDM, and 0.33 for its ONNX file.\n")
    print("| Demonstrations | PPO | PIDM | Ratio | ONNX | Ratio |\n|---|---|---|---|---|---|")
    for count in (1, 5, 50):
        agent = PIDM(ENV, demos[:count]).learn()
        export_onnx(agent, folder / "maze.onnx")
        policies = {"ppo": ppo, "pidm": agent, "onnx": load_onnx(folder / "maze.onnx")}
        base, ours, exported = microseconds(policies, demos[-1].observations).values()
        met &= ours <= base and exported <= base / 3
        cells = [f"{base:.0f} µs", *(f"{own:.0f} µs | {own / base:.2f}" for own in (ours, exported))]
        print(f"| {count} | {' | '.join(cells)} |")
    return met


def bench(code: Path, out: Path) -> tuple[float, pd.DataFrame]:
    """The CPU seconds of `pidm bench`, start-up and report included, and its results."""
    command = [sys.executable, "-m", "pidm_agents", "bench", "navigation", *SLICE, "--out", str(out)]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    environment = os.environ | {"PYTHONPATH": str(code), "OMP_NUM_THREADS": "1"}
    subprocess.run(command, cwd=code, env=environment, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return seconds, pd.read_csv(out / "results.csv").set_index(["env", "agent", "demos", "seed"])


def suite(folder: Path, release: str) -> bool:
    archive = subprocess.run(["git", "archive", release], cwd=ROOT, check=True, capture_output=True).stdout
    (code := folder / "release").mkdir()
    subprocess.run(["tar", "-x"], cwd=code, input=archive, check=True)
    (then, old), (now, new) = bench(code, folder / "then"), bench(ROOT, folder / "now")
    print(f"\n`pidm bench navigation {' '.join(SLICE)}`, {len(new)} trials. The target is 0.5.\n")
    print(f"| {release} | This code | Ratio | Largest change of a trial's score |\n|---|---|---|---|")
    print(f"| {then:.0f} s | {now:.0f} s | {now / then:.2f} | {(new.score - old.score).abs().max():.3f} |")
    return now <= then / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--release", default="c747217")
    parser.add_argument("--only", choices=["predict", "suite"])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        met = arguments.only == "suite" or predict(Path(name))
        met &= arguments.only == "predict" or suite(Path(name), arguments.release)
    sys.exit(int(not met))


if __name__ == "__main__":
    main()
