"""Demonstrations as flat arrays, checked against an environment's spaces."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.spaces import LEAF_SPACES, categories, check_ids, parts, row_width, to_rows

MAX_COLUMNS = 4096


@dataclass(frozen=True, eq=False)
class Dataset:
    """One row an observation, episode after episode. Row i + k is k steps later while i + k <= last[i]."""

    observations: np.ndarray  # (N, observation width) float32
    actions: np.ndarray  # (N, action width) float32; meaningless where not `acted`
    acted: np.ndarray  # (N,) whether the action taken at this row was recorded
    first: np.ndarray  # (N,) the first row of this row's episode
    last: np.ndarray  # (N,) its last row

    @classmethod
    def of(
        cls,
        demos: Demonstrations,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        clip_actions: bool = False,
        origin: np.ndarray | None = None,
    ) -> "Dataset":
        """Flatten `demos`, less the observations' `origin`. An episode that does not fit is refused."""
        demos = demos.aligned_to(observation_space)
        if not isinstance(action_space, LEAF_SPACES):
            raise TypeError(
                f"{type(action_space).__name__} actions are not supported; "
                "wrap the environment so that it takes Box, Discrete, MultiDiscrete or MultiBinary ones"
            )
        if (width := row_width(observation_space)) > MAX_COLUMNS:
            raise ValueError(
                f"observations have {width} numbers and the limit is {MAX_COLUMNS}; "
                "only agents take images, and one frame at a time: for several, give them a history"
            )
        observation_ids, action_ids = categories(observation_space), categories(action_space)
        observations, actions, acted = [], [], []
        for episode in demos:
            what = f"the observations of {episode.name}"
            observations.append(to_rows(observation_space, episode.observations, what, origin))
            check_ids(observations[-1], *observation_ids, what)
            count = len(observations[-1])
            actions.append(np.zeros((count, row_width(action_space)), np.float32))
            acted.append(np.arange(count) < (0 if episode.actions is None else len(episode.actions)))
            if episode.actions is not None:
                what = f"the actions of {episode.name}"
                rows = to_rows(action_space, episode.actions, what)
                check_ids(rows, *action_ids, what)
                actions[-1][: len(rows)] = rows
        first, last = _ends(list(map(len, acted)))
        dataset = cls(
            np.concatenate(observations), np.concatenate(actions), np.concatenate(acted), first, last
        )
        if clip_actions and isinstance(action_space, spaces.Box):
            np.clip(dataset.actions, *bounds(action_space), out=dataset.actions)
        return dataset

    def __len__(self) -> int:
        return len(self.observations)

    def __add__(self, other: "Dataset") -> "Dataset":
        return Dataset(
            np.concatenate([self.observations, other.observations]),
            np.concatenate([self.actions, other.actions]),
            np.concatenate([self.acted, other.acted]),
            np.concatenate([self.first, other.first + len(self)]),
            np.concatenate([self.last, other.last + len(self)]),
        )

    @property
    def has_future(self) -> np.ndarray:
        """(N,) whether a later observation of the same episode was recorded."""
        return np.arange(len(self)) < self.last

    def ahead(self, rows: np.ndarray, k: int | np.ndarray) -> np.ndarray:
        """The rows k steps later, or the episode's last where it ends sooner."""
        return np.minimum(rows + k, self.last[rows])

    def actions_outside(self, space: spaces.Box) -> np.ndarray:
        """(N,) whether the recorded action is outside the bounds of `space`."""
        low, high = bounds(space)
        return self.acted & ((self.actions < low) | (self.actions > high)).any(axis=1)


def bounds(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest row, as float32."""
    with np.errstate(over="ignore"):
        return space.low.astype(np.float32).ravel(), space.high.astype(np.float32).ravel()


def column_bounds(space: spaces.Space) -> np.ndarray:
    """(2, row width) float64: each column's bounds. They are infinite for ids, and where they are huge."""
    ends = np.hstack(
        [
            np.array([part.low.ravel(), part.high.ravel()], float)
            if isinstance(part, spaces.Box)
            else np.full((2, row_width(part)), np.inf)
            for part in parts(space)
        ]
    )
    return np.where(np.abs(ends) < 1e30, ends, [[-np.inf], [np.inf]])


def spread_out(rows: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` of `rows`, in order, for statistics that need no more."""
    if len(rows) <= limit:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, limit, replace=False))


def whole_episodes(episodes: list[np.ndarray]) -> list[np.ndarray]:
    """Of episodes, each given by its rows, those that are not mere pieces of the task, as corrections are."""
    lengths = np.array([len(rows) for rows in episodes])
    usual = np.median(np.repeat(lengths, lengths**2 * 20 // lengths.max() ** 2))
    return [rows for rows in episodes if len(rows) > 0.4 * usual]


def _ends(lengths: list[int]) -> tuple[np.ndarray, np.ndarray]:
    stops = np.cumsum(lengths)
    return np.repeat(stops - lengths, lengths), np.repeat(stops - 1, lengths)
