"""The policy's actions at the recorded observations, against the recorded actions and two trivial rules."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pidm_agents.analysis.offline.driver import Driver
from pidm_agents.analysis.offline.log import Log
from pidm_agents.data import trees

BATCH = 50  # episodes in lockstep


@dataclass(frozen=True, eq=False)
class ActionError:
    """One entry a column: the RMS error in the log's units or, for ids, the share of wrong ones."""

    names: list[str]
    agent: np.ndarray
    hold_still: np.ndarray
    repeat_last: np.ndarray  # the recorded action of the step before; it holds still in the first
    discrete: bool
    relative: float
    """The agent's error over all columns, as a multiple of holding still's."""
    recorded: np.ndarray  # (steps, columns), of the first episode
    predicted: np.ndarray

    @classmethod
    def of(cls, policy: Any, log: Log, names: list[str]) -> "ActionError":
        """Feed each episode to `policy`, as if the recorded actions had been its own."""
        episodes = range(len(log.actions))
        predicted = [
            rows for i in episodes[::BATCH] for rows in _predict(policy, log, episodes[i : i + BATCH])
        ]
        still = [log.hold_still(s[: len(a)]) for s, a in zip(log.states, log.actions, strict=True)]
        repeated = [np.vstack([first[:1], a[:-1]]) for first, a in zip(still, log.actions, strict=True)]
        recorded = np.concatenate(log.actions)
        gaps = [np.concatenate(guesses) - recorded for guesses in (predicted, still, repeated)]
        errors = [(gap != 0).mean(axis=0) if log.discrete else np.sqrt((gap**2).mean(axis=0)) for gap in gaps]
        # Each column counts in units of its own spread, so no choice of units changes the result.
        spread = np.ones(recorded.shape[1]) if log.discrete else recorded.std(axis=0)
        spread = np.where(spread > 1e-6 * np.abs(recorded).max(axis=0), spread, np.inf)
        own, blind = (float(np.linalg.norm(error / spread)) for error in errors[:2])
        relative = own / max(blind, 1e-6) if np.isfinite(own) else np.inf
        return cls(
            names, errors[0], errors[1], errors[2], log.discrete, relative, log.actions[0], predicted[0]
        )

    def to_json(self) -> dict[str, Any]:
        """Plain numbers, with a list of the columns."""
        keys = ("agent", "hold_still", "repeat_last")
        columns = [
            {"name": name, **{key: float(getattr(self, key)[j]) for key in keys}}
            for j, name in enumerate(self.names)
        ]
        return {
            "measure": "share wrong" if self.discrete else "rms",
            "relative": self.relative,
            "columns": columns,
        }

    def __str__(self) -> str:
        width = max(map(len, [*self.names, "column"]))
        rows = zip(self.names, self.agent, self.hold_still, self.repeat_last, strict=True)
        return "\n".join(
            [
                "the share of wrong actions:"
                if self.discrete
                else "the RMS action error in the log's units:",
                f"{'column':{width}}  {'agent':>10}  {'hold still':>10}  repeat the last action",
                *(
                    f"{name:{width}}  {own:10.3g}  {still:10.3g}  {last:10.3g}"
                    for name, own, still, last in rows
                ),
                f"Over all columns, the agent's error is {self.relative:.2f} times that of holding still.",
            ]
        )


def _predict(policy: Any, log: Log, episodes: range) -> list[np.ndarray]:
    recorded = [log.actions[i] for i in episodes]
    driver, chosen = Driver(policy, len(recorded), recorded[0].shape[1]), []
    for step in range(max(map(len, recorded))):
        now = [
            min(step, len(actions) - 1) for actions in recorded
        ]  # an episode that is over stays in the batch
        seen = [trees.take(log.demos[i].observations, t) for i, t in zip(episodes, now, strict=True)]
        chosen.append(driver.act(trees.stack(seen)))
        driver.executed(np.array([actions[t] for actions, t in zip(recorded, now, strict=True)]))
    return [rows[: len(actions)] for rows, actions in zip(np.stack(chosen, axis=1), recorded, strict=True)]
