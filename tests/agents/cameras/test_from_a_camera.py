"""An arm learns from one video, with no position given."""

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import filmed
import gymnasium as gym
import numpy as np
import pytest
import torch
from filmed import only, put, roll
from guarded import exported
from scipy.spatial.transform import Rotation

from pidm_agents import BC, PIDM, CameraCalibration, Demonstrations, collect, export_onnx, load_agent
from pidm_agents.analysis.policy_summary import summarise_policy
from pidm_agents.cli.main import main
from pidm_agents.io.checkpoint import read_checkpoint
from pidm_envs.arms.so101.arm import GRIP_POINT, load_arm


def still(joints):
    return np.ptp(joints, axis=0).max() < 0.5


def first_sight(agent, seen):
    """The things' (x, y, z) in one observation."""
    rows = agent.predict_future(seen)[agent.policy.images.first :]
    return rows[:8].reshape(2, 4)[:, :3]


def errors(agent, env, seeds=range(4), change=lambda seen: seen):
    starts = [env.reset(seed=seed) for seed in seeds]
    truth = [[info["privileged"][name][:2] for name in ("cube", "goal")] for _, info in starts]
    return np.linalg.norm(
        [first_sight(agent, change(seen))[:, :2] for seen, _ in starts] - np.array(truth), axis=2
    )


def test_it_finds_the_camera_and_the_objects_and_does_the_task(agent, env):
    (camera,), detector = agent.policy.images.tracker.cameras, agent.policy.images.tracker.detector
    assert (agent.settings.encoder, agent.settings.design, camera.mount, camera.delay) == (
        "objects",
        "relative",
        0,
        0,
    )
    assert 2 * detector.radius.numpy() == pytest.approx([0.03, 0.08], abs=0.006)
    assert detector.period.tolist() == pytest.approx([np.pi / 2, 0])
    assert errors(agent, env).max() < 0.008
    rollout = roll(agent, env, 500)
    assert rollout.success and not any(rollout.reasons[1:])


def test_it_follows_an_object_that_is_moved_and_tries_again_for_one_that_is_snatched(agent, env):
    def meddle(step, seen):
        if step == 12:
            put(env, "cube", 0.2, -0.08), put(env, "goal", 0.22, 0.07)
        if not snatched and env.unwrapped._world.poses()["cube"][2] > 0.04:
            snatched.append(env.unwrapped._world.place("cube", np.array([0.27, -0.05, 0.015, 1, 0, 0, 0])))
        return seen

    snatched = []
    assert roll(agent, env, 501, 420, meddle).success and snatched


def test_a_far_look_alike_loses_to_the_object_even_if_that_is_partly_hidden(agent, env):
    def picture(x, y):
        seen = env.reset(seed=0)[0]
        put(env, "goal", 0.2, -0.08), put(env, "cube", x, y)
        return env.step(seen["joints"])[0]

    near, far, none = picture(0.22, 0.05), picture(0.3, -0.3)["fixed_camera"], picture(-2, 0)["fixed_camera"]
    cube, other = ((abs(it.astype(int) - none) > 30).any(axis=2) for it in (near["fixed_camera"], far))
    assert other.sum() > 30
    near["fixed_camera"][other] = far[other]
    chipped = cube & (cube.cumsum().reshape(cube.shape) < 0.25 * cube.sum())
    near["fixed_camera"][chipped] = none[chipped]
    assert first_sight(agent, near)[0, :2] == pytest.approx([0.22, 0.05], abs=0.015)


def test_an_object_that_has_been_delivered_may_be_taken_away(both):
    def remove(step, seen):
        poses = env.unwrapped._world.poses()
        if poses["blue_cube"][2] > 0.03:
            put(env, "red_cube", -2, 0)
        lifted.append(poses["red_cylinder"][2] > 0.03)
        return seen

    with filmed.make(task="sort") as env:
        agent, lifted = PIDM(env, collect(env, "expert", 1, 100, successes_only=True)).learn(), []
        assert not any(roll(agent, env, 500, 560, remove).reasons[1:]) and any(lifted)


def test_a_wrist_camera_is_enough_and_its_delay_is_found(both):
    def late(key, values):
        return values if key == "joints" else values[np.maximum(np.arange(len(values)) - 3, 0)]

    with filmed.make("wrist") as env:
        agent = PIDM(env, only(both, env.observation_space, late)).learn()
        (camera,), past = agent.policy.images.tracker.cameras, []
        assert (camera.mount, camera.delay) == (5, 3)
        assert np.degrees(agent.settings.robot.zeros) == pytest.approx([0] * 5, abs=0.7)  # this arm is exact

        def delay(step, seen):
            past.append(seen["wrist_camera"])
            return seen | {"wrist_camera": past[max(step - 3, 0)]}

        assert roll(agent, env, 500, before=delay).success


@pytest.mark.parametrize(
    ("place", "reason"), [((-0.9, 0), "object 1 is missing"), ((0.2, -0.48), "object 1 is out of reach")]
)
def test_it_holds_still_for_an_object_that_it_cannot_get(agent, env, place, reason):
    def remove(step, seen):
        if not step:
            put(env, "cube", *place)
            return env.step(seen["joints"])[0]
        return seen

    rollout = roll(agent, env, 500, 70, remove)
    assert rollout.reasons[0] == rollout.reasons[-1] == [reason] and still(rollout.joints[-15:])


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda now, then: then, "fixed_camera is frozen"),
        (lambda now, then: now[:, ::-1], "fixed_camera does not show the arm where it is"),
        (lambda now, then: now[..., ::-1], "fixed_camera does not show the arm where it is"),
        (lambda now, then: 0 * now, "fixed_camera does not show the arm where it is"),
    ],
    ids=["frozen", "mirrored", "BGR", "black"],
)
def test_it_holds_still_while_a_camera_is_wrong(agent, env, fault, reason):
    def spoil(step, seen):
        pictures.append(seen["fixed_camera"])
        return seen | {"fixed_camera": fault(pictures[-1], pictures[5])} if 5 < step < 45 else seen

    pictures = []
    rollout = roll(agent, env, 500, 56, spoil)
    assert reason in rollout.reasons[44] and still(rollout.joints[35:45])
    assert not rollout.reasons[-1] and not still(rollout.joints[-6:])


def test_one_doubtful_look_does_not_stop_it(agent, env):
    def dusty(step, seen):
        picture = seen["fixed_camera"].copy()
        picture[:, np.arange(224) % 16 < 8] = np.median(picture, axis=(0, 1))
        return seen | {"fixed_camera": picture} if step in steps else seen

    steps = [10, 11]
    assert not any(roll(agent, env, 500, 20, dusty).reasons)
    steps = range(10, 20)
    assert "fixed_camera does not show the arm where it is" in roll(agent, env, 500, 20, dusty).reasons[-1]


def test_it_mends_a_bump_and_does_not_mind_the_light(agent, env):
    def bumped(seen):
        picture = np.roll(seen["fixed_camera"], (7, -9), (0, 1)) * np.array([0.8, 0.7, 0.6])
        return seen | {"fixed_camera": picture.astype(np.uint8)}

    assert errors(agent, env, change=bumped).max() < 0.011  # the bump is of 3 cm


def test_it_is_saved_without_a_frame_batched_and_exported(agent, env, tmp_path):
    assert agent.save(tmp_path / "a.pidm").endswith("no camera frames")
    sizes = {
        name: it.numel() for name, it in read_checkpoint(tmp_path / "a.pidm")[1].items() if "images." in name
    }
    assert max(size for name, size in sizes.items() if not name.endswith(("table", "is_arm"))) < 2000
    starts = [env.reset(seed=seed)[0] for seed in (1, 2)]
    starts[1]["fixed_camera"][:] = 0
    batch = {key: np.array([seen[key] for seen in starts]) for key in starts[0]}
    played = []
    for policy in (agent, load_agent(tmp_path / "a.pidm"), exported(agent, tmp_path)):
        state = None
        for _ in range(5):
            actions, state = policy.predict(batch, state)
        played.append(actions)
        assert (policy.novelty(batch, state) > 1).tolist() == [False, True]
        assert "fixed_camera does not show" in " ".join(policy.novelty(starts[1], explain=True).columns)
    assert np.ptp(played, axis=0).max() < 0.05
    assert played[0][1] == pytest.approx(starts[1]["joints"], abs=0.01) and not still(
        [played[0][0], starts[0]["joints"]]
    )


def test_a_second_episode_is_measured_with_the_firsts_camera(env, shown):
    more = collect(env, "expert", 1, 7, successes_only=True)
    agent = PIDM(env, shown + only(more, env.observation_space)).learn()
    assert len(agent.policy.warp.cost) == 2 and roll(agent, env, 500).success


def true_calibration(env):
    camera = env.unwrapped._world.model.camera("fixed_camera")
    turn = Rotation.from_quat(np.roll(camera.quat, -1)) * Rotation.from_rotvec([np.pi, 0, 0])
    focal = 112 / np.tan(np.radians(camera.fovy[0] / 2))
    return CameraCalibration(
        [[focal, 0, 111.5], [0, focal, 111.5], [0, 0, 1]], [*camera.pos, *np.roll(turn.as_quat(), 1)]
    )


def test_a_known_calibration_and_depth_give_another_height(env, shown, tmp_path):
    """The depths are those of a table that rises with the cube, as under a box."""
    known = true_calibration(env)
    columns, rows = np.meshgrid(*[(np.arange(224) - 111.5) / known.matrix[0][0]] * 2)
    falls = -(
        np.dstack([columns, rows, 1 + 0 * rows])
        @ Rotation.from_quat(np.roll(known.pose[3:], -1)).as_matrix()[2]
    )

    def depths(height):
        return (1000 * (known.pose[2] - height) / falls)[..., None].astype(np.float32)

    seen = dict(shown[0].observations)
    seen["fixed_depth"] = np.tile(depths(0.015), (len(seen["joints"]), 1, 1, 1))
    space = gym.spaces.Dict(
        [*env.observation_space.items(), ("fixed_depth", gym.spaces.Box(0, 4096, (224, 224, 1)))]
    )
    demos, spaces = Demonstrations.from_arrays([seen], [shown[0].actions]), {"action_space": env.action_space}
    PIDM(
        None, demos, observation_space=space, **spaces, robot="so101", cameras={"fixed_camera": known}
    ).learn().save(tmp_path / "a.pidm")
    agent = load_agent(tmp_path / "a.pidm")
    assert agent.settings.cameras == {"fixed_camera": known}
    assert errors(agent, env, change=lambda seen: seen | {"fixed_depth": depths(0.015)}).max() < 0.007
    env.reset(seed=0)
    env.unwrapped._world.place("cube", np.array([0.25, 0.05, 0.06, 1, 0, 0, 0]))
    raised = env.step(seen["joints"][0])[0] | {"fixed_depth": depths(0.055)}
    assert first_sight(agent, raised)[0] == pytest.approx([0.25, 0.05, 0.055], abs=0.008)


def test_a_segmenter_finds_objects_whose_colours_have_changed(env, shown, tmp_path):
    def by_hue(pictures):
        red, green, blue = pictures.unbind(1)
        return torch.stack(
            [(torch.maximum(red, blue) > 2 * green), green > 1.5 * torch.maximum(red, blue)], dim=1
        )

    def blue_cube(seen):
        picture = seen["fixed_camera"].copy()
        cube = picture[..., 0] / 2 > picture[..., 1]
        picture[cube] = picture[cube, ::-1]
        return seen | {"fixed_camera": picture}

    PIDM(env, shown, segmenter=by_hue, cameras={"fixed_camera": true_calibration(env)}).learn().save(
        tmp_path / "a.pidm"
    )
    with pytest.raises(ValueError, match="pass it as segmenter="):
        load_agent(tmp_path / "a.pidm")
    agent = load_agent(tmp_path / "a.pidm", segmenter=by_hue)
    assert errors(agent, env, change=blue_cube).max() < 0.008
    with pytest.raises(ValueError, match="your own segmenter"):
        export_onnx(agent, tmp_path / "a.onnx")


def test_the_fingers_are_found_on_a_model_that_does_not_mark_them(env, shown, tmp_path):
    root = load_arm()
    for body in root.iter("body"):
        for site in body.findall("site"):
            body.remove(site)
    ElementTree.ElementTree(root).write(tmp_path / "arm.xml")
    agent = PIDM(env, shown, robot={"model": tmp_path / "arm.xml", "hands": ["gripper"]}).learn()
    assert agent.settings.robot.grip[0] == pytest.approx(GRIP_POINT, abs=0.02)
    assert roll(agent, env, 500).success


@pytest.mark.parametrize("units", ["degrees", "normalized"])
def test_the_video_tells_lerobots_two_units_apart(shown, agent, units):
    (unit, zero), (episode,) = replace(agent.settings.robot, units=units).conversion(), shown
    joints, actions = (
        np.c_[(np.radians(it[:, :5]) - zero) / unit, it[:, 5]].astype(np.float32)
        for it in (episode.observations["joints"], episode.actions)
    )
    log = Demonstrations.from_arrays([episode.observations | {"joints": joints}], [actions])
    assert PIDM.from_log(replace(log, robot="so101_follower")).settings.robot.units == units


def test_a_reported_hand_does_for_a_model(env, shown, agent):
    poses = agent.pipeline.kinematics.extended(np.array(shown[0].observations["joints"]))[:, 6:]
    hands = np.c_[1000 * poses[:, :3], poses[:, 3:]].astype(np.float32)
    seen = {"hand": hands, "fixed_camera": shown[0].observations["fixed_camera"]}
    actions = np.c_[np.diff(hands[:, :3], axis=0), shown[0].actions[:, 5]].astype(np.float32)
    space = gym.spaces.Dict(
        {"hand": gym.spaces.Box(-np.inf, np.inf, (7,)), "fixed_camera": env.observation_space["fixed_camera"]}
    )
    demos = Demonstrations.from_arrays([seen], [actions])
    reported = PIDM(None, demos, observation_space=space, action_space=gym.spaces.Box(-100, 100, (4,)))
    assert reported.settings.encoder == "objects"
    with pytest.warns(UserWarning, match="will not turn with"):
        reported.learn()
    start, info = env.reset(seed=3)
    found = first_sight(reported, {"hand": hands[0], "fixed_camera": start["fixed_camera"]})
    assert found[0] == pytest.approx(1000 * info["privileged"]["cube"][:3], abs=25)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda frames: frames[[0] * len(frames)], "next to nothing moves in fixed_camera.*encoder='pixels'"),
        (
            lambda frames: np.where(frames[..., :1] / 2 > frames[..., 1:2], frames[:, :1, :1], frames),
            "no object can be found",
        ),
    ],
    ids=["frozen", "no cube"],
)
def test_a_useless_video_is_refused_with_advice(env, shown, spoil, message):
    demos = only(
        shown, env.observation_space, lambda key, values: values if key == "joints" else spoil(values)
    )
    with pytest.raises(ValueError, match=message):
        PIDM(env, demos)
    assert PIDM(env, demos, encoder="pixels").settings.design == "servo"


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (BC, {"encoder": "objects"}, "need PIDM's follower"),
        (PIDM, {"encoder": "objects", "history": 3}, "no history"),
        (PIDM, {"encoder": "objects", "robot": None}, "give its model as robot="),
        (
            PIDM,
            {"cameras": {"top": {"matrix": np.eye(3), "pose": [0, 0, 1, 1, 0, 0, 0]}}},
            "unknown camera 'top'",
        ),
        (PIDM, {"cameras": {"top": {"matrix": np.eye(3), "pose": [0, 0, 1]}}}, "unit quaternion"),
    ],
)
def test_settings_that_cannot_work_are_refused(env, shown, kind, settings, message):
    with pytest.raises(ValueError, match=message):
        kind(env, shown, **settings)


def test_the_commands_say_and_show_what_was_understood(shown, tmp_path, capsys):
    log, page, robot = str(tmp_path / "log.npz"), tmp_path / "page.html", ["--set", "robot=so101"]
    shown.save(log)
    page.write_text("Notes")
    assert (
        main(["train", "--demos", log, "--page", str(page), "--out", str(tmp_path / "a.pidm"), *robot]) != 0
    )
    assert page.read_text() == "Notes"
    page.unlink()
    assert (
        main(["train", "--demos", log, "--page", str(page), "--out", str(tmp_path / "a.pidm"), *robot]) == 0
    )
    said = capsys.readouterr().out
    assert "fixed_camera stands still" in said and "Object 2 is a goal" in said
    assert page.read_text("utf-8").count("data:image/png") == 1
    with filmed.make() as env:
        assert roll(load_agent(tmp_path / "a.pidm"), env, 500).success


def test_a_stored_agent_does_its_task(env):
    assert roll(
        load_agent(Path(__file__).parents[1] / "fixtures/version3/cameras/pick-place.pidm"), env, 500
    ).success


def test_the_check_says_what_it_reacts_to(env, shown):
    summary, landmarks = summarise_policy(shown, env, cameras={"fixed_camera": true_calibration(env)})
    assert "the camera fixed_camera" in summary.reacts_to and "Object 1 is carried" in str(landmarks)
