"""Why the whole episode harms DAgger on the Cheetah: whether it recovers from a stumble, and overfits.

python benchmarks/history_stumble.py
"""

from contextlib import nullcontext
from unittest import mock

import gymnasium as gym
import numpy as np
import torch

from pidm_agents import DAgger, Demonstrations, collect
from pidm_agents.preprocess.history import History

ENV = "PIDM-ContextualCheetah-v0"
SETTINGS = {"updates": 8000, "hidden": (128, 128), "learning_rate": 3e-3, "rounds": 8}  # the suite context's
SHORT = {"episode_steps": 250, "round_episodes": 40}
TARGETS, SEEDS = np.linspace(1.5, 2.9, 24), (0, 1, 2)
STUMBLE, LOOK, END = range(120, 126), 200, 400  # steps
LOST = 0.3  # reward a step, over the last hundred
OWN_SPREAD = mock.patch.object(History, "spread", lambda _, columns: columns.std(axis=0))
LEARNERS = {
    "no history": ({}, nullcontext()),
    "the whole episode, each mean scaled by its own spread": ({"history": "all"}, OWN_SPREAD),
    "the whole episode, each mean scaled by the steps' spread": ({"history": "all"}, nullcontext()),
    "that, with four times the episodes, a quarter as long": ({"history": "all"} | SHORT, nullcontext()),
}


def stumble(agent: DAgger, envs: list[gym.Env], seed: int) -> tuple[int, float]:
    """How many robots stay lost, and the root mean square of the network's inputs at the step `LOOK`."""
    rng, state, rewards = np.random.default_rng(seed), None, np.zeros((END, len(envs)))
    seen = np.stack(
        [
            env.reset(seed=int(rng.integers(2**31)), options={"context": target})[0]
            for env, target in zip(envs, TARGETS, strict=True)
        ]
    )
    sizes: list[float] = []
    agent.policy.network.register_forward_pre_hook(
        lambda _, inputs: sizes.append(float(inputs[0].square().mean().sqrt()))
    )
    for step in range(END):
        actions, state = agent.predict(seen, state)
        if step in STUMBLE:
            actions = rng.uniform(-1, 1, actions.shape).astype(np.float32)
            state = state and (*state[:-1], actions)
        for i, env in enumerate(envs):
            seen[i], rewards[step, i], *_ = env.step(actions[i])
    return int((rewards[-100:].mean(axis=0) < LOST).sum()), sizes[LOOK]


def error(agent: DAgger, demos: Demonstrations) -> float:
    """The median squared distance from the agent's action to the demonstrated one."""
    dataset = agent.pipeline.with_history(agent.pipeline.tabulate(demos))
    states, targets = (part[dataset.acted] for part in agent.policy.read(dataset))
    with torch.no_grad():
        return float((agent.policy.network(states) - targets).square().sum(dim=1).median())


def main() -> None:
    torch.set_num_threads(1)
    envs = [gym.make(ENV) for _ in TARGETS]
    demos = {seed: collect(ENV, "expert", 25, seed) for seed in SEEDS}
    unseen = collect(ENV, "expert", 25, 1000)
    print(
        f"Each of {len(TARGETS)} robots, with targets from {TARGETS[0]} to {TARGETS[-1]} m/s, gets "
        f"{len(STUMBLE)} random actions at step {STUMBLE[0]}. It is lost if it earns under {LOST} a step "
        f"from step {END - 100} to {END}. The inputs' size is their root mean square at step {LOOK}; "
        "in the demonstrations it is 1 or less. Overfitting is the median squared action error "
        "on 25 unseen demonstrations, over that on the 25 which it learned from.\n"
    )
    print("| DAgger with | Lost, on each seed | Share lost | The inputs' size | Overfitting, on each seed |")
    print("|---" * 5 + "|")
    for name, (own, scaling) in LEARNERS.items():
        with scaling:
            agents = [DAgger(ENV, demos[s], seed=s, **SETTINGS, **own).learn() for s in SEEDS]
        ratios = [f"{error(a, unseen) / error(a, demos[s]):.2f}" for a, s in zip(agents, SEEDS, strict=True)]
        lost, sizes = zip(*map(stumble, agents, [envs] * len(SEEDS), SEEDS), strict=True)
        cells = [
            name,
            ", ".join(map(str, lost)),
            f"{np.mean(lost) / len(TARGETS):.2f}",
            f"{np.mean(sizes):.1f}",
        ]
        print("|", " | ".join([*cells, ", ".join(ratios)]), "|", flush=True)


if __name__ == "__main__":
    main()
