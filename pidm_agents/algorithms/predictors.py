"""State predictors: where would the demonstrator be k steps from now?

Each answers in two parts, both in features: the demonstrated state that it goes by (the *anchor*), and
the *step* that a demonstrator takes from there in k steps. The paper's prediction is their sum.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from pidm_agents.data.table import Table, spread_out
from pidm_agents.nn.features import Features
from pidm_agents.nn.fitted import Fitted
from pidm_agents.nn.neighbours import Neighbours
from pidm_agents.nn.networks import StateEncoder, head
from pidm_agents.settings import NetworkSettings

TOO_CLOSE = 5  # steps: in training, a state's neighbours must lie further than this along its episode


class StatePredictor(Protocol):
    """What `PIDM(predictor=...)` asks of a user's own. A plain ``function(observations, k)`` will do.

    If it also has ``fit(demos)``, `learn` calls that first.
    """

    def predict(self, observations: np.ndarray, k: int) -> np.ndarray:
        """(N, width) observation rows to the (N, width) rows expected k steps later."""


class Horizons(Fitted):
    """The values of k, and how far the demonstrators move in that many steps. A *horizon* indexes `k`."""

    k: Tensor
    spread: Tensor  # (horizons, features): root mean square displacement; 0 where a feature is left out
    reach: Tensor  # (horizons,): the length of the longest scaled displacements

    def __init__(self, k: tuple[int, ...]) -> None:
        super().__init__("k", "spread", "reach")
        self.keep(k=np.array(k))
        self.count = len(k)
        self.width = self.count if self.count > 1 else 0

    def fit(self, table: Table, states: Tensor, used: Tensor, scaled: bool) -> None:
        """Measure the displacements of the `used` features."""
        rows = spread_out(np.flatnonzero(table.has_future), 50_000)
        moves = torch.stack([states[table.ahead(rows, k)] - states[rows] for k in self.k.tolist()])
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


class Predictor(Fitted):
    """Remembers the demonstrations. Subclasses choose the anchors."""

    states: Tensor  # (N, features), episode after episode
    last: Tensor  # (N,) the last row of each row's episode

    def __init__(self, horizons: Horizons, *names: str) -> None:
        super().__init__("states", "last", *names)
        self.horizons = horizons

    def remember(self, table: Table, states: Tensor, features: Features) -> None:
        """Take in the demonstrations: `states` are the features of `table`'s rows."""
        self.keep(states=states, last=table.last)

    def anchors(self, states: Tensor, steps: Tensor) -> Tensor:
        """The (N, count) remembered rows to go by, for `states` that are `steps` into their episodes."""
        raise NotImplementedError

    def held_out_anchors(self, table: Table, rows: Tensor) -> Tensor:
        """`anchors` for remembered `rows`, as if they were new."""
        return self.anchors(self.states[rows], rows - torch.as_tensor(table.first).to(rows)[rows])

    def forward(
        self, rows: Tensor, states: Tensor, anchors: Tensor, horizon: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The anchor and the step, each (N, features), for observation `rows` whose features are `states`."""
        anchor = self.states[anchors].mean(dim=1)
        later = torch.minimum(anchors + self.horizons.k[horizon][:, None], self.last[anchors])
        return anchor, self.states[later].mean(dim=1) - anchor


class NearestPredictor(Predictor):
    """What followed the nearest demonstrated state (equation 15), or the mean over the `count` nearest."""

    searched: Tensor  # the rows that have a future

    def __init__(self, horizons: Horizons, count: int) -> None:
        super().__init__(horizons, "searched")
        self.neighbours, self.count = Neighbours(), count

    def remember(self, table: Table, states: Tensor, features: Features) -> None:
        super().remember(table, states, features)
        self.keep(searched=np.flatnonzero(table.has_future))
        self.neighbours.fit(states[self.searched], features.matched)

    def anchors(self, states: Tensor, steps: Tensor) -> Tensor:
        return self.searched[self.neighbours(states, self.count)]

    def held_out_anchors(self, table: Table, rows: Tensor) -> Tensor:
        found = self.searched[self.neighbours(self.states[rows], self.count + 2 * TOO_CLOSE + 1)]
        own = (self.last[found] == self.last[rows, None]) & ((found - rows[:, None]).abs() <= TOO_CLOSE)
        return found.gather(1, own.int().argsort(dim=1, stable=True))[:, : self.count]


class TimePredictor(Predictor):
    """Step t + k of the first demonstration, whatever the agent sees. It then stays at the end."""

    def anchors(self, states: Tensor, steps: Tensor) -> Tensor:
        return torch.minimum(steps, self.last[0])[:, None]


class LearnedPredictor(NearestPredictor):
    """A network gives the step (equation 2). The nearest state is still the anchor to steer towards."""

    def __init__(
        self, encoder: StateEncoder, horizons: Horizons, width: int, settings: NetworkSettings
    ) -> None:
        super().__init__(horizons, count=1)
        self.encoder = encoder
        self.head = head(encoder.width + horizons.width, width, settings)

    def forward(
        self, rows: Tensor, states: Tensor, anchors: Tensor, horizon: Tensor
    ) -> tuple[Tensor, Tensor]:
        scaled = self.head(self.horizons.append(self.encoder(states), horizon))
        return self.states[anchors[:, 0]], scaled * self.horizons.spread[horizon]


class OwnPredictor(Predictor):
    """A user's predictor, which works on observation rows. See `StatePredictor`."""

    def __init__(self, own: Any, features: Features, horizons: Horizons) -> None:
        super().__init__(horizons)
        self.features = features
        self.call: Callable[[np.ndarray, int], Any] = getattr(own, "predict", own).__call__

    def remember(self, table: Table, states: Tensor, features: Features) -> None:
        """Nothing: it has its own memory."""

    def anchors(self, states: Tensor, steps: Tensor) -> Tensor:
        return steps[:, None]

    def held_out_anchors(self, table: Table, rows: Tensor) -> Tensor:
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
