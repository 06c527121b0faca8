import copy
import gc
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

import pidm_envs  # noqa: F401

pybullet = pytest.importorskip("pybullet")

CHEETAH, ANT = "PIDM-ContextualCheetah-v0", "PIDM-ContextualAnt-v0"
STOCK = {CHEETAH: "HalfCheetahBulletEnv-v0", ANT: "AntBulletEnv-v0"}
both = pytest.mark.parametrize("env_id", [CHEETAH, ANT])


def random_actions(env, steps, size=1.0):
    shape = (steps, *env.action_space.shape)
    return np.random.default_rng(0).uniform(-size, size, shape).astype(np.float32)


def observe(env, actions, **reset):
    return np.array([env.reset(**reset)[0], *(env.step(action)[0] for action in actions)])


def open_worlds():
    return sum(pybullet.isConnected(client) for client in range(1024))


@pytest.mark.parametrize(
    ("env_id", "options", "cost", "steps"),
    [
        (CHEETAH, {}, 0.05, 1000),
        (ANT, {}, 0.5, 1000),
        (ANT, {"velocity": "x", "control_cost": 0.05}, 0.05, 50),
    ],
)
def test_it_follows_the_stock_robot_and_rewards_its_torsos_velocity(env_id, options, cost, steps):
    pytest.importorskip("pybullet_envs_gymnasium")
    with gym.make(env_id, **options) as env, gym.make(STOCK[env_id]).unwrapped as stock:
        stock.reset(seed=0)  # Its first reset leaves the floor out of the heading.
        observation, info = env.reset(seed=5)
        np.testing.assert_allclose(observation[:-1], stock.reset(seed=5)[0], atol=1e-6)
        target = info["privileged"]
        for step, action in enumerate(random_actions(env, steps, size=1.2), start=1):
            before = stock.robot.body_real_xyz
            expected, _, stock_ended, _, _ = stock.step(action)
            observation, reward, terminated, truncated, info = env.step(action)
            assert np.abs(observation[:-1] - expected).max() < 1e-6, step
            assert (terminated, truncated) == (stock_ended, step == 1000)

            vx, vy, _ = (stock.robot.body_real_xyz - before) / stock.scene.dt
            velocity = np.hypot(vx, vy) if env_id == ANT and not options else vx
            effort = np.square(action.clip(-1, 1), dtype=float).sum()
            assert (info["velocity"], info["privileged"]) == (pytest.approx(velocity), target)
            assert reward == pytest.approx(1 - abs(velocity - target) - cost * effort)
            assert info["stumbled"] == (env_id == CHEETAH and stock.robot.feet_contact[[1, 2, 4, 5]].any())


def test_the_cheetah_learns_only_whether_it_is_too_fast():
    with gym.make(CHEETAH) as env:
        actions = random_actions(env, 100)
        slow, fast = (observe(env, actions, seed=0, options={"context": target}) for target in (0.1, 3))
        env.reset(seed=0)
        velocities = np.array([env.step(action)[4]["velocity"] for action in actions])
    np.testing.assert_array_equal(slow[:, :-1], fast[:, :-1])
    assert slow[:, -1].tolist() == [-1, *np.where(velocities > 0.1, 1, -1)]
    assert set(slow[:, -1]) == {-1, 1}
    assert set(fast[:, -1]) == {-1}


def test_the_ant_learns_nothing_of_its_target_until_after_step_200():
    with gym.make(ANT) as env:
        actions = random_actions(env, 202, size=0.2)
        slow, fast = (observe(env, actions, seed=0, options={"context": target}) for target in (0.25, 1.5))
    np.testing.assert_array_equal(slow[:, :-1], fast[:, :-1])
    assert slow[:, -1].tolist() == [-1] + [0] * 200 + [0.25] * 2
    assert fast[:, -1].tolist() == [-1] + [0] * 200 + [1.5] * 2


@both
def test_show_context_appends_the_target_and_changes_nothing_else(env_id):
    with gym.make(env_id) as hidden, gym.make(env_id, show_context=True) as shown:
        actions = random_actions(hidden, 5)
        plain, longer = (observe(env, actions, seed=2, options={"context": 1.25}) for env in (hidden, shown))
        assert longer[-1] in shown.observation_space
        assert hidden.unwrapped.task == shown.unwrapped.task
    np.testing.assert_array_equal(longer[:, :-1], plain)
    assert set(longer[:, -1]) == {1.25}


@pytest.mark.parametrize(("env_id", "most"), [(CHEETAH, 3.0), (ANT, 1.5)])
def test_targets_are_uniform_over_the_papers_range(env_id, most):
    with gym.make(env_id) as env:
        targets = np.sort([env.reset(seed=seed)[1]["privileged"] for seed in range(200)])
    assert np.abs(targets / most - np.linspace(0, 1, 200)).max() < 0.12


@pytest.mark.parametrize(("env_id", "force", "ends"), [(ANT, 0, True), (CHEETAH, 1, False)])
def test_a_fall_ends_the_ants_episode_but_not_the_cheetahs(env_id, force, ends):
    with gym.make(env_id).unwrapped as env:
        env.reset(seed=0)
        kicks = force * np.sign(random_actions(env, 200)).repeat(15, axis=0)
        steps = (env.step(action) for action in kicks)
        _, _, terminated, _, info = next(step for step in steps if step[2] or step[4]["fallen"])
    assert (terminated, info["fallen"]) == (ends, True)


@both
def test_a_seed_replays_in_a_new_a_used_a_reopened_and_a_copied_environment(env_id):
    with gym.make(env_id) as env:
        actions = random_actions(env, 80)
        first = observe(env, actions, seed=3)
        assert not np.array_equal(observe(env, actions, seed=4), first)
        np.testing.assert_array_equal(observe(env, actions, seed=3), first)
        with copy.deepcopy(env.unwrapped) as twin:
            np.testing.assert_array_equal(observe(twin, actions, seed=3), first)
        env.close()
        np.testing.assert_array_equal(observe(env, actions, seed=3), first)


def test_many_live_in_one_process_and_closing_or_dropping_frees_each():
    gc.collect()
    before = open_worlds()
    envs = [gym.make(env_id) for env_id in [CHEETAH, ANT] * 3]
    assert open_worlds() == before + 6
    alone = [observe(env, random_actions(env, 10), seed=0)[-1] for env in envs[:2]] * 3
    for env in envs:
        env.reset(seed=0)
    for t in range(10):
        together = [env.step(random_actions(env, 10)[t])[0] for env in envs]
    np.testing.assert_equal(together, alone)

    for env in envs[1:]:
        env.close()
    assert open_worlds() == before + 1
    del envs[0]
    gc.collect()
    assert open_worlds() == before


def test_a_closed_environment_cannot_touch_the_world_that_took_its_number():
    old = gym.make(CHEETAH)
    old.reset(seed=0)
    old.close()
    with gym.make(CHEETAH) as new:
        new.reset(seed=0)
        with pytest.raises(gym.error.ResetNeeded):
            old.step(np.zeros(6))
        old.close()
        assert new.step(np.zeros(6))[0] in new.observation_space


@both
def test_frames_show_the_robot_move_and_not_its_target(env_id):
    def frames(target):
        env.reset(seed=0, options={"context": target})
        first = env.render()
        for action in random_actions(env, 20):
            env.step(action)
        return first, env.render()

    with gym.make(env_id, render_mode="rgb_array") as env:
        start, later = frames(0.0)
        np.testing.assert_array_equal(frames(1.5)[1], later)
    assert (start.shape, start.dtype) == ((240, 320, 3), np.uint8)
    assert (start != later).any(axis=2).mean() > 0.01


def test_human_mode_shows_every_step_in_a_window(monkeypatch):
    pygame = pytest.importorskip("pygame")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with gym.make(ANT, render_mode="human") as env, gym.make(ANT, render_mode="rgb_array") as drawn:
        for each in (env, drawn):
            observe(each, np.ones((2, 8), dtype=np.float32), seed=0)
        shown = pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1)
        np.testing.assert_array_equal(shown, drawn.render())
    assert not pygame.display.get_init()


def test_the_ants_options_make_another_task():
    options = [{}, {"velocity": "planar", "control_cost": 0.5}, {"velocity": "x", "control_cost": 0.05}]
    assert [gym.make(ANT, **each).unwrapped.task for each in options] == ["ant", "ant", "ant-x-0.05"]


@pytest.mark.parametrize("options", [{"velocity": "y"}, {"control_cost": -1}, {"show_context": "false"}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        gym.make(ANT, **options)


def test_bad_targets_and_actions_are_refused_and_leave_the_episode_alone():
    with gym.make(ANT).unwrapped as env:
        expected = observe(env, np.zeros((1, 8)), seed=0)[-1]
        env.reset(seed=0)
        for target in (-0.1, 2, float("nan"), "1"):
            with pytest.raises(ValueError, match=r"context must be a number from 0 to 1\.5"):
                env.reset(options={"context": target})
        with pytest.raises(ValueError, match="unknown reset option 'target'"):
            env.reset(options={"target": 1})
        for action in (np.zeros(6), np.zeros((1, 8)), np.full(8, np.nan)):
            with pytest.raises(ValueError, match="action must"):
                env.step(action)
        np.testing.assert_array_equal(env.step([0] * 8)[0], expected)


def test_pybullet_is_imported_only_when_needed_and_prints_nothing():
    script = f"""
import sys, gymnasium, pidm_envs
assert "pybullet" not in sys.modules
for name in {[CHEETAH, ANT]}:
    env = gymnasium.make(name, render_mode="rgb_array")
    env.reset(), env.step(env.action_space.sample()), env.render(), env.close()
assert "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == b""


def test_without_pybullet_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pybullet", None)
    with pytest.raises(ImportError, match=r"\[bullet\]"):
        gym.make(CHEETAH)


def test_unreliable_hints_are_flipped_at_their_rate_and_the_truth_is_kept_for_the_expert():
    env, plain = gym.make(CHEETAH, hint_error=0.3), gym.make(CHEETAH)
    actions, flipped = random_actions(env, 400), []
    env.reset(seed=1)
    for action, truth in zip(actions, observe(plain, actions, seed=1)[1:], strict=True):
        seen, *_, info = env.step(action)
        np.testing.assert_array_equal([seen[:26], info["noiseless_observation"][:26]], [truth[:26]] * 2)
        assert abs(seen[26]) == 1 and info["noiseless_observation"][26] == truth[26]
        flipped.append(seen[26] != truth[26])
    assert np.mean(flipped) == pytest.approx(0.3, abs=0.07)
    with pytest.raises(ValueError, match="hint_error"):
        gym.make(CHEETAH, hint_error=1.5)
