"""A policy in closed loop on the dynamics model, from the log's starts and with disturbances."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pidm_agents.analysis.offline.driver import Driver
from pidm_agents.analysis.offline.dynamics import LAGS, Dynamics, Moment, joined, moments
from pidm_agents.analysis.offline.log import Log
from pidm_agents.analysis.offline.metric import Metric
from pidm_agents.analysis.offline.outcomes import OUTCOMES, DemonstratedPaths
from pidm_agents.analysis.offline.trust import Trust
from pidm_agents.analysis.transitions import TooLittleDataError
from pidm_agents.base.messages import counted
from pidm_agents.base.seeding import derive
from pidm_agents.io.observations import has_images
from pidm_agents.io.ranges import ImpossibleReading

STARTS = 10
PUSHES = (0.0, 0.15, 0.3)  # of a column's spread, at the start and midway; each start is played with each
DURATION = 1.25  # a rollout lasts this many times the longest episode
MIN_STEPS = 20  # in all, to fit a model to
MIN_TRUSTED = 3  # steps


@dataclass(frozen=True, eq=False)
class ClosedLoop:
    """One entry a rollout. A score runs from 0, for standing still, to 1, for a demonstration's own path."""

    outcomes: list[str]
    scores: np.ndarray
    trust: Trust
    path: np.ndarray  # (steps, columns): the states of the first rollout, which is not pushed

    @property
    def shares(self) -> dict[str, float]:
        """The share of the rollouts with each outcome."""
        return {outcome: self.outcomes.count(outcome) / len(self.outcomes) for outcome in OUTCOMES}

    @property
    def verdict(self) -> str:
        """The commonest outcome. Of two, the one that is not ``"finishes"``."""
        return max(reversed(OUTCOMES), key=self.outcomes.count)

    def to_json(self) -> dict[str, Any]:
        """Plain numbers and lists."""
        played = {"verdict": self.verdict, "shares": self.shares, "scores": self.scores.tolist()}
        return played | {"model": self.trust.to_json()}

    def __str__(self) -> str:
        counts = ", ".join(f"{outcome} in {self.outcomes.count(outcome)}" for outcome in OUTCOMES)
        return (
            f"In closed loop on a model fitted to the log, it {self.verdict}. "
            f"Its score is {self.scores.mean():.3f}.\n"
            f"Of {len(self.outcomes)} rollouts, most of them pushed, it {counts}.\n{self.trust}"
        )


class FittedWorld:
    """Stands in for a simulator. Every policy meets the same starts, pushes and random numbers."""

    def __init__(self, log: Log, seed: int) -> None:
        if has_images(log.observation_space):
            raise TooLittleDataError("no model is fitted to images")
        if min(map(len, log.states)) < 2 or sum(len(states) - 1 for states in log.states) < MIN_STEPS:
            raise TooLittleDataError(f"a model needs {MIN_STEPS} steps, and two observations in each episode")
        self.log, self.seed, self.metric = log, seed, Metric(log)
        if not self.metric.used[self.metric.columns.moving].any() and not self.metric.wraps.any():
            raise TooLittleDataError("nothing in the observations moves, but for noise")
        parts = [moments(log, self.metric, episode) for episode in range(len(log.states))]
        seen, moves = joined(parts)
        self.model = Dynamics(log, self.metric, seen, moves)
        if not self.model.responds(seen):
            raise TooLittleDataError("the actions show no effect on the states; `pidm check` may say why")
        self.trust = Trust.of(log, self.metric, parts)
        if self.trust.steps < MIN_TRUSTED and self.trust.share >= 1:
            raise TooLittleDataError(
                f"a model fitted to this log holds for only {counted(self.trust.steps, 'step')}, and then "
                "does worse than assuming that nothing moves"
            )
        self.demonstrated = DemonstratedPaths([self.metric(states) for states in log.states])

    def play(self, policy: Any) -> ClosedLoop:
        """Roll `policy` out, and judge each path."""
        episodes = np.arange(STARTS).repeat(len(PUSHES)) % len(self.log.states)
        lengths = np.array([len(self.log.actions[episode]) for episode in episodes])
        paths, broken = self._roll_out(policy, np.array([self.log.states[i][0] for i in episodes]), lengths)
        judged = [
            ("runs away", 0.0) if failed else self.demonstrated.judge(self.metric(path), int(episode))
            for path, episode, failed in zip(paths, episodes, broken, strict=True)
        ]
        return ClosedLoop(
            [it for it, _ in judged], np.array([score for _, score in judged]), self.trust, paths[0]
        )

    def _roll_out(
        self, policy: Any, starts: np.ndarray, lengths: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The (rollouts, steps, columns) states, and a mask of the rollouts in which the policy failed."""
        log, rng = self.log, np.random.default_rng(derive(self.seed, "offline"))
        still, sizes = log.hold_still(starts), np.tile(PUSHES, STARTS)
        moment = Moment(starts, np.zeros_like(starts), np.repeat(still[:, None], LAGS, axis=1))
        driver, paths, gone = Driver(policy, *still.shape), [], np.zeros(len(starts), dtype=bool)
        broken = gone.copy()
        bound = np.linalg.norm(self.demonstrated.points, axis=1).max() + self.demonstrated.far
        for step in range(int(DURATION * lengths.max()) + 1):
            if (pushed := ~gone & ((step == 0) | (step == lengths // 2))).any():
                states = moment.states + (sizes * pushed)[:, None] * self._push(moment, rng)
                moment = moment._replace(states=self.metric.wrapped(states))
            paths.append(moment.states)
            try:
                actions, refused = driver.act(log.observations(moment.states)), np.zeros_like(gone)
            except ImpossibleReading as error:  # those rollouts have run away, and the others go on
                refused = error.rows
                actions = driver.act(log.observations(np.where(error.rows[:, None], starts, moment.states)))
            failed = ~np.isfinite(actions).all(axis=1) | refused
            driver.executed(actions := np.where(failed[:, None], still, actions))
            after = self.model.step(moment, actions, rng)
            broken |= failed & ~gone
            # A rollout that has run away stays in the batch, at the state where it did.
            moment = after._replace(states=np.where(gone[:, None], moment.states, after.states))
            gone |= broken | (np.linalg.norm(self.metric(moment.states), axis=1) > bound)
            if gone.all():
                paths += [moment.states] * (int(DURATION * lengths.max()) - step)
                break
        return np.stack(paths, axis=1), broken

    def _push(self, moment: Moment, rng: np.random.Generator) -> np.ndarray:
        """A random direction in which actions move the state, of one spread in its largest column."""
        recorded = np.concatenate(self.log.actions)
        push = self.model.effect(moment, *rng.choice(recorded, (2, len(moment.states))))
        return push / (np.abs(push / self.metric.spread).max(axis=1, keepdims=True) + 1e-12)
