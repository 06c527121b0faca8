"""What the head start of `to_sb3` saves, against the same algorithm from nothing.

    python benchmarks/finetune.py [--seeds 1] [--out runs/finetune]

It needs the published MountainCar and Pendulum data. Finished runs in the folder are kept.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from measuring import print_header, print_row
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from pidm_agents import PIDM, collect, evaluate, load_published
from pidm_agents.finetune import to_sb3
from pidm_agents.finetune.distil import RandomPolicy

EPISODES = 30  # for a score, from other starts than any that `to_sb3` sees
DEMOS = {
    "MountainCar-v0": lambda seed: load_published("mountaincar_human").sample(1, seed),
    "Pendulum-v1": lambda seed: load_published("imitation_pendulum").sample(3, seed),
    "PIDM-Maze-v0": lambda seed: collect("PIDM-Maze-v0", "noisy", 1, seed),
    "PIDM-FourRoom-v0": lambda seed: collect("PIDM-FourRoom-v0", "noisy", 1, seed),
}
# The steps at which to score, and RL Baselines3 Zoo's copies, normalising and settings for PPO.
ZOO: dict[str, tuple[range, int, bool, dict[str, Any]]] = {
    "MountainCar-v0": (
        range(12_288, 36_865, 12_288),
        16,
        True,
        {"n_steps": 16, "gae_lambda": 0.98, "n_epochs": 4},
    ),
    "Pendulum-v1": (
        range(8192, 32_769, 8192),
        4,
        False,
        {"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3, "use_sde": True, "sde_sample_freq": 4},
    ),
}
# The steps of `learn` after which it is scored. PPO updates every 2,048, and the first updates matter most.
CURVE = [2048 * n for n in (1, 2, 3, 5, 8)]
# One seed each: the task, the algorithm, those steps, and whether it goes through a file first.
OTHERS = [
    ("PIDM-FourRoom-v0", "sac", [100, 300, 600, 1000, 1500], True),
    ("PIDM-Maze-v0", "ppo", CURVE[:3], True),
]


class Scores(BaseCallback):
    """Scores the model within one call of `learn`, after the update at each of `marks`."""

    def __init__(self, score: Callable[[], float], marks: list[int]) -> None:
        super().__init__()
        self.score, self.marks, self.curve = score, list(marks), [(0, score())]

    def _on_rollout_start(self) -> None:
        if self.marks and self.model.num_timesteps >= self.marks[0]:
            self.marks.pop(0)
            self.curve.append((self.model.num_timesteps, self.score()))

    _on_training_end = _on_rollout_start

    def _on_step(self) -> bool:
        return True


def score(policy: Any, env_id: str, seed: int) -> float:
    return evaluate(policy, env_id, EPISODES, seed).mean


def head_start(env_id: str, algorithm: str, marks: list[int], reloaded: bool, seed: int) -> dict[str, Any]:
    agent = PIDM(env_id, DEMOS[env_id](seed), seed=seed).learn()
    model = to_sb3(agent, algorithm, seed=seed)
    if reloaded:
        with tempfile.TemporaryDirectory() as folder:
            model.save(Path(folder, "model.zip"))
            model = type(model).load(Path(folder, "model.zip"), env=model.get_env(), device="cpu")
    scores = Scores(partial(score, model, env_id, seed), marks)
    model.learn(marks[-1], scores)
    ends = {"agent": score(agent, env_id, seed), "random": score(RandomPolicy(model), env_id, seed)}
    return {**ends, "steps": model.head_start["steps"], "curve": scores.curve}


def from_nothing(env_id: str, seed: int) -> dict[str, Any]:
    marks, copies, normalise, settings = ZOO[env_id]
    env = VecNormalize(make_vec_env(env_id, copies, seed), norm_obs=normalise, norm_reward=normalise)
    model = PPO("MlpPolicy", env, seed=seed, device="cpu", **settings)
    scaled = SimpleNamespace(
        predict=lambda observation, **options: model.predict(env.normalize_obs(observation), **options)
    )
    scores = Scores(partial(score, scaled, env_id, seed), list(marks))
    model.learn(marks[-1], scores)
    return {"curve": scores.curve}


def cached(out: Path, run: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    name = "-".join(str(word) for word in (run.__name__, *arguments) if not isinstance(word, list))
    if not (file := out / f"{name}.json").exists():
        file.write_text(json.dumps(run(*arguments)))
    return json.loads(file.read_text())


def row(name: str, run: dict[str, Any]) -> str:
    steps, scores = np.array(run["curve"]).T
    shares = (scores - run["random"]) / (run["agent"] - run["random"])
    shown = [f"{share:.2f}" for share in (shares[0], shares[1:].min(), shares[-1])]
    ends = f"{run['random']:.4g} | {run['agent']:.4g}"
    return f"| {name} | {ends} | {run['steps']:,} | {' | '.join(shown)} | {steps[-1]:,.0f} |"


def draw(pairs: dict[str, list[tuple[dict[str, Any], dict[str, Any]]]], file: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, (env_id, runs) in zip(figure.subplots(1, len(pairs)), pairs.items(), strict=True):
        for seed, (tuned, plain) in enumerate(runs):
            hidden = "_" * bool(seed)
            steps, scores = np.array(tuned["curve"]).T
            steps += tuned["steps"]
            axes.plot(
                [0, steps[0] / 1000], [tuned["agent"]] * 2, ":", c="#0072B2", label=f"{hidden}the agent"
            )
            axes.plot(steps / 1000, scores, "o-", c="#0072B2", ms=3, label=f"{hidden}PPO from to_sb3")
            steps, scores = np.array(plain["curve"]).T
            axes.plot(steps / 1000, scores, "s-", c="#D55E00", ms=3, label=f"{hidden}PPO from nothing")
        axes.set(title=env_id, xlabel="thousands of environment steps, with those of to_sb3", ylabel="return")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("runs/finetune"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    options.out.mkdir(parents=True, exist_ok=True)
    run, seeds = partial(cached, options.out), range(options.seeds)
    others = [run(head_start, *case, 0) for case in OTHERS]
    pairs = {
        env: [(run(head_start, env, "ppo", CURVE, False, s), run(from_nothing, env, s)) for s in seeds]
        for env in ZOO
    }
    print(f"Shares of the agent's score, on a scale from random, in {EPISODES} episodes.\n")
    print_header("Run", "Random", "Agent", "Steps of to_sb3", "Start", "Worst", "End", "Steps of learn")
    for env_id, runs in pairs.items():
        for seed, (tuned, _) in enumerate(runs):
            print(row(f"{env_id}, PPO, seed {seed}", tuned))
    for (env_id, algorithm, _, reloaded), tuned in zip(OTHERS, others, strict=True):
        print(row(f"{env_id}, {algorithm.upper()}{', saved and loaded' * reloaded}", tuned))
    print()
    print_header("From nothing", "First scored at the model's start or above, at step", "End", "Steps")
    for env_id, runs in pairs.items():
        for seed, (tuned, plain) in enumerate(runs):
            level = next((f"{n:,}" for n, value in plain["curve"] if value >= tuned["curve"][0][1]), "never")
            steps, last = plain["curve"][-1]
            share = (last - tuned["random"]) / (tuned["agent"] - tuned["random"])
            print_row(f"{env_id}, PPO, seed {seed}", level, f"{share:.2f}", f"{steps:,}")
    draw(pairs, Path(__file__).parent / "results" / "finetune.png")


if __name__ == "__main__":
    main()
