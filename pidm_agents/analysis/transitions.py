"""Any demonstrations as (state, action, future) triples of plain numbers, for statistics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from gymnasium import spaces

from pidm_agents.analysis.encoded import Encoded
from pidm_agents.data.centring import origin_of
from pidm_agents.data.columns import Columns, noise_columns, phase_columns
from pidm_agents.data.dataset import MAX_COLUMNS, Dataset, spread_out
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.inferred import look_like_ids, observation_space_of
from pidm_agents.data.spaces import categories, row_width

MAX_TRIPLES = 50_000  # of more, a fixed random sample is used
MAX_VALUES = 5_000_000  # the same, for triples times columns
MAX_FEATURES = 48  # a wider state is reduced to its principal components
LEADING_COMPONENTS = 16  # of an image are used; the fainter ones would add mostly noise


class TooLittleDataError(ValueError):
    """The demonstrations cannot support this statistic."""


@dataclass(frozen=True, eq=False)
class Transitions:
    """N triples. States are standardised, with ids one-hot, and without constant, noise or phase columns."""

    dataset: Dataset
    observation_space: spaces.Space
    action_space: spaces.Space
    match_on: tuple[int, ...]
    k: int
    rows: np.ndarray  # (N,) where each state is in `dataset`
    states: np.ndarray  # (N, features)
    futures: np.ndarray  # (N, features) the states k steps later
    phases: np.ndarray  # (N,) equal where the `match_on` columns are
    encoded: Encoded  # what `dataset` was made of

    @classmethod
    def of(
        cls,
        demos: Demonstrations | Encoded,
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
        match_on: Sequence[int] | None = None,
        k: int = 1,
        keep_noise: bool = False,
        components: int = LEADING_COMPONENTS,
    ) -> "Transitions":
        """Take the triples of `demos`. A space that is not given is guessed; see `tabulate`.

        Without `match_on`, the phases are found as the agents find them. An image counts as its first
        `components`. `Encoded` demonstrations bring their own observation space.
        """
        if not (isinstance(k, int | np.integer) and k >= 1):
            raise ValueError(f"k must be a whole number, 1 or more, not {k!r}")
        encoded = demos if isinstance(demos, Encoded) else Encoded.of(demos, observation_space)
        dataset, observation_space, action_space = tabulate(encoded.demos, encoded.space, action_space)
        width, is_id = dataset.observations.shape[1], categories(observation_space)[1] > 0
        columns = Columns.of(dataset, is_id)
        matched = list(phase_columns(dataset, columns) if match_on is None else match_on)
        if outside := [column for column in matched if not 0 <= column < width]:
            raise ValueError(f"match_on names column {outside[0]}, but the columns are 0 to {width - 1}")
        if match_on is not None and (named := set(matched) & set(encoded.components())):
            raise ValueError(
                f"match_on names column {min(named)}, {encoded.name(min(named))}; name flags or ids, on "
                f"which states can agree. {encoded.legend()}"
            )
        rows = np.flatnonzero(dataset.acted & dataset.has_future)
        if not len(rows):
            raise TooLittleDataError(
                "no action here is followed by an observation; record actions and what they lead to"
            )
        rows = spread_out(rows, min(MAX_TRIPLES, MAX_VALUES // width))

        used = ~columns.constant
        if not keep_noise:
            used &= ~noise_columns(
                dataset, columns, one_hot(dataset.actions, categories(action_space)[1] > 0)
            )
        used[encoded.components()] = ~columns.constant[encoded.components()]  # an image is never noise
        used[[*matched, *encoded.components(components)]] = False
        raw = dataset.observations[np.concatenate([rows, dataset.ahead(rows, k)])][:, used].astype(float)
        # A rare flag has a tiny standard deviation, so flags are scaled by their range.
        spread = np.where(columns.continuous[used], raw.std(axis=0), np.ptp(raw, axis=0) / 2)
        both = one_hot(raw / np.where(spread > 0, spread, 1), is_id[used])
        both -= both.mean(axis=0)
        if both.shape[1] > MAX_FEATURES:
            sample = both[spread_out(np.arange(len(both)), 1000)]
            both = both @ np.linalg.svd(sample, full_matrices=False)[2][:MAX_FEATURES].T
        states, futures = np.split(both, 2)
        phases = np.unique(dataset.observations[rows][:, matched], axis=0, return_inverse=True)[1].ravel()
        task = observation_space, action_space, tuple(matched)
        return cls(dataset, *task, k, rows, states, futures, phases, encoded)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def observations(self) -> np.ndarray:
        """(N, observation width) the states as they were recorded, with images as components."""
        return self.dataset.observations[self.rows]

    @property
    def actions(self) -> np.ndarray:
        """(N, action features) in their own units, with ids one-hot."""
        return self.encode(self.dataset.actions[self.rows])

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """Action rows with their ids one-hot, so that a variance does not depend on how ids are numbered."""
        return one_hot(actions.astype(float), categories(self.action_space)[1] > 0)


def tabulate(
    demos: Demonstrations, observation_space: spaces.Space | None, action_space: spaces.Space | None
) -> tuple[Dataset, spaces.Space, spaces.Space]:
    """`demos` as a dataset, and its two spaces.

    Without a space, observations are unbounded numbers, in the agents' order of a dict's keys, and actions
    are ids if stored as a few integers.
    """
    if observation_space is None:
        observation_space = observation_space_of(demos[0].observations)
    if (width := row_width(observation_space)) > MAX_COLUMNS:
        raise ValueError(
            f"observations have {width} numbers and the limit is {MAX_COLUMNS}; if they are images, give "
            "one frame a step, as uint8 or with an axis of channels"
        )
    if action_space is None:
        recorded = [a.reshape(len(a), -1) for a in demos.actions if a is not None]
        actions = np.concatenate(recorded) if recorded else np.zeros((1, 1))
        low, high = actions.min(axis=0).astype(float), actions.max(axis=0).astype(float)
        if look_like_ids(actions):
            action_space = spaces.MultiDiscrete((high - low + 1).astype(int), start=low.astype(int))
        else:
            action_space = spaces.Box(-np.inf, np.inf, low.shape)
    origin = origin_of(demos := demos.aligned_to(observation_space), observation_space)
    dataset = Dataset.of(demos, observation_space, action_space, origin=origin)
    if origin.any():  # large coordinates keep their precision, and their own values
        dataset = replace(dataset, observations=dataset.observations + origin)
    return dataset, observation_space, action_space


def one_hot(rows: np.ndarray, is_id: np.ndarray) -> np.ndarray:
    """`rows` with each id column replaced by one column for each id that occurs in it."""
    ids = [column[:, None] == np.unique(column) for column in rows[:, is_id].T]
    return np.hstack([rows[:, ~is_id], *ids], dtype=rows.dtype)
