"""The design "servo", on stand-in robots."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from robots import FETCH, as_demos, drive, fetching, legs, served, servo, taught, unlearned, visits
from toys import to_origin

from pidm_agents import PIDM, collect, export_onnx, load_agent, load_demos, load_onnx, load_published
from pidm_agents.analysis.faults import check_demos


@pytest.fixture(scope="module")
def fetcher():
    return taught(fetching(np.random.default_rng(0)))


@pytest.mark.parametrize(("share", "delay"), [(0.1, 0), (0.1, 3), (0.3, 1), (0.6, 3)])
def test_it_gets_through_a_pause_and_back_along_its_path_on_other_servos(fetcher, share, delay):
    path, _ = drive(fetcher, [0.1, -0.1, 0], servo(share), 320, delay)
    assert fetcher.settings.design == "servo"
    assert visits(path, FETCH[1:], 0.2)
    assert np.abs(path[-1] - FETCH[-1]).max() < 0.05


def test_units_and_the_order_of_columns_do_not_matter(rng):
    scale, zero, order = np.array([57.3, 1000, 0.04]), np.array([180, -3000, 0]), [2, 0, 1]
    episodes = [((poses * scale + zero)[:, order], 1 - 2 * targets) for poses, targets in fetching(rng)]

    def plain(seen):
        return (seen[..., np.argsort(order)] - zero) / scale

    def move(step, seen, action):
        return (servo(0.2)(step, plain(seen), (1 - action) / 2) * scale + zero)[order]

    path, _ = drive(taught(episodes), (np.array([0.1, -0.1, 0]) * scale + zero)[order], move, 250)
    assert visits(plain(path), FETCH[1:], 0.12)


def test_it_eases_onto_the_course_from_a_distant_start(fetcher):
    start = np.array([-0.4, -0.5, 0.3])
    path, sent = drive(fetcher, start, servo(0.6), 250)
    assert np.abs(np.diff(sent, axis=0, prepend=[start])).max() < 0.07  # the operator's largest is 0.04
    assert visits(path, FETCH, 0.15)


def test_targets_that_came_in_steps_do_not_shake_a_quicker_servo(rng):
    episodes = [(poses, targets[::3].repeat(3, axis=0)) for poses, targets in fetching(rng)]
    episodes = [(served(targets, poses[0], 0.15), targets) for poses, targets in episodes]
    path, _ = drive(taught(episodes), FETCH[0], servo(0.6), 200)
    assert np.diff(path, 3, axis=0).std() < np.diff(episodes[0][0], 3, axis=0).std()
    assert visits(path, FETCH, 0.1)


@pytest.mark.parametrize("joints", [slice(None), [7, 8, 9, 10, 4, 24]])
def test_it_moves_as_the_person_did_on_a_real_robot(data_dir, joints):
    log = [(e.observations[:, joints], e.actions[:, joints]) for e in load_published("g1")[30:38]]
    agent = taught(log[:5])
    for (poses, _), (share, delay) in zip(log[5:], [(0.1, 3), (0.3, 0), (0.6, 2)], strict=True):
        path, _ = drive(agent, poses[0], servo(share), len(poses), delay)
        assert 0.7 < np.linalg.norm(np.ptp(path, axis=0)) / np.linalg.norm(np.ptp(poses, axis=0)) < 1.4
        assert np.diff(path, 3, axis=0).std() < 2 * np.diff(poses, 3, axis=0).std()


def test_it_goes_on_from_a_pose_in_the_middle_of_the_task(fetcher):
    path, _ = drive(fetcher, [0.7, 0.42, 1], servo(0.4), 150)
    assert path[:, 0].max() < 0.75
    assert visits(path, FETCH[3:], 0.1)


def test_it_waits_for_an_arm_that_is_held(fetcher):
    def held(step, pose, target):
        return pose if 20 <= step < 320 else servo(0.4)(step, pose, target)

    path, sent = drive(fetcher, FETCH[0], held, 560)
    assert sent[:320, 2].max() < 0.1  # it does not grip the air
    assert visits(path[320:], FETCH[1:], 0.1)


def test_a_push_neither_jolts_the_targets_nor_skips_a_part(fetcher):
    def pushed(step, pose, target):
        return servo(0.2)(step, pose, target) + (step == 20) * np.array([-0.8, 0.6, 0])

    path, sent = drive(fetcher, FETCH[0], pushed, 260)
    assert visits(path[22:], FETCH[1:], 0.12)
    assert np.abs(np.diff(sent, axis=0)).max() < 0.06


def test_it_goes_on_from_where_a_person_has_taken_the_arm(fetcher):
    def taken(step, pose, target):
        return (0.5, 0.3, 1) if 20 <= step < 50 else servo(0.4)(step, pose, target)

    path, _ = drive(fetcher, FETCH[0], taken, 200)
    assert path[50:, 0].max() < 0.6
    assert visits(path[50:], FETCH[3:], 0.1)


@pytest.mark.parametrize("delay", [0, 3])
def test_velocities_get_through_pauses_and_crossings(rng, delay):
    turn = np.linspace(0, 2 * np.pi, 120)
    eight = np.c_[np.sin(turn), np.sin(2 * turn) / 2]
    corners = [(1, 0), (0, 0), (-0.7, 0.5), (-1, 0), (-0.7, -0.5), (0, 0)]
    for paths, places in [([eight] * 3, corners), ([poses for poses, _ in fetching(rng)], FETCH[1:])]:
        episodes = [(path, 20 * np.diff(path, axis=0)) for path in paths]
        agent, start = taught(episodes), paths[0][0] + 0.05

        def slipping(step, pose, velocity):
            return pose + 0.8 * velocity / 20 + rng.normal(0, 0.003, len(pose))

        path, _ = drive(agent, start, slipping, 300, delay)
        assert visits(path, places, 0.15)
        assert np.abs(path[-1] - places[-1]).max() < 0.06


@pytest.mark.parametrize(("period", "lowest"), [(4096, 0), (360, -180)])
def test_targets_that_wrap(rng, period, lowest):
    def wrapped(values):
        return (values - lowest) % period + lowest

    episodes = []
    for start in (0.8, 0.85, 0.9):
        targets = lowest + period * legs(((start, 0.3), 0), ((1.2, 0.6), 60), ((1.2, 0.6), 20))
        episodes.append((wrapped(served(targets, targets[0])), wrapped(targets)))

    def move(step, pose, target):
        return wrapped(pose + 0.3 * ((target - pose + period / 2) % period - period / 2))

    for start in (0.82, 1.01):
        path, sent = drive(taught(episodes), wrapped(lowest + period * np.array([start, 0.3])), move, 120)
        assert np.abs((path[-1] - lowest) / period - (0.2, 0.6)).max() < 0.01
        assert (abs(np.diff(np.unwrap(sent[:, 0], period=period))) < 0.02 * period).all()
        assert lowest <= sent.min() <= sent.max() < lowest + period


def signalled(rng):
    """The operator waits for one of two lamps, and then goes to its side."""
    episodes = []
    for side in (0, 1, 0, 1):
        wait, end = int(rng.integers(10, 30)), (1, 2 * side - 1)
        targets = legs(((0, 0), 0), ((1, 0), 20), ((1, 0), wait + 3), (end, 20), (end, 10))
        lamps = (np.arange(len(targets) + 1) >= 20 + wait)[:, None] * np.eye(2)[side]
        episodes.append((np.c_[lamps, served(targets, (0, 0))], targets))
    return episodes


@pytest.mark.parametrize("side", [0, 1])
def test_it_waits_for_a_cue_and_changes_course_without_a_jolt(rng, side):
    def move(step, seen, target):
        return np.r_[(step >= 100) * np.eye(2)[side], servo(0.3)(step, seen[2:], target)]

    path, sent = drive(taught(signalled(rng)), np.zeros(4), move, 150)
    assert np.abs(path[100, 2:] - (1, 0)).max() < 0.02
    assert np.abs(path[-1, 2:] - (1, 2 * side - 1)).max() < 0.02
    assert np.abs(np.diff(sent, axis=0)).max() < 0.06


def over(place):
    return np.array([place[0] + place[1], place[0] - 0.5 * place[1], 1 - place[1], 0.5])


def placed(rng, count=6):
    """Four joints reach to where a thing lies, and return. The log also has speeds and a noisy voltage."""
    episodes = []
    for place in rng.uniform(0.5, 1, (count, 2)):
        there, slow = over(place), int(rng.integers(20, 35))
        targets = legs((np.zeros(4), 0), (there, slow), (there, 15), (np.zeros(4), 25))
        poses = served(targets, np.zeros(4))
        speeds, volts = np.diff(poses, axis=0, prepend=poses[:1]), rng.normal(24, 0.1, (len(poses), 1))
        episodes.append((np.c_[poses, speeds, volts, np.tile(place, (len(poses), 1))], targets))
    return episodes


def test_it_reaches_to_a_place_that_no_demonstration_had(rng):
    agent = taught(placed(rng))
    for place in [(0.45, 0.95), (0.75, 0.75), (1.05, 0.55)]:

        def move(step, seen, target):
            return np.r_[seen[:4] + 0.4 * (target - seen[:4]), 0.4 * (target - seen[:4]), seen[8:]]

        path, _ = drive(agent, np.r_[np.zeros(8), 24, place], move, 120)
        assert visits(path[:, :4], [over(place), np.zeros(4)], 0.04)


def test_a_two_valued_action_keeps_to_its_values(rng):
    episodes = [(poses, np.c_[targets[:, :2], targets[:, 2] > 0.5]) for poses, targets in fetching(rng)]
    episodes = [(served(targets, poses[0]), targets) for poses, targets in episodes]
    path, sent = drive(taught(episodes), [0.2, 0, 0.2], servo(0.15), 300)
    assert set(sent[:, 2]) == {0, 1}
    assert visits(path, FETCH[1:], 0.2)


def test_a_correction_leads_back_into_the_task(rng):
    aside = np.array([0.2, -1.2, 0])
    targets = legs((aside, 0), ((1, -0.8, 0), 15), ((0.9, 0.5, 0), 25))  # round an obstacle
    agent = taught([*fetching(rng), *[(served(targets, aside), targets)] * 6])
    path, sent = drive(agent, aside, servo(0.4), 260)
    assert visits(path, [(1, -0.8, 0), *FETCH[1:]], 0.15)
    assert np.abs(np.diff(sent, axis=0)).max() < 2 * np.abs(np.diff(targets, axis=0)).max()
    assert visits(drive(agent, FETCH[0], servo(0.4), 220)[0], FETCH, 0.1)


def test_a_demonstrator_who_reacts_to_other_columns_gets_another_design(rng):
    episodes = []
    for _ in range(3):
        leader = served(rng.normal(0, 3, (200, 4)), np.zeros(4), 0.02)
        episodes.append((np.c_[served(leader[:-1], np.zeros(4)), leader], leader[:-1]))
    assert unlearned(episodes).settings.design != "servo"


def test_velocities_without_pauses_or_crossings_keep_their_design(rng):
    path = legs(((0, 0), 0), ((1, 0), 30), ((1, 1), 30)) + rng.normal(0, 0.002, (60, 2))
    assert unlearned([(path, np.diff(path, axis=0))]).settings.design == "displacement"


def test_the_design_is_refused_with_the_cause(rng):
    with pytest.raises(ValueError, match="targets or the velocities of observed joints"):
        unlearned([(rng.normal(size=(50, 3)), rng.normal(size=(49, 2)))], design="servo")
    with pytest.raises(ValueError, match="history=3 does not go with the design 'servo'"):
        PIDM.configure(predictor="course", history=3)
    assert unlearned(fetching(rng), history=3).settings.design != "servo"


def test_its_future_and_its_inverse_model_agree(fetcher):
    fetcher = taught([(e.observations, e.actions) for e in fetcher.demos], max_change=9)
    pose = np.float32([0.5, 0.3, 0])
    future = fetcher.predict_future(pose)
    assert 0.02 < future[0] - pose[0] < 0.06
    assert fetcher.inverse_action(pose, future) == pytest.approx(fetcher.predict(pose)[0], abs=1e-5)
    further = fetcher.inverse_action(pose, future + 0.1) - fetcher.predict(pose)[0]
    assert further == pytest.approx(0.1, abs=1e-4)


@pytest.mark.parametrize("log", [fetching, signalled, placed])
def test_it_is_saved_batched_and_exported(log, rng, tmp_path):
    episodes = log(rng)
    agent, steps = taught(episodes), min(len(poses) for poses, _ in episodes)
    batches = np.float32([poses[:steps] for poses, _ in episodes[:3]]).swapaxes(0, 1) * 0.97
    batches = np.where(np.isin(batches, np.float32(0.97)), 1, batches)

    def actions(policy, observations):
        state = None
        for observation in observations:
            action, state = policy.predict(observation, state)
            yield action

    expected = np.array([list(actions(agent, batches[:, i])) for i in range(3)]).swapaxes(0, 1)
    agent.save(tmp_path / "a.pidm")
    assert list(actions(load_agent(tmp_path / "a.pidm"), batches)) == pytest.approx(expected, abs=1e-4)
    pytest.importorskip("onnxruntime")
    export_onnx(agent, tmp_path / "a.onnx")
    assert list(actions(load_onnx(tmp_path / "a.onnx"), batches)) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_a_torque_that_goes_with_a_speed_is_no_target(seed):
    def pump(seen):
        cosine, sine, speed = seen
        energy = (15 * (1 - cosine) - speed**2 / 2) * np.copysign(0.5, speed)
        return np.clip([-10 * sine - 2 * speed if cosine > 0.85 else energy], -2, 2)

    assert PIDM("Pendulum-v1", collect("Pendulum-v1", pump, 1, seed)).settings.design != "servo"


@pytest.mark.parametrize("momentum", [False, True])
@pytest.mark.parametrize("episodes", [1, 3])
def test_a_reaction_to_the_state_is_no_target(momentum, episodes):
    env = gym.make("Cursor-v0", momentum=momentum)
    assert "servo" not in {
        PIDM(env, collect(env, to_origin, episodes, seed)).settings.design for seed in range(8)
    }


def test_the_check_names_the_joints(rng):
    checkup = check_demos(as_demos([(poses[:, ::-1], targets) for poses, targets in fetching(rng)]))
    assert "actions [0, 1, 2] are the targets of columns [2, 1, 0]" in str(checkup.landmarks)
    assert checkup.policy.design == "servo"


def test_a_version_2_checkpoint_sends_about_the_targets_that_it_did():
    stored = Path(__file__).parents[1] / "fixtures/version2/servo"
    path, sent = drive(load_agent(stored.with_suffix(".pidm")), [0.1, -0.1, 0], servo(0.3), 200)
    expected = np.array(json.loads(stored.with_suffix(".json").read_text()))
    assert sent[::10] == pytest.approx(expected, abs=0.1)
    assert visits(path, FETCH[1:], 0.1)


@pytest.mark.parametrize("task", ["halfcheetah", "ant", "hopper", "walker2d"])
def test_the_torques_of_a_gait_are_no_targets(data_dir, task):
    episode = load_demos(data_dir / f"public/cs285_{task}.npz")[0]
    assert unlearned([(episode.observations, episode.actions)]).settings.design != "servo"


def test_a_force_that_goes_with_the_motion_is_no_velocity():
    env = "MountainCarContinuous-v0"
    demos = collect(env, lambda seen: np.where(seen[1:] > 0, 1, -1).astype(np.float32), 2)
    assert PIDM(env, demos, points=[]).settings.design == "kernel"
