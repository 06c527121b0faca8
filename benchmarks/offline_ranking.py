"""How often `evaluate_offline` picks the better of two agents, beside action error and "always PIDM".

    PIDM_DATA_DIR=path/to/data python benchmarks/offline_ranking.py [--cache DIR] [--held-out N] [--tuned]

A case is a task and a seed. Its `AGENTS` are trained once, scored in the simulator, and kept in DIR. The
judge gets the checkpoints and held-out demonstrations without their rewards. A pair is two agents of one case
whose true scores differ by `MARGIN` or more, on a scale from random (0) to the demonstrator (1).
"""

import argparse
import json
import re
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from pidm_agents import evaluate, load_agent, load_demos, make_agent, register_agent
from pidm_agents.algorithms.replay import Replay
from pidm_agents.analysis.offline.evaluation import rank_offline
from pidm_agents.base.seeding import derive
from pidm_agents.experiments.pools import load_pool
from pidm_agents.experiments.references import reference_policy
from pidm_agents.experiments.spec import load_suite
from pidm_agents.experiments.trial import make_prepared

MARGIN = 0.1
HELD_OUT = 10
UPDATES = 600  # at most, for any network
# Label: registered name, demonstrations, settings.
AGENTS = {
    **{f"{name}, {n}": (name, n, {}) for name in ("pidm", "bc", "nearest") for n in (1, 5, 20)},
    "pidm with the paper's parts, 5": ("pidm", 5, {"design": "paper", "hidden": (64, 64)}),
    "bc with a history, 5": ("bc", 5, {"history": 3, "hidden": (64, 64)}),
    "replay, 1": ("replay", 1, {}),
}
FEW = ("pidm, 1", "pidm, 20", "bc, 1", "bc, 5", "bc, 20", "nearest, 1", "nearest, 20")  # for slow simulators


class Case(NamedTuple):
    suite: str
    env: str
    seed: int
    role: str  # "tuned" if the judge was developed on it, else "new seed" or "new task"
    rollouts: int
    agents: tuple[str, ...] = tuple(AGENTS)

    def folder(self, cache: Path) -> Path:
        return cache / re.sub(r"\W+", "-", f"{self.suite} {self.env} {self.seed}")


CASES = [
    Case("navigation", "PIDM-FourRoom-v0", 0, "tuned", 50),
    Case("navigation", "PIDM-Maze-v0", 0, "tuned", 50),
    Case("public", "CartPole-v1", 0, "tuned", 20),
    Case("public", "Pendulum-v1", 0, "tuned", 30),
    Case("public", "PushT", 0, "tuned", 20),
    Case("public", "Cheetah", 0, "tuned", 4),
    Case("metaworld", "tuned task=push-v3", 0, "tuned", 12, FEW),
    Case("navigation", "PIDM-Zigzag-v0", 1, "new task", 50),
    Case("navigation", "PIDM-Multiroom-v0", 1, "new task", 50),
    Case("navigation-hard", "FourRoom, random starts", 1, "new task", 50),
    Case("public", "MountainCar-v0", 1, "new task", 30),
    Case("public", "Pendulum-v1", 1, "new seed", 30),
    Case("metaworld", "held-out task=pick-place-v3", 1, "new task", 12, FEW),
    Case("metaworld", "held-out task=dial-turn-v3", 1, "new task", 12, FEW),
    Case("metaworld", "held-out task=hammer-v3", 1, "new task", 12, FEW),
    Case("public", "PushT", 1, "new seed", 10, FEW),
    Case("context", "Cheetah", 1, "new task", 3, FEW),
]
register_agent("replay", Replay)


def train(case: Case, folder: Path) -> None:
    """Write the case's checkpoints, its held-out episodes and, last, the true scores."""
    suite = load_suite(case.suite)
    entry = replace(suite.envs[case.env], pool=20 + HELD_OUT)
    pool = load_pool(entry, suite.folder, entry.pool)
    if pool.stand_in_for:
        raise SystemExit(f"{case.env} needs the {pool.stand_in_for} data; set PIDM_DATA_DIR")
    demos = pool.demos.sample(len(pool.demos), derive(case.seed, "subset"))
    folder.mkdir(parents=True, exist_ok=True)
    unrewarded = [replace(episode, rewards=None) for episode in demos[-HELD_OUT:]]
    replace(demos, episodes=unrewarded).save(folder / "held-out.npz")
    made = partial(make_prepared, entry)

    def score(policy: object) -> float:
        env, options = (made, None) if entry.prepare else (entry.id, entry.options)
        return evaluate(
            policy, env, case.rollouts, case.seed, measure=entry.measure, env_options=options
        ).mean

    with made() as env:
        # In navigation and Meta-World every demonstration succeeds, and success scores 1.
        full = case.suite.startswith(("navigation", "metaworld"))
        worst, best = score(reference_policy("random", env)), entry.demonstrator or pool.mean_return
        scores = {}
        for label, (name, count, settings) in AGENTS.items():
            if label in case.agents and count + HELD_OUT <= len(demos):
                agent = make_agent(name, env, demos[:count], seed=case.seed, **settings)
                agent.learn(min(agent.default_timesteps(), UPDATES) or None).save(folder / f"{label}.pidm")
                scores[label] = (score(agent) - worst) / ((1 if full else best) - worst)
    (folder / "true.json").write_text(json.dumps(scores))


def judge(case: Case, folder: Path, held_out: int) -> tuple[list[dict], list[tuple[bool, float]]]:
    """A row for each pair, with 1 where a method is right and 0.5 for a tie; verdicts with true scores."""
    true = json.loads((folder / "true.json").read_text())
    agents = {label: load_agent(folder / f"{label}.pidm") for label in true}
    judged = rank_offline(agents, load_demos(folder / "held-out.npz")[:held_out], case.seed)
    methods = {
        "offline score": {label: result.score for label, result in judged.items()},
        "action error": {label: -result.action_error.relative for label, result in judged.items()},
        "always PIDM": {label: AGENTS[label][0] == "pidm" for label in true},
    }
    rows = []
    for better, worse in combinations(sorted(true, key=true.get, reverse=True), 2):
        if true[better] - true[worse] >= MARGIN:
            right = {name: (1 + np.sign(1.0 * of[better] - of[worse])) / 2 for name, of in methods.items()}
            kinds = {
                "one PIDM": right["always PIDM"] != 0.5,
                "same size": AGENTS[better][1] == AGENTS[worse][1],
            }
            rows.append(case._asdict() | right | kinds)
    verdicts = [(judged[label].verdict == "finishes", true[label]) for label in true]
    return rows, verdicts


def rates(pairs: pd.DataFrame) -> dict[str, object]:
    """The share of right picks among all `pairs`, and among those with exactly one PIDM."""
    mixed, methods = pairs[pairs["one PIDM"]], ["offline score", "action error"]
    row = {"pairs": len(pairs), **{name: f"{pairs[name].mean():.2f}" for name in methods}}
    row["pairs with one PIDM"] = len(mixed)
    return row | {f"{name}, on those": f"{mixed[name].mean():.2f}" for name in [*methods, "always PIDM"]}


def show(groups: dict[str, pd.DataFrame]) -> None:
    """Print a Markdown table with the `rates` of each group."""
    rows = [{"": name, **rates(pairs)} for name, pairs in groups.items() if len(pairs)]
    for cells in [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]:
        print(f"| {' | '.join(map(str, cells))} |")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cache", type=Path, default=Path("runs/offline-ranking"), metavar="DIR")
    parser.add_argument("--suites", nargs="+", default=[case.suite for case in CASES])
    parser.add_argument("--held-out", type=int, default=HELD_OUT, metavar="N", help="episodes for the judge")
    parser.add_argument("--tuned", action="store_true", help="the cases that the judge was developed on")
    given, rows, verdicts = parser.parse_args(), [], []
    for case in (
        case for case in CASES if case.suite in given.suites and (case.role == "tuned") == given.tuned
    ):
        if not ((folder := case.folder(given.cache)) / "true.json").exists():
            train(case, folder)
        pairs, finished = judge(case, folder, given.held_out)
        rows, verdicts = rows + pairs, verdicts + finished
    report(pd.DataFrame(rows), verdicts, given.held_out)


def report(pairs: pd.DataFrame, verdicts: list[tuple[bool, float]], held_out: int) -> None:
    """Print the tables."""
    print(f"Judged from {held_out} held-out episodes.\n")
    parts = {f"all, {role}": rows for role, rows in pairs.groupby("role")}
    parts["all, from equally many demonstrations"] = pairs[pairs["same size"]]
    show({**dict(list(pairs.groupby("suite"))), "all": pairs, **parts})
    for finishes, name in ((True, '"finishes"'), (False, "another")):
        if true := [score for verdict, score in verdicts if verdict == finishes]:
            good = sum(score >= 0.7 for score in true)
            print(f"Of {len(true)} agents whose verdict is {name}, {good} truly score 0.7 or more.")
    print()
    cases = pairs.groupby(["suite", "env", "seed", "role"])
    show({"{}: {}, seed {} ({})".format(*key): rows for key, rows in cases})


if __name__ == "__main__":
    main()
