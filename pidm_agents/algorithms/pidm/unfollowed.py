"""Saying, as a follower learns, which objects it cannot follow."""

import warnings
from typing import Any

from pidm_agents.algorithms.pidm.follower.policy import FollowerPolicy
from pidm_agents.algorithms.pidm.follower.recordings import Recordings
from pidm_agents.preprocess.pipeline import Pipeline
from pidm_agents.scene.syntax import Layout


def warn_of_unfollowed(pipeline: Pipeline[Any], policy: FollowerPolicy, recordings: Recordings) -> None:
    """Name the objects whose place the fitted `policy` does not go by, or whose turn its hand cannot take."""
    name_of, rigid = Layout(pipeline.state_space, pipeline.names).name_of, policy.rigid
    # A regression on the scene has been seen to predict the paths of episodes that were left out.
    names = pipeline.unfollowed if rigid else () if policy.warp.width else [*map(name_of, pipeline.placed)]
    if names:
        if pipeline.kinematics is not None:
            advice = "To follow it, list it in points=, and leave the design to PIDM"
        elif pipeline.no_robot:
            advice = f"The robot's model is not used: {pipeline.no_robot}"
        else:
            advice = "To follow it, give the arm's model as robot="
        message = f"this policy cannot follow {', '.join(names)}, so each must lie as it was shown. {advice}"
        warnings.warn(message, stacklevel=4)
    turned = [name_of(point) for point in pipeline.points[pipeline.hands :] if point.angle]
    if rigid and turned and pipeline.points[0].angle and len(recordings.models) == 1:
        warnings.warn(
            f"the demonstrations do not show which actions turn the hand, so it will not turn with "
            f"{', '.join(turned)}. Record one in which you turn it a little",
            stacklevel=4,
        )
