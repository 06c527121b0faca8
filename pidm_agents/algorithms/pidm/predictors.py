"""State predictors: where would the demonstrator be k steps from now?

A package adds one by naming it in the entry-point group ``pidm.predictors``.
"""

from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor

from pidm_agents.algorithms.pidm.designs import DESIGNS, STANDALONE_DESIGNS
from pidm_agents.algorithms.pidm.detours import dead_ends, detours
from pidm_agents.algorithms.pidm.parts import Horizon, Prediction, Shared
from pidm_agents.base.buffers import BufferModule, derived, mean_of
from pidm_agents.base.plugins import Registry
from pidm_agents.core.policy import Inputs, State
from pidm_agents.data.dataset import Dataset
from pidm_agents.nn.neighbours import Neighbours
from pidm_agents.nn.networks import head

TOO_CLOSE = 5  # steps: in training, a state's neighbours must lie further than this along its episode


class Predictor(BufferModule):
    """Remembers the demonstrations, and answers with what followed the rows that `locate` chooses.

    A subclass overrides `locate`, `forward` or both. `names` are further buffers, which `fit` fills with
    `keep`. Buffers and weights are saved and exported with the agent.
    """

    learned: ClassVar[bool] = False  # whether it has weights for equation 2 to train
    states: Tensor  # (N, features), episode after episode
    last: Tensor  # (N,) the last row of each row's episode

    def __init__(self, shared: Shared, *names: str) -> None:
        super().__init__("states", "last", *names)
        self.shared = shared

    @classmethod
    def recalls(cls) -> bool:
        """Whether its futures are remembered rows, as steering by the view needs."""
        return cls.forward is Predictor.forward

    def fit(self, dataset: Dataset, states: Tensor) -> None:
        """Take in the demonstrations: `states` are the features of `dataset`'s rows."""
        self.keep(states=states, last=dataset.last)

    def initial_state(self, batch: int) -> State:
        """Its memory for `batch` episodes, before their first step."""
        return {}

    def locate(self, states: Tensor, state: State) -> tuple[Tensor, State]:
        """The *anchors*, (N, count) remembered rows to follow; and the next of its `initial_state`."""
        return torch.zeros_like(states[:, :1], dtype=torch.long), {}

    def held_out_anchors(self, dataset: Dataset, rows: Tensor) -> Tensor:
        """The anchors for remembered `rows` as if they were new, to train an IDM on predicted futures."""
        return rows[:, None]

    @derived
    def ahead(self) -> tuple[Tensor, ...]:
        """For each horizon, the row k steps after each row, or the last of its episode."""
        rows = torch.arange(self.last.numel(), device=self.last.device)
        return tuple(torch.minimum(rows + k, self.last) for k in self.shared.settings.k)

    def forward(self, inputs: Inputs, anchors: Tensor, horizon: Horizon) -> Prediction:
        """What followed the anchors k steps later, or their episodes' end, on average."""
        if isinstance(horizon, int):
            futures = self.ahead[horizon].take(anchors)
        else:
            futures = torch.minimum(anchors + self.shared.horizons.k[horizon, None], self.last[anchors])
        anchor = mean_of(self.states, anchors)
        return Prediction(anchor, mean_of(self.states, futures) - anchor, futures)


class NearestPredictor(Predictor):
    """What followed the nearest demonstrated state (equation 15)."""

    searched: Tensor  # the rows that have a future

    def __init__(self, shared: Shared, *names: str) -> None:
        super().__init__(shared, "searched", *names)
        self.neighbours, self.count = Neighbours(), 1

    def fit(self, dataset: Dataset, states: Tensor) -> None:
        last, features = dataset.last, self.shared.features
        if self.shared.settings.detours:  # each is remembered as an episode of one step
            masks = [mask.cpu().numpy() for mask in (features.matched, features.moving & ~features.matched)]
            last = np.where(dead_ends(states.cpu().numpy(), last, *masks), np.arange(len(last)), last)
            pairs = torch.from_numpy(detours(states.cpu().numpy(), last, *masks)).to(states)
            last = np.append(last, np.repeat(len(states) + 2 * np.arange(len(pairs)) + 1, 2))
            states = torch.cat([states, pairs.flatten(0, 1)])
        self.keep(states=states, last=last, searched=np.flatnonzero(np.arange(len(last)) < last))
        self.neighbours.fit(states[self.searched], features.matched)

    def locate(self, states: Tensor, state: State) -> tuple[Tensor, State]:
        return self.searched.take(self.neighbours(states, self.count)), {}

    def held_out_anchors(self, dataset: Dataset, rows: Tensor) -> Tensor:
        found = self.searched[self.neighbours(self.states[rows], self.count + 2 * TOO_CLOSE + 1)]
        own = (self.last[found] == self.last[rows, None]) & ((found - rows[:, None]).abs() <= TOO_CLOSE)
        return found.gather(1, own.int().argsort(dim=1, stable=True))[:, : self.count]


class AveragePredictor(NearestPredictor):
    """The mean of what followed the ``neighbors`` nearest states."""

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self.count = shared.settings.neighbors


class TrackingPredictor(NearestPredictor):
    """Follows one demonstration step by step, and finds its place again once another state is clearly nearer.

    Where demonstrations disagree, the nearest state hops between them, and the agent dithers.
    Its ``place`` is the remembered row that it expects to go by next.
    """

    def initial_state(self, batch: int) -> State:
        return {"place": self.last.new_zeros(batch)}

    def locate(self, states: Tensor, state: State) -> tuple[Tensor, State]:
        nearest, expected = (
            super().locate(states, state)[0][:, 0],
            state["place"].clamp_max(len(self.last) - 1),
        )
        ahead, near = (self.neighbours.distance(states, self.states[rows]) for rows in (expected, nearest))
        on_course = (expected > 0) & (expected < self.last[expected])
        place = torch.where(on_course & (ahead < self.shared.settings.stickiness * near), expected, nearest)
        return place[:, None], {"place": place + 1}


class SequencePredictor(Predictor):
    """Finds its place from the whole episode so far, as the end of the best-matching path (Viterbi's).

    A path goes through the demonstrations at about their pace, and pays dearly to jump. So one odd frame
    or a look-alike elsewhere does not mislead it, and it can still fall behind or change demonstrations.
    """

    PACES = (0.15, 0.0, 0.15, 0.3)  # the costs of going 0, 1, 2 or 3 rows on in a step
    JUMP = 4.0  # the cost of going anywhere else. A row costs the log of its distance.
    first: Tensor  # (N,) the first row of each row's episode
    matched: Tensor
    norms: Tensor  # (N,) squared lengths, without the matched features

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared, "first", "matched", "norms")

    def fit(self, dataset: Dataset, states: Tensor) -> None:
        super().fit(dataset, states)
        matched = self.shared.features.matched
        norms = (states * ~matched).square().sum(dim=1)
        self.keep(first=dataset.first, matched=matched, norms=norms)

    def extend(self, states: Tensor, costs: Tensor) -> Tensor:
        """From the (episodes, N) costs of the best path to each row, which start at 0, to the next ones."""
        free, step = states * ~self.matched, torch.arange(len(self.first)).to(self.first) - self.first
        squares = torch.addmm(self.norms, free, self.states.T, alpha=-2) + free.square().sum(1, keepdim=True)
        wrong = sum(
            (states[:, [i]] != self.states[:, i]).float() for i in self.matched.nonzero().flatten().tolist()
        )
        arrivals = [
            torch.where(step >= pace, costs.roll(pace, 1) + cost, self.JUMP)
            for pace, cost in enumerate(self.PACES)
        ]
        costs = torch.stack(arrivals).amin(dim=0).clamp_max(self.JUMP)
        costs = costs + squares.clamp_min(1e-4).log() / 2 + 10 * self.JUMP * wrong
        return costs - costs.amin(dim=1, keepdim=True)

    def initial_state(self, batch: int) -> State:
        return {"costs": self.norms.new_zeros(batch, len(self.norms))}

    def locate(self, states: Tensor, state: State) -> tuple[Tensor, State]:
        costs = self.extend(states, state["costs"])
        return costs.argmin(dim=1, keepdim=True), {"costs": costs}


class TimePredictor(Predictor):
    """Step t + k of the first demonstration, whatever the agent sees. It then stays at the end."""

    def initial_state(self, batch: int) -> State:
        return {"place": self.last.new_zeros(batch)}

    def locate(self, states: Tensor, state: State) -> tuple[Tensor, State]:
        return torch.minimum(state["place"], self.last[0])[:, None], {"place": state["place"] + 1}

    def held_out_anchors(self, dataset: Dataset, rows: Tensor) -> Tensor:
        return self.locate(
            self.states[rows], {"place": rows - torch.as_tensor(dataset.first).to(rows)[rows]}
        )[0]


class LearnedPredictor(Predictor):
    """A network gives the step (equation 2). Where one is needed, the anchor is the nearest state."""

    learned = True

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        settings = shared.settings
        self.neighbours = Neighbours() if settings.steering != "none" or settings.residual else None
        self.head = head(shared.encoder.width + shared.horizons.width, len(shared.features.source), settings)

    def fit(self, dataset: Dataset, states: Tensor) -> None:
        if self.neighbours is not None:
            super().fit(dataset, states)
            self.neighbours.fit(states, self.shared.features.matched)

    def locate(self, states: Tensor, state: State) -> tuple[Tensor, State]:
        return super().locate(states, state) if self.neighbours is None else (self.neighbours(states), {})

    def forward(self, inputs: Inputs, anchors: Tensor, horizon: Horizon) -> Prediction:
        states, horizons = inputs.features, self.shared.horizons
        scaled = self.head(horizons.append(self.shared.encoder(states), horizon))
        if past := self.shared.features.past:
            scaled = torch.cat([scaled, torch.zeros_like(states[:, -past:])], dim=1)
        anchor = states if self.neighbours is None else self.states[anchors[:, 0]]
        return Prediction(anchor, scaled * horizons.spread[horizon])


class StatePredictor(Protocol):
    """What `PIDM(predictor=...)` asks of a user's own. A plain ``function(observations, k)`` will do.

    If it also has ``fit(demos)``, `learn` calls that first.
    """

    def predict(self, observations: np.ndarray, k: int) -> np.ndarray:
        """(N, width) observation rows to the (N, width) rows expected k steps later."""


class OwnPredictor(Predictor):
    """A user's `StatePredictor`, which works on observation rows. It keeps its own memory."""

    def __init__(self, shared: Shared, own: Any) -> None:
        super().__init__(shared)
        self.call = getattr(own, "predict", own).__call__  # a bound method, so that a module is not saved

    def fit(self, dataset: Dataset, states: Tensor) -> None:
        """Nothing: `PIDM` gives it the demonstrations themselves."""

    def forward(self, inputs: Inputs, anchors: Tensor, horizon: Horizon) -> Prediction:
        if torch.jit.is_tracing():
            raise ValueError("its predictor is Python code, and not a subclass of Predictor")
        rows, features, steps = inputs.rows, self.shared.features, self.shared.horizons.k[horizon]
        geometry, present = self.shared.geometry, rows.shape[1] - features.past
        futures, width, steps = rows.clone(), geometry.width if geometry else present, steps.expand(len(rows))
        for k in steps.unique().tolist():
            asked = rows[steps == k, :width].cpu().numpy()
            answer = np.asarray(self.call(asked, k), dtype=np.float32)
            if answer.shape != asked.shape or not np.isfinite(answer).all():
                raise ValueError(
                    f"your predictor must return finite futures of shape {asked.shape}, as its "
                    f"observations have, but gave {'NaN' if answer.shape == asked.shape else answer.shape}"
                )
            futures[steps == k, :width] = torch.tensor(answer, device=rows.device)
        if geometry is not None:
            futures[:, :present] = geometry(futures[:, :width])
        return Prediction(inputs.features, features(futures) - inputs.features)


STANDALONE_PREDICTORS = [DESIGNS[design]["predictor"] for design in STANDALONE_DESIGNS]
_BUILT_IN = ("nearest", "average", "tracking", "sequence", "time", "learned", "own")
PREDICTORS = Registry(
    "predictor",
    {name: f"{__name__}:{name.title()}Predictor" for name in _BUILT_IN},
    lambda item: callable(item) or hasattr(item, "predict"),
    "a Predictor class, a StatePredictor or a function",
)


def register_predictor(name: str, predictor: Any = None) -> Any:
    """Make `predictor` known as ``PIDM(predictor=name)``. With only a name, this is a decorator.

    A subclass of `Predictor` is saved and exported with the agent. A `StatePredictor`, its class or a
    function is Python code: it is not exported, and if it has ``fit``, loading needs it again.
    """
    if name in ("auto", *STANDALONE_PREDICTORS):
        raise ValueError(f"PIDM has its own meaning for the predictor {name!r}; choose another name")
    return PREDICTORS.register(name, predictor)


def list_predictors() -> list[str]:
    """The name of every predictor, ours first. No plug-in is imported."""
    return [it for name in PREDICTORS.names() for it in (STANDALONE_PREDICTORS if name == "own" else [name])]


def predictor_class(name: str) -> type[Predictor]:
    """The `Predictor` that does the work of the one registered as `name`."""
    item = PREDICTORS.load(name)
    return item if isinstance(item, type) and issubclass(item, Predictor) else OwnPredictor


def resolve_predictor(given: Any) -> tuple[Any, Any]:
    """What a user gave as ``predictor=``, as the setting's value and any `StatePredictor` behind it."""
    if isinstance(given, type) and issubclass(given, Predictor):
        if (name := PREDICTORS.name_of(given)) is None:
            raise ValueError(
                f"a checkpoint names its predictor, so call register_predictor on {given.__name__}"
            )
        return name, None
    if PREDICTORS.accepts(given):
        return "own", given
    if given == "own":
        raise ValueError("for a predictor of your own, pass the object or function itself as predictor=")
    if given not in PREDICTORS.names() or predictor_class(given) is not OwnPredictor:
        return given, None
    own = PREDICTORS.load(given)
    return given, own() if isinstance(own, type) else own
