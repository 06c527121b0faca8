"""What sets DARP and Diffusion Policy apart. The tests of every agent cover the rest."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import to_origin

from pidm_agents import DARP, Demonstrations, DiffusionPolicy, evaluate, export_onnx, load_onnx
from pidm_agents.nn.neighbours import Neighbours

SMALL = {"hidden": (48, 48), "updates": 500, "batch_size": 64}
LINE = {"observation_space": gym.spaces.Box(-9, 9, (1,)), "action_space": gym.spaces.Box(-1, 1, (1,))}


@pytest.fixture(scope="module", params=[DARP, DiffusionPolicy])
def agent(request, cursor_demos):
    own = {"neighbors": 20} if request.param is DARP else {"chunk": 4, "execute": 3}
    return request.param("Cursor-v0", cursor_demos, **SMALL, **own).learn()


def test_it_learns(agent):
    ours, theirs = (evaluate(policy, "Cursor-v0", 10, seed=1).mean for policy in (agent, to_origin))
    assert ours > 1.7 * theirs  # both are costs; standing still has eight times the demonstrator's


def test_its_onnx_file_plays_the_same_episodes(agent, tmp_path):
    pytest.importorskip("onnxruntime")
    export_onnx(agent, tmp_path / "a.onnx")
    ours, exported = (evaluate(p, "Cursor-v0", 3).scores for p in (agent, load_onnx(tmp_path / "a.onnx")))
    np.testing.assert_allclose(exported, ours, rtol=1e-3)


def test_a_state_is_not_its_own_neighbour():
    (search := Neighbours()).fit(torch.tensor([[0.0], [1], [3], [7]]), torch.tensor([False]))
    assert search.others(torch.arange(4), 2).sort().values.tolist() == [[1, 2], [0, 2], [0, 1], [1, 2]]


def test_diffusion_executes_its_chunk_blind_and_a_new_episode_empties_the_queue(cursor_demos):
    agent = DiffusionPolicy("Cursor-v0", cursor_demos, hidden=(8,), updates=5, chunk=4, execute=3).learn()
    first = np.full((3, 2), 0.5)
    state, later = agent.predict(first)[1], np.array([[0.5, 0.5], [-0.9, 0.1], [-0.9, 0.1]])
    for step in (1, 2, 3):
        actions, state = agent.predict(later, state, np.array([False, False, step == 1]))
        assert np.allclose(actions[0], actions[1], atol=1e-6) == (step < 3)
        if step == 1:
            np.testing.assert_allclose(actions[2], agent.predict(later[2])[0], atol=1e-6)


def test_diffusion_takes_one_of_two_ways_and_not_their_mean():
    seen = [np.linspace(0, 1, 9)[:, None]] * 2
    demos = Demonstrations.from_arrays(seen, [np.full((8, 1), way) for way in (-0.8, 0.8)])
    agent = DiffusionPolicy(None, demos, chunk=4, execute=2, **SMALL, **LINE).learn()
    actions = agent.predict(np.zeros((200, 1)), deterministic=False)[0]
    assert (abs(actions) > 0.6).mean() > 0.9 and 0.25 < (actions > 0).mean() < 0.75


@pytest.mark.parametrize("given", [{"chunk": 4}, {"chunk": 257}, {"denoising_steps": 1001}])
def test_diffusions_limits(given):
    with pytest.raises(ValueError, match=next(iter(given))):
        DiffusionPolicy.configure(**given)
