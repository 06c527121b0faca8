"""What PIDM makes of demonstrations: its design, its points and angles, and the inputs that it reacts to."""

import json
import re
import shlex
import warnings
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from gymnasium import spaces

from pidm_agents.algorithms.pidm.agent import PIDM
from pidm_agents.analysis.robot_summary import describe_robot
from pidm_agents.analysis.sensitivity import probe_inputs
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.inferred import infer_spaces, observation_space_of
from pidm_agents.data.selection import number_ranges
from pidm_agents.scene.joints import Joints
from pidm_agents.scene.syntax import Layout

LISTED = 30  # names that the text shows; the JSON has all


@dataclass(frozen=True)
class PolicySummary:
    """Each observation column and each camera is in `reacts_to` or in `ignores`, by the log's name."""

    design: str
    reacts_to: tuple[str, ...]
    ignores: tuple[str, ...]
    skipped_episodes: tuple[int, ...] = ()  # copies and stopped takes, which it does not learn from

    def __str__(self) -> str:
        lines = [f"PIDM will use the design {self.design!r}."]
        lines += [
            f"It will react to: {_listed(self.reacts_to)}.",
            f"It will ignore: {_listed(self.ignores)}.",
        ]
        if self.skipped_episodes:
            lines.append(
                f"It will not learn from the episodes numbered {number_ranges(self.skipped_episodes)}."
            )
        return "\n  ".join(lines)


@dataclass(frozen=True)
class Landmarks:
    """The points, angles and joints that PIDM found. `points`, `angles` and `design` are its settings."""

    points: tuple[str, ...] = ()
    angles: tuple[str, ...] = ()
    named_points: tuple[str, ...] = ()  # the same, with the columns' names where they are known
    named_angles: tuple[str, ...] = ()
    design: str | None = None  # `None` where no agent could be built
    reason: str = ""  # why there are no points
    joints: tuple[str, ...] = ()  # what each action drives, where the design is "servo"
    robot: tuple[str, ...] = ()  # lines on the robot, or on why there is none
    computes_hands: bool = False  # whether the hands come from its joints, so that `points` lacks them
    filmed: bool = False  # whether the objects were found in pictures, as the lines on the robot say

    def __str__(self) -> str:
        if self.filmed:
            lines = []
        elif self.joints and not (self.computes_hands and self.points):
            lines = [f"Joints: {', '.join(self.joints)}."]
        elif self.points:
            title = "Points" if self.computes_hands else "Points, the hand first"
            lines = [f"{title}: {_setting('points', self.named_points, self.points)}"]
            lines += [f"  To correct them: --set {shlex.quote('points=' + '; '.join(self.named_points))}"]
        else:
            lines = [f"No points: {self.reason}.", "  To declare a hand and objects: --set 'points=0:3; 4:7'"]
        if self.angles:
            lines.append(f"Angles: {_setting('angles', self.named_angles, self.angles)}")
        return "\n".join([*self.robot, *lines])


def default_agent(
    demos: Demonstrations,
    env: Any = None,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
    **settings: Any,
) -> PIDM:
    """The agent that `pidm train` would build. Without an `env`, a space that is not given is inferred."""
    if env is None:
        seen = observation_space_of(demos[0].observations) if observation_space is None else observation_space
        acted = _action_space(demos) if action_space is None else action_space
        settings |= {"observation_space": seen, "action_space": acted}
    return PIDM(env, demos, **settings)


def summarise_policy(demos: Demonstrations, *task: Any, **settings: Any) -> tuple[PolicySummary, Landmarks]:
    """Describe the `default_agent`. No network is trained."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they are about training
        agent = default_agent(demos, *task, **settings)
        reacts = probe_inputs(agent)
    used, ignored = (tuple(each.name for each in reacts if reacts[each] == flag) for flag in (True, False))
    skipped = tuple(sorted(set(range(len(demos))) - set(agent.episodes)))
    return PolicySummary(agent.settings.design, used, ignored, skipped), _landmarks(agent)


def _landmarks(agent: PIDM) -> Landmarks:
    pipeline, design = agent.pipeline, agent.settings.design
    layout = Layout(pipeline.state_space, pipeline.names)
    points, angles = layout.points(agent.settings.points), layout.angles(agent.settings.angles)
    return Landmarks(
        points=tuple(map(str, points)),
        angles=tuple(map(str, angles)),
        named_points=tuple(map(layout.named, points)),
        named_angles=tuple(map(layout.named, angles)),
        design=design,
        reason=pipeline.no_points,
        robot=tuple(describe_robot(pipeline)),
        filmed=bool(agent.policy.alarms),
        computes_hands=pipeline.computes_hands,
        joints=_describe_joints(pipeline.joints, layout) if design == "servo" else (),
    )


def _describe_joints(joints: Joints, layout: Layout) -> tuple[str, ...]:
    """The actions of each kind, with the columns that they drive."""
    labels, described = layout.labels or range(layout.width), []
    for kind, mask in (("targets", joints.is_target), ("velocities", ~joints.is_target)):
        if mask.any():
            columns = json.dumps([labels[column] for column in joints.columns[mask]], ensure_ascii=False)
            described.append(f"actions {joints.actions[mask].tolist()} are the {kind} of columns {columns}")
    return tuple(described)


def _action_space(demos: Demonstrations) -> spaces.Space:
    try:
        return infer_spaces(demos)[1]
    except ValueError:  # whole numbers that are not stored as ids
        return infer_spaces(demos, "continuous")[1]


def _setting(name: str, named: tuple[str, ...], numbered: tuple[str, ...]) -> str:
    text = f"{name}={json.dumps(named, ensure_ascii=False)}"
    return text if named == numbered else f"{text}, or by number {json.dumps(numbered)}"


def _listed(names: tuple[str, ...]) -> str:
    """`names` joined by commas, with a run such as ``arm[0], arm[1], arm[2]`` as ``arm[0] to arm[2]``."""

    def run_of(place: int) -> tuple[str, int | None]:
        counted = re.fullmatch(r"(column |.*\[)(\d+)]?", names[place])
        return (counted[1], int(counted[2]) - place) if counted else (names[place], None)

    shown = []
    for _, places in groupby(range(len(names)), run_of):
        run = [names[place] for place in places]
        shown += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else run
    more = ", and more that --json lists" if len(shown) > LISTED else ""
    return (", ".join(shown[:LISTED]) or "nothing") + more
