import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from pidm_agents import Demonstrations, NearestNeighbor


@pytest.mark.parametrize(
    "settings",
    [{"history": "all"}, {"history": "all", "history_actions": False}, {"history": 9, "history_stride": 3}],
    ids=str,
)
def test_episodes_of_any_length_get_in_training_the_columns_of_predict(settings):
    rng, lengths = np.random.default_rng(0), [3, 150, 1, 64, 70]
    walks = [rng.normal(size=(length + 1, 2)).cumsum(axis=0) for length in lengths]
    demos = Demonstrations.from_arrays(walks, [rng.uniform(-1, 1, (length, 1)) for length in lengths])
    spaces = {"observation_space": Box(-np.inf, np.inf, (2,)), "action_space": Box(-1, 1, (1,))}
    agent, seen = NearestNeighbor(None, demos, ignore=(), **spaces, **settings), []
    for episode in demos:
        state = agent.policy.initial_state(1)
        for observation, action in zip(episode.observations, [*episode.actions, [0]], strict=True):
            inputs, state = agent.policy.observe(torch.tensor(observation[None]).float(), state)
            state["last_actions"] = torch.tensor(np.float32([action]))
            seen.append(inputs.rows[0])
    np.testing.assert_allclose(agent.dataset.observations, np.stack(seen), atol=1e-5)
