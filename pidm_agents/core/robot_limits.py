"""The limits on an arm's actions that come from its model, or from having to follow objects."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from pidm_agents.core.limits import Limits
from pidm_agents.data.dataset import bounds
from pidm_agents.preprocess.pipeline import Pipeline
from pidm_agents.scene.hand import turn_of
from pidm_agents.scene.kinematics import Kinematics

UNLIMITED = np.array([[-np.inf], [np.inf]])  # the ends of an action that is no target


def fit_to_robot(limits: Limits, pipeline: Pipeline[Any], follows: bool) -> None:
    """Keep targets to the joints' limits. If the arm `follows` its objects, let it move in every way."""
    if pipeline.drives_joints:
        actions, radians, ends = _chain(pipeline)
        if follows:
            limits.free(actions, radians)
        limits.confine(actions, ends)
    elif follows and (hand := pipeline.hand):
        limits.free(
            hand.actions[: 0 if hand.absolute else None]
        )  # also an axis that the demonstrator never used
        turning = np.arange(3) + hand.actions.max() + 1  # they come after those that move the hand
        if pipeline.points[0].angle and turning[-1] < pipeline.table.actions.shape[1]:
            limits.free(turning)


def widened(space: spaces.Box, pipeline: Pipeline[Any]) -> spaces.Box:
    """A `space` that is only a log's range, with room for each joint's whole range, or for the top speed.

    A hand that is moved in steps may go, and turn, any way as fast as it did one way.
    """
    low, high = bounds(space)
    if pipeline.drives_joints:
        groups = [_chain(pipeline)]
    elif (hand := pipeline.hand) and not hand.absolute:
        data = replace(pipeline.table, observations=pipeline.extend_hands(pipeline.table.observations))
        angle = pipeline.points[0].angle
        models = [it for it in (hand, angle and turn_of(data, angle, hand)) if it and not it.absolute]
        groups = [(it.actions, abs(it.gains[it.actions]).sum(axis=1), UNLIMITED) for it in models]
    else:
        return space
    for actions, units, ends in groups:
        is_target, sizes = np.isfinite(ends[0]), np.maximum(-low, high)[actions]
        fastest = (sizes * units * ~is_target).max(initial=0)
        speeds = np.divide(fastest, units, out=sizes.astype(float), where=units > 0)
        low[actions] = np.minimum(low[actions], np.where(is_target, ends[0], -speeds))
        high[actions] = np.maximum(high[actions], np.where(is_target, ends[1], speeds))
    return spaces.Box(low.reshape(space.shape), high.reshape(space.shape))


def _chain(pipeline: Pipeline[Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of J joints: its action, the radians in a unit of that, and the (2, J) ends of a target."""
    joints, kinematics = pipeline.joints, cast(Kinematics, pipeline.kinematics)
    own = [joints.columns.tolist().index(column) for column in kinematics.columns]
    ranges = kinematics.ranges(pipeline.table.observations[:, kinematics.columns])
    ends = np.sort((ranges - joints.bias[own]) / joints.gain[own], axis=0)
    radians = np.abs(joints.gain[own] * kinematics.turning.sum(dim=(0, 1)).numpy(force=True))
    return joints.actions[own], radians, np.where(joints.is_target[own], ends, UNLIMITED)
