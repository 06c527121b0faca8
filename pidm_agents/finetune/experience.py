"""The student's training data: episodes, labelled with the agent's actions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.preprocessing import preprocess_obs
from torch import Tensor

from pidm_agents.core.rollout import Rollout
from pidm_agents.core.shadow import Shadow
from pidm_agents.data import trees
from pidm_agents.io.ranges import ImpossibleReading


@dataclass
class LabelledEpisode:
    """One episode of T steps."""

    rollout: Rollout
    features: Tensor  # (T + 1, width)
    labels: Tensor  # (T or fewer, action width): what the agent would have done


def preprocessed(model: Any, rollout: Rollout) -> Any:
    """An episode's observations as a features extractor takes them."""
    return preprocess_obs(
        model.policy.obs_to_tensor(trees.stack(rollout.observations))[0], model.observation_space
    )


def label(agent: Any, rollouts: list[Rollout]) -> list[Tensor]:
    """The agent's actions for each episode, up to any observation that it refuses as impossible.

    It follows all the episodes in one batch, each with its own memory.
    """
    shadow, labels = Shadow(agent, len(rollouts)), list[np.ndarray]()
    lengths = np.array([len(rollout.actions) for rollout in rollouts])
    while (running := lengths > (t := len(labels))).any():
        # The row of an episode that has ended repeats one that goes on.
        batch = [rollouts[i] for i in np.where(running, np.arange(len(rollouts)), running.argmax())]
        try:
            labels.append(shadow.propose(trees.stack([rollout.observations[t] for rollout in batch])))
        except ImpossibleReading as error:
            lengths[running & error.rows] = t
        else:
            shadow.executed([rollout.actions[t] for rollout in batch])
    shape = len(labels), len(rollouts), np.size(rollouts[0].actions[0])
    table = torch.tensor(np.array(labels), dtype=torch.float32).reshape(shape)
    return [table[:length, i] for i, length in enumerate(lengths)]
