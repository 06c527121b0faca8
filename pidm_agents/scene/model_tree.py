"""Telling a compiled model's arms from its fingers, and from the other things in its scene."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from pidm_agents.base.messages import unknown
from pidm_agents.scene.chain import Arm, Joint

FREE, BALL, SLIDE = 0, 1, 2  # MuJoCo's numbers for the kinds of joint
ARM = 4  # joints in a row that make a branch an arm, even beside a longer one
FINGER_TRAVEL = 0.1  # metres: the most for a lone slide that counts as a finger
FINGER = re.compile(
    r"finger|jaw|claw|thumb|knuckle|grip(per)?[\W_]*(left|right|[lr])?[\W_]*(joint)?[\W_\d]*$", re.I
)
FINGER_LINK = re.compile(r"finger|(?<!fixed.)jaw|claw|thumb|knuckle", re.I)
WRIST = re.compile(r"wrist|roll|pitch|yaw|rotat", re.I)
# The names of links and sites that lie between the fingers, and of others that may mark a hand.
GRIP = re.compile(r"tcp|grasp|pinch|grip(per)?_?(site|point|cent)|(^|[\W_])grip$|tool_?cent", re.I)
HAND = re.compile(
    r"(^|[\W_])(eef?|tip)([\W_]|$)|effector|gripper_?frame|tool|flange|attachment|hand|palm", re.I
)


class Frame(NamedTuple):
    """A link or a site."""

    name: str
    joint: int  # the last one that moves it, or -1
    pose: tuple[float, ...]  # xyz and wxyz


class Tree:
    """The joints of an ``MjModel``, at the pose in `data`. `mimics` names those that follow another."""

    def __init__(self, model: Any, data: Any, mimics: set[str]) -> None:
        import mujoco

        self.model, self.data, self.mimics = model, data, mimics
        self.parent: dict[int, int] = {}  # of each joint; -1 for the world
        last = [-1] * model.nbody
        for body in range(1, model.nbody):
            last[body] = last[model.body_parentid[body]]
            for joint in np.flatnonzero((model.jnt_bodyid == body) & (model.jnt_type != FREE)).tolist():
                self.parent[joint], last[body] = last[body], joint
        self.frames = [
            Frame(model.body(body).name, last[body], (*data.xpos[body], *data.xquat[body]))
            for body in range(1, model.nbody)
        ]
        for site in range(model.nsite):
            mujoco.mju_mat2Quat(turn := np.zeros(4), data.site_xmat[site])
            pose = (*data.site_xpos[site], *turn)
            self.frames.append(Frame(model.site(site).name, last[model.site_bodyid[site]], pose))
        self.height = cache(lambda joint: 1 + max(map(self.height, self._children(joint)), default=0))

    def arms(self, hands: Sequence[str]) -> tuple[Arm, ...]:
        """Those that end in the links or sites named `hands`, or else all."""
        named = {frame.name: frame for frame in self.frames}
        for hand in (hand for hand in hands if hand not in named):
            raise ValueError(unknown("link or site", hand, filter(None, named)))
        ends = [named[hand] for hand in hands] or [self._hand(joint) for joint in self._wrists(-1)]
        if not ends:
            raise ValueError("it has no arm: no joint turns or slides, but for fingers")
        paths = [self._path(end.joint) for end in ends]
        if len({joint for path in paths for joint in path}) < sum(map(len, paths)):
            raise ValueError(
                f"the hands {[end.name for end in ends]} share a joint; name one with Robot(hands=...)"
            )
        return tuple(
            Arm(end.name, tuple(map(self._joint, path)), _rounded(end.pose), bool(GRIP.search(end.name)))
            for end, path in zip(ends, paths, strict=True)
        )

    def _children(self, joint: int) -> list[int]:
        return [child for child, parent in self.parent.items() if parent == joint]

    def _path(self, joint: int) -> list[int]:
        return [] if joint < 0 else [*self._path(self.parent[joint]), joint]

    def _wrists(self, joint: int) -> list[int]:
        """The last joint of each arm that goes on from `joint`. Short branches of one length are fingers."""
        children = [child for child in self._children(joint) if not self._is_finger(child)]
        heights = [self.height(child) for child in children]
        longest = max(heights, default=0)
        alike = heights.count(longest)
        if joint >= 0 and (not children or alike > 2 or (alike == 2 and longest < ARM)):
            return [joint]
        arms = [child for child in children if self.height(child) >= min(longest, ARM)]
        return [wrist for child in arms for wrist in self._wrists(child)]

    def _is_finger(self, joint: int) -> bool:
        """By its name, by a mark between the fingers that it does not move, or as a short last slide."""
        model, parent = self.model, self.parent[joint]
        name, link = model.joint(joint).name, model.body(model.jnt_bodyid[joint]).name
        if self.height(joint) > ARM or parent < 0:
            return False
        if (FINGER.search(name) or FINGER_LINK.search(link)) and not WRIST.search(name):
            return True
        marked = {frame.joint for frame in self.frames if GRIP.search(frame.name)}
        if marked and parent in marked and not any(joint in self._path(other) for other in marked):
            return True
        short = model.jnt_type[joint] == SLIDE and 0 < np.ptp(model.jnt_range[joint]) <= FINGER_TRAVEL
        return bool(short and self.height(joint) == 1 and len(self._path(parent)) >= ARM)

    def _hand(self, wrist: int) -> Frame:
        """Of the frames that `wrist` moves last: a mark between the fingers, the farthest hand, or any."""
        frames, anchor = [frame for frame in self.frames if frame.joint == wrist], self.data.xanchor[wrist]
        hands = [frame for frame in frames if HAND.search(frame.name)]
        hands.sort(key=lambda frame: -np.linalg.norm(frame.pose[:3] - anchor))
        if not frames:  # a later joint of the same body is a finger's
            raise ValueError("its hand is unclear; name a link or a site with Robot(hands=...)")
        return [*(frame for frame in frames if GRIP.search(frame.name)), *hands, *frames][0]

    def _joint(self, joint: int) -> Joint:
        model, data = self.model, self.data
        name = model.joint(joint).name or f"joint {joint}"
        if model.jnt_type[joint] == BALL:
            raise ValueError(f"{name!r} is a ball joint, and an arm's must turn about one axis or slide")
        if name in self.mimics:
            raise ValueError(f"{name!r} mimics another joint, and each of an arm's must move by itself")
        limits = _rounded(model.jnt_range[joint]) if model.jnt_limited[joint] else None
        slides = bool(model.jnt_type[joint] == SLIDE)
        return Joint(name, _rounded(data.xaxis[joint]), _rounded(data.xanchor[joint]), limits, slides)


def _rounded(values: Any) -> Any:
    return tuple((np.round(values, 7) + 0.0).tolist())
