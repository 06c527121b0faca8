"""The points and angles that PIDM takes from demonstrations, and the design that follows from them."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces

from pidm_agents.algorithms.pidm.agent import PIDM
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.inferred import infer_spaces, observation_space_of
from pidm_agents.geometry.joints import Joints
from pidm_agents.geometry.syntax import Layout
from pidm_agents.io.observations import has_images


@dataclass(frozen=True)
class Landmarks:
    """`points`, `angles` and `design` are those of the agent's settings."""

    points: tuple[str, ...] = ()
    angles: tuple[str, ...] = ()
    named_points: tuple[str, ...] = ()  # the same, with the columns' names where they are known
    named_angles: tuple[str, ...] = ()
    design: str | None = None  # `None` where no agent was built to tell
    reason: str = ""  # why there are no points
    joints: tuple[str, ...] = ()  # what each action drives, where the design is "servo"

    def __str__(self) -> str:
        design = f"the design {self.design!r}" if self.design else "another design"
        if self.joints:
            lines = [f"Joints: {', '.join(self.joints)}.", f"  PIDM takes {design}."]
        elif self.points:
            lines = [f"Points, the hand first: {_both('points', self.named_points, self.points)}"]
            lines += [
                f"  PIDM takes {design}. To correct them: --set 'points={'; '.join(self.named_points)}'"
            ]
        else:
            lines = [f"No points: {self.reason}."]
            lines += [
                f"  PIDM falls back to {design}. To declare a hand and objects: --set 'points=0:3; 4:7'"
            ]
        if self.angles:
            lines.append(f"Angles: {_both('angles', self.named_angles, self.angles)}")
        return "\n".join(lines)


def find_landmarks(
    demos: Demonstrations,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
    match_on: Sequence[int] | None = None,
    points: Any = "auto",
    angles: Any = "auto",
) -> Landmarks:
    """Build a PIDM without training it, and read its choices. A space that is not given is inferred."""
    space = observation_space_of(demos[0].observations) if observation_space is None else observation_space
    given = PIDM.configure(points=points, angles=angles, match_on="auto" if match_on is None else match_on)
    declared = (given.points, given.angles) != ("auto", "auto")
    if has_images(space) and not declared:  # which saves encoding them again
        return Landmarks(reason="they are not looked for in observations with images")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they are about training
            agent = PIDM(
                None,
                demos,
                observation_space=space,
                action_space=_actions_of(demos) if action_space is None else action_space,
                points=given.points,
                angles=given.angles,
                match_on=given.match_on,
            )
    except ValueError as error:
        if declared:
            raise
        return Landmarks(reason=f"PIDM cannot learn from these as they are ({error})")
    layout, settings = Layout(agent.pipeline.state_space, agent.pipeline.names), agent.settings
    found, turning = agent.pipeline.points, layout.angles(settings.angles)
    numbered, named = (
        [tuple(map(text, items)) for items in (found, turning)] for text in (str, layout.named)
    )
    joints = _described(agent.recordings.joints, layout) if settings.design == "servo" else ()
    return Landmarks(
        numbered[0], numbered[1], named[0], named[1], settings.design, agent.pipeline.no_points, joints
    )


def _described(joints: Joints, layout: Layout) -> tuple[str, ...]:
    """The actions of each kind, with the columns that they drive."""
    labels, described = layout.labels or range(layout.width), []
    for kind, mask in (("targets", joints.is_target), ("velocities", ~joints.is_target)):
        if mask.any():
            columns = json.dumps([labels[column] for column in joints.columns[mask]], ensure_ascii=False)
            described.append(f"actions {joints.actions[mask].tolist()} are the {kind} of columns {columns}")
    return tuple(described)


def _actions_of(demos: Demonstrations) -> spaces.Space:
    try:
        return infer_spaces(demos)[1]
    except ValueError:  # whole numbers that are not stored as ids
        return infer_spaces(demos, "continuous")[1]


def _both(setting: str, named: tuple[str, ...], numbered: tuple[str, ...]) -> str:
    text = f"{setting}={json.dumps(named, ensure_ascii=False)}"
    return text if named == numbered else f"{text}, or by number {json.dumps(numbered)}"
