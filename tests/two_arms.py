"""Two of the `six_joint_arm`, side by side: one picks a cube up, and the other takes it to a goal."""

import re

import gymnasium as gym
import numpy as np
import six_joint_arm as arm

from pidm_agents import Demonstrations

SIDES = ("left", "right")
BASES = np.array([[0, 0.3, 0], [0, -0.3, 0]])
MEETING, UP = np.array([0.3, 0, 0.15]), np.array([0, 0, 0.1])
AREAS = ((0.26, 0.25), (0.4, 0.45)), ((0.26, -0.45), (0.4, -0.25))  # of the cube, and of the goal


def urdf():
    inner, parts = "\n".join(arm.urdf(tcp=True).splitlines()[2:-1]), ['<link name="table"/>']
    for side, (x, y, z) in zip(SIDES, BASES, strict=True):
        parts.append(re.sub(r'(name|link)="(?!package)', rf'\1="{side}_', inner))
        parts.append(
            f'<joint name="{side}_mount" type="fixed"><parent link="table"/><child link="{side}_base"/>'
            f'<origin xyz="{x} {y} {z}"/></joint>'
        )
    return '<robot name="pair">\n' + "\n".join(parts) + "\n</robot>\n"


class TwoArms(gym.Env):
    """Each arm's six targets, and then its gripper's. A cube that no hand holds falls."""

    action_space = gym.spaces.Box(*np.outer([-1, 1], np.tile([*arm.LIMITS, 1], 2)).astype(np.float32))
    observation_space = gym.spaces.Box(-np.inf, np.inf, (20,))

    def __init__(self, follow=(arm.FOLLOW, arm.FOLLOW)):
        self.follow = np.array([[share] * 6 + [arm.FOLLOW] for share in follow])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cube, self.goal = (np.r_[self.np_random.uniform(*area), arm.HALF] for area in AREAS)
        self.joints, self.grips, self.steps = np.tile([*arm.HOME, 1], (2, 1)), {}, 0
        return self._observe(), {"success": False}

    def hands(self):
        return BASES + [arm.forward(joints[:6])[0] for joints in self.joints]

    def step(self, action):
        was_open = self.joints[:, 6] >= arm.SHUT
        self.joints = self.joints + self.follow * (action.reshape(2, 7) - self.joints)
        for side, hand in enumerate(hands := self.hands()):
            if self.joints[side, 6] >= arm.SHUT:
                self.grips.pop(side, None)
            elif was_open[side] and np.linalg.norm(self.cube - hand) < arm.GRASP:
                self.grips[side] = self.cube - hand
        held = [hands[side] + offset for side, offset in self.grips.items()]
        self.cube, self.steps = held[0] if held else np.r_[self.cube[:2], arm.HALF], self.steps + 1
        success = bool(not held and np.linalg.norm(self.cube - self.goal) < arm.TOLERANCE)
        return self._observe(), float(success), success, self.steps >= 600, {"success": success}

    def _observe(self):
        return np.float32([*self.joints.ravel(), *self.cube, *self.goal])


def demonstrate(seed=1000):
    env, beside = TwoArms(), np.array([0, 0.12, 0])
    seen, acted = [env.reset(seed=seed)[0]], []
    cube, goal, targets = env.cube, env.goal, env.joints[:, :6].copy()
    aims = np.c_[env.hands(), [1, 1]]
    stops = [(0, cube + UP, 1, 20), (0, cube, 1, 14), (0, cube, 1, 4), (0, cube, 0, 6), (0, cube + UP, 0, 12)]
    stops += [(0, MEETING, 0, 24), (1, MEETING - beside, 1, 20), (1, MEETING, 1, 14), (1, MEETING, 1, 4)]
    stops += [(1, MEETING, 0, 8), (0, MEETING, 1, 8), (0, MEETING + beside, 1, 14), (1, goal + UP, 0, 24)]
    stops += [(1, goal, 0, 14), (1, goal, 0, 4), (1, goal, 1, 6), (1, goal + UP, 1, 12)]
    for side, place, gripper, steps in stops:
        before = aims[side].copy()
        for share in (1 - np.cos(np.linspace(0, np.pi, steps + 1)[1:])) / 2:
            aims[side] = before + share * ([*place, gripper] - before)
            targets[side] = arm.inverse(aims[side, :3] - BASES[side], arm.DOWN, targets[side])
            acted.append(np.c_[targets, aims[:, 3]].ravel().astype(np.float32))
            observation, _, success, _, _ = env.step(acted[-1])
            seen.append(observation)
    assert success
    return Demonstrations.from_arrays([np.array(seen)], [np.array(acted)])
