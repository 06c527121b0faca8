"""Held-out episodes as rows of numbers, with the column that each action is a target of."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from pidm_agents.data import trees
from pidm_agents.data.alignment import are_positions
from pidm_agents.data.dataset import Dataset
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.images import is_image, space_of
from pidm_agents.data.inferred import infer_spaces, look_like_ids, observation_space_of
from pidm_agents.data.spaces import as_rows, categories, row_width
from pidm_agents.data.trees import Tree
from pidm_agents.io.observations import has_images
from pidm_agents.scene.joints import find_joints

MAX_STEPS = 5000  # of an episode; the rest is not judged
NO_TARGET = -1


@dataclass(frozen=True, eq=False)
class Log:
    """One array an episode. `states` leave images out, and may have a row more than `actions`."""

    demos: Demonstrations
    observation_space: spaces.Space
    action_space: spaces.Space
    states: list[np.ndarray]
    actions: list[np.ndarray]
    targets: np.ndarray  # for each action column, the state column that it is a position target of

    @classmethod
    def of(cls, demos: Demonstrations, policy: Any) -> "Log":
        """Read `demos`, which all have actions, in the policy's spaces or else in inferred ones."""
        seen = getattr(policy, "observation_space", None)
        seen = observation_space_of(demos[0].observations) if seen is None else seen
        if (acted := getattr(policy, "action_space", None)) is None:
            ids = look_like_ids(np.concatenate([np.reshape(a, (len(e), -1)) for e, a in _acted(demos)]))
            acted = infer_spaces(demos, "discrete" if ids else "continuous")[1]
        states, actions = [], []
        for episode, recorded in _acted(demos):
            observations = trees.take(episode.observations, slice(MAX_STEPS + 1))
            if has_images(seen):
                kept = [leaf for _, leaf in trees.leaves(observations) if not is_image(space_of(leaf))]
                steps = trees.length(observations)
                states.append(np.hstack([np.empty((steps, 0)), *(leaf.reshape(steps, -1) for leaf in kept)]))
            else:
                states.append(as_rows(seen, observations, f"the observations of {episode.name}", float))
            actions.append(as_rows(acted, recorded[:MAX_STEPS], f"the actions of {episode.name}", float))
        targets = find_targets(states, actions)
        return cls(demos, seen, acted, states, actions, np.where(categories(acted)[1], NO_TARGET, targets))

    def first(self, count: int, seed: int) -> "Log":
        """At most `count` episodes: the first, which plots show, and others at random."""
        kept = [0, *(1 + np.random.default_rng(seed).permutation(len(self.states) - 1)[: count - 1])]
        states, actions = ([part[i] for i in kept] for part in (self.states, self.actions))
        return replace(self, demos=self.demos[kept], states=states, actions=actions)

    @property
    def discrete(self) -> bool:
        """Whether the actions are ids."""
        return bool(categories(self.action_space)[1].any())

    def hold_still(self, states: np.ndarray) -> np.ndarray:
        """The actions that ask for no move: a target stays at its state, and any other is neutral.

        Neutral is zero or, where no recorded action comes near it, their mean. Of ids, it is the commonest.
        """
        recorded = np.concatenate(self.actions)
        if self.discrete:
            tallies = [np.unique(column, return_counts=True) for column in recorded.T]
            neutral = np.array([ids[counts.argmax()] for ids, counts in tallies])
        else:
            near = np.abs(recorded).min(axis=0) <= np.ptp(recorded, axis=0)
            neutral = np.where(near, 0, recorded.mean(axis=0))
        actions, aimed = np.tile(neutral, (len(states), 1)), self.targets != NO_TARGET
        actions[:, aimed] = states[:, self.targets[aimed]]
        return actions

    def action_names(self) -> list[str]:
        """The log's names for the actions. Without any, a position target takes its state column's name.

        Any other action is then numbered, with the column that it drives.
        """
        if self.demos.action_names and not are_positions(self.demos.action_names):
            return list(self.demos.action_names)
        names = self.demos.observation_names
        numbered = [f"action[{j}]" for j in range(len(self.targets))]
        if not names or len(names) != self.states[0].shape[1]:
            return numbered
        _, moves, actions = transitions(self.states, self.actions)
        fit = np.abs(_standard(actions).T @ _standard(moves)) / max(len(moves), 1)
        for j, i in enumerate(fit.argmax(axis=1)):
            if self.targets[j] != NO_TARGET:
                numbered[j] = names[self.targets[j]]
            elif fit[j, i] > 0.8 and fit[:, i].argmax() == j:
                numbered[j] += f" (moves {names[i]})"
        return numbered

    def observations(self, states: np.ndarray) -> Tree:
        """Rows as a batch of the observation space, which has no images."""
        return _from_rows(self.observation_space, states)


def transitions(
    states: Sequence[np.ndarray], actions: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each state that has a successor, the move to that, and the action."""
    before = np.concatenate([rows[:-1] for rows in states])
    taken = np.concatenate([acted[: len(rows) - 1] for rows, acted in zip(states, actions, strict=True)])
    return before, np.concatenate([rows[1:] for rows in states]) - before, taken


def as_dataset(states: Sequence[np.ndarray], actions: Sequence[np.ndarray]) -> Dataset:
    """These episodes as one table."""
    lengths = np.array([len(rows) for rows in states])
    first = np.repeat(lengths.cumsum() - lengths, lengths)
    last = first + np.repeat(lengths, lengths) - 1
    padded = [np.resize(a, (count, a.shape[1])) for a, count in zip(actions, lengths, strict=True)]
    return Dataset(np.concatenate(states), np.concatenate(padded), np.arange(len(first)) < last, first, last)


def find_targets(states: Sequence[np.ndarray], actions: Sequence[np.ndarray]) -> np.ndarray:
    """For each action column, the state column that it is a target of in the same unit, or `NO_TARGET`."""
    joints = find_joints(as_dataset(states, actions), np.ones(states[0].shape[1], bool), ())
    targets, own = np.full(actions[0].shape[1], NO_TARGET), joints.is_target & (joints.gain == 1)
    before, moves, taken = transitions(states, actions)
    for action, values in enumerate(taken.T):  # one that only copies a moving column asks it to stay
        for column in np.flatnonzero((values == before.T).all(axis=1) & moves.any(axis=0))[:1]:
            targets[action] = column
    targets[joints.actions[own]] = joints.columns[own]
    return targets


def _acted(demos: Demonstrations) -> Iterator[tuple[Any, np.ndarray]]:
    return ((episode, episode.actions) for episode in demos if episode.actions is not None)


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-12) if len(values) else values


def _from_rows(space: spaces.Space, rows: np.ndarray) -> Tree:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        whole = np.dtype(space.dtype).kind != "f"
        return (rows.round().astype(space.dtype) if whole else rows).reshape(len(rows), *space.shape or ())
    children = list(space.spaces.values() if isinstance(space.spaces, Mapping) else space.spaces)
    split = np.split(rows, np.cumsum([row_width(child) for child in children])[:-1], axis=1)
    values = tuple(map(_from_rows, children, split))
    return dict(zip(space.spaces, values, strict=True)) if isinstance(space, spaces.Dict) else values
