"""Feature preparation: one change of observations and actions, made to an environment and to its data alike.

A suite names a preparation with ``prepare = "module:Name"``, and every agent then gets the same features.
Where the name is of a class with arguments, ``prepare_options`` holds them.
"""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from pidm_agents.data.demonstrations import Demonstrations


class Preparation(Protocol):
    """What a suite's ``prepare`` names."""

    def wrap(self, env: gym.Env) -> gym.Env:
        """The environment with the new observations and actions."""

    def convert(self, demos: Demonstrations) -> Demonstrations:
        """Recordings of the plain environment, as the wrapped one would have given them."""


def load_preparation(name: str, /, **options: Any) -> Preparation:
    """The preparation that ``module:Name`` names, or that it makes from `options`."""
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot find the preparation {name!r} ({error}); name it as module:Name") from error
    if not (options or (isinstance(found, type) and "__init__" in vars(found))):
        return found
    try:
        return found(**options)
    except TypeError as error:
        raise ValueError(f"the preparation {name!r} cannot be made from prepare_options: {error}") from error


class Rearranged:
    """A flat observation in another order and other units, to show that an agent assumes neither.

    Each of `blocks` is ``[start, stop, factor]``: those columns, multiplied by the factor, come next.
    Together they hold each column once.
    """

    def __init__(self, blocks: Sequence[Sequence[Any]]) -> None:
        columns: list[int] = []
        factors: list[float] = []
        for block in blocks:
            match block:
                case [int(start), int(stop), int(factor) | float(factor)] if start < stop and factor > 0:
                    columns += range(start, stop)
                    factors += [factor] * (stop - start)
                case _:
                    raise ValueError(f"a block is [start, stop, factor], as in [0, 3, 1000], not {block!r}")
        self._columns, self._factors = columns, np.array(factors)

    def wrap(self, env: gym.Env) -> gym.Env:
        space = env.observation_space
        if not isinstance(space, gym.spaces.Box) or space.dtype is None or space.dtype.kind != "f":
            raise ValueError(f"only a Box of floats can be rearranged, not {space}")
        self._check(space.shape)
        dtype: Any = space.dtype
        changed = gym.spaces.Box(self._apply(space.low), self._apply(space.high), dtype=dtype)
        return _ChangedObservation(env, self._apply, changed)

    def convert(self, demos: Demonstrations) -> Demonstrations:
        self._check(np.shape(demos[0].observations)[1:])
        episodes = [replace(e, observations=self._apply(e.observations)) for e in demos]
        names = demos.observation_names and [demos.observation_names[column] for column in self._columns]
        return replace(demos, episodes=episodes, observation_names=names)

    def _apply(self, observations: np.ndarray) -> np.ndarray:
        return (observations[..., self._columns] * self._factors).astype(observations.dtype)

    def _check(self, shape: tuple[int, ...]) -> None:
        if len(shape) != 1 or sorted(self._columns) != list(range(shape[0])):
            raise ValueError(
                f"the blocks must hold each column of a flat observation once; its shape is {shape}"
            )


class _ChangedObservation(gym.ObservationWrapper):
    def __init__(self, env: gym.Env, change: Callable[[np.ndarray], np.ndarray], space: gym.Space) -> None:
        super().__init__(env)
        self._change, self.observation_space = change, space

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return self._change(observation)


class PushT:
    """Push-T (``obs_type="state"``) as seen from the block, where a push has the same effect in any pose.

    The observation is the pusher's and the goal's offsets from the block, along the block's axes, and the
    sine and cosine of the block's angle to the goal. The action is the target's offset from the pusher,
    along the same axes.
    """

    @staticmethod
    def wrap(env: gym.Env) -> gym.Env:
        return _BlockFrame(env)

    @staticmethod
    def convert(demos: Demonstrations) -> Demonstrations:
        episodes = []
        for episode in demos:
            states, actions = episode.observations, episode.actions
            if actions is not None:
                acted = states[: len(actions)]
                actions = _turn(actions - acted[:, :2], -acted[:, 4]).astype(np.float32)
            episodes.append(replace(episode, observations=_from_block(states), actions=actions))
        return replace(demos, episodes=episodes)


TABLE = 512.0  # pixels a side
GOAL, GOAL_ANGLE = np.array([256.0, 256.0]), np.pi / 4


class _BlockFrame(gym.Wrapper):
    def __init__(self, env: gym.Env) -> None:
        if env.observation_space.shape != (5,):
            raise ValueError("the PushT preparation needs gym_pusht/PushT-v0 with obs_type='state'")
        super().__init__(env)
        self.observation_space = gym.spaces.Box(-2 * TABLE, 2 * TABLE, (6,))
        self.action_space = gym.spaces.Box(-2 * TABLE, 2 * TABLE, (2,))

    def reset(self, **arguments: Any) -> tuple[np.ndarray, dict[str, Any]]:
        self._state, info = self.env.reset(**arguments)
        return _from_block(self._state), info

    def step(self, action: np.ndarray) -> Any:
        target = np.clip(self._state[:2] + _turn(action, self._state[4]), 0, TABLE).astype(np.float32)
        self._state, *outcome = self.env.step(target)
        return _from_block(self._state), *outcome


def _from_block(states: np.ndarray) -> np.ndarray:
    """(..., 5) pusher x, y, block x, y and angle, to the (..., 6) features."""
    block, angle = states[..., 2:4], states[..., 4]
    error = np.stack([np.sin(angle - GOAL_ANGLE), np.cos(angle - GOAL_ANGLE)], axis=-1)
    parts = [_turn(states[..., :2] - block, -angle), _turn(GOAL - block, -angle), error]
    return np.concatenate(parts, axis=-1).astype(np.float32)


def _turn(vectors: np.ndarray, angle: np.ndarray) -> np.ndarray:
    x, y, cos, sin = vectors[..., 0], vectors[..., 1], np.cos(angle), np.sin(angle)
    return np.stack([cos * x - sin * y, sin * x + cos * y], axis=-1)
