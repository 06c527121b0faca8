"""The score after corrections, against that after as many steps of fresh demonstrations.

    python benchmarks/corrections.py [--seeds 3]

Each agent starts from one demonstration. The demonstrator and the corrector are the same simulated expert.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from measuring import print_header, print_row

from pidm_agents import BC, PIDM, Demonstrations, Episode, collect, evaluate, make_expert
from pidm_agents.base.intervals import difference_bounds, score_bounds
from pidm_agents.recording import collect_corrections
from pidm_agents.reports.blocks import estimate

ROUNDS, STEPS = 2, 150  # the agent learns anew after each round of this many corrected steps
UPDATES = 500  # each time, which is plenty for some hundred steps
MOST_EPISODES = 8  # watched in a round
TOLERANCE = 0.35  # of the diagonal of the action space
REACTION, TAKEOVER = 3, 15  # steps
Controller = Callable[[np.ndarray], np.ndarray]


class Corrector:
    """Takes over once the policy has been far from the expert's action for a moment, and soon hands back."""

    def __init__(self, expert: Controller, space: gym.spaces.Box) -> None:
        self.expert, self.limit, self.watched = expert, TOLERANCE * np.linalg.norm(space.high - space.low), 0

    def reset(self) -> None:
        self.wrong_steps = self.takeover_left = 0

    def __call__(self, observation: np.ndarray, proposed: np.ndarray) -> np.ndarray | None:
        action, self.watched = self.expert(observation), self.watched + 1
        if not self.takeover_left:
            self.wrong_steps = self.wrong_steps + 1 if np.linalg.norm(action - proposed) > self.limit else 0
            if self.wrong_steps <= REACTION:
                return None
            self.wrong_steps, self.takeover_left = 0, TAKEOVER
        self.takeover_left -= 1
        return action


def planner(env: gym.Env) -> Controller:
    expert = make_expert(env, "planner")
    expert.reset(np.random.default_rng(0))
    return lambda observation: expert.act(observation, {}, deterministic=True)


def swing_up(observation: np.ndarray) -> np.ndarray:
    """Pump energy into the pendulum, and catch it near the top."""
    cosine, sine, speed = observation
    energy_gap = 15 * (1 - cosine) - speed**2 / 2
    torque = -10 * sine - 2 * speed if cosine > 0.85 else energy_gap * np.copysign(0.5, speed)
    return np.clip([torque], -2, 2).astype(np.float32)


TASKS: dict[str, tuple[str, dict[str, Any], Callable[[gym.Env], Controller]]] = {
    "Maze, random starts": ("PIDM-Maze-v0", {"random_start": True}, planner),
    "Pendulum": ("Pendulum-v1", {}, lambda env: swing_up),
}


def first_steps(demos: Demonstrations, steps: int) -> Demonstrations:
    """Whole episodes, and the start of one more."""
    episodes = []
    for episode in demos:
        if (kept := min(steps, len(episode))) > 0:
            episodes.append(Episode(episode.observations[: kept + 1], episode.actions[:kept]))
        steps -= kept
    assert steps == 0
    return replace(demos, episodes=episodes)


def trial(agent_class: Any, task: str, seed: int) -> dict[str, float]:
    """One seed's scores, all from the same starts."""
    env_id, options, make = TASKS[task]
    env = gym.make(env_id, **options)
    expert = make(env)
    pool, corrector = collect(env, expert, 5, seed), Corrector(expert, env.action_space)

    def score(agent: Any) -> float:
        return evaluate(agent, env_id, 30, seed, env_options=options).mean

    demos = pool[:1]
    agent = agent_class(env, demos, seed=seed).learn(UPDATES)
    before = score(agent)
    for number in range(ROUNDS):
        corrections = collect_corrections(
            env, agent, corrector, MOST_EPISODES, ROUNDS * seed + number, max_steps=STEPS
        )
        if corrections:
            demos += corrections
            agent = agent_class(env, demos, seed=seed).learn(UPDATES)
    fresh, corrected = (
        score(agent_class(env, first_steps(pool, demos.steps), seed=seed).learn(UPDATES)),
        score(agent),
    )
    return {
        "One demonstration": before,
        "With fresh demonstrations": fresh,
        "With corrections": corrected,
        "Corrections minus fresh": corrected - fresh,
        "Steps added": demos.steps - len(pool[0]),
        "Steps watched": corrector.watched,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    torch.set_num_threads(1)
    cells = {(t, k.__name__): [trial(k, t, seed) for seed in seeds] for t in TASKS for k in (PIDM, BC)}
    names = list(next(iter(cells.values()))[0])
    print(f"Means over {len(seeds)} seeds with 95% intervals, from a simulated expert.\n")
    print_header("Task", "Agent", *names)
    for (task, agent), runs in cells.items():
        scores = [[run[name] for run in runs] for name in names[:3]]
        bounds = score_bounds(scores)
        shown = [estimate(values, bounds=bounds) for values in scores]
        shown += [estimate([run[names[3]] for run in runs], bounds=difference_bounds(bounds))]
        shown += [f"{np.mean([run[name] for run in runs]):.0f}" for name in names[4:]]
        print_row(task, agent, *shown)
    print()
    for task, (env_id, options, make) in TASKS.items():
        env = gym.make(env_id, **options)
        print(f"- The expert on {task}: {evaluate(make(env), env, 20)}")


if __name__ == "__main__":
    main()
