"""Section 4 of Schäfer et al. (2026), checked by simulation on a problem with answers in closed form.

    python benchmarks/theory.py

The state is s ~ N(0, 1). The demonstrator plays a = θs + z with an intent z ~ N(0, 1), and the future is
s' = s + a + w with noise w ~ N(0, σ²). BC and the IDM are least-squares fits. A biased predictor gives the
IDM s' + cs to learn from. With g = 1 / (1 + σ²):

    E[a | s] = θs                            Var(a | s) = 1
    E[a | s, s'] = θs + g(s' − (1 + θ)s)     Var(a | s, s') = 1 − g
    Δ = g                                    the IDM's squared bias is b² = (gc)²
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from pidm_agents.analysis.action_variance import action_variance
from pidm_agents.analysis.transitions import Transitions
from pidm_agents.data.demonstrations import Demonstrations

THETA = -0.8
TEST = 4_000_000  # samples on which errors are measured
DATASETS = 3000  # training sets over which they are averaged
LARGEST = 130  # samples in a training set

Rows = dict[str, tuple[float, float]]  # a quantity's name, to its closed form and its measured value


@dataclass(frozen=True)
class Problem:
    noise: float  # σ

    @property
    def delta(self) -> float:
        return 1 / (1 + self.noise**2)

    def sample(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        """(..., 3) independent triples of state, future and action."""
        state, intent, noise = rng.standard_normal((3, *shape))
        action = THETA * state + intent
        return np.stack([state, state + action + self.noise * noise, action], axis=-1)

    def demonstrations(self, rng: np.random.Generator, episodes: int, steps: int) -> Demonstrations:
        """Episodes of the same demonstrator."""
        states, actions = np.zeros((episodes, steps + 1, 1)), np.zeros((episodes, steps, 1))
        for t in range(steps):
            intent, noise = rng.standard_normal((2, episodes, 1))
            actions[:, t] = THETA * states[:, t] + intent
            states[:, t + 1] = states[:, t] + actions[:, t] + self.noise * noise
        return Demonstrations.from_arrays(states, actions)

    def idm_variance(self, c: float) -> float:
        """The fitted IDM's own variance from m samples, times m − 3. BC's from n is 1 / (n − 2)."""
        return (1 - self.delta) * (2 + self.delta * c**2)


class Simulation:
    """Least-squares fits to many training sets of every size, and their errors on one test set.

    A fit is (..., 2) weights on the state and the future. Everything is done on sums of products.
    """

    def __init__(self, problem: Problem) -> None:
        rng = np.random.default_rng(0)
        test, train = problem.sample(rng, TEST), problem.sample(rng, LARGEST, DATASETS)
        self.moments = test.T @ test / TEST
        self.sizes = np.arange(8, LARGEST + 1)
        self.sums = (train[..., :, None] * train[..., None, :]).cumsum(axis=0)[self.sizes - 1]
        self.best_bc, self.best_idm = self.bc(self.moments), self.idm(self.moments)

    @staticmethod
    def bc(sums: np.ndarray) -> np.ndarray:
        return (sums[..., 0, 2] / sums[..., 0, 0])[..., None] * [1, 0]

    @staticmethod
    def idm(sums: np.ndarray, c: float = 0) -> np.ndarray:
        predicted = np.array([[1, 0, 0], [c, 1, 0], [0, 0, 1]])
        sums = predicted @ sums @ predicted.T
        return np.linalg.solve(sums[..., :2, :2], sums[..., :2, 2:])[..., 0]

    def square(self, weights: np.ndarray) -> np.ndarray:
        """The mean square of the actions that `weights` give on the test set."""
        return (weights @ self.moments[:2, :2] * weights).sum(axis=-1)

    def error(self, weights: np.ndarray) -> np.ndarray:
        """The expected prediction error (EPE) on the test set."""
        return self.square(weights) - 2 * weights @ self.moments[:2, 2] + self.moments[2, 2]

    def samples_needed(self, fits: np.ndarray, slack: float) -> float:
        """The size at which (sizes, datasets, 2) `fits` come within `slack` of the best BC's error."""
        excess = self.error(fits).mean(axis=1) - self.error(self.best_bc)
        return float(np.interp(-slack, -np.minimum.accumulate(excess), self.sizes, np.nan, np.nan))

    def at(self, size: int) -> np.ndarray:
        return self.sums[size - self.sizes[0]]


def theorem_1(problem: Problem, run: Simulation) -> Rows:
    return {
        "Δ = EPE(best BC) − EPE(best IDM)": (problem.delta, run.error(run.best_bc) - run.error(run.best_idm))
    }


def corollary_1(problem: Problem, run: Simulation, n: int = 20, c: float = 0.5) -> Rows:
    bc, idm = run.bc(run.at(n)), run.idm(run.at(n), c)
    variance = [run.square(fits - fits.mean(axis=0)).mean() for fits in (bc, idm)]
    bias = [run.square(bc.mean(axis=0) - run.best_bc), run.square(idm.mean(axis=0) - run.best_idm)]
    delta, beta = 1 / (n - 2) - problem.idm_variance(c) / (n - 3), -((problem.delta * c) ** 2)
    return {
        "δ, the difference in variance": (delta, variance[0] - variance[1]),
        "β, the difference in squared bias": (beta, bias[0] - bias[1]),
        "EPE(BC) − EPE(IDM) = Δ + δ + β": (
            problem.delta + delta + beta,
            (run.error(bc) - run.error(idm)).mean(),
        ),
    }


def theorem_2(problem: Problem, run: Simulation, slack: float, bias: float) -> Rows:
    """η = n / m for an error of Var(a | s) + `slack`, where the IDM's squared bias is `bias`."""
    c, room = bias**0.5 / problem.delta, slack + problem.delta - bias
    n, m = run.samples_needed(run.bc(run.sums), slack), run.samples_needed(run.idm(run.sums, c), slack)
    exact = (2 + 1 / slack) / (3 + problem.idm_variance(c) / room)
    return {"η, both IDM weights learned": (exact, n / m)}


def theorem_2_scalar(problem: Problem, run: Simulation, slack: float, bias: float) -> Rows:
    """Equation 12 as it stands, for an IDM with one unknown: the weight on the future is given."""
    g, sums = problem.delta, run.sums
    weight = (sums[..., 0, 2] - g * sums[..., 0, 1]) / sums[..., 0, 0] - bias**0.5
    fits = np.stack([weight, np.full_like(weight, g)], axis=-1)
    measured = run.samples_needed(run.bc(sums), slack) / run.samples_needed(fits, slack)
    return {"η by equation 12, one IDM weight learned": ((1 + (g - bias) / slack) / (1 - g), measured)}


def theorem_3(problem: Problem, run: Simulation, n: int = 52) -> Rows:
    """The squared bias at which the IDM does no better than BC from the same `n` samples, so η = 1."""
    g = problem.delta
    exact = (g + 1 / (n - 2) - 2 * (1 - g) / (n - 3)) / (1 + (1 - g) / g / (n - 3))
    target = run.error(run.bc(run.at(n))).mean()
    c = brentq(lambda c: run.error(run.idm(run.at(n), c)).mean() - target, 0, 100)
    measured = run.square(run.idm(run.at(n), c).mean(axis=0) - run.best_idm)
    return {"b² / Δ at which PIDM stops paying (equation 14: 1)": (exact / g, measured / g)}


def predicted_futures(problem: Problem, run: Simulation) -> Rows:
    """What is left of Δ when futures come from an exact predictor, and not from the recorded step."""
    rng = np.random.default_rng(1)
    state, _, action = problem.sample(rng, TEST // 8).T
    mean = (1 + THETA) * state
    drawn = mean + rng.standard_normal(len(state)) * problem.delta**-0.5
    triples = np.column_stack([state, drawn, action])
    bc = np.square(action - run.best_bc[0] * state).mean()
    gaps = [bc - np.square(action - run.best_idm @ [state, future]).mean() for future in (mean, drawn)]
    return {
        "b² of an IDM trained on drawn futures": (
            problem.delta,
            run.square(run.idm(triples.T @ triples) - run.best_idm),
        ),
        "EPE(BC) − EPE(IDM), acting on the mean future": (0.0, gaps[0]),
        "EPE(BC) − EPE(IDM), acting on a drawn future": (-problem.delta, gaps[1]),
    }


def estimator(problem: Problem, repeats: int = 5) -> Rows:
    """`action_variance` from 2,000 steps in 160 clusters, as few to a cluster as in the paper's maps."""
    rng, ours, plain = np.random.default_rng(0), [], []
    for _ in range(repeats):
        data = Transitions.of(problem.demonstrations(rng, 20, 100))
        variance = action_variance(data, clusters=160)
        actions, between = data.actions[:, 0], 0.0
        for members in variance.members:
            groups = np.array_split(
                actions[members[data.futures[members, 0].argsort()]], min(4, len(members))
            )
            between += sum(len(group) * (group.mean() - actions[members].mean()) ** 2 for group in groups)
        ours.append(variance.delta)
        plain.append(between / len(data))
    return {
        "Δ by action_variance": (problem.delta, sum(ours) / repeats),
        "Δ by the variance between 4 groups of futures": (problem.delta, sum(plain) / repeats),
    }


def main() -> None:
    clear, noisy, blind = problems = Problem(0.5), Problem(2), Problem(20)
    runs = {problem: Simulation(problem) for problem in problems}
    checks: list[tuple[str, Problem, Callable[..., Rows], dict[str, float]]] = [
        ("Theorem 1", clear, theorem_1, {}),
        ("Theorem 1", noisy, theorem_1, {}),
        ("Corollary 1", clear, corollary_1, {"n": 20, "c": 0.5}),
        ("Theorem 2", noisy, theorem_2_scalar, {"slack": 0.01, "bias": 0.18}),
        ("Theorem 2", noisy, theorem_2_scalar, {"slack": 0.01, "bias": 0.2}),
        ("Theorem 2", noisy, theorem_2, {"slack": 0.01, "bias": 0.0}),
        ("Theorem 2", noisy, theorem_2, {"slack": 0.01, "bias": 0.18}),
        ("Theorem 3", clear, theorem_3, {"n": 52}),
        ("Theorem 3", noisy, theorem_3, {"n": 52}),
        ("Corollary 2", blind, theorem_2, {"slack": 0.02, "bias": 0.0}),
        ("Exact predictor", clear, predicted_futures, {}),
    ]
    tables = [(name, p, given, check(p, runs[p], **given)) for name, p, check, given in checks]
    tables += [("Estimator", problem, {}, estimator(problem)) for problem in problems]
    print("| Statement | Case | Quantity | Closed form | Measured |\n|---|---|---|---:|---:|")
    symbols = {"slack": "ε̄", "bias": "b²"}
    for name, problem, given, rows in tables:
        case = ", ".join(f"{symbols.get(k, k)} = {v:g}" for k, v in {"σ": problem.noise, **given}.items())
        for quantity, (exact, measured) in rows.items():
            print(f"| {name} | {case} | {quantity} | {exact:.3f} | {round(measured, 3) + 0:.3f} |")


if __name__ == "__main__":
    main()
