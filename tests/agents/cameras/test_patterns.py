"""Things that are pressed, turned or pushed, through two cameras and a reported hand."""

import gymnasium as gym
import numpy as np
import pytest
from filmed import roll
from guarded import exported
from scipy.spatial.transform import Rotation

from pidm_agents import PIDM, CameraCalibration, collect, load_agent
from pidm_agents.reports.understood import understood
from pidm_agents.scene.vision.grasps import Grasp, arrived


@pytest.fixture(scope="module")
def faucet():
    pytest.importorskip("cv2")
    pytest.importorskip("metaworld")
    with gym.make("PIDM-MetaWorld-v0", task="faucet-open-v3", sees="camera") as env:
        yield env, PIDM(env, collect(env, "expert", 1, 100, successes_only=True)).learn()


def seen_at(agent, observation):
    return agent.predict_future(observation)[agent.policy.images.first :][:3]


def test_a_thing_that_is_only_turned_is_found_wherever_it_is(faucet):
    env, agent = faucet
    starts = [env.reset(seed=seed) for seed in range(200, 206)]
    assert set(starts[0][0]) == {"hand", "gripper", "corner3", "corner4"}
    truth = np.array([info["privileged"][4:7] for _, info in starts])
    errors = [seen_at(agent, seen) for seen, _ in starts] - truth
    assert np.ptp(errors, axis=0).max() < 0.02 < 0.06 < np.ptp(truth[:, 0])
    assert roll(agent, env, 200, 120).success
    assert "known by its look" in str(understood(agent))


def test_two_known_cameras_give_another_height(faucet):
    env, simulator, known = faucet[0], faucet[0].unwrapped._simulator, {}
    for name in ("corner3", "corner4"):
        placed, focal = (
            simulator.data.camera(name),
            160 / np.tan(np.radians(simulator.model.camera(name).fovy[0] / 2)),
        )
        axes = placed.xmat.reshape(3, 3) * ([-1, 1, -1] if placed.xmat[7] < 0 else [1, -1, -1])
        pose = [*placed.xpos, *np.roll(Rotation.from_matrix(axes).as_quat(), 1)]
        known[name] = CameraCalibration([[focal, 0, 159.5], [0, focal, 159.5], [0, 0, 1]], pose)
    agent = PIDM(env, faucet[1].get_demos(), cameras=known).learn()
    before = seen_at(agent, env.reset(seed=200)[0])
    simulator.model.body("faucetBase").pos[2] += 0.09
    raised = env.step(np.zeros(4, np.float32))[0]
    assert seen_at(agent, raised) - before == pytest.approx([0, 0, 0.09], abs=0.025)


def test_it_is_saved_and_exported(faucet, tmp_path):
    (env, agent), played = faucet, []
    agent.save(tmp_path / "a.pidm")
    for policy in (agent, load_agent(tmp_path / "a.pidm"), exported(agent, tmp_path)):
        seen, state = env.reset(seed=201)[0], None
        for _ in range(9):
            action, state = policy.predict(seen, state)
        played.append(action)
    assert np.ptp(played, axis=0).max() < 0.01


def test_a_grasp_begins_once_the_hand_has_come_down():
    heights = np.r_[np.linspace(0.2, 0, 11), np.zeros(4), np.linspace(0.02, 0.2, 10)]
    path = np.c_[np.zeros((25, 2)), heights]
    assert [arrived(Grasp(start, 25, 0), path).start for start in (5, 10, 12)] == [10, 10, 12]
