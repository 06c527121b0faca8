"""The student's training data: episodes, labelled with the agent's actions."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.preprocessing import preprocess_obs
from torch import Tensor

from pidm_agents.core.rollout import Rollout
from pidm_agents.core.shadow import Shadow
from pidm_agents.data import trees


@dataclass
class LabelledEpisode:
    """One episode of T steps."""

    rollout: Rollout
    features: Tensor  # (T + 1, width)
    labels: Tensor  # (T, action width): what the agent would have done


def preprocessed(model: Any, rollout: Rollout) -> Any:
    """An episode's observations as a features extractor takes them."""
    return preprocess_obs(
        model.policy.obs_to_tensor(trees.stack(rollout.observations))[0], model.observation_space
    )


def label(agent: Any, rollouts: list[Rollout]) -> list[Tensor]:
    """The agent's action at each step. It follows all the episodes at once, each with its own memory."""
    shadow, labels = Shadow(agent, len(rollouts)), []
    lengths = [len(rollout.actions) for rollout in rollouts]
    for t in range(max(lengths)):
        steps = [(rollout, min(t, length - 1)) for rollout, length in zip(rollouts, lengths, strict=True)]
        with warnings.catch_warnings():  # a student strays far, and that is no failed sensor
            warnings.filterwarnings("ignore", "observation column")
            labels.append(shadow.propose(trees.stack([rollout.observations[i] for rollout, i in steps])))
        shadow.executed([rollout.actions[i] for rollout, i in steps])
    table = torch.tensor(np.array(labels), dtype=torch.float32).reshape(len(labels), len(rollouts), -1)
    return [table[:length, i] for i, length in enumerate(lengths)]
