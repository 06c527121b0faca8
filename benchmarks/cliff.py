"""The Cliff of Swamy et al.'s Theorem 5.5: the error a step goes to zero, and the imitation gap does not.

    python benchmarks/cliff.py

At step t the learner falls with probability 1 / (t + 1), and earns nothing from then on. The expert earns 1.
"""

import numpy as np


def simulated_gap(horizon: int, episodes: int = 100_000, seed: int = 0) -> float:
    """The average imitation gap, from playing the episodes."""
    rng, standing, earned = np.random.default_rng(seed), episodes, 0
    for step in range(1, horizon + 1):
        standing -= int((rng.random(standing) < 1 / (step + 1)).sum())
        earned += standing
    return 1 - earned / episodes / horizon


def exact_gap(horizon: int) -> float:
    """The chance of still standing after step t is the product of t / (t + 1), which is 1 / (t + 1)."""
    return float(1 - np.mean(1 / (np.arange(1, horizon + 1) + 1)))


def equation_43(horizon: int) -> float:
    """The paper's sum, which counts every chance of falling as if the learner could fall again."""
    steps = np.arange(1, horizon + 1)
    return float(np.sum((horizon - steps) / (steps + 1)) / horizon)


def main() -> None:
    print("| T | Error at step T | Gap, simulated | Gap, exact | Equation 43 |\n|---|---|---|---|---|")
    for horizon in (10, 100, 1000):
        gaps = " | ".join(f"{gap(horizon):.3f}" for gap in (simulated_gap, exact_gap, equation_43))
        print(f"| {horizon:,} | {1 / (horizon + 1):.3f} | {gaps} |")


if __name__ == "__main__":
    main()
