import pickle

import gymnasium as gym
import numpy as np
import pytest

from pidm_agents import collect
from pidm_envs.arms.disturbances import SmoothNoise
from pidm_envs.arms.meta_world import MOVE_AT

metaworld = pytest.importorskip("metaworld")
STILL = np.zeros(4)


def make(task="pick-place-v3", **options):
    return gym.make("PIDM-MetaWorld-v0", task=task, **options)


def play(env, actions, seed=0):
    first, _ = env.reset(seed=seed)
    steps = [env.step(action) for action in actions]
    return np.array([first, *(step[0] for step in steps)]), steps


# Between them: a rotation matrix, contact forces, two objects, and a goal that drifts between resets.
@pytest.mark.parametrize("task", ["pick-place-v3", "stick-pull-v3", "basketball-v3", "door-open-v3"])
def test_an_episode_is_what_the_public_interface_gives(task):
    env = make(task)
    episode = collect(env, episodes=2)[1]
    kind = metaworld.ALL_V3_ENVIRONMENTS[task]
    placement = {"rand_vec": env.unwrapped._simulator._last_rand_vec, "partially_observable": False}
    public = kind()
    public.set_task(metaworld.Task(task, pickle.dumps({"env_cls": kind, **placement})))
    observations, steps = play(public, episode.actions.astype(float))
    np.testing.assert_allclose(episode.observations, observations, atol=1e-6)
    np.testing.assert_allclose(episode.rewards, [step[1] for step in steps], atol=1e-5)
    assert [step[4]["success"] for step in steps].index(1) == len(episode) - 11 and episode.terminated
    assert episode.observations[:, 36:].any(1).all()


def test_the_shortcut_for_contacts_agrees_with_the_library():
    env, touching = make(), set()
    simulator, script = env.unwrapped._simulator, env.unwrapped.experts["expert"]()
    observation, info = env.reset(seed=0)
    for _ in range(50):
        observation, *_, info = env.step(script.act(observation, info))
        expected = metaworld.SawyerXYZEnv.touching_object(simulator, simulator._get_id_main_object())
        assert simulator.touching_main_object == expected
        touching.add(bool(expected))
    assert touching == {False, True}


def test_copies_do_not_disturb_each_other():
    one, other = make("door-open-v3"), make("door-open-v3")
    alone, _ = play(one, [STILL] * 2)
    one.reset(seed=0)
    assert not np.allclose(other.reset(seed=1)[0][4:7], alone[0, 4:7])
    np.testing.assert_array_equal(one.step(STILL)[0], alone[1])


def test_a_failure_is_cut_off_at_250_steps():
    _, steps = play(make("button-press-v3"), [STILL] * 250)
    assert [step[2] or step[3] for step in steps] == [False] * 249 + [True]
    assert steps[-1][4]["score"] == 0


def test_the_noise_has_its_size_and_correlation():
    noise = SmoothNoise(0.3, 3, np.random.default_rng(0))
    values = np.array([noise.draw() for _ in range(10_000)])
    assert values.std() == pytest.approx(0.3, abs=0.02)
    assert np.corrcoef(values[1:].ravel(), values[:-1].ravel())[0, 1] == pytest.approx(0.9, abs=0.01)


def test_noise_moves_the_hand_and_keeps_the_start():
    noisy = make(action_noise=0.3)
    clean, first, again = (play(env, [STILL] * 30)[0] for env in (make(), noisy, noisy))
    np.testing.assert_array_equal(first, again)
    np.testing.assert_array_equal(first[0], clean[0])
    assert np.abs(first - clean)[:, :3].max() > 0.01


@pytest.mark.parametrize("task", ["pick-place-v3", "sweep-into-v3"])
def test_the_object_is_moved_once_and_rests_there(task):
    env = make(task, move_object=0.05)
    for seed in range(3):
        clean, (moved, steps) = play(make(task), [STILL] * 30, seed)[0], play(env, [STILL] * 30, seed)
        distance = np.linalg.norm((moved - clean)[:, 4:7], axis=1)
        np.testing.assert_allclose(distance, 0.05 * (np.arange(31) > MOVE_AT), atol=0.005)
        assert [step[4]["object_moved"] for step in steps].index(True) == MOVE_AT


def test_an_object_with_no_room_stays():
    observations, steps = play(make("disassemble-v3", move_object=0.05), [STILL] * 10)
    assert not steps[-1][4]["object_moved"] and np.ptp(observations[:, 4:6], axis=0).max() < 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "pick-place"}, "no task 'pick-place'; try pick-place-v3"),
        ({"task": "door-open-v3", "move_object": 0.05}, "door-open-v3 has no loose object"),
        ({"action_noise": -1}, "action_noise must be a number from 0"),
        ({"camera": "ceiling"}, "camera must be .*'corner'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        make(**options)


def test_two_environments_draw_in_turn():
    one, other = (make(task, render_mode="rgb_array", image_size=48) for task in ("push-v3", "door-open-v3"))
    with one, other:
        one.reset(seed=0), other.reset(seed=0)
        try:
            first = one.render()
        except gym.error.DependencyNotInstalled as error:
            pytest.skip(str(error))
        assert first.shape == (48, 48, 3) and not np.array_equal(first, other.render())
        np.testing.assert_array_equal(one.render(), first)
