"""State predictors: where would the demonstrator be k steps from now?

Each answers in two parts, both in features: the demonstrated state that it goes by (the *anchor*), and
the *step* that a demonstrator takes from there in k steps. The paper's prediction is their sum.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from pidm_agents.algorithms.pidm.detours import detours
from pidm_agents.base.settings import NetworkSettings
from pidm_agents.core.policy import Follower
from pidm_agents.data.dataset import Dataset, spread_out
from pidm_agents.nn.neighbours import Neighbours
from pidm_agents.nn.networks import StateEncoder, head
from pidm_agents.preprocess.buffers import BufferModule
from pidm_agents.preprocess.features import Features

TOO_CLOSE = 5  # steps: in training, a state's neighbours must lie further than this along its episode


class StatePredictor(Protocol):
    """What `PIDM(predictor=...)` asks of a user's own. A plain ``function(observations, k)`` will do.

    If it also has ``fit(demos)``, `learn` calls that first.
    """

    def predict(self, observations: np.ndarray, k: int) -> np.ndarray:
        """(N, width) observation rows to the (N, width) rows expected k steps later."""


class Horizons(BufferModule):
    """The values of k, and how far the demonstrators move in that many steps. A *horizon* indexes `k`."""

    k: Tensor
    spread: Tensor  # (horizons, features): root mean square displacement; 0 where a feature is left out
    reach: Tensor  # (horizons,): the length of the longest scaled displacements

    def __init__(self, k: tuple[int, ...]) -> None:
        super().__init__("k", "spread", "reach")
        self.keep(k=np.array(k))
        self.count = len(k)
        self.width = self.count if self.count > 1 else 0

    def fit(self, dataset: Dataset, states: Tensor, used: Tensor, scaled: bool) -> None:
        """Measure the displacements of the `used` features."""
        rows = spread_out(np.flatnonzero(dataset.has_future), 50_000)
        moves = torch.stack([states[dataset.ahead(rows, k)] - states[rows] for k in self.k.tolist()])
        spread = moves.square().mean(dim=1).sqrt()
        self.keep(spread=(spread if scaled else torch.ones_like(spread)) * used)
        lengths = [self.scale(move, torch.tensor([i])).norm(dim=1) for i, move in enumerate(moves)]
        self.keep(reach=torch.stack(lengths).quantile(0.99, dim=1))

    def scale(self, displacements: Tensor, horizon: Tensor) -> Tensor:
        """Displacements in units of their own spread."""
        spread = self.spread[horizon]
        return displacements / spread.clamp_min(1e-12) * (spread > 0)

    def append(self, inputs: Tensor, horizon: Tensor) -> Tensor:
        """`inputs` with the horizon as a one-hot, where there are several."""
        if not self.width:
            return inputs
        return torch.cat([inputs, (horizon[:, None] == torch.arange(self.count).to(horizon)).float()], dim=1)


class Predictor(Follower):
    """Remembers the demonstrations. Subclasses choose the anchors. It locates features, not raw rows."""

    states: Tensor  # (N, features), episode after episode
    last: Tensor  # (N,) the last row of each row's episode

    def __init__(self, horizons: Horizons, *names: str) -> None:
        super().__init__("states", "last", *names)
        self.horizons = horizons

    def remember(self, dataset: Dataset, states: Tensor, features: Features) -> None:
        """Take in the demonstrations: `states` are the features of `dataset`'s rows."""
        self.keep(states=states, last=dataset.last)

    def anchors(self, states: Tensor, places: Tensor) -> Tensor:
        """The (N, count) remembered rows to go by, for `states` at these `places`."""
        raise NotImplementedError

    def held_out_anchors(self, dataset: Dataset, rows: Tensor) -> Tensor:
        """`anchors` for remembered `rows`, as if they were new."""
        return self.anchors(self.states[rows], rows - torch.as_tensor(dataset.first).to(rows)[rows])

    def forward(
        self, rows: Tensor, states: Tensor, anchors: Tensor, horizon: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The anchor and the step, each (N, features), for observation `rows` whose features are `states`."""
        anchor = self.states[anchors].mean(dim=1)
        return anchor, self.states[self.futures(anchors, horizon)].mean(dim=1) - anchor

    def futures(self, anchors: Tensor, horizon: Tensor) -> Tensor:
        """The remembered rows k steps after `anchors`, or their episodes' last."""
        return torch.minimum(anchors + self.horizons.k[horizon][:, None], self.last[anchors])


class NearestPredictor(Predictor):
    """What followed the nearest demonstrated state (equation 15), or the mean over the `count` nearest."""

    searched: Tensor  # the rows that have a future

    def __init__(self, horizons: Horizons, count: int = 1, detours: bool = False) -> None:
        super().__init__(horizons, "searched")
        self.neighbours, self.count, self.detours = Neighbours(), count, detours

    def remember(self, dataset: Dataset, states: Tensor, features: Features) -> None:
        last = dataset.last
        if self.detours:  # each is remembered as an episode of one step
            masks = (mask.cpu().numpy() for mask in (features.matched, features.moving & ~features.matched))
            pairs = torch.from_numpy(detours(states.cpu().numpy(), last, *masks)).to(states)
            last = np.append(last, np.repeat(len(states) + 2 * np.arange(len(pairs)) + 1, 2))
            states = torch.cat([states, pairs.flatten(0, 1)])
        self.keep(states=states, last=last, searched=np.flatnonzero(np.arange(len(last)) < last))
        self.neighbours.fit(states[self.searched], features.matched)

    def anchors(self, states: Tensor, places: Tensor) -> Tensor:
        return self.searched[self.neighbours(states, self.count)]

    def held_out_anchors(self, dataset: Dataset, rows: Tensor) -> Tensor:
        found = self.searched[self.neighbours(self.states[rows], self.count + 2 * TOO_CLOSE + 1)]
        own = (self.last[found] == self.last[rows, None]) & ((found - rows[:, None]).abs() <= TOO_CLOSE)
        return found.gather(1, own.int().argsort(dim=1, stable=True))[:, : self.count]


class TrackingPredictor(NearestPredictor):
    """Follows one demonstration step by step, and finds its place again once another state is clearly nearer.

    Where demonstrations disagree, the nearest state hops between them, and the agent dithers.
    Its place is the remembered row that it goes by.
    """

    def __init__(self, horizons: Horizons, stickiness: float, detours: bool) -> None:
        super().__init__(horizons, 1, detours)
        self.stickiness = stickiness

    def locate(self, states: Tensor, expected: Tensor) -> Tensor:
        nearest = super().anchors(states, expected)[:, 0]
        expected = expected.clamp_max(len(self.last) - 1)
        ahead, near = (self.neighbours.distance(states, self.states[rows]) for rows in (expected, nearest))
        follows = (expected > 0) & (expected < self.last[expected]) & (ahead < self.stickiness * near)
        return torch.where(follows, expected, nearest)

    def anchors(self, states: Tensor, places: Tensor) -> Tensor:
        return places[:, None]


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

    def __init__(self, horizons: Horizons) -> None:
        super().__init__(horizons, "first", "matched", "norms")

    def remember(self, dataset: Dataset, states: Tensor, features: Features) -> None:
        super().remember(dataset, states, features)
        norms = (states * ~features.matched).square().sum(dim=1)
        self.keep(first=dataset.first, matched=features.matched, norms=norms)

    def extend(self, states: Tensor, costs: Tensor) -> Tensor:
        """From the (episodes, N) costs of the best path to each row, which start at 0, to the next ones."""
        free, step = states * ~self.matched, torch.arange(len(self.first)).to(self.first) - self.first
        squares = torch.addmm(self.norms, free, self.states.T, alpha=-2) + free.square().sum(1, keepdim=True)
        wrong = (states[:, None, self.matched] != self.states[:, self.matched]).sum(dim=2)
        arrivals = [
            torch.where(step >= pace, costs.roll(pace, 1) + cost, self.JUMP)
            for pace, cost in enumerate(self.PACES)
        ]
        costs = torch.stack(arrivals).amin(dim=0).clamp_max(self.JUMP)
        costs = costs + squares.clamp_min(1e-4).log() / 2 + 10 * self.JUMP * wrong
        return costs - costs.amin(dim=1, keepdim=True)

    def locate(self, states: Tensor, expected: Tensor) -> Tensor:
        return self.follow(states, torch.zeros_like(expected))[0]

    def follow(self, states: Tensor, carried: Tensor) -> tuple[Tensor, Tensor]:
        costs = self.extend(states, carried.reshape(len(states), -1).float().expand(-1, len(self.first)))
        return costs.argmin(dim=1), costs

    def anchors(self, states: Tensor, places: Tensor) -> Tensor:
        return places[:, None]

    def held_out_anchors(self, dataset: Dataset, rows: Tensor) -> Tensor:
        return rows[:, None]


class TimePredictor(Predictor):
    """Step t + k of the first demonstration, whatever the agent sees. It then stays at the end."""

    def anchors(self, states: Tensor, places: Tensor) -> Tensor:
        return torch.minimum(places, self.last[0])[:, None]


class LearnedPredictor(Predictor):
    """A network gives the step (equation 2). If `anchored`, the nearest state is the anchor to steer to."""

    def __init__(
        self, encoder: StateEncoder, horizons: Horizons, width: int, settings: NetworkSettings, anchored: bool
    ) -> None:
        super().__init__(horizons)
        self.encoder, self.neighbours = encoder, Neighbours() if anchored else None
        self.head = head(encoder.width + horizons.width, width, settings)

    def remember(self, dataset: Dataset, states: Tensor, features: Features) -> None:
        if self.neighbours is not None:
            super().remember(dataset, states, features)
            self.neighbours.fit(states, features.matched)

    def anchors(self, states: Tensor, places: Tensor) -> Tensor:
        return places[:, None] if self.neighbours is None else self.neighbours(states)

    def forward(
        self, rows: Tensor, states: Tensor, anchors: Tensor, horizon: Tensor
    ) -> tuple[Tensor, Tensor]:
        scaled = self.head(self.horizons.append(self.encoder(states), horizon))
        if past := self.encoder.past:
            scaled = torch.cat([scaled, torch.zeros_like(states[:, -past:])], dim=1)
        anchor = states if self.neighbours is None else self.states[anchors[:, 0]]
        return anchor, scaled * self.horizons.spread[horizon]


class OwnPredictor(Predictor):
    """A user's predictor, which works on observation rows. See `StatePredictor`."""

    def __init__(self, own: Any, features: Features, horizons: Horizons) -> None:
        super().__init__(horizons)
        self.features = features
        self.call: Callable[[np.ndarray, int], Any] = getattr(own, "predict", own).__call__

    def remember(self, dataset: Dataset, states: Tensor, features: Features) -> None:
        """Nothing: it has its own memory."""

    def anchors(self, states: Tensor, places: Tensor) -> Tensor:
        return places[:, None]

    def held_out_anchors(self, dataset: Dataset, rows: Tensor) -> Tensor:
        return rows[:, None]

    def forward(
        self, rows: Tensor, states: Tensor, anchors: Tensor, horizon: Tensor
    ) -> tuple[Tensor, Tensor]:
        futures, width = rows.clone(), rows.shape[1] - self.features.past
        for index in horizon.unique().tolist():
            asked = rows[horizon == index, :width].cpu().numpy()
            answer = np.asarray(self.call(asked, int(self.horizons.k[index])), dtype=np.float32)
            if answer.shape != asked.shape or not np.isfinite(answer).all():
                raise ValueError(
                    f"your predictor must return finite futures of shape {asked.shape}, as its "
                    f"observations have, but gave {'NaN' if answer.shape == asked.shape else answer.shape}"
                )
            futures[horizon == index, :width] = torch.tensor(answer, device=rows.device)
        return states, self.features(futures) - states
