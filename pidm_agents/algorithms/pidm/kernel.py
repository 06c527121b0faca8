"""The design "kernel", for a body that no action can put back on the demonstration in a step.

One kernel regression predicts the demonstrator's step and the action that makes it. The IDM gives that
action for that step, and is linear in any other. Nothing steers, so any gain over BC is the regression's.
"""

import numpy as np
import torch
from torch import Tensor

from pidm_agents.algorithms.pidm.control import action_effect
from pidm_agents.core.policy import FeaturePolicy, Inputs, State
from pidm_agents.data.dataset import Dataset, spread_out
from pidm_agents.nn.kernel import KernelRegression, Metric
from pidm_agents.nn.training import Monitor
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.buffers import derived
from pidm_agents.preprocess.features import Features

MAX_ROWS, MAX_FEATURES = 20_000, 512  # past either, a network is chosen
MARGIN = 0.03  # of the kernel's width: how far a goal may lie outside the demonstrated ones
TRUSTED = 0.1  # share of the actions' variance: with less error at a held-out goal, goals have no limits
TRIAL_ROWS = 700  # that this is tried with


class KernelPolicy(FeaturePolicy):
    limits: Tensor  # (2, features). Past them, a column that is fixed in each episode counts as at them.
    gain: Tensor  # (features, outputs) the IDM: the change of action for a change of step

    def __init__(self, features: Features, actions: ActionHead) -> None:
        super().__init__(features, actions)
        self.regression = KernelRegression()
        for name in ("limits", "gain"):
            self.register_buffer(name, torch.empty(0))

    def fit(self, dataset: Dataset, monitor: Monitor, updates: int) -> None:
        """Learn the metric in at most `updates` updates, spread over the monitor's, and then solve."""
        rows = spread_out(np.flatnonzero(dataset.acted | dataset.has_future), MAX_ROWS)
        states, targets = (part.double() for part in self.read(dataset))
        states, targets, steps = states[rows], targets[rows], states[dataset.ahead(rows, 1)] - states[rows]
        acted, followed, executed = (
            torch.from_numpy(part[rows]).to(states.device)
            for part in (dataset.acted, dataset.has_future, dataset.actions)
        )
        actions, metric = self.actions, Metric(states[acted], targets[acted], min(updates, monitor.updates))
        sides = ((executed == actions.high).int() - (executed == actions.low).int()) * (actions.scale > 0)

        def solve() -> None:
            self.regression.fit(metric, states, [(targets, acted, sides), (steps, followed, 0 * steps)])
            free = self.features.moving | self._transfers(
                metric, sides[acted], dataset.first[rows[dataset.acted[rows]]]
            )
            margin = torch.where(free, 1e30, MARGIN / self.regression.metric.norm(dim=1))
            self.keep(limits=torch.stack([states.amin(dim=0) - margin, states.amax(dim=0) + margin]))

        effect = action_effect(*(part[acted & followed].cpu().numpy() for part in (states, targets, steps)))
        self.keep(gain=np.linalg.pinv(effect, 0.02))
        if monitor.objects or monitor.functions:  # so that a callback may predict
            solve()
        try:
            for done in range(monitor.updates):
                due = done * metric.updates // monitor.updates == metric.taken
                monitor.update(**{"loss": metric.update()} if due else {})
        finally:  # also when a callback stops it
            solve()

    def _transfers(self, metric: Metric, sides: Tensor, episodes: np.ndarray) -> bool:
        """Whether the other episodes foretell the actions of the one whose fixed columns are most extreme."""
        states, targets, trial = metric.states, metric.targets, KernelRegression().to(sides.device)
        held = episodes == episodes[int((states * ~self.features.moving).norm(dim=1).argmax())]
        if self.features.moving.all() or held.all():
            return False
        rest, held = (spread_out(np.flatnonzero(mask), TRIAL_ROWS) for mask in (~held, held))
        trial.fit(metric, states[rest], [(targets[rest], torch.ones_like(sides[rest, 0]) > 0, sides[rest])])
        errors = trial(states[held]) - targets[held]
        return bool((errors * (errors * sides[held] <= 0)).square().mean() < TRUSTED)

    @derived
    def widths(self) -> list[int]:
        """Of the action and the step, in the regression's answer."""
        return [self.actions.width, self.features.width]

    def demonstrated(self, inputs: Inputs) -> list[Tensor]:
        """The demonstrator's action and step."""
        return self.regression(inputs.features.clamp(*self.limits)).split_with_sizes(self.widths, dim=1)

    def decide(self, inputs: Inputs, state: State) -> tuple[Tensor, State]:
        return self.demonstrated(inputs)[0], {}

    def future(self, inputs: Inputs, state: State, width: int) -> Tensor:
        """The predicted next state, as observation rows of `width` columns."""
        return self.restore(inputs.features + self.demonstrated(inputs)[1], inputs.rows[:, :width])

    def between(self, now: Inputs, later: Inputs) -> Tensor:
        """The IDM's actions for futures that are given."""
        outputs, step = self.demonstrated(now)
        actions = self.actions(torch.addmm(outputs, later.features - now.features - step, self.gain))
        return actions if self.geometry is None else self.geometry.actions(actions, now.rows)
