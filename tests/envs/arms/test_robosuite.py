import importlib.util
import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from pidm_agents.data.fetch import fetch
from pidm_agents.data.published import DataNotFoundError, load_published
from pidm_envs.extras import MissingExtraError

if importlib.util.find_spec("robosuite") is None:  # importing it would choose an OpenGL backend
    pytest.skip("robosuite is not installed", allow_module_level=True)
ARM = {"joints", "gripper", "hand"}
HUMAN = "robosuite_lift_human"


def demonstrate(env, seed, steps=700):
    expert, record = env.unwrapped.experts["expert"](), [env.reset(seed=seed)]
    expert.reset(np.random.default_rng(seed))
    while len(record) <= steps:
        observation, _, terminated, _, info = env.step(expert.act(*record[-1]))
        record.append((observation, info))
        if terminated:
            break
    return record


@pytest.mark.parametrize(
    ("task", "done"),
    [
        ("Lift", lambda seen: seen["cube"][2] > 0.84),
        (
            "Stack",
            lambda seen: np.allclose((seen["red_cube"] - seen["green_cube"])[:3], [0, 0, 0.045], atol=0.01),
        ),
        ("Can", lambda seen: seen["can"][0] > 0.1 and seen["can"][1] > 0.28),
        ("Door", lambda seen: seen["handle"][1] > -0.2),
        ("NutAssembly", lambda seen: np.allclose(seen["round_nut"][:3], [0.23, -0.1, 0.83], atol=0.02)),
    ],
)
def test_the_demonstrator_succeeds_and_leaves_nothing_to_the_next_episode(task, done):
    env = gym.make("PIDM-Robosuite-v0", task=task)
    record = demonstrate(env, seed=1)
    (first, before), (last, after) = record[0], record[-1]
    assert after["success"] and done(last) and not (before["success"] or done(first))
    assert data_equivalence(demonstrate(env, seed=1, steps=5), record[:6])


def test_the_camera_shows_the_nut_in_place_of_its_pose():
    with gym.make("PIDM-Robosuite-v0", task="Square", sees="camera", image_size=64) as env:
        try:
            (first, info), (second, _) = env.reset(seed=0), env.reset(seed=1)
        except gym.error.DependencyNotInstalled as error:
            pytest.skip(str(error))
    assert set(first) == ARM | {"agentview"} and set(info["privileged"]) == ARM | {"square_nut"}
    assert first["agentview"].shape == (64, 64, 3) and not np.array_equal(
        first["agentview"], second["agentview"]
    )


def test_it_leaves_the_process_as_it_was():
    program = """if True:
        import os, gymnasium, numpy, pidm_envs
        numpy.random.seed(5)
        gymnasium.make("PIDM-Robosuite-v0").reset(seed=0)
        assert numpy.random.random() == numpy.random.RandomState(5).random()
        assert not {"MUJOCO_GL", "PYOPENGL_PLATFORM"} & os.environ.keys()
    """
    variables = {k: v for k, v in os.environ.items() if k not in ("MUJOCO_GL", "PYOPENGL_PLATFORM")}
    run = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True, text=True)
    assert run.returncode == 0 and not run.stdout and "macro" not in run.stderr, run.stderr


def test_another_version_of_the_library_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "robosuite", type(sys)("robosuite"))
    sys.modules["robosuite"].__version__ = "1.5.1"
    with pytest.raises(MissingExtraError, match=r"not 1\.5\.1.*robosuite==1\.4\.1"):
        gym.make("PIDM-Robosuite-v0")


def test_the_persons_actions_lift_the_cube_as_recorded():
    demos, env = load_published(HUMAN), gym.make("PIDM-Robosuite-v0").unwrapped
    assert [len(episode) for episode in demos] == [482, 510, 392] and demos.task == env.task
    recorded, actions = demos[2].observations, demos[2].actions
    assert env.observation_space.contains({key: values[0] for key, values in recorded.items()})
    env.reset(seed=0)
    fingers = recorded["gripper"][0] / 2 * [1, -1]
    env.observe_state(
        np.concatenate([[0], recorded["joints"][0], fingers, recorded["cube"][0], np.zeros(15)])
    )
    steps = [env.step(action) for action in actions]
    hands = np.array([step[0]["hand"] for step in steps])
    assert np.abs(hands[:-1] - recorded["hand"][1:])[:, :3].max() < 0.01 and steps[-1][4]["success"]


def test_the_persons_episodes_are_not_downloaded(monkeypatch):
    assert fetch(HUMAN).name == "demo.hdf5"
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(DataNotFoundError, match=r"--no-deps robosuite==1\.4\.1"):
        load_published(HUMAN)
