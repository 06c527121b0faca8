"""Finding the arm in a log with pictures, so that `Sight` can find the objects that it handles."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from pidm_agents.data.dataset import Dataset
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.preprocess.pipeline import Pipeline
from pidm_agents.preprocess.sight import SMALLEST, Sight
from pidm_agents.scene.hand import MAX_ACTIONS, hand_of
from pidm_agents.scene.syntax import Layout, Point
from pidm_agents.scene.things import Things, first_episodes

FOLLOWS = 0.7  # the share of a reported hand's motion that the actions must explain


def find_objects(pipeline: Pipeline[Any], demos: Demonstrations, asked: bool) -> bool:
    """Fit the pipeline's `Sight`, and make its things the points.

    Returns whether the log is of an arm whose objects are in its pictures alone. It must be, if that was `asked`.
    """
    sight, given = cast(Sight, pipeline.images), pipeline.settings
    if cause := _locate_arm(pipeline, table := pipeline.tabulate(demos)):
        if asked:
            raise ValueError(f"the encoder 'objects' cannot be used, as {cause}")
        return False
    sight.fit(demos, table, _grippers(pipeline, table), {})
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
        hands = {run: hand_of(table, run) for run in Things(first_episodes(table), layout).runs(3)}
        fits = {run: hand.evenly for run, hand in hands.items() if hand and hand.explained > FOLLOWS}
        if fits and pipeline.joints.is_target.sum() <= 4:  # with more, they are joints
            pipeline.settings = replace(given, points=(str(Point(max(fits, key=fits.__getitem__))),))
            pipeline.locate(table, ())
    if not (pipeline.drives_joints or (pipeline.hand and len(pipeline.points[0].columns) == 3)):
        return pipeline.no_robot or "no arm was found: give its model as robot=, or its hand's position as points="
    return ""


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
