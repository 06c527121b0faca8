"""The MuJoCo simulation of one task: the arm, the table and the task's items."""

import itertools
import math
from xml.etree.ElementTree import Element

import numpy as np

from pidm_envs.arms.so101.arm import HAND, JAW, JOINTS, RATE, add, compile_mjcf, find, load_arm
from pidm_envs.arms.so101.tasks import Item, Poses, Task

SUBSTEPS = 10  # of the physics, for each joint target
SETTLING = 10  # steps before an episode starts, in which the arm sags under its weight
AT_REST = 0.02  # metres a second
DENSITY = 700  # kilograms a cubic metre, as of wood
WALL, CHAMFER = 0.012, 0.004  # metres: a socket's thickness, and the bevel round its hole
MOVE_DIRECTIONS = 36  # that are tried for a moved object


def build_scene(task: Task, play: float) -> Element:
    """The task's MJCF. Each of the arm's first five joints has `play` radians of slack either way."""
    root = load_arm()
    option = add(root, "option", timestep=1 / RATE / SUBSTEPS, integrator="implicitfast")
    # Without these a gripped object creeps out of the fingers, and a cylinder rocks on one point of contact.
    option.attrib |= {"cone": "elliptic", "impratio": "10"}
    add(option, "flag", multiccd="enable")
    add(find(root, "default"), "geom", solref=(0.01, 1), solimp=(0.95, 0.99, 0.001))
    for body in root.iter("body") if play else ():
        if (joint := body.find("joint")) is not None and body.get("name") != JAW:
            slack = {"range": (-play, play), "damping": 0.01, "frictionloss": 0.005, "armature": 0.01}
            add(body, "joint", name=f"{joint.get('name')}_play", axis=joint.get("axis"), **slack)
    world, assets = find(root, "worldbody"), find(root, "asset")
    contact = {"conaffinity": 3, "friction": 0.5}
    add(assets, "material", name="table", rgba=(0.75, 0.7, 0.62, 1), specular=0)
    add(world, "geom", type="plane", size=(2, 2, 4), material="table", **contact)
    for item in task.items:
        add(assets, "material", name=item.name, rgba=(*item.colour, 1), specular=0.1)
        body = add(world, "body", name=item.name, mocap=str(not item.loose).lower())
        if item.loose:
            add(body, "freejoint", name=item.name)
        for shape in _shapes(item, assets):
            add(body, "geom", material=item.name, density=DENSITY, **(contact | shape))
    return root


def _shapes(item: Item, assets: Element) -> list[dict[str, object]]:
    """The attributes of an item's geoms. A socket's four walls are added to `assets`."""
    x, y, z = item.half_size
    if item.shape == "box":
        return [{"type": "box", "size": item.half_size}]
    if item.shape == "cylinder":
        return [{"type": "cylinder", "size": (x, z)}]
    if item.shape == "mat":
        return [{"type": "cylinder", "size": (x, z), "contype": 0, "conaffinity": 0}]
    profile = [(0, -z), (0, z - CHAMFER), (CHAMFER, z), (WALL, z), (WALL, -z)]  # (outwards, up)
    corners = [(1, 1), (-1, 1), (-1, -1), (1, -1), (1, 1)]
    for index, ends in enumerate(itertools.pairwise(corners)):
        vertices = [(a * (x + out), b * (y + out), up) for a, b in ends for out, up in profile]
        add(assets, "mesh", name=f"{item.name}_{index}", vertex=np.ravel(vertices))
    return [{"type": "mesh", "mesh": f"{item.name}_{index}"} for index in range(4)]


class World:
    """Steps a scene from `build_scene`. Angles are the model's, in radians."""

    def __init__(self, task: Task, scene: Element) -> None:
        self.task, self.model = task, compile_mjcf(scene)
        import mujoco

        self.data = mujoco.MjData(self.model)
        joints = {self.model.joint(i).name: at for i, at in enumerate(self.model.jnt_qposadr)}
        self._servos = [joints[name] for name in JOINTS]
        self._play = [at for name, at in joints.items() if name.endswith("_play")]
        self._fingers = [self.model.body(name).id for name in (HAND, JAW)]

    def reset(self, angles: np.ndarray, poses: Poses) -> None:
        """Put the arm and the items in place, and let them come to rest."""
        import mujoco

        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[self._servos] = angles
        for name, pose in poses.items():
            self.place(name, pose)
        for _ in range(SETTLING):
            self.step(angles)

    def place(self, name: str, pose: np.ndarray) -> None:
        """Set a body's pose, which shows after the next step."""
        if (mocap := self.model.body(name).mocapid[0]) >= 0:
            self.data.mocap_pos[mocap], self.data.mocap_quat[mocap] = pose[:3], pose[3:]
        else:
            self.data.joint(name).qpos = pose

    def step(self, targets: np.ndarray) -> None:
        """Drive the servos towards `targets` for one step."""
        import mujoco

        self.data.ctrl = targets
        mujoco.mj_step(self.model, self.data, nstep=SUBSTEPS)
        mujoco.mj_forward(self.model, self.data)

    def servo_angles(self) -> np.ndarray:
        """The six angles that the servos can measure."""
        return np.array(self.data.qpos[self._servos])

    def link_angles(self) -> np.ndarray:
        """The six true angles between the links, which include the play."""
        angles = self.servo_angles()
        angles[: len(self._play)] += self.data.qpos[self._play]
        return angles

    def poses(self) -> dict[str, np.ndarray]:
        """Each item's pose, by name."""
        bodies = {item.name: self.data.body(item.name) for item in self.task.items}
        return {name: np.append(body.xpos, body.xquat) for name, body in bodies.items()}

    def solved(self) -> bool:
        """Whether every object is in its place, at rest, and touched by no finger."""
        poses = self.poses()
        if not all(carry.in_place(poses) for carry in self.task.carries):
            return False
        pairs = self.model.geom_bodyid[self.data.contact.geom]
        touched = pairs[np.isin(pairs, self._fingers).any(axis=1)]
        return all(
            self.model.body(item.name).id not in touched
            and np.linalg.norm(self.data.joint(item.name).qvel[:3]) < AT_REST
            for item in self.task.items
            if item.loose
        )

    def move_object(self, distance: float, rng: np.random.Generator) -> bool:
        """Move the first object `distance` metres within its area, and return whether there was room."""
        item, poses = self.task.carries[0].item, self.poses()
        for angle in (rng.random() + rng.permutation(MOVE_DIRECTIONS)) * math.tau / MOVE_DIRECTIONS:
            place = poses[item.name][:2] + distance * np.array([math.cos(angle), math.sin(angle)])
            if self.task.has_room(item, place, poses):
                self.place(item.name, np.append(place, poses[item.name][2:]))
                return True
        return False
