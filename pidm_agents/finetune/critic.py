"""A critic that knows the copy's worth before the first update, which would otherwise follow noise."""

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor, nn

from pidm_agents.finetune.experience import Played
from pidm_agents.finetune.regression import regress

LAMBDA = 0.98
SWEEPS, UPDATES = 6, 80


def fit_values(network: nn.Sequential, episodes: list[Played], gamma: float) -> Tensor:
    """Fit the states' values by TD(λ), and return the last targets. A time limit is no end."""
    states = torch.cat([episode.features[:-1] for episode in episodes])
    for sweep in range(SWEEPS):
        returns = []
        for episode in episodes:
            rewards = np.array(episode.rollout.rewards)
            if sweep:
                after = next_values(network, episode).numpy(force=True)
            else:  # as if a cut episode went on as it ended
                after = np.zeros(len(rewards))
                lasting = np.mean(rewards[-len(rewards) // 4 :]) / max(1 - gamma, 1 / len(rewards))
                after[-1] = 0 if episode.rollout.terminated else lasting
            trace = LAMBDA if sweep else 1.0
            after[:-1] *= 1 - trace
            returns.append(lfilter([1], [1, -gamma * trace], (rewards + gamma * after)[::-1])[::-1])
        targets = states.new_tensor(np.concatenate(returns))
        regress(network, states, targets, UPDATES)
    return targets


@torch.no_grad()
def next_values(network: nn.Sequential, episode: Played) -> Tensor:
    """The value of the state after each step."""
    values = network(episode.features[1:])[:, 0]
    values[-1] *= not episode.rollout.terminated
    return values
