"""What the single and the batched environment share: spaces, episode set-up, and the task's contract."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from pidm_envs.arguments import check_choice, check_integer
from pidm_envs.contracts import Expert
from pidm_envs.navigation import drawing
from pidm_envs.navigation.arena import MARGIN, SPEED, load_arena
from pidm_envs.navigation.demonstrators import NoisyPlayer, Planner
from pidm_envs.navigation.options import check_names, read_options
from pidm_envs.navigation.tasks import TASKS
from pidm_envs.window import Window


class NavigationBase:
    """One navigation task with its options.

    The state is (x, y), then (x, y, reached) for each goal, then any distractors, all float32.
    """

    metadata: dict[str, Any] = {"render_modes": ["human", "rgb_array"], "render_fps": 30}  # noqa: RUF012
    position_columns = (0, 1)

    def __init__(self, layout: str, size: int, render_mode: str | None, options: dict[str, Any]) -> None:
        self._window: Window | None = None
        check_choice("render_mode", render_mode, [None, *self.metadata["render_modes"]])
        self.render_mode = render_mode
        self.options = read_options(options)
        self.arena = load_arena(layout, size)
        self.task = self.arena.name
        self.goal_count = len(self.arena.goals)
        self._pixels = self.options.observation == "pixels"
        self._goal_columns_end = 2 + 3 * self.goal_count
        self._state_width = self._goal_columns_end + self.options.distractors
        self.match_on = () if self._pixels else tuple(range(4, self._goal_columns_end, 3))
        if render_mode == "human":
            self._window = Window(self.task, self.metadata["render_fps"])

    @property
    def experts(self) -> Mapping[str, Callable[[], Expert]]:
        """Factories of the built-in demonstrators."""
        planner = partial(Planner, self.arena)
        return {"planner": planner, "noisy": partial(NoisyPlayer, self.arena), "expert": planner}

    def check_observations(self, observations: Any) -> None:
        """Raise `ValueError` if one episode's (steps, ...) observations cannot come from this task."""
        observations = np.asarray(observations)
        side = self.options.image_size
        expected = (side, side, 3) if self._pixels else (self._state_width,)
        if observations.shape[1:] != expected:
            problem = f"observations have shape {observations.shape[1:]}, but {self.task} gives {expected}"
        elif self._pixels or self.options.random_goals or _shows_goals(observations, self.arena.goals):
            return
        else:
            problem = f"the goals in these observations are not those of {self.task}"
        for name, task in TASKS.items():
            if name != self.task and _shows_goals(observations, load_arena(task.layout, task.size).goals):
                raise ValueError(
                    f"{problem}: they come from {name}; use PIDM-{name}-v0, or demonstrations of {self.task}"
                )
        raise ValueError(
            f"{problem}; make the environment with the layout, size and options "
            "(random_goals, distractors, observation, image_size) that they were recorded with"
        )

    def draw_map(self) -> np.ndarray:
        """A (size, size, 3) picture of the layout's walls, start and goals; position (x, y) is at [y, x]."""
        return drawing.draw_map(self.arena)

    def _make_spaces(self) -> tuple[spaces.Box, spaces.Box]:
        """The observation and action spaces of one environment."""
        actions = spaces.Box(-1.0, 1.0, (2,), np.float32)
        if self._pixels:
            side = self.options.image_size
            return spaces.Box(0, 255, (side, side, 3), np.uint8), actions
        low = np.zeros(self._state_width, dtype=np.float32)
        high = np.full(self._state_width, self.arena.size, dtype=np.float32)
        low[:2], high[:2] = -MARGIN, self.arena.size + MARGIN
        high[list(self.match_on)] = 1
        return spaces.Box(low, high, dtype=np.float32), actions

    def _read_reset_options(self, options: Mapping[str, Any] | None) -> tuple[np.ndarray | None, int]:
        """The position asked for, if any, and the number of goals to count as reached."""
        options = options or {}
        check_names("reset option", options, ["position", "goals_reached"])
        reached = check_integer("goals_reached", options.get("goals_reached", 0), 0, self.goal_count - 1)
        if options.get("position") is None:
            return None, reached
        position = read_numbers("position", options["position"], (2,))
        x, y = position.tolist()
        if not (min(x, y) >= -MARGIN and max(x, y) <= self.arena.size + MARGIN):
            raise ValueError(
                f"position ({x:g}, {y:g}) is outside the room; give pixels from 0 to {self.arena.size - 1}"
            )
        if self.arena.touches_wall(x, y):
            raise ValueError(f"position ({x:g}, {y:g}) puts the agent in a wall; choose a free place")
        return position, reached

    def _place(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """An episode's (2,) start and (goals, 2) goals."""
        arena, options = self.arena, self.options
        start = arena.random_places(rng, 1)[0] if options.random_start else arena.start
        return start, arena.random_places(rng, self.goal_count) if options.random_goals else arena.goals

    def _make_states(self, goals: np.ndarray, reached: np.ndarray) -> np.ndarray:
        """States for (n, goals, 2) `goals` and (n,) counts, with the positions and distractors at zero."""
        states = np.zeros((len(goals), self._state_width), dtype=np.float32)
        end = self._goal_columns_end
        states[:, 2:end:3], states[:, 3:end:3] = goals[..., 0], goals[..., 1]
        states[:, 4:end:3] = np.arange(self.goal_count) < reached[:, None]
        return states

    def _next_distractors(self, previous: np.ndarray | None, uniform: np.ndarray) -> np.ndarray:
        """Turn draws from [0, 1) into distractors. `previous` is None at the start of an episode."""
        size = self.arena.size
        if previous is None or self.options.distractor_kind == "independent":
            return uniform * size
        # Reflection at the room's edges keeps a walk uniform over the room.
        return size - np.abs(size - np.abs(previous + SPEED * (2 * uniform - 1)))


def read_numbers(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """`value` as a float64 array of `shape`, without NaN or infinity."""
    try:
        array = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be (x, y) numbers of shape {shape}, not {value!r:.60}") from None
    if array.shape != shape:
        raise ValueError(f"{name} must be (x, y) numbers of shape {shape}, not of shape {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but NaN or infinity was given; check what produced it")
    return array


def _shows_goals(observations: np.ndarray, goals: np.ndarray) -> bool:
    """Whether every row of `observations` lists exactly these goals first."""
    end = 2 + goals.size // 2 * 3
    if observations.ndim != 2 or observations.shape[1] < end:
        return False
    listed = observations[:, 2:end].reshape(len(observations), len(goals), 3)[:, :, :2]
    return bool((np.abs(listed - goals) <= 0.5).all())
