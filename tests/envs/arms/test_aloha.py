import gymnasium as gym
import numpy as np
import pytest

from pidm_agents.data.published import load_published
from pidm_agents.data.published_arms import ALOHA_STARTS

pytest.importorskip("mujoco")
library = pytest.importorskip("gym_aloha.constants")
ARMS = [*range(6), *range(7, 13)]  # the joints but for the grippers
SETS = {"transfer-cube": "aloha_transfer_cube_human", "insertion": "aloha_insertion_human"}


def first_picture(env, **reset):
    try:
        return env.reset(**reset)[0]["top"]
    except gym.error.DependencyNotInstalled as error:
        pytest.skip(str(error))


def centre(picture, channel):
    """The mean (row, column) of the pixels that are clearly red (channel 0) or blue (channel 2)."""
    return np.argwhere(picture[..., channel].astype(int) - picture[..., 1] > 60).mean(0)


def test_the_start_and_the_grippers_units_are_the_librarys():
    observation, _ = gym.make("PIDM-Aloha-v0").reset(seed=0)
    *arm, finger = library.START_ARM_POSE[:7]
    assert np.allclose(observation["joints"], [*arm, library.normalize_puppet_gripper_position(finger)] * 2)


def test_an_object_is_placed_without_moving_the_other():
    env = gym.make("PIDM-Aloha-v0", task="insertion")
    drawn, _ = env.reset(seed=3)
    placed, _ = env.reset(seed=3, options={"peg": (0.3, 0.7)})
    assert np.allclose(placed["peg"], [0.3, 0.7, 0.05, 1, 0, 0, 0])
    assert np.array_equal(placed["socket"], drawn["socket"])


@pytest.mark.parametrize("place", [(11, 54), (0.1,), "left", (np.nan, 0.5), None])
def test_a_place_that_is_not_on_the_table_is_refused(place):
    with pytest.raises(ValueError, match=r"cube must be an \(x, y\) on the table"):
        gym.make("PIDM-Aloha-v0").reset(options={"cube": place})


def test_wild_targets_do_not_break_the_physics():
    env = gym.make("PIDM-Aloha-v0")
    env.reset(seed=0)
    env.action_space.seed(0)
    assert not any(env.step(env.action_space.sample())[2] for _ in range(100))


def test_diverged_physics_end_the_episode_where_it_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log
    env = gym.make("PIDM-Aloha-v0")
    start, _ = env.reset(seed=0)
    env.unwrapped._data.qvel[0] = 1e12
    observation, _, terminated, _, info = env.step(start["joints"])
    assert terminated and not info["success"] and np.array_equal(observation["cube"], start["cube"])
    env.reset(seed=0)
    assert not env.step(start["joints"])[2]


def test_poses_need_no_drawing(monkeypatch):
    monkeypatch.delattr("pidm_envs.arms.aloha.Renderer")
    env = gym.make("PIDM-Aloha-v0")
    env.reset(seed=0)
    assert set(env.step(env.action_space.sample())[0]) == {"joints", "cube"}


@pytest.mark.parametrize("task", SETS)
def test_the_demonstrator_goes_through_the_stages_to_success(task):
    env = gym.make("PIDM-Aloha-v0", task=task)
    expert = env.unwrapped.experts["expert"]()
    (observation, info), stages, terminated, truncated = env.reset(seed=0), [], False, False
    expert.reset(np.random.default_rng(0))
    while not (terminated or truncated):
        observation, stage, terminated, truncated, info = env.step(expert.act(observation, info))
        stages.append(stage)
    assert terminated and stages.index(1) < stages.index(2) < stages.index(4) == len(stages) - 51
    if task == "insertion":
        assert np.allclose(observation["peg"][:3] - observation["socket"][:3], [0.1, 0, 0], atol=0.01)
    else:
        assert observation["cube"][2] > 0.15 and observation["joints"][6] < observation["joints"][13]


@pytest.mark.parametrize("task", SETS)
def test_the_persons_episode_is_what_the_environment_observes(data_dir, task):
    pytest.importorskip("av")
    demos = load_published(SETS[task], image_size=240)
    recorded, actions = demos[0].observations, demos[0].actions
    with gym.make("PIDM-Aloha-v0", task=task, sees="camera", image_size=240) as env:
        assert demos.task == env.unwrapped.task and all(map(env.action_space.contains, actions))
        assert env.observation_space.contains({key: values[0] for key, values in recorded.items()})
        drawn = first_picture(env, options=ALOHA_STARTS[task])
    assert np.abs(drawn.astype(int) - recorded["top"][0]).mean() < 2
    for channel in [0, 2][: len(ALOHA_STARTS[task])]:
        assert np.allclose(centre(drawn, channel), centre(recorded["top"][0], channel), atol=0.6)


def test_the_replayed_handover_follows_the_recorded_joints(data_dir):
    pytest.importorskip("av")
    (replayed,) = load_published(SETS["transfer-cube"], sees="poses")
    (recorded,) = load_published(SETS["transfer-cube"], observations="observation.state").observations
    assert np.abs(replayed.observations["joints"][:-1] - recorded)[:, ARMS].max() < 0.03
    assert replayed.rewards[-20:].max() == 4 and replayed.observations["cube"][-1, 2] > 0.2
    assert load_published(SETS["transfer-cube"], sees="poses", flatten=True).observations[0].shape == (
        401,
        21,
    )


def test_a_replay_that_fails_is_no_demonstration(data_dir, monkeypatch):
    pytest.importorskip("pyarrow")
    monkeypatch.setitem(ALOHA_STARTS, "transfer-cube", {"cube": (0.0, 0.8)})
    with pytest.raises(ValueError, match="fail when they are replayed"):
        load_published(SETS["transfer-cube"], sees="poses")
