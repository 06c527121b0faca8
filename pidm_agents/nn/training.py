"""Gradient training that agents share: the optimiser's schedule, progress, callbacks and logs."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn
from tqdm.auto import tqdm

from pidm_agents.nn.settings import NetworkSettings
from pidm_envs.extras import require

LOG_EVERY = 50  # updates
DIVERGED = "training diverged to numbers that are not finite; lower learning_rate"


class Stopped(Exception):
    """A callback asked to end training. The agent keeps what it has learned."""


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's generators for a block, and leave the caller's as they were."""
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


class Adam:
    """torch's fused Adam, with the gradient clipping and the linear schedule of `settings`."""

    def __init__(self, parameters: Iterable[nn.Parameter], settings: NetworkSettings, updates: int) -> None:
        self.parameters, self.settings, self.updates, self.taken = list(parameters), settings, updates, 0
        self.optimizer = torch.optim.Adam(self.parameters, fused=True)

    def zero_grad(self) -> None:
        """Drop the gradients."""
        self.optimizer.zero_grad()

    def step(self) -> None:
        """Clip the gradients, and take one step at the scheduled rate."""
        settings = self.settings
        progress = min(self.taken / (self.updates * settings.decay_fraction), 1)
        rate = settings.learning_rate + progress * (settings.final_learning_rate - settings.learning_rate)
        self.optimizer.param_groups[0]["lr"] = rate
        if settings.max_grad_norm:
            nn.utils.clip_grad_norm_(self.parameters, settings.max_grad_norm)
        self.optimizer.step()
        self.taken += 1


class Monitor:
    """Runs the callbacks, the progress bar and the logs after each timestep of one `learn` call.

    A timestep is a gradient update or, for an interactive agent, a step of the environment. `updates`
    is their number, or 0 where that is not known beforehand.
    """

    def __init__(self, agent: Any, updates: int, callback: Any, progress_bar: bool) -> None:
        self.agent, self.updates = agent, updates
        self.losses: dict[str, torch.Tensor] = {}
        self.locals: dict[str, Any] = {"self": agent, "total_timesteps": updates}
        given = (
            [] if callback is None else list(callback) if isinstance(callback, list | tuple) else [callback]
        )
        self.objects = [item for item in given if hasattr(item, "init_callback")]
        self.functions = [self._adapt(item) for item in given if item not in self.objects]
        self.folder = getattr(agent.settings, "tensorboard_log", None)
        self.progress_bar = progress_bar and (updates > 0 or agent.interactive)

    def __enter__(self) -> "Monitor":
        if self.objects or self.folder:
            self.agent.logger = self._logger()
        for callback in self.objects:
            callback.init_callback(self.agent)
            callback.on_training_start(self.locals, {})
        unit = "step" if self.agent.interactive else "update"
        self.bar = tqdm(total=self.updates or None, unit=unit, disable=not self.progress_bar)
        return self

    def update(self, **losses: torch.Tensor) -> None:
        """Count one timestep, with any new losses. Raises `Stopped` if a callback returns False."""
        self.agent.num_timesteps += 1
        self.bar.update()
        self.losses.update(losses)
        self.locals.update(self.losses)
        if self.agent.num_timesteps % LOG_EVERY == 0:
            if not all(loss.isfinite() for loss in self.losses.values()):
                raise ValueError(DIVERGED)
            if self.folder:
                for name, loss in self.losses.items():
                    self.agent.logger.record(f"train/{name}", loss.item())
                self.agent.logger.dump(self.agent.num_timesteps)
        for callback in self.objects:
            callback.update_locals(self.locals)
        answers = [callback.on_step() for callback in self.objects] + [call() for call in self.functions]
        if any(answer is not None and not answer for answer in answers):
            raise Stopped

    def __exit__(self, kind: Any, *_: Any) -> bool:
        self.bar.close()
        if kind in (None, Stopped):
            for callback in self.objects:
                callback.on_training_end()
        if self.folder:
            self.agent.logger.close()
        return kind is Stopped

    def _adapt(self, function: Any) -> Callable[[], Any]:
        """A function takes the agent, or ``(locals, globals)`` as in Stable-Baselines3."""
        if not callable(function):
            raise TypeError(f"a callback is a function or a BaseCallback, not a {type(function).__name__}")
        try:
            inspect.signature(function).bind(self.agent)
        except TypeError:
            return lambda: function(self.locals, {})
        return lambda: function(self.agent)

    def _logger(self) -> Any:
        from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat

        if not self.folder:
            return Logger(None, [])
        require("tensorboard", "tensorboard", "tensorboard_log")
        root, name = Path(self.folder).expanduser(), type(self.agent).__name__
        run = next(path for n in range(1, 10**6) if not (path := root / f"{name}_{n}").exists())
        return Logger(str(run), [TensorBoardOutputFormat(str(run))])
