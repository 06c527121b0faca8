"""Diffusion Policy from states (Chi et al., 2023), sized for a CPU.

It reads two observations, denoises a chunk of actions, and executes the first of them before it looks again.
Unlike the published one, the denoiser is a small MLP and not a U-Net, it predicts the clean chunk and not the
noise, it samples in a few DDIM steps, a chunk starts at the present step, and weights are not averaged.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from pidm_agents.base.settings import fill_auto, positive
from pidm_agents.core.agent import Agent
from pidm_agents.core.policy import FeaturePolicy, Inputs, State
from pidm_agents.data.dataset import Dataset
from pidm_agents.nn.networks import StateEncoder, head
from pidm_agents.nn.settings import NetworkSettings, size_for
from pidm_agents.nn.training import Adam, Monitor
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.features import Features

MAX_CHUNK, MAX_DENOISING = 256, 1000
STORED_NOISES = 64  # a deterministic policy starts its chunks from these in turn


@dataclass(frozen=True)
class DiffusionSettings(NetworkSettings):
    """What `DiffusionPolicy` adds to the settings of a network. Its ``"auto"`` layers are three of 256."""

    chunk: int = positive(16)
    """How many actions are denoised at once."""
    execute: int = positive(8)
    """How many of them are executed before the next chunk is made."""
    denoising_steps: int = positive(8)
    """DDIM's steps from noise to a chunk."""
    learning_rate: float = positive(2e-3)
    """Adam's first rate. It moves in a straight line to `final_learning_rate`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.execute <= self.chunk <= MAX_CHUNK:
            raise ValueError(f"chunk must be from execute, {self.execute}, to {MAX_CHUNK}, not {self.chunk}")
        if self.denoising_steps > MAX_DENOISING:
            raise ValueError(f"denoising_steps is at most {MAX_DENOISING}, not {self.denoising_steps}")


class DenoisingPolicy(FeaturePolicy):
    """A noise level is an angle from 0 to π/2: a noisy chunk is its cosine of the clean one, plus its sine of
    noise. That is the cosine schedule."""

    noises: Tensor  # (STORED_NOISES, chunk, head width)

    def __init__(self, features: Features, actions: ActionHead, settings: DiffusionSettings) -> None:
        super().__init__(features, actions)
        self.settings, self.shape = settings, (settings.chunk, actions.width)
        self.register_buffer("noises", torch.randn(STORED_NOISES, *self.shape))
        self.encoder = StateEncoder(features, settings)
        size = math.prod(self.shape)
        self.head = head(self.encoder.width + features.width + size + 2, size, settings)

    def condition(self, previous: Tensor, now: Tensor) -> Tensor:
        """What the denoiser reads of two observations' features."""
        return torch.cat([self.encoder(now), now - previous], dim=1)

    def denoise(self, seen: Tensor, noisy: Tensor, angles: Tensor) -> Tensor:
        """The action head's (N, chunk, width) inputs for the clean chunks. `angles` is (N, 1)."""
        read = torch.cat([seen, noisy.flatten(1) * angles.cos(), angles.cos(), angles.sin()], dim=1)
        return self.head(read).reshape(-1, *self.shape)

    def plan(self, seen: Tensor, noisy: Tensor) -> Tensor:
        """DDIM, from pure noise to `denoise`'s last answer."""
        levels = np.linspace(math.pi / 2, 0, self.settings.denoising_steps + 1).tolist()
        for angle, after in pairwise(levels):
            outputs = self.denoise(seen, noisy, torch.full_like(seen[:, :1], angle))
            clean = self._expected(outputs)
            noise = (noisy - math.cos(angle) * clean) / math.sin(angle)
            noisy = math.cos(after) * clean + math.sin(after) * noise
        return outputs

    def _expected(self, outputs: Tensor) -> Tensor:
        """The encoded actions that `outputs` stand for."""
        if self.actions.discrete:
            return torch.cat(
                [part.softmax(dim=2) for part in outputs.split(self.actions.sizes, dim=2)], dim=2
            )
        return outputs.tanh() if self.actions.squash else outputs

    def initial_state(self, batch: int) -> State:
        return super().initial_state(batch) | {
            "clock": self.noises.new_zeros(batch, dtype=torch.long),
            "previous": self.noises.new_zeros(batch, self.features.width),
            "queue": self.noises.new_zeros(batch, self.settings.execute, self.actions.width),
        }

    def decide(self, inputs: Inputs, state: State) -> tuple[Tensor, State]:
        now, clock, queue, execute = inputs.features, state["clock"], state["queue"], self.settings.execute
        due = clock % execute == 0
        if torch.jit.is_tracing() or due.any():  # a graph has no branch, so it denoises at every step
            noise = state.get("noise", self.noises[clock // execute % STORED_NOISES])
            seen = self.condition(torch.where(clock[:, None] > 0, state["previous"], now), now)
            queue = torch.where(due[:, None, None], self.plan(seen, noise)[:, :execute], queue)
        return queue[:, 0], {"clock": clock + 1, "previous": now, "queue": queue.roll(-1, 1)}

    def sample(self, observation: Tensor, state: State, rng: np.random.Generator) -> tuple[Tensor, State]:
        noise = torch.as_tensor(rng.standard_normal((len(observation), *self.shape))).to(self.noises)
        return self.step(observation, state | {"noise": noise})


class DiffusionPolicy(Agent[DiffusionSettings]):
    """Denoises a chunk of actions, given the last two observations, and keeps them in a queue."""

    settings_class = DiffusionSettings
    policy: DenoisingPolicy

    def choose_settings(self, dataset: Dataset, features: Features, actions: ActionHead) -> DiffusionSettings:
        return size_for(fill_auto(self.settings, hidden=(256, 256, 256), updates=4000), features, actions)

    def build_policy(self, features: Features, actions: ActionHead) -> DenoisingPolicy:
        return DenoisingPolicy(features, actions, self.settings)

    def fit(self, dataset: Dataset, monitor: Monitor) -> None:
        policy, settings = self.policy, self.settings
        states, targets = policy.read(dataset)
        acted = np.flatnonzero(dataset.acted)
        last = (
            dataset.last[acted] - ~dataset.acted[dataset.last[acted]]
        )  # a chunk past it repeats that action
        starts = torch.from_numpy(np.c_[acted, np.maximum(acted - 1, dataset.first[acted]), last])
        jitter, optimizer = (
            policy.features.noise(settings),
            Adam(policy.parameters(), settings, monitor.updates),
        )
        for _ in range(monitor.updates):
            rows, before, ends = starts[torch.randint(len(starts), (settings.batch_size,))].to(self.device).T
            ahead = rows[:, None] + torch.arange(settings.chunk, device=self.device)
            clean = targets[torch.minimum(ahead, ends[:, None])]
            angles = torch.rand(len(rows), 1, device=self.device) * math.pi / 2
            noisy = angles.cos()[..., None] * clean + angles.sin()[..., None] * torch.randn_like(clean)
            outputs = policy.denoise(
                policy.condition(jitter(states[before]), jitter(states[rows])), noisy, angles
            )
            loss = policy.actions.loss(outputs.flatten(0, 1), clean.flatten(0, 1), settings.loss)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            monitor.update(loss=loss.detach())
