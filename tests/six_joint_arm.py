"""A six-joint arm with no physics: lagging servos, and cubes that stick to a closed hand.

Its URDF and MJCF are written from `LINKS`, and it has forward kinematics of its own. Lengths are metres and
angles radians, but for what `SixJointArm` is asked to observe.
"""

from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from scipy.spatial.transform import Rotation

from pidm_agents import Demonstrations

LINKS = {  # each joint's offset from the last, its axis, and its limit either way
    "base_yaw": ((0, 0, 0.1), (0, 0, 1), 2.9),
    "shoulder": ((0.02, 0, 0.08), (0, 1, 0), 2.0),
    "elbow": ((0, 0, 0.3), (0, 1, 0), 2.6),
    "forearm": ((0, 0, 0.1), (0, 0, 1), 2.9),
    "wrist_pitch": ((0, 0, 0.2), (0, 1, 0), 2.2),
    "wrist_roll": ((0, 0, 0.06), (0, 0, 1), 3.0),
}
NAMES = (*LINKS, "gripper")
LIMITS = np.array([limit for _, _, limit in LINKS.values()])
TOOL = 0.1  # from the flange to the point between the fingers
HOME = np.array([0, 0.2, 1.5, 0, np.pi - 1.7, 0])  # the hand points down
AREA = (0.24, -0.2), (0.42, 0.2)
HALF, ROOM = 0.02, 0.1  # half a cube's side, and the least gap between two things at the start
GRASP, TOLERANCE = 0.015, 0.02  # the furthest that a cube is from a hand that grips it, and from its goal
FOLLOW = 0.4  # the share of its gap that a servo closes in a step
SHUT = 0.3  # the gripper holds below this, on its scale from 0 (closed) to 1 (open)
DOWN = Rotation.from_euler("y", np.pi)
HANDLE = 0.05  # from a pan's centre, along its x axis, to where it is gripped
Y_UP = Rotation.from_euler("x", -np.pi / 2)


def _text(values):
    return " ".join(map(str, values))


def urdf(tcp=False, fingers=False):
    """It ends at the flange, unless it has `fingers` or a `tcp`. Its meshes are missing."""
    mesh = '<visual><geometry><mesh filename="package://nowhere/link.stl"/></geometry></visual>'
    parts, parent = [f'<link name="base">{mesh}</link>'], "base"

    def add(name, kind, parent, link, offset, more=""):
        parts.append(f'<link name="{link}">{mesh}</link>')
        parts.append(
            f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{link}"/>'
            f'<origin xyz="{_text(offset)}" rpy="0 0 0"/>{more}</joint>'
        )

    for number, (name, (offset, axis, limit)) in enumerate(LINKS.items(), start=1):
        more = f'<axis xyz="{_text(axis)}"/><limit lower="{-limit}" upper="{limit}" effort="9" velocity="3"/>'
        add(name, "revolute", parent, parent := f"link{number}", offset, more)
    slide = '<axis xyz="0 1 0"/><limit lower="0" upper="0.04" effort="9" velocity="1"/>'
    for side, mimic in (("a", ""), ("b", '<mimic joint="slide_a" multiplier="-1"/>'))[: 2 * fingers]:
        add(f"slide_{side}", "prismatic", parent, f"pad_{side}", (0, 0, 0.05), slide + mimic)
    if tcp:
        add("tcp_mount", "fixed", parent, "tcp", (0, 0, TOOL))
    return '<?xml version="1.0"?>\n<robot name="six">\n' + "\n".join(parts) + "\n</robot>\n"


def mjcf():
    """In degrees, with a site between the fingers, a missing mesh, and a free cube beside the arm."""
    bodies = [
        f'<body name="link{number}" pos="{_text(offset)}"><geom type="mesh" mesh="link"/>'
        f'<joint name="{name}" axis="{_text(axis)}" range="{_text(np.degrees([-limit, limit]))}"/>'
        for number, (name, (offset, axis, limit)) in enumerate(LINKS.items(), start=1)
    ]
    arm = "\n".join(bodies) + f'<site name="grasp" pos="0 0 {TOOL}"/>' + "</body>" * len(bodies)
    cube = '<body name="cube" pos="0.3 0 0"><freejoint/><geom size="0.02"/></body>'
    assets = '<asset><mesh name="link" file="nowhere/link.stl"/></asset>'
    return f'<mujoco model="six">\n{assets}\n<worldbody>\n{cube}\n{arm}\n</worldbody>\n</mujoco>\n'


def write(folder, text=None, name="six.urdf"):
    """The path of a model's file: by default the URDF that ends at the flange."""
    (path := Path(folder) / name).write_text(urdf() if text is None else text)
    return path


def forward(angles):
    """The point between the fingers, the hand's `Rotation`, and the (6, 6) Jacobian."""
    place, turn, anchors, axes = np.zeros(3), np.eye(3), [], []
    for (offset, axis, _), angle in zip(LINKS.values(), angles, strict=True):
        place = place + turn @ offset
        anchors.append(place)
        axes.append(turn @ axis)
        cos, sin = np.cos(angle), np.sin(angle)
        about_z, about_y = (
            [[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]],
            [[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]],
        )
        turn = turn @ (about_z if axis[2] else about_y)
    place = place + TOOL * turn[:, 2]
    return place, Rotation.from_matrix(turn), np.hstack([np.cross(axes, place - np.array(anchors)), axes]).T


def inverse(place, turn, angles):
    """The joints for a pose of the hand, from nearby `angles`."""
    for _ in range(2):
        now, facing, jacobian = forward(angles)
        error = np.r_[place - now, (turn * facing.inv()).as_rotvec()]
        angles = angles + jacobian.T @ np.linalg.solve(jacobian @ jacobian.T + 1e-5 * np.eye(6), error)
    return angles


class SixJointArm(gym.Env):
    """Put each of the `cubes` on its goal or, with `stack`, the first on a goal and each other on the last.

    `control` is ``"targets"`` or ``"velocities"`` of the joints, or else ``"hand"``: its step and its turn as
    a rotation vector. The gripper's target comes last. `order` permutes the joints' columns and actions.
    `units` is ``"radians"`` or ``"degrees"``, and `scale` the objects' lengths per metre. `quaternion` is
    ``"wxyz"``, ``"xyzw"`` or `None` for bare positions. `sees_hand` adds the hand's pose, `flat` joins the
    Dict's parts, `base` is where the arm stands, and cubes start turned by up to `heading` either way.
    ``reset(options={"cube0": (x, y, heading)})`` places a thing, in metres from the base; a fourth number
    tilts it. With `shape`, a cube is a ``"ball"`` of any orientation, or a ``"pan"`` with a handle. `world`
    turns all that is observed. The joints read `zeros` radians too high, and rest `sag` below their targets.
    """

    def __init__(
        self,
        cubes=1,
        stack=False,
        control="targets",
        order=range(7),
        units="radians",
        scale=1.0,
        quaternion="wxyz",
        sees_hand=False,
        flat=False,
        base=(0, 0, 0),
        heading=0.6,
        shape="cube",
        world=None,
        zeros=0.0,
        sag=0.0,
    ):
        self.shape, self.world = shape, world
        self.zeros, self.sag = (np.r_[np.broadcast_to(it, 6), 0] for it in (zeros, sag))
        self.cubes = [f"cube{i}" for i in range(cubes)]
        self.goals = ["goal0", *self.cubes[:-1]] if stack else [f"goal{i}" for i in range(cubes)]
        self.control, self.order, self.scale, self.quaternion = control, list(order), scale, quaternion
        self.sees_hand, self.flat, self.base, self.heading = sees_hand, flat, np.array(base), heading
        self.units = np.r_[np.full(6, 180 / np.pi if units == "degrees" else 1), 1]
        self.joint_names = [NAMES[i] for i in self.order]
        self.limit = 80 + 140 * cubes
        high = {"targets": np.r_[LIMITS, 1], "velocities": np.r_[np.full(6, 0.2), 1]}.get(control)
        high = np.r_[[0.05 * scale] * 3, [0.3] * 3, 1] if high is None else (high * self.units)[self.order]
        self.action_space = gym.spaces.Box(-high.astype(np.float32), high.astype(np.float32))
        seen = self.reset(seed=0)[0]
        boxes = [(key, gym.spaces.Box(-np.inf, np.inf, part.shape)) for key, part in self._parts().items()]
        self.observation_space = (
            gym.spaces.Box(-np.inf, np.inf, seen.shape) if flat else gym.spaces.Dict(boxes)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        names, rng = list(dict.fromkeys(self.cubes + self.goals)), self.np_random
        places = np.zeros((len(names), 2))
        while min(np.linalg.norm(a - b) for i, a in enumerate(places) for b in places[:i]) < ROOM:
            places = rng.uniform(*AREA, places.shape)
        self.poses = {}
        for name, place in zip(names, places, strict=True):
            drawn = (*place, rng.uniform(-self.heading, self.heading) * (name in self.cubes))
            x, y, heading, tilt = (*(options or {}).get(name, drawn), 0)[:4]
            turn = Rotation.from_euler("xz", [tilt, heading])
            if self.shape == "ball" and name in self.cubes:
                turn = Rotation.from_quat(rng.normal(size=4))
            self.poses[name] = np.array([x, y, HALF * (name in self.cubes)]), turn
        self.joints = np.r_[HOME + rng.uniform(-0.02, 0.02, 6), 1]
        self.held, self.steps = None, 0
        return self._observe(), {"success": False}

    def step(self, action):
        action = np.clip(action, self.action_space.low, self.action_space.high).astype(float)
        if self.control == "hand":
            place, turn, _ = forward(self.joints[:6])
            aim = place + action[:3] / self.scale, Rotation.from_rotvec(action[3:6]) * turn
            targets = np.r_[inverse(*aim, self.joints[:6]), action[6]]
        else:
            targets = action[np.argsort(self.order)] / self.units
            targets[:6] = targets[:6] if self.control == "targets" else self.joints[:6] + targets[:6] / FOLLOW
            targets -= self.zeros * (self.control == "targets") + self.sag
        was_open = self.joints[6] >= SHUT
        self.joints += FOLLOW * (targets - self.joints)
        self.joints = self.joints.clip(np.r_[-LIMITS, 0], np.r_[LIMITS, 1])
        self._carry(was_open)
        self.steps += 1
        success = not self.held and all(map(self._is_placed, self.cubes, self.goals))
        return self._observe(), float(success), success, self.steps >= self.limit, {"success": success}

    def _carry(self, was_open):
        """A closing hand grips a cube that is between its fingers and square to them. A loose one drops."""
        place, turn, _ = forward(self.joints[:6])
        if self.held and self.joints[6] >= SHUT:
            (x, y, z), facing = self.poses[name := self.held[0]]
            under = [
                p[2] + 2 * HALF
                for p, _ in map(self.poses.get, self.cubes)
                if p[2] < z and np.hypot(*(p[:2] - (x, y))) < 1.5 * HALF
            ]
            facing = facing if self.shape == "ball" else _upright(facing)
            self.poses[name], self.held = (np.array([x, y, max([HALF, *under])]), facing), None
        for name in self.cubes if was_open and self.joints[6] < SHUT else ():
            own, facing = self.poses[name]
            askew = (_heading(facing) - _heading(turn * DOWN) + np.pi / 4) % (np.pi / 2) - np.pi / 4
            square = abs(askew) < 0.3 and (turn * DOWN).apply([0, 0, 1]) @ facing.apply([0, 0, 1]) > 0.98
            if np.linalg.norm(self.grip_of(name) - place) < GRASP and (square or self.shape == "ball"):
                self.held = name, turn.inv().apply(own - place), turn.inv() * facing
        if self.held:
            name, offset, facing = self.held
            self.poses[name] = place + turn.apply(offset), turn * facing

    def grip_of(self, cube):
        place, facing = self.poses[cube]
        return place + facing.apply([HANDLE, 0, 0]) if self.shape == "pan" else place

    def _is_placed(self, cube, goal):
        gap = self.poses[cube][0] - self.poses[goal][0]
        return bool(np.linalg.norm(gap[:2]) < TOLERANCE and abs(gap[2] - self.rise(goal)) < 0.005)

    def rise(self, goal):
        """The height of a placed cube's centre above its goal's."""
        return HALF * (1 + (goal in self.cubes))

    def _parts(self):
        parts = {"joints": ((self.joints + self.zeros) * self.units)[self.order]}
        hand = {"hand": forward(self.joints[:6])[:2]} if self.sees_hand else {}
        for name, (place, turn) in (hand | self.poses).items():
            place, turn = (self.world.apply(place), self.world * turn) if self.world else (place, turn)
            quaternion = np.roll(turn.as_quat(), self.quaternion == "wxyz") if self.quaternion else []
            parts[name] = np.r_[(place + self.base) * self.scale, quaternion]
        return {name: part.astype(np.float32) for name, part in parts.items()}

    def _observe(self):
        return np.concatenate(list(self._parts().values())) if self.flat else self._parts()


def _heading(turn):
    x, y, _ = turn.apply([1, 0, 0])
    return np.arctan2(y, x)


def _upright(turn):
    return Rotation.from_euler("z", _heading(turn))


def _aims(env, moves):
    """The demonstrator's (x, y, z, heading, gripper) for each step."""
    place, turn, _ = forward(env.joints[:6])
    aim = np.r_[place, _heading(turn * DOWN), 1]
    for cube, goal in moves or zip(env.cubes, env.goals, strict=True):
        (centre, facing), start, up = env.poses[cube], env.grip_of(cube), np.array([0, 0, 0.1])
        end = env.poses[goal][0] + [0, 0, env.rise(goal)] if goal in env.poses else centre + goal
        end, heading = end + start - centre, _heading(facing) * (env.shape != "ball")
        stops = [(start + up, 1, 22), (start, 1, 14), (start, 1, 4), (start, 0, 6), (start + up, 0, 12)]
        stops += [(end + up, 0, 22), (end, 0, 14), (end, 0, 4), (end, 1, 6), (end + up, 1, 12)]
        for place, gripper, steps in stops:
            before, aim = aim, np.r_[place, heading, gripper]
            yield from (
                before + (aim - before) * (1 - np.cos(np.pi * (i + 1) / steps)) / 2 for i in range(steps)
            )


def _action(env, aim, targets):
    if env.control == "hand":
        place, turn, _ = forward(env.joints[:6])
        wanted = Rotation.from_euler("z", aim[3]) * DOWN
        return np.r_[(aim[:3] - place) * env.scale, (wanted * turn.inv()).as_rotvec(), aim[4]]
    joints = targets + env.zeros[:6] if env.control == "targets" else FOLLOW * (targets - env.joints[:6])
    return ((np.r_[joints, aim[4]] + env.sag * (1 if env.control == "targets" else FOLLOW)) * env.units)[
        env.order
    ]


def demonstrate(env, episodes=1, seed=1000, options=None, moves=None):
    """A script's episodes. Each ends once the hand has risen from the last cube.

    `moves` are pairs of a cube and its goal, which may be a shift in place of a name.
    """
    observations, actions = [], []
    for number in range(episodes):
        seen, acted = [env.reset(seed=seed + number, options=options)[0]], []
        targets = env.joints[:6].copy()
        for aim in _aims(env, moves):
            targets = inverse(aim[:3], Rotation.from_euler("z", aim[3]) * DOWN, targets)
            acted.append(
                _action(env, aim, targets)
                .astype(np.float32)
                .clip(env.action_space.low, env.action_space.high)
            )
            observation, _, success, _, _ = env.step(acted[-1])
            seen.append(observation)
        assert success
        observations.append(stacked(seen))
        actions.append(np.array(acted))
    return Demonstrations.from_arrays(observations, actions)


class Trial(NamedTuple):
    """A rollout. The arrays have a row for each step."""

    success: bool
    joints: np.ndarray
    hand: np.ndarray
    actions: np.ndarray
    held: np.ndarray  # the name of the cube in the hand, or ""


def attempt(policy, env, starts=3, event=None, reading=None):
    """Rollouts in one batch, on copies of `env`. `starts` is their number, or each one's options.

    `event(env)` may change one after its reset and each step. `reading(history)` is what the policy sees.
    """
    starts = [None] * starts if isinstance(starts, int) else starts
    envs, logs, ends, state = [deepcopy(env) for _ in starts], [[] for _ in starts], {}, None
    seen = [[] for _ in starts]
    for seed, (each, options) in enumerate(zip(envs, starts, strict=True)):
        each.reset(seed=seed, options=options)
    while len(ends) < len(envs):
        running = [i for i in range(len(envs)) if i not in ends]
        for i in running:
            if event:
                event(envs[i])
            seen[i].append(envs[i]._observe())
        actions, state = policy.predict(stacked([reading(it) if reading else it[-1] for it in seen]), state)
        for i in running:
            _, _, success, late, _ = envs[i].step(actions[i])
            joints, held = envs[i].joints.copy(), envs[i].held
            logs[i].append((joints, forward(joints[:6])[0], actions[i], held[0] if held else ""))
            ends |= {i: success} if success or late else {}
    return [Trial(ends[i], *map(np.array, zip(*log, strict=True))) for i, log in enumerate(logs)]


def stacked(seen):
    return (
        {key: np.array([it[key] for it in seen]) for key in seen[0]}
        if isinstance(seen[0], dict)
        else np.array(seen)
    )
