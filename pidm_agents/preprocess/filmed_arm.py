"""Finding the arm in a log with pictures, so that `Sight` can find the objects that it handles."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from gymnasium import spaces

from pidm_agents.base.messages import unknown
from pidm_agents.data.dataset import Dataset
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.preprocess.pipeline import Pipeline
from pidm_agents.preprocess.sight import SMALLEST, Sight, fingers
from pidm_agents.scene.hand import MAX_ACTIONS, hand_of
from pidm_agents.scene.joint_units import CHOOSE, possible_units
from pidm_agents.scene.kinematics import Kinematics
from pidm_agents.scene.robot import PER_METRE, Robot
from pidm_agents.scene.syntax import Layout, Point
from pidm_agents.scene.things import Things, first_episodes
from pidm_agents.scene.vision.placing import calibrated, fingertips, with_likely_length
from pidm_agents.scene.vision.tabletop import on_table
from pidm_agents.scene.vision.video import Video

TIED = (0.99, 1.005)  # the cameras' misfit in normalized units over that in degrees, where they cannot tell
FOLLOWS = 0.5  # the share of a reported hand's motion that the actions must explain


def find_objects(pipeline: Pipeline[Any], demos: Demonstrations, asked: bool) -> bool:
    """Fit the pipeline's `Sight`, and make its things the points.

    Returns whether the log is of an arm whose objects are in its pictures alone. If `asked`, it must be.
    """
    sight, given = cast(Sight, pipeline.images), pipeline.settings
    if cause := _locate_arm(pipeline, table := pipeline.tabulate(demos)):
        if asked:
            raise ValueError(f"the encoder 'objects' cannot be used, as {cause}")
        return False
    if _lacks_grip(pipeline, given.robot):  # a guess is enough for a first calibration, which then shows it
        _fit_grip(pipeline, table, sight.videos(demos[0], table.observations[: table.last[0] + 1]))
        _fit_grip(pipeline, table, _calibrated(pipeline, demos, table))
    videos = _calibrated(pipeline, demos, table)
    if _may_be_normalized(pipeline, table, given.robot):
        videos = _in_better_units(pipeline, demos, table, videos)
    sight.fit(demos, table, _grippers(pipeline, table), _by_the_table(pipeline, demos, table, videos))
    points = *pipeline.points[: not pipeline.computes_hands], *sight.things
    pipeline.settings = replace(given, robot=pipeline.settings.robot, points=tuple(map(str, points)))
    return True


def _locate_arm(pipeline: Pipeline[Any], table: Dataset) -> str:
    """Leave the `pipeline` with hands, and no other points; or say why that cannot be."""
    sight, given = cast(Sight, pipeline.images), pipeline.settings
    if not sight.colour:
        return f"no image is in colour and {SMALLEST} pixels a side or more"
    if not (isinstance(pipeline.action_space, spaces.Box) and table.acted.any()) or sight.is_seen.all():
        return "it needs an arm's joints or its hand's position beside the pictures, and continuous actions"
    layout = Layout(sight.space)
    if given.points != "auto":  # those in the pictures are an earlier fit's
        own = [point for point in layout.points(given.points) if not sight.is_seen[point.columns[0]]]
        pipeline.settings = replace(given, points=tuple(map(str, own)))
    pipeline.locate(table, ())
    if len(pipeline.points) > pipeline.hands:
        return "the observation also has the objects' positions"
    if not pipeline.points and given.points == "auto" and 3 < table.actions.shape[1] <= MAX_ACTIONS:
        layout.ids |= sight.is_seen
        things = Things(first_episodes(table), layout)
        hands = {
            it: hand_of(table, it.columns)
            for it in (*things.poses, *things.positions, *map(Point, things.runs(3)))
        }
        fits = {it: hand.evenly for it, hand in hands.items() if hand and hand.explained > FOLLOWS}
        if fits and pipeline.joints.is_target.sum() <= 4:  # with more, they are joints
            pipeline.settings = replace(given, points=(str(max(fits, key=fits.__getitem__)),))
            pipeline.locate(table, ())
    if not (pipeline.drives_joints or (pipeline.hand and len(pipeline.points[0].columns) == 3)):
        return (
            pipeline.no_robot
            or "no arm was found: give its model as robot=, or its hand's position as points="
        )
    return ""


def _calibrated(pipeline: Pipeline[Any], demos: Demonstrations, table: Dataset) -> dict[str, Video]:
    """The first episode's videos, with the calibrations that were given or can be found."""
    sight, robot = cast(Sight, pipeline.images), pipeline.settings.robot
    videos = sight.videos(demos[0], table.observations[: table.last[0] + 1])
    grips = np.zeros((sight.links.arms, 3)) + (
        np.array(robot.grip) * PER_METRE[robot.length_unit] if robot else 0
    )
    for name, known in (pipeline.settings.cameras or {}).items():
        if name not in videos:
            raise ValueError(unknown("camera", name, videos))
        video = videos[name]
        video.calibration = known.calibration(video.recorded[0][1].planes[1:], len(video.arm.bones), grips)
    found = calibrated(videos, fingers(table, 0, _grippers(pipeline, table)))
    return found if pipeline.kinematics else with_likely_length(found)


def _by_the_table(
    pipeline: Pipeline[Any], demos: Demonstrations, table: Dataset, videos: dict[str, Video]
) -> dict[str, Video]:
    """Refine the cameras that ride on the arm, and with them its model's zeros unless those are given."""
    sight, robot = cast(Sight, pipeline.images), pipeline.settings.robot
    if not (riding := [name for name, video in videos.items() if video.rides and video.tracks]):
        return videos
    states, arm = table.observations[: table.last[0] + 1], videos[riding[0]].arm
    slopes = np.zeros((0, *arm.frames.shape))
    if pipeline.computes_hands and robot.zeros == "auto":
        slopes = sight.links.slopes(torch.from_numpy(states).to(sight.links.blank)).numpy(force=True)
    refined = {name: on_table(videos[name], slopes) for name in riding}
    videos = videos | {name: video for name, (video, _) in refined.items()}
    changes = np.array([zeros for _, zeros in refined.values()]).round(4)
    if not changes.any():
        return videos
    zeros = changes.sum(axis=0) / np.count_nonzero(changes, axis=0).clip(1)  # each shows its own arm's
    pipeline.settings = replace(pipeline.settings, robot=replace(robot, zeros=tuple(zeros.tolist())))
    pipeline.locate(table, ())
    frames = next(iter(sight.videos(demos[0], states).values())).arm.frames
    arm = arm.but(frames=frames)
    return {name: video.beside(arm) for name, video in videos.items()}


def _may_be_normalized(pipeline: Pipeline[Any], table: Dataset, given: Any) -> bool:
    """Whether a LeRobot set's joints were taken for degrees only because the two ranges are much alike."""
    robot = pipeline.settings.robot
    if pipeline.named_robot or not (pipeline.logged_robot and pipeline.computes_hands):
        return False
    options = possible_units(replace(robot, units="auto"), table.observations[:, robot.joints])
    return getattr(given, "units", "auto") == "auto" and "normalized" in [it.units for it in options[1:]]


def _in_better_units(
    pipeline: Pipeline[Any], demos: Demonstrations, table: Dataset, videos: dict[str, Video]
) -> dict[str, Video]:
    """Take normalized units if the arm then moves more as fixed cameras saw it. Returns the `videos`."""
    seen = {name: it for name, it in videos.items() if it.tracks and not it.rides}
    before, episode = pipeline.settings, table.observations[: table.last[0] + 1]
    pipeline.settings = replace(before, robot=replace(before.robot, units="normalized"))
    pipeline.locate(table, ())
    other = next(iter(cast(Sight, pipeline.images).videos(demos[0], episode).values())).arm
    costs = (
        np.array([[it.misfit(arm) for arm in (it.arm, other)] for it in seen.values()]).reshape(-1, 2).sum(0)
    )
    if costs[1] < TIED[0] * costs[0]:
        return _calibrated(pipeline, demos, table)
    if costs[1] < TIED[1] * costs[0]:
        raise ValueError(
            "the joints may be in degrees, or from -100 to 100 as LeRobot had them up to 0.4, and the video "
            f"fits both; {CHOOSE}"
        )
    pipeline.settings = before
    pipeline.locate(table, ())
    return videos


def _lacks_grip(pipeline: Pipeline[Any], given: Any) -> bool:
    """Whether neither the user nor the robot's model says where the point between the fingers is."""
    named = given if isinstance(given, Robot) else pipeline.named_robot
    is_open = pipeline.computes_hands and getattr(named, "grip", "auto") == "auto"
    return is_open and not all(arm.at_fingers for arm in pipeline.settings.robot.model.arms)


def _fit_grip(pipeline: Pipeline[Any], table: Dataset, videos: dict[str, Video]) -> None:
    robot, tools = pipeline.settings.robot, cast(Kinematics, pipeline.kinematics).tools.numpy(force=True)
    change = fingertips(list(videos.values()), tools[:, 2, :3]) / PER_METRE[robot.length_unit]
    pipeline.settings = replace(pipeline.settings, robot=replace(robot, grip=(robot.grip + change).round(4)))
    pipeline.locate(table, ())


def _grippers(pipeline: Pipeline[Any], table: Dataset) -> list[int]:
    """Each hand's action of its fingers: of those that move no arm, the one that next follows its own."""
    joints, robot = pipeline.joints, pipeline.kinematics
    if pipeline.hand is not None:  # turns come between a hand's axes and its gripper, which is last
        free = np.setdiff1d(np.flatnonzero(np.ptp(table.actions[table.acted], axis=0)), pipeline.hand.actions)
        return free[-1:].tolist()
    assert robot is not None
    action_of = dict(zip(joints.columns.tolist(), joints.actions.tolist(), strict=True))
    free = np.setdiff1d(range(table.actions.shape[1]), [action_of[column] for column in robot.columns])
    moving = free[np.ptp(table.actions[table.acted][:, free], axis=0) > 0]
    free = free if len(moving) < robot.hands else moving
    wrists = [action_of[robot.columns[wrist]] for wrist in robot.wrists]
    return [int(free[((free - wrist) % table.actions.shape[1]).argmin()]) for wrist in wrists if len(free)]
