"""The dynamics model's held-out error, from an open-loop replay of actions that it was not fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pidm_agents.analysis.offline.dynamics import Dynamics, Moment, joined
from pidm_agents.analysis.offline.log import Log
from pidm_agents.analysis.offline.metric import Metric

TOLERANCE = 0.25  # of the log's spread


@dataclass(frozen=True, eq=False)
class Trust:
    """Median distances from the recorded states, in units of the log's spread, after 1, 2, ... steps."""

    errors: np.ndarray
    unmoved: np.ndarray  # the same for a model in which nothing moves

    @classmethod
    def of(cls, log: Log, metric: Metric, parts: Sequence[tuple[Moment, np.ndarray]]) -> "Trust":
        """Fit to every other episode and replay the rest, both ways round. One episode is cut in two."""
        if len(parts) == 1:
            ((moment, moves),) = parts
            parts = [(moment.take(rows), moves[rows]) for rows in np.array_split(np.arange(len(moves)), 2)]
        horizon, rng, curves = (
            int(np.median([len(moves) for _, moves in parts])),
            np.random.default_rng(0),
            [],
        )
        for fitted, replayed in ((parts[::2], parts[1::2]), (parts[1::2], parts[::2])):
            model, (recorded, moves) = Dynamics(log, metric, *joined(fitted)), joined(replayed)
            lengths = np.array([len(moves) for _, moves in replayed])
            rows = lengths.cumsum() - lengths + np.minimum(np.arange(horizon)[:, None], lengths - 1)
            moment, path = recorded.take(rows[0]), []
            for now in rows:
                moment = model.step(moment, recorded.actions[now, 0], rng)
                if metric.columns.continuous[metric.columns.moving].any():
                    # Noise alone makes a replay miss a goal, and its flag would then dominate the error.
                    moment.states[:, model.switches] = (recorded.states[now] + moves[now])[:, model.switches]
                path.append(moment.states)
            true = metric((recorded.states + moves)[rows])
            guesses = metric(np.array(path)), metric(recorded.states[rows[0]])
            distances = np.linalg.norm([guess - true for guess in guesses], axis=-1)
            curves.append(np.where(np.arange(horizon)[:, None] < lengths, distances, np.nan))
        return cls(*np.nanmedian(np.concatenate(curves, axis=-1), axis=-1))

    @property
    def steps(self) -> int:
        """For how many steps the error stays within `TOLERANCE`."""
        return int(np.cumprod(self.errors <= TOLERANCE).sum())

    @property
    def share(self) -> float:
        """The error over a whole episode, as a share of how far the states move."""
        return float(self.errors.mean() / max(self.unmoved.mean(), 1e-9))

    def to_json(self) -> dict[str, Any]:
        """Plain numbers."""
        return {"trusted_steps": self.steps, "replayed_steps": len(self.errors), "replay_error": self.share}

    def __str__(self) -> str:
        advice = (
            "It holds for whole episodes."
            if self.steps == len(self.errors) and self.share < 0.5
            else "Take the outcomes as a rough guide."
            if self.steps >= 10
            else "Do not rely on the outcomes; more episodes would help."
        )
        share = f"{self.share:.0%} of" if self.share < 1 else "more than"
        return (
            f"Replaying unseen actions, the model keeps within {TOLERANCE} of the log's spread "
            f"for {self.steps} of {len(self.errors)} steps.\nIts error is {share} how far the "
            f"states move. {advice}"
        )
