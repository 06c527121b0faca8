"""Fitting the critic to the student's returns, so that the first policy updates do not follow noise."""

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor, nn

from pidm_agents.finetune.experience import LabelledEpisode
from pidm_agents.finetune.regression import regress

LAMBDA = 0.98  # of TD(λ)
SWEEPS, UPDATES = 6, 80  # times that the targets are computed, and gradient updates after each


def fit_values(network: nn.Sequential, episodes: list[LabelledEpisode], gamma: float) -> Tensor:
    """Fit the states' values by TD(λ), and return the last targets, (steps,). Truncation bootstraps."""
    states = torch.cat([episode.features[:-1] for episode in episodes])
    for sweep in range(SWEEPS):
        returns = []
        for episode in episodes:
            rewards = np.array(episode.rollout.rewards)
            if sweep:
                next_value = next_values(network, episode).numpy(force=True)
            else:  # Monte Carlo returns, as if a truncated episode went on earning its last rewards
                next_value = np.zeros(len(rewards))
                tail = np.mean(rewards[-len(rewards) // 4 :]) / max(1 - gamma, 1 / len(rewards))
                next_value[-1] = 0 if episode.rollout.terminated else tail
            trace = LAMBDA if sweep else 1.0
            next_value[:-1] *= 1 - trace
            returns.append(lfilter([1], [1, -gamma * trace], (rewards + gamma * next_value)[::-1])[::-1])
        targets = states.new_tensor(np.concatenate(returns))
        regress(network, states, targets, UPDATES)
    return targets


@torch.no_grad()
def next_values(network: nn.Sequential, episode: LabelledEpisode) -> Tensor:
    """The (T,) value of the state after each step, which is 0 after termination."""
    values = network(episode.features[1:])[:, 0]
    values[-1] *= not episode.rollout.terminated
    return values
