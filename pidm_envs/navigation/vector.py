"""Many copies of one navigation task, stepped together as arrays."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

from pidm_envs.arguments import check_integer
from pidm_envs.contracts import PRIVILEGED, SCORE
from pidm_envs.navigation import BEFORE_GYMNASIUM_1
from pidm_envs.navigation.arena import BODY, DEAD_ZONE
from pidm_envs.navigation.base import NavigationBase, read_numbers
from pidm_envs.navigation.drawing import AGENT, draw_frame, draw_scene, paint_bodies
from pidm_envs.navigation.streams import DISTRACTOR_STREAM, PLACEMENT_STREAM, SlotStreams, side_stream

if TYPE_CHECKING:
    VectorEnv = Any  # the two versions of the class differ, and this file serves both
elif BEFORE_GYMNASIUM_1:
    from gymnasium.experimental.vector import VectorEnv
else:
    from gymnasium.vector import VectorEnv

MAX_ENVS = 1 << 16
MAX_SEED = 1 << 128
NO_SLOTS = np.empty(0, dtype=np.intp)
Step = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]


class NavigationVectorEnv(NavigationBase, VectorEnv):
    """`num_envs` navigation environments. Each slot equals, bit for bit, a `NavigationEnv` with its seed.

    As in Gymnasium 1.x, the step after an episode's last ignores that slot's action and starts a new one.
    Positions and goals are kept as (2, num_envs), so that each axis is contiguous.
    """

    def __init__(
        self,
        num_envs: int,
        layout: str,
        size: int = 800,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(layout, size, render_mode, options)
        self.num_envs = count = check_integer("num_envs", num_envs, 1, MAX_ENVS)
        if max_episode_steps is not None:
            check_integer("max_episode_steps", max_episode_steps, 1, 10**9)
        self.max_episode_steps = max_episode_steps
        self.metadata = dict(self.metadata)
        if hasattr(gym.vector, "AutoresetMode"):
            self.metadata["autoreset_mode"] = gym.vector.AutoresetMode.NEXT_STEP
        self.single_observation_space, self.single_action_space = self._make_spaces()
        self.observation_space = batch_space(self.single_observation_space, count)
        self.action_space = batch_space(self.single_action_space, count)

        self._noise = SlotStreams(count, 2, np.random.Generator.standard_normal)
        self._uniform = SlotStreams(count, self.options.distractors or 1, np.random.Generator.random)
        self._placement_rngs: dict[int, np.random.Generator] = {}
        self._positions = np.zeros((2, count))
        self._goals = np.tile(self.arena.goals, (count, 1, 1))
        self._current_goals = np.zeros((2, count))
        self._reached = np.zeros(count, dtype=np.intp)
        self._steps = np.zeros(count, dtype=np.intp)
        self._distractors = np.zeros((count, self.options.distractors))
        self._states = np.zeros((count, self._state_width), dtype=np.float32)
        if self._pixels:
            self._scenes = np.zeros((count, *self.single_observation_space.shape), dtype=np.uint8)
        self._finished = NO_SLOTS
        self._started = False

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode in every slot.

        One `seed` gives slot i the seed ``seed + i``. The options ``position`` and ``goals_reached`` are
        given once for all slots or once for each, and do not apply to the episodes after these.
        """
        positions, reached = self._read_batch_options(options or {})
        for slot, slot_seed in enumerate(self._read_seeds(seed)):
            if slot_seed is not None or not self._started:
                self._seed(slot, slot_seed)
        self._started = True
        self._finished = NO_SLOTS
        self._begin(np.arange(self.num_envs), positions, reached)
        return self._observe()

    def step(self, actions: Any) -> Step:
        """Move every agent by its row of the (num_envs, 2) `actions`."""
        restarting = self._finished
        rewards, terminated, truncated = self._advance(actions)
        if len(restarting):
            # Stepping every slot and then overwriting these few is cheaper than masking each array.
            self._noise.put_back(restarting)
            if self.options.distractors:
                self._uniform.put_back(restarting)
            rewards[restarting] = terminated[restarting] = truncated[restarting] = 0
            self._begin(restarting)
        self._finished = (terminated | truncated).nonzero()[0]
        observations, info = self._observe()
        return observations, rewards, terminated, truncated, info

    def render(self) -> tuple[np.ndarray, ...] | None:
        """Return a frame for each slot in ``rgb_array`` mode, or show the first slot in ``human`` mode."""
        frames = (
            draw_frame(self.arena, self.arena.size, goals, int(reached), position)
            for goals, reached, position in zip(self._goals, self._reached, self._positions.T, strict=True)
        )
        if self.render_mode == "rgb_array":
            return tuple(frames)
        if self._window is not None:
            self._window.show(next(frames))
        return None

    def close_extras(self, **kwargs: Any) -> None:
        """Close the window, if there is one."""
        if self._window is not None:
            self._window.close()

    def _advance(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One step in every slot: the rewards, terminations and truncations."""
        if not self._started:
            raise gym.error.ResetNeeded("call reset() before step()")
        sticks = read_numbers("actions", actions, (self.num_envs, 2)).clip(-1.0, 1.0)
        sticks *= np.abs(sticks) >= DEAD_ZONE
        sticks += float(self.options.noise) * self._noise.draw()
        if self.options.clip_noise:
            sticks.clip(-1.0, 1.0, out=sticks)
        self._positions = self.arena.move_batch(self._positions, sticks.T)
        if self.options.distractors:
            self._distractors = self._next_distractors(self._distractors, self._uniform.draw())

        near = np.abs(np.rint(self._positions) - self._current_goals) < BODY
        touching = near[0] & near[1]
        scorers = touching.nonzero()[0]
        if len(scorers):
            self._states[scorers, 4 + 3 * self._reached[scorers]] = 1
            self._reached[scorers] += 1
            self._update_goals(scorers)
        self._steps += 1
        truncated = self._steps == (self.max_episode_steps or -1)
        return touching.astype(np.float64), self._reached == self.goal_count, truncated

    def _begin(self, slots: np.ndarray, positions: np.ndarray | None = None, reached: Any = 0) -> None:
        """Start episodes in `slots`, at (slots, 2) `positions` if they are given."""
        starts = np.tile(self.arena.start, (len(slots), 1))
        if self._placement_rngs:
            for row, slot in enumerate(slots.tolist()):
                starts[row], self._goals[slot] = self._place(self._placement_rngs[slot])
        self._positions[:, slots] = (starts if positions is None else positions).T
        self._reached[slots] = reached
        self._steps[slots] = 0
        self._states[slots] = self._make_states(self._goals[slots], self._reached[slots])
        self._update_goals(slots)
        if self.options.distractors:
            self._distractors[slots] = self._next_distractors(None, self._uniform.draw(slots))

    def _update_goals(self, slots: np.ndarray) -> None:
        """Refresh what depends on the number of goals that these slots have reached."""
        reached = self._reached[slots]
        current = self._goals[slots, np.minimum(reached, self.goal_count - 1)]
        current[reached == self.goal_count] = np.inf
        self._current_goals[:, slots] = current.T
        if self._pixels:
            for slot, count in zip(slots.tolist(), reached.tolist(), strict=True):
                self._scenes[slot] = draw_scene(self.arena, self.options.image_size, self._goals[slot], count)

    def _observe(self) -> tuple[np.ndarray, dict[str, Any]]:
        if self._window is not None:
            self.render()
        observations, info = self._observe_slots(slice(None))
        return observations, info | {f"_{key}": np.ones(self.num_envs, dtype=bool) for key in info}

    def _observe_slots(self, slots: np.ndarray | slice) -> tuple[np.ndarray, dict[str, Any]]:
        """New arrays with the observations and ``info`` values of some slots."""
        states = self._states[slots].copy()
        positions = self._positions[:, slots]
        states[:, 0], states[:, 1] = positions[0], positions[1]
        if self.options.distractors:
            states[:, self._goal_columns_end :] = self._distractors[slots]
        info = {SCORE: self._reached[slots] / self.goal_count}
        if not self._pixels:
            return states, info
        images = self._scenes[slots].copy()
        paint_bodies(images, positions.T, AGENT, self.arena.size)
        return images, info | {PRIVILEGED: states}

    def _seed(self, slot: int, seed: int | None) -> None:
        self._noise.seed(slot, np.random.default_rng(seed))
        if self.options.distractors:
            self._uniform.seed(slot, side_stream(seed, DISTRACTOR_STREAM))
        if self.options.random_start or self.options.random_goals:
            self._placement_rngs[slot] = side_stream(seed, PLACEMENT_STREAM)

    def _read_seeds(self, seed: Any) -> list[int | None]:
        if seed is None:
            return [None] * self.num_envs
        if np.ndim(seed) == 0:
            first = check_integer("seed", seed, 0, MAX_SEED)
            return [first + slot for slot in range(self.num_envs)]
        self._check_one_each("seed", seed)
        return [None if value is None else check_integer("seed", value, 0, MAX_SEED) for value in seed]

    def _check_one_each(self, name: str, values: Any) -> None:
        if len(values) != self.num_envs:
            raise ValueError(
                f"{name} lists {len(values)} values; give one, or one for each of {self.num_envs} slots"
            )

    def _read_batch_options(self, options: dict[str, Any]) -> tuple[np.ndarray | None, np.ndarray]:
        """The (num_envs, 2) positions asked for, if any, and the (num_envs,) goals to count as reached."""
        per_slot = {}
        for name, shared_dimensions in [("position", 1), ("goals_reached", 0)]:
            if np.ndim(options.get(name, 0)) > shared_dimensions:
                self._check_one_each(name, options[name])
                per_slot[name] = options[name]
        slots = [
            self._read_reset_options(options | {name: values[slot] for name, values in per_slot.items()})
            for slot in range(self.num_envs if per_slot else 1)
        ]
        positions, reached = zip(*slots, strict=True)
        return None if positions[0] is None else np.array(positions), np.array(reached)
