"""Is PIDM likely to pay over BC? The condition of Schäfer et al.'s equation 14, from demonstrations alone.

PIDM needs fewer samples while the squared bias that its predictor causes stays below Δ. An IDM that has
learned from recorded futures answers rightly for any future that an action leads to, foretold or not.
Its bias comes from futures that no action reaches. So the predictor is charged for the part of its
held-out error that lies outside the directions in which actions move the state. To compare the two, Δ is
taken as a share of the action's variance and the error as a share of the squared step, which assumes that
the IDM is about as sensitive in those directions as in the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from gymnasium import spaces
from scipy.spatial import cKDTree

from pidm_agents.algorithms.pidm.control import controlled_directions
from pidm_agents.algorithms.pidm.view_shift import steering_horizon
from pidm_agents.analysis.action_variance import action_variance
from pidm_agents.analysis.encoded import Encoded
from pidm_agents.analysis.transitions import TooLittleDataError, Transitions
from pidm_agents.data.dataset import spread_out
from pidm_agents.data.demonstrations import Demonstrations

NEGLIGIBLE = 0.01  # of the action's variance: a smaller margin is within the noise of the estimates
CAVEAT = (  # the counts are those of benchmarks/results/forecast_score.md
    "This forecast is no better than a guess: right in 70 of 93 cases, and a constant answer in 70.\n"
    "  `pidm compare --demos LOG` trains the agents and ranks them, and needs no simulator."
)
FOLDS = 5
STRETCH = 10  # steps held out at a time, where there is one episode


@dataclass(frozen=True)
class Forecast:
    """The two sides of the trade-off."""

    delta: float  # Δ, as a share of the action's variance
    predictor_error: float  # the nearest-state predictor's held-out squared error, in squared steps
    bias: float  # the part of that error which no action can make good
    view_shift_k: int | None = None  # where a camera moves, the k at which its shift shows the actions best
    relative: bool = False  # whether PIDM takes the design "relative"; `check_demos` finds that out
    servo: bool = False  # the same for the design "servo"

    @property
    def pays(self) -> bool:
        """Whether PIDM is likely to need fewer demonstrations than BC."""
        by_design = self.relative or self.servo or self.view_shift_k is not None
        return by_design or self.delta - self.bias > NEGLIGIBLE

    def __str__(self) -> str:
        return f"{self._reasoning()}\n  {CAVEAT}"

    def _reasoning(self) -> str:
        if self.relative:
            return (
                "PIDM is likely to pay over BC: it can move a demonstration to where the objects lie.\n"
                "  That rests on the points being right. Δ does not measure it."
            )
        if self.servo:
            return (
                "PIDM is likely to pay over BC: it keeps its place in a demonstration, where a policy of the "
                "pose alone freezes or drifts.\n  That rests on the joints. Δ does not measure it."
            )
        if self.view_shift_k is not None:
            return (
                "PIDM is likely to pay over BC: the view's shift shows the actions, so it can steer back to "
                "a demonstrated view.\n  That rests on the moving camera. Δ does not measure such steering."
            )
        if self.pays:
            verdict = "PIDM is likely to pay over BC: Δ outweighs the predictor's bias."
        elif self.delta <= NEGLIGIBLE:
            verdict = "PIDM is unlikely to pay over BC: the future says little more about the action."
        else:
            verdict = "PIDM is unlikely to pay over BC: the predictor's bias cancels Δ, or nearly."
        return (
            f"{verdict}\n  Δ is {self.delta:.3f} of the action's variance. The predictor's held-out error is "
            f"{self.predictor_error:.3f} squared steps, of which no action can make good {self.bias:.3f}."
        )


def forecast(
    demos: Demonstrations | Encoded,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
    match_on: Sequence[int] | None = None,
) -> Forecast:
    """Forecast from `demos`, of which one episode is enough. No network is trained."""
    data = Transitions.of(demos, observation_space, action_space, match_on)
    return Forecast(*_trade_off(data), view_shift_horizon(data))


def view_shift_horizon(data: Transitions) -> int | None:
    """The k with which PIDM would steer by the view's shift, or `None` if it would not."""
    if (features := data.encoded.features) is None:
        return None
    thumbnails = torch.cat([features.thumbnails(batch) for batch in data.encoded.recorded.observations])
    return steering_horizon(thumbnails, data.dataset, data.encode(data.dataset.actions))


def _trade_off(data: Transitions) -> tuple[float, float, float]:
    """Δ, the predictor's error and its bias."""
    delta = action_variance(data, clusters=min(200, len(data) // 8 + 1)).share
    moves = data.futures - data.states
    steps = np.sqrt(np.square(moves).mean(axis=0))
    moving = steps > 1e-9
    if not moving.any():
        return delta, 0.0, 0.0
    # Each feature in units of its own step, as the IDM reads it. One that never moves takes the mean step.
    steps[~moving] = steps[moving].mean()
    errors = _held_out_errors(data) / steps
    actions = data.actions
    actions /= np.maximum(actions.std(axis=0), 1e-9)
    unreachable = errors - errors @ controlled_directions(data.states, actions, moves / steps)
    total, bias = (float(np.square(e).sum(axis=1).mean() / moving.sum()) for e in (errors, unreachable))
    return delta, total, bias


def _held_out_errors(data: Transitions) -> np.ndarray:
    """Predicted minus true futures. Whole episodes are held out in turn, or stretches of the only one."""
    groups = np.unique(data.dataset.first[data.rows], return_inverse=True)[1]
    if not groups.any():
        groups = data.rows // STRETCH
    folds = groups % FOLDS
    if (folds == folds[0]).all():
        raise TooLittleDataError(f"{len(data)} steps are too few to hold any out; record more")
    keys = np.column_stack([data.states, 1e6 * data.phases])
    errors = []
    for fold in np.unique(folds):
        known, asked = np.flatnonzero(folds != fold), spread_out(np.flatnonzero(folds == fold), 400)
        nearest = known[cKDTree(keys[known], balanced_tree=False).query(keys[asked])[1]]
        errors.append(data.futures[nearest] - data.futures[asked])
    return np.concatenate(errors)
