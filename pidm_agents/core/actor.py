"""`Actor`: a policy behind Stable-Baselines3's ``predict``, however it came by that policy."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from pidm_agents.base.seeding import derive
from pidm_agents.core import registry
from pidm_agents.core.guard import Guard
from pidm_agents.core.policy import Policy, State
from pidm_agents.data.files import StrPath
from pidm_agents.data.tasks import Task
from pidm_agents.io.border import ALARMS, Arrays, Border, Carried, resume
from pidm_agents.io.checkpoint import write_checkpoint
from pidm_agents.io.ranges import NOVELTY_BATCH, Label, report_novelty


class Actor:
    """Acts, is saved and is exported. A subclass sets `policy`, `settings` and, once it can, `learned`."""

    policy: Policy
    settings: Any

    def __init__(self, task: Task, seed: int, device: str | torch.device) -> None:
        self.task, self.observation_space, self.action_space = task, task.observation_space, task.action_space
        self.border = Border(task.observation_space, task.action_space)
        self._rng = np.random.default_rng(derive(seed, "sample"))
        self.seed, self.device = int(seed), _device(device)
        self.num_timesteps, self.learned = 0, False

    @cached_property
    def guard(self) -> Guard:
        """The limits and the measure of novelty. An actor without demonstrations goes by its spaces."""
        return Guard(self.task, self.observation_space).to(self.device)

    def _set_guard(self, guard: Guard) -> None:
        self.guard = guard.to(self.device)
        self.border = Border(self.observation_space, self.action_space, guard.names, guard.ranges())

    def predict(
        self,
        observation: Any,
        state: Carried = None,
        episode_start: np.ndarray | bool | None = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, Carried]:
        """The action for one observation or a batch, and the `state` to pass to the next call.

        `episode_start` marks the rows that start anew. `state` is `None` for a policy without memory.
        With a history, position targets or ``max_change``, its last array is the chosen actions: if you
        execute others, put those there. With ``deterministic=False``, discrete actions are sampled.
        `action_masks` has a flag for each discrete action, as in sb3-contrib, and only those that are True
        are chosen.
        """
        self.check_learned("predict")
        sample = None if deterministic else partial(self._step, rng=self._rng)
        with self.inference() if self.policy.training else torch.inference_mode():
            return self.border.predict(
                self._initial_state, self._step, observation, state, episode_start, action_masks, sample
            )

    def novelty(self, observation: Any, state: Carried = None, *, explain: bool = False) -> Any:
        """How far one observation, or each of a batch, is from the demonstrations. Above 1, it is lost.

        With `explain`, each number becomes an `Explanation`, which names the columns at fault. An arm that
        goes by cameras knows more with the `state` that `predict` returned for this observation.
        """
        self.check_learned("novelty")
        measure, images = self.guard.novelty, getattr(self.policy, "images", None)
        if not self.guard.judges:
            raise ValueError("this agent knows no range of its observations, so it cannot measure novelty")
        rows, single = self.border.read(observation)
        with self.inference():
            seen = torch.from_numpy(rows.copy()).to(self.device)
            states = measure.low.expand(0, -1) if not len(seen) else seen if images is None else images(seen)
            given = seen, states, *([self._alarms(seen, state)] if self.policy.alarms else [])
            batches = map(self.guard.measure, *(part.split(NOVELTY_BATCH) for part in given))
            values, faults, nearest = zip(*batches, strict=True)
            origins = measure.origins[torch.cat(nearest)].numpy(force=True) if measure.searches else None
            novelty, parts = (torch.cat(it).numpy(force=True) for it in (values, faults))
        return report_novelty(novelty, parts, origins, self.fault_labels() if explain else None, single)

    def fault_labels(self) -> list[Label]:
        """What `novelty` may blame: each column, and then the policy's alarms."""
        return [*self.guard.labels(), *self.policy.alarms]

    def _alarms(self, seen: torch.Tensor, state: Carried) -> torch.Tensor:
        """Those in `state`, or else those that each of the observations would raise at an episode's start."""
        if state is not None:
            return torch.from_numpy(resume(self._initial_state(len(seen)), state, None)[ALARMS]).to(seen)
        steps = [self.policy.step(row, self.policy.initial_state(1))[1][ALARMS] for row in seen[:, None]]
        return torch.cat([self.policy.initial_state(0)[ALARMS], *steps])

    def _initial_state(self, batch: int) -> Arrays:
        return _arrays(self.guard.initial_state(self.policy, batch))

    def _step(self, rows: np.ndarray, arrays: Arrays, rng: Any = None) -> tuple[np.ndarray, Arrays]:
        seen = torch.from_numpy(rows.copy()).to(self.device)
        state = {name: torch.from_numpy(array).to(self.device) for name, array in arrays.items()}
        step = self.policy.step if rng is None else lambda x, s: self.policy.sample(x, s, rng)
        actions, state = (
            self.guard.step(self.policy, step, seen, state) if self.guard.limits.acts else step(seen, state)
        )
        return actions.numpy(force=True), _arrays(state)

    @contextmanager
    def inference(self) -> Iterator[None]:
        """A block without gradients or batch-norm updates, even in the middle of training."""
        if training := self.policy.training:
            self.policy.eval()
        try:
            with torch.inference_mode():
                yield
        finally:
            if training:
                self.policy.train()

    @contextmanager
    def trusting_readings(self) -> Iterator[None]:
        """A block in which no reading is impossible, as when a learner explores a simulator."""
        border, ranges = self.border, self.border.ranges
        border.ranges = None
        try:
            yield
        finally:
            border.ranges = ranges

    def check_learned(self, doing: str) -> None:
        """Refuse to use an agent that has not learned."""
        if not self.learned:
            raise RuntimeError(
                f"this {type(self).__name__} has not learned yet; call learn() before {doing}()"
            )

    def own_parts(self) -> dict[str, str]:
        """The user's objects that this agent needs, as argument and name. They are not saved."""
        return {}

    def save(self, path: StrPath) -> str:
        """Write one checkpoint file, and return a phrase that says what it holds."""
        self._write(path, {}, {})
        return "the policy"

    def _write(self, path: StrPath, fields: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]) -> None:
        self.check_learned("save")
        header = {
            "agent": stored_name(type(self)),
            "task": self.task.to_json(),
            "settings": stored_settings(self.settings),
            "seed": self.seed,
            "updates": self.num_timesteps,
            "own_parts": self.own_parts(),
        }
        write_checkpoint(path, header | dict(fields), {**self.policy.state_dict(), **tensors})


def stored_name(kind: type) -> str:
    """The name under which a checkpoint stores an agent of this class."""
    return registry.name_of(kind) or kind.__name__


def stored_settings(settings: Any) -> dict[str, Any]:
    """The settings as a checkpoint stores them: without the path of the user's logs."""
    return {key: value for key, value in asdict(settings).items() if key != "tensorboard_log"}


def _arrays(state: State) -> Arrays:
    return {name: tensor.numpy(force=True) for name, tensor in state.items()}


def _device(name: str | torch.device) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).splitlines()[0][:120]
        raise ValueError(f"device {str(name)!r} is not available ({cause}); use 'cpu' or 'auto'") from error
    return device
