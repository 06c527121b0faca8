"""The predictive inverse dynamics model of Schäfer et al. (2026).

A state predictor says where the demonstrator would be k steps from now (k = 1 is the next state), and
an inverse dynamics model (IDM) gives the action that leads there. Below, in order: the settings, the
sampling, the loss, and the choice of action.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, cast

import numpy as np
import torch
from torch import Tensor

from pidm_agents.algorithms.pidm import predictors
from pidm_agents.algorithms.pidm.control import controlled_directions
from pidm_agents.algorithms.pidm.designs import choose_design
from pidm_agents.algorithms.pidm.view_shift import Views, shifts, steering_horizon
from pidm_agents.base.settings import Auto, NetworkSettings, positive
from pidm_agents.core.agent import Agent, check_demonstrations
from pidm_agents.core.policy import Policy
from pidm_agents.data.dataset import Dataset, spread_out
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.spaces import row_width
from pidm_agents.nn.networks import CONTEXT_NETWORK, PAPER_NETWORK, TOUR_NETWORK, StateEncoder, head, size_for
from pidm_agents.nn.training import Monitor, follow_schedule
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.features import Features


@dataclass(frozen=True)
class PIDMSettings(NetworkSettings):
    predictor: Literal["auto", "nearest", "average", "tracking", "sequence", "time", "learned", "own"] = (
        "auto"
    )
    """Where futures come from. For ``"own"``, pass your `StatePredictor` or function in its place."""
    neighbors: int = positive(4)
    """How many nearest states the ``"average"`` predictor averages."""
    stickiness: float = positive(2.0)
    """How many times nearer another state must be for the ``"tracking"`` predictor to leave its course."""
    detours: bool | Auto = "auto"
    """Where a phase was not demonstrated, follow other phases' paths, either way, to where it was."""
    k: tuple[int, ...] | Auto = positive("auto")
    """Steps ahead. With several, the IDM learns all, told apart by a one-hot, and acts on the first."""
    steering: Literal["auto", "full", "controllable", "none"] = "auto"
    """The part of the gap to the demonstration that the future works on: all, what actions move, or none."""
    steering_gain: float | Auto = "auto"
    """The share of that part that it closes."""
    limit_future: bool = True
    """Shorten a predicted displacement that is longer than those the IDM has learned from."""
    idm_input: Literal["auto", "displacement", "state+displacement", "state+future", "shift"] = "auto"
    """What the IDM reads. The displacement is the future minus the state; the shift, how an image moves."""
    scale_displacement: bool = True
    """Divide the displacement by its own spread, which is far below the state's."""
    train_on: Literal["auto", "true", "predicted", "both"] = "auto"
    """The futures that the IDM learns from: recorded ones, the predictor's (equation 3), or half of each."""
    residual: bool | Auto = "auto"
    """Add what the IDM gets wrong at the demonstrated state, so that there it gives the recorded action."""
    joint: bool | Auto = "auto"
    """Let the IDM's loss train the learned predictor too."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k != "auto" and not 0 < len(self.k) == len(set(self.k)):
            raise ValueError(f"k must be one or more different numbers, not {self.k}")
        if self.joint is True and (self.predictor not in ("auto", "learned") or self.train_on == "true"):
            raise ValueError("joint needs predictor='learned', and train_on='predicted' or 'both'")
        if self.idm_input == "shift" and not self.allows_shift:
            raise ValueError(
                "idm_input='shift' steers all the way to a demonstrated view, so it needs a predictor that "
                "is not learned or your own, full steering, no detours, and train_on='true'"
            )

    @property
    def allows_shift(self) -> bool:
        """Whether the other settings go with ``idm_input="shift"``."""
        needed = {
            "steering": "full",
            "steering_gain": 1,
            "train_on": "true",
            "detours": False,
            "joint": False,
        }
        return self.predictor not in ("learned", "own") and all(
            getattr(self, name) in ("auto", value) for name, value in needed.items()
        )


# What the presets of Schäfer et al. share.
PAPER_DESIGN = {
    "detours": False,
    "steering": "full",
    "steering_gain": 1,
    "residual": False,
    "limit_future": False,
    "idm_input": "state+future",
    "train_on": "true",
}


class PIDM(Agent[PIDMSettings]):
    """Predicts the demonstrator's future state, then the action that gets there.

    Episodes without actions, in `demos` or in `predictor_demos`, teach the predictor alone. `idm_demos`
    teach the IDM alone: other tasks in the same environment or, with k = 1, any play at all.
    """

    settings_class = PIDMSettings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {
            **PAPER_NETWORK,
            **PAPER_DESIGN,
            "predictor": "nearest",
            "k": 1,
            "learning_rate": 1e-5,
            "final_learning_rate": 1e-5,
        },
        "paper-context": CONTEXT_NETWORK,
        "paper-tour": {
            **TOUR_NETWORK,
            **PAPER_DESIGN,
            "predictor": "time",
            "k": (1, 6, 11, 16, 21, 26),
            "learning_rate": 1e-3,
        },
    }

    def __init__(
        self,
        env: Any,
        demos: Demonstrations,
        *,
        predictor_demos: Demonstrations | None = None,
        idm_demos: Demonstrations | None = None,
        **arguments: Any,
    ) -> None:
        self.own_predictor = None
        given = arguments.get("predictor")
        if callable(given) or hasattr(given, "predict"):
            self.own_predictor, arguments["predictor"] = given, "own"
        elif given == "own":
            raise ValueError("for a predictor of your own, pass the object or function itself as predictor=")
        check_demonstrations(demos)
        if predictor_demos is not None:
            check_demonstrations(predictor_demos, "predictor_demos")
            demos = demos + predictor_demos.without_actions()
        if idm_demos is not None:
            check_demonstrations(idm_demos, "idm_demos")
        self.demos, self.idm_demos = demos, idm_demos
        super().__init__(env, demos, **arguments)

    def choose_settings(self, dataset: Dataset, features: Features, actions: ActionHead) -> PIDMSettings:
        both = dataset
        if self.idm_demos is not None:
            if features.past:
                raise ValueError("idm_demos do not go with a history, which would tell the tasks apart")
            both += self.tabulate(self.idm_demos)
        self.idm_dataset = both
        if not (both.acted & both.has_future).any():
            raise ValueError(
                "no action here is followed by an observation, so there is no future to learn from; "
                "record the final observation, or use BC"
            )
        settings = choose_design(self.settings, both, features, actions, self._look_for_shifts(both, actions))
        if settings.residual and (actions.discrete or settings.squash or settings.predictor == "own"):
            raise ValueError("residual needs continuous actions, no squash, and a built-in predictor")
        return size_for(settings, features, actions)

    def _look_for_shifts(self, both: Dataset, actions: ActionHead) -> int | None:
        """Keep the demonstrated views if the IDM may read their shifts, and give the k that suits those."""
        settings = self.settings
        if self.sight is None and settings.idm_input == "shift":
            raise ValueError("idm_input='shift' needs image observations")
        if self.sight is None or settings.idm_input not in ("auto", "shift") or not settings.allows_shift:
            return None
        episodes = [*self.demos, *(self.idm_demos or ())]
        self.views = torch.cat([self.sight.views(episode.observations) for episode in episodes])
        return steering_horizon(self.views, both, actions.encode(torch.from_numpy(both.actions)).numpy())

    def build_policy(self, features: Features, actions: ActionHead) -> Policy:
        views = Views(len(self.sight.cameras)) if self.sight and self.settings.idm_input == "shift" else None
        return PredictingPolicy(features, actions, self.settings, self.own_predictor, views)

    def as_rows(self, batch: Any) -> Tensor:
        """For an IDM that reads shifts, a row ends with its views."""
        if self.sight is None or self.settings.idm_input != "shift":
            return super().as_rows(batch)
        return torch.cat([super().as_rows(batch), self.sight.views(batch).flatten(1)], dim=1)

    def fit(self, dataset: Dataset, monitor: Monitor) -> None:
        policy, settings, both = cast(PredictingPolicy, self.policy), self.settings, self.idm_dataset
        states, targets = policy.read(both)  # the task's own rows come first
        if hasattr(self.own_predictor, "fit"):
            cast(Any, self.own_predictor).fit(self.sight.convert(self.demos) if self.sight else self.demos)
        if policy.views is not None:
            policy.views.remember(self.views, both, policy.horizons.k.tolist())
        policy.remember(dataset, both, states, targets)
        try:
            self._descend(dataset, states, targets, monitor)
        finally:  # also when a callback stops it
            if settings.residual:
                policy.fit_residuals(dataset, states, targets)

    def _descend(self, dataset: Dataset, states: Tensor, targets: Tensor, monitor: Monitor) -> None:
        """The gradient updates. `states` and `targets` are of `dataset` and then the IDM's extra data."""
        policy, settings, both = cast(PredictingPolicy, self.policy), self.settings, self.idm_dataset
        observations, last = (torch.from_numpy(a).to(self.device) for a in (both.observations, both.last))
        followed = torch.from_numpy(np.flatnonzero(dataset.has_future)).to(self.device)
        acted = torch.from_numpy(np.flatnonzero(both.acted & both.has_future)).to(self.device)
        size, horizons = settings.batch_size, policy.horizons

        def sample(pool: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
            """Rows, their horizons, their states with training noise, and their true displacements."""
            rows = pool[torch.randint(len(pool), (size,))]
            horizon = torch.randint(horizons.count, (size,)).to(self.device)
            future = states[torch.minimum(rows + horizons.k[horizon], last[rows])]
            displacement = (future - states[rows]) * policy.features.of_present
            return rows, horizon, policy.features.jitter(states[rows], settings), displacement

        share = {"true": 0, "both": size // 2, "predicted": size}[settings.train_on]
        learned = isinstance(policy.predictor, predictors.LearnedPredictor)
        optimizer = torch.optim.Adam(policy.parameters(), fused=True)
        follow_schedule(optimizer, settings, monitor.updates)
        for _ in range(monitor.updates):
            losses = {}
            rows, horizon, state, displacement = sample(acted)
            if policy.views is not None:
                displacement = policy.views.recorded[horizon, rows]
            if share:
                # Rows of `idm_demos` are of other tasks, of which the predictor knows nothing.
                i = (rows[:share] < len(dataset)).nonzero().flatten()
                anchors = rows[i, None] if learned else policy.predictor.held_out_anchors(dataset, rows[i])
                with torch.set_grad_enabled(bool(settings.joint)):
                    anchor, step = policy.predictor(observations[rows[i]], state[i], anchors, horizon[i])
                displacement[i] = step if learned else policy.steer(state[i], anchor, step, horizon[i])
            outputs = policy.inverse(state, displacement, horizon)
            losses["loss"] = policy.actions.loss(outputs, targets[rows], settings.loss)  # equation 3
            if learned:
                rows, horizon, state, displacement = sample(followed)
                _, step = policy.predictor(observations[rows], state, rows[:, None], horizon)
                losses["predictor_loss"] = (
                    horizons.scale(step - displacement, horizon).square().sum()
                    / size
                    / len(policy.features.source)
                )  # equation 2
            optimizer.zero_grad()
            cast(Tensor, sum(losses.values())).backward()
            optimizer.step()
            monitor.update(**{name: loss.detach() for name, loss in losses.items()})

    def predict_future(self, observation: Any, step: int | np.ndarray = 0) -> np.ndarray:
        """The future that the agent would aim for, as observation rows. `step` is for the time predictor.

        An image's columns are its components. An agent with a history answers as at the start of an
        episode, here and in `inverse_action`.
        """
        seen, single = self.read(observation)
        policy = cast(PredictingPolicy, self.policy)
        with self.inference():
            rows = self.recall(seen, None, None)[0]
            state = policy.features(rows)
            places = policy.locate(rows, torch.as_tensor(step, device=self.device).expand(len(rows)))
            anchors = policy.predictor.anchors(state, places)
            futures = policy.features.restore(state + policy.displacement(rows, state, anchors), seen)
        return futures[0 if single else slice(None), : row_width(self.state_space)].cpu().numpy()

    def inverse_action(self, observation: Any, future: Any) -> np.ndarray:
        """The IDM's action for getting from `observation` to `future` in k steps."""
        (rows, single), (futures, _) = self.read(observation), self.read(future)
        policy = cast(PredictingPolicy, self.policy)
        with self.inference():
            state, later = (policy.features(self.recall(part, None, None)[0]) for part in (rows, futures))
            horizon = torch.zeros(len(rows), dtype=torch.long, device=self.device)
            asked = (later - state) * policy.features.of_present
            if policy.views is not None:
                asked = shifts(policy.views.of(rows), policy.views.of(futures))
            return self.as_actions(policy.actions(policy.inverse(state, asked, horizon)), single)

    def own_parts(self) -> dict[str, str]:
        own = self.own_predictor
        named = {} if own is None else {"predictor": getattr(own, "__name__", type(own).__name__)}
        return super().own_parts() | named

    def attach(self, **parts: Any) -> None:
        self.own_predictor = parts.get("predictor")


class PredictingPolicy(Policy):
    """The predictor, the steering and the IDM."""

    projector: Tensor  # (features, features): the part of the gap to the anchor that the future closes
    residuals: Tensor  # (remembered rows, outputs): the recorded action minus the IDM's; may be empty

    def __init__(
        self, features: Features, actions: ActionHead, settings: PIDMSettings, own: Any, views: Views | None
    ) -> None:
        super().__init__(features, actions)
        self.views = views
        for name in ("projector", "residuals"):
            self.register_buffer(name, torch.empty(0))
        self.settings, self.timed = settings, settings.predictor in ("tracking", "sequence", "time")
        self.horizons = predictors.Horizons(cast(tuple[int, ...], settings.k))
        self.encoder = StateEncoder(features, settings)
        width = {
            "displacement": len(features.source),
            "state+displacement": self.encoder.width + len(features.source),
            "state+future": 2 * self.encoder.width,
            "shift": views.width if views else 0,
        }[settings.idm_input]
        self.idm = head(width + self.horizons.width, actions.width, settings)
        self.predictor: predictors.Predictor
        match settings.predictor:
            case "nearest" | "average":
                count = settings.neighbors if settings.predictor == "average" else 1
                self.predictor = predictors.NearestPredictor(self.horizons, count, bool(settings.detours))
            case "tracking":
                self.predictor = predictors.TrackingPredictor(
                    self.horizons, settings.stickiness, bool(settings.detours)
                )
            case "sequence":
                self.predictor = predictors.SequencePredictor(self.horizons)
            case "time":
                self.predictor = predictors.TimePredictor(self.horizons)
            case "learned":
                anchored = settings.steering != "none" or bool(settings.residual)
                self.predictor = predictors.LearnedPredictor(
                    self.encoder, self.horizons, len(features.source), settings, anchored
                )
            case _:
                self.predictor = predictors.OwnPredictor(own, features, self.horizons)

    def remember(self, dataset: Dataset, both: Dataset, states: Tensor, targets: Tensor) -> None:
        """Everything that is fitted without gradients. `both` is `dataset` and then the IDM's extra data."""
        used = self.features.moving & ~self.features.matched
        self.horizons.fit(both, states, used, self.settings.scale_displacement)
        self.predictor.remember(dataset, states[: len(dataset)], self.features)
        projector = np.eye(self.features.width) * (self.settings.steering == "full")
        if self.settings.steering == "controllable":
            rows = spread_out(np.flatnonzero(both.acted & both.has_future), 20_000)
            moves = (states[both.ahead(rows, int(self.horizons.k[0]))] - states[rows]) * (
                used & self.features.continuous
            )
            projector = controlled_directions(
                *(x.double().cpu().numpy() for x in (states[rows], targets[rows], moves))
            )
        self.keep(projector=projector * cast(float, self.settings.steering_gain), residuals=np.empty(0))

    @torch.no_grad()
    def fit_residuals(self, dataset: Dataset, states: Tensor, targets: Tensor) -> None:
        """Measure the trained IDM's error at each demonstrated state, given the predicted step there."""
        self.eval()
        residuals = states.new_zeros(len(self.predictor.states), self.actions.width)
        for rows in torch.from_numpy(np.flatnonzero(dataset.acted)).to(states.device).split(2**14):
            horizon, seen = (
                torch.zeros_like(rows),
                torch.from_numpy(dataset.observations[rows.cpu().numpy()]).to(states),
            )
            step = self.predictor(seen, states[rows], rows[:, None], horizon)[1]
            asked = self.steer(states[rows], states[rows], step, horizon)
            asked = asked if self.views is None else self.views.recorded[0, rows]
            residuals[rows] = targets[rows] - self.inverse(states[rows], asked, horizon)
        self.keep(residuals=residuals)

    def steer(self, state: Tensor, anchor: Tensor, step: Tensor, horizon: Tensor) -> Tensor:
        """The displacement to ask of the IDM: the demonstrator's step, plus a way back to the anchor."""
        displacement = step if self.settings.steering == "none" else step + (anchor - state) @ self.projector
        displacement = displacement * self.features.of_present
        if self.settings.limit_future:
            length = self.horizons.scale(displacement, horizon).norm(dim=1).clamp_min(1e-12)
            displacement = displacement * (self.horizons.reach[horizon] / length).clamp_max(1)[:, None]
        return displacement

    def displacement(self, rows: Tensor, state: Tensor, anchors: Tensor) -> Tensor:
        """The predicted future minus the state, at the first horizon."""
        horizon = torch.zeros_like(anchors[:, 0])
        anchor, step = self.predictor(rows, state, anchors, horizon)
        return self.steer(state, anchor, step, horizon)

    def inverse(self, state: Tensor, displacement: Tensor, horizon: Tensor) -> Tensor:
        """The IDM: the action head's input for moving by `displacement`, or by that shift of the view."""
        if self.settings.idm_input == "shift":
            inputs = displacement
        elif self.settings.idm_input == "state+future":
            inputs = torch.cat(self.encoder(torch.cat([state, state + displacement])).chunk(2), dim=1)
        else:
            inputs = self.horizons.scale(displacement, horizon)[:, : len(self.features.source)]
            if self.settings.idm_input == "state+displacement":
                inputs = torch.cat([self.encoder(state), inputs], dim=1)
        return self.idm(self.horizons.append(inputs, horizon))

    def locate(self, rows: Tensor, expected: Tensor) -> Tensor:
        return self.predictor.locate(self.features(rows), expected)

    def follow(self, rows: Tensor, carried: Tensor) -> tuple[Tensor, Tensor]:
        return self.predictor.follow(self.features(rows), carried)

    def outputs(self, rows: Tensor, places: Tensor) -> Tensor:
        state = self.features(rows)
        anchors = self.predictor.anchors(state, places)
        if self.views is None:
            asked = self.displacement(rows, state, anchors)
        else:
            futures = self.predictor.futures(anchors, torch.zeros_like(places))
            asked = self.views(rows[:, : rows.shape[1] - self.features.past], futures)
        outputs = self.inverse(state, asked, torch.zeros_like(places))
        return outputs + self.residuals[anchors].mean(dim=1) if len(self.residuals) else outputs
