import gymnasium as gym
import numpy as np
import pytest

from pidm_agents.data.published import load_published

pytest.importorskip("gymnasium_robotics")
HANDLE = slice(32, 35)


@pytest.mark.parametrize("index", [0, 12, 24])
def test_the_persons_actions_open_our_door(data_dir, index):
    episode, env = load_published("adroit_door_human")[index], gym.make("PIDM-Door-v0")
    recorded, simulator = episode.observations, env.unwrapped._simulator
    start, _ = env.reset(seed=0)
    simulator.model.body_pos[simulator.door_body_id] += recorded[0, HANDLE] - start[HANDLE]
    simulator.set_state(np.concatenate([[0], recorded[0, :27], [0, 0]]), simulator.init_qvel)
    steps = [env.step(action) for action in episode.actions]
    seen = np.array([step[0] for step in steps])
    assert np.abs(seen[:60] - recorded[1:61]).mean(0).max() < 0.05  # in every column
    opened = [step[4]["success"] for step in steps]
    assert any(opened) and opened == (seen[:, 28] >= 1).tolist()
    assert not any(step[3] for step in steps)
