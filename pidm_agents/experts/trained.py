"""Experts trained by reinforcement learning, and those that come with the package."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from pidm_agents.io.tensor_file import TensorFormat
from pidm_envs.contracts import NOISELESS, PRIVILEGED

EXPERT = TensorFormat("expert", 1, "`pidm expert train`")
_INPUT_LIMIT = 10.0
_SHIPPED = Path(__file__).parent / "weights"


@dataclass(frozen=True, eq=False)
class TrainedExpert:
    """A tanh network from the observation and the context to an action in [-1, 1]. It needs only NumPy.

    It has no randomness, so ``deterministic`` changes nothing.
    """

    #: The ``env.unwrapped.task`` that it was trained on.
    task: str
    #: The command line that trained it, and the environment steps that this took.
    command: str
    steps: int
    #: The (inputs,) arrays that standardise the inputs.
    mean: np.ndarray
    scale: np.ndarray
    #: The (outputs, inputs) weight and (outputs,) bias of each layer.
    layers: tuple[tuple[np.ndarray, np.ndarray], ...]

    def reset(self, rng: np.random.Generator) -> None:
        """Start an episode. This expert remembers nothing."""

    def act(self, observation: Any, info: Mapping[str, Any], deterministic: bool = False) -> np.ndarray:
        """The action for one observation, whether or not that already ends with the context."""
        x = np.asarray(info.get(NOISELESS, observation), dtype=np.float32)
        width = len(self.mean)
        if x.shape == (width - 1,):
            if PRIVILEGED not in info:
                raise ValueError(
                    f"This expert needs the context in info['{PRIVILEGED}']: "
                    "pass the info that came with the observation."
                )
            x = np.append(x, np.float32(info[PRIVILEGED]))
        elif x.shape != (width,):
            raise ValueError(
                f"The {self.task} expert takes one observation of {width - 1} values ({width} with the "
                f"context), not shape {x.shape}: use it on the task that it was trained on."
            )
        return self.forward(self.standardise(x)).clip(-1.0, 1.0)

    def standardise(self, inputs: np.ndarray) -> np.ndarray:
        """Scale (..., inputs) observations that end with the context as the network expects them."""
        return ((inputs - self.mean) / self.scale).clip(-_INPUT_LIMIT, _INPUT_LIMIT)

    def forward(self, x: np.ndarray) -> np.ndarray:
        """The network's unclipped output for one standardised input."""
        for weight, bias in self.layers[:-1]:
            x = np.tanh(weight @ x + bias)
        weight, bias = self.layers[-1]
        return weight @ x + bias

    def save(self, path: str | Path) -> None:
        """Write one safetensors file, atomically."""
        tensors = {"mean": self.mean, "scale": self.scale}
        for index, (weight, bias) in enumerate(self.layers):
            tensors |= {f"weight.{index}": weight, f"bias.{index}": bias}
        header = {"task": self.task, "command": self.command, "steps": self.steps, "layers": len(self.layers)}
        EXPERT.write(path, header, tensors)

    @classmethod
    def load(cls, path: str | Path) -> "TrainedExpert":
        """Read a file written by `save` or ``pidm expert train``."""
        header, tensors = EXPERT.read(path)
        layers = tuple((tensors[f"weight.{i}"], tensors[f"bias.{i}"]) for i in range(header["layers"]))
        return cls(
            header["task"], header["command"], header["steps"], tensors["mean"], tensors["scale"], layers
        )


def shipped_expert(env: gym.Env) -> TrainedExpert | None:
    """The trained expert that comes with the package for this environment's task, if there is one."""
    shipped = {path.stem: path for path in _SHIPPED.glob("*.safetensors")}
    path = shipped.get(getattr(env.unwrapped, "task", ""))
    return None if path is None else TrainedExpert.load(path)
