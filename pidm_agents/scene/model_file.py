"""Reading the arms of a URDF or MJCF file. MuJoCo gets the file without all that kinematics do not need."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from pidm_agents.scene.chain import Model
from pidm_agents.scene.model_tree import Tree
from pidm_envs.extras import require

MAX_BYTES, MAX_FILES = 2**24, 64
SECTIONS = {"compiler", "default", "worldbody", "equality", "asset"}
PARTS = {"default", "body", "frame", "replicate", "joint", "freejoint", "site", "model", "attach"}
KEPT = {"compiler": {"angle", "eulerseq", "autolimits"}, "site": {"name", "class", "pos", "quat", "fromto"}}
KEPT["site"] |= {"euler", "axisangle", "xyaxes", "zaxis", "type", "size"}
MASSES = {"boundmass": "1", "boundinertia": "1", "fusestatic": "false"}  # in place of those taken out


def read_model(path: Path, hands: Sequence[str]) -> Model:
    """The arms that end in the links or sites named `hands`, or else all of them."""
    mujoco = require("mujoco", "robot", "Reading a robot's model")
    files = _Files(path)
    root = files.parse(path)
    if root.tag not in ("robot", "mujoco"):
        raise ValueError(f"{path} starts with <{root.tag}>, but a URDF has <robot> and an MJCF <mujoco>")
    if any("xacro" in it.tag or "${" in "".join(it.attrib.values()) for it in root.iter()):
        raise ValueError(f"{path} is a xacro template; expand it first: xacro {path.name} > robot.urdf")
    mimics = {it.get("name", "") for it in root.findall("joint[mimic]")}
    bare = _bare_urdf(root) if root.tag == "robot" else files.bare_mjcf(root, path)
    try:
        model = mujoco.MjModel.from_xml_string(ElementTree.tostring(bare, "unicode"), files.attached)
    except ValueError as error:
        raise ValueError(f"{path} is no valid model: {' '.join(str(error).split())}") from error
    coupled = model.eq_obj1id[(model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & (model.eq_obj2id >= 0)]
    mimics |= {model.joint(joint).name for joint in coupled}
    try:
        arms = Tree(model, _at_zero(mujoco, model), mimics).arms(hands)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    return Model(root.get("name") or root.get("model") or "the robot", arms)


def _at_zero(mujoco: Any, model: Any) -> Any:
    """The ``MjData`` with every hinge and slide at zero. With a ``ref``, that is not the file's pose."""
    data = mujoco.MjData(model)
    simple = np.isin(model.jnt_type, [mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE])
    data.qpos[model.jnt_qposadr[simple]] = 0
    mujoco.mj_kinematics(model, data)
    return data


def _bare_urdf(root: Element) -> Element:
    """Empty links, and the joints between them."""
    bare = Element("robot", name="robot")
    SubElement(SubElement(bare, "mujoco"), "compiler", MASSES)
    bare.extend([Element("link", name=link.get("name", "")) for link in root.findall("link")])
    for joint in root.findall("joint"):
        unused = {"limit"} if joint.get("type") == "continuous" else set()
        joint[:] = [it for it in joint if it.tag in {"parent", "child", "origin", "axis", "limit"} - unused]
        bare.append(joint)
    return bare


class _Files:
    """A model's file, and those that it includes or attaches."""

    def __init__(self, main: Path) -> None:
        self.main, self.count, self.attached = main, 0, dict[str, bytes]()

    def parse(self, path: Path) -> Element:
        self.count += 1
        if self.count > MAX_FILES:
            raise ValueError(f"{self.main} includes itself, or more than {MAX_FILES} files")
        if not path.is_file():
            raise ValueError(f"{self.main} needs {path}, which is not there")
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"{path} is larger than a model's limit of {MAX_BYTES // 2**20} MB")
        try:
            return ElementTree.fromstring(path.read_bytes().lstrip())
        except ElementTree.ParseError as error:
            template = "; if it is a xacro template, expand it first" * bool(re.search("prefix", str(error)))
            raise ValueError(
                f"{path} is no URDF or MJCF file: it is not valid XML ({error}){template}"
            ) from error

    def bare_mjcf(self, root: Element, path: Path) -> Element:
        """Bodies with their joints and sites, and the defaults and couplings of those."""
        root[:] = self._children(root, path, SECTIONS)
        SubElement(root, "compiler", MASSES)
        return root

    def _children(self, parent: Element, path: Path, tags: set[str]) -> list[Element]:
        children = []
        for child in parent:
            if child.tag == "include":
                other = self._named_by(child, path)
                children += self._children(self.parse(other), other, tags)
            elif child.tag in tags:
                if child.tag == "model":
                    other = self._named_by(child, path)
                    text = ElementTree.tostring(self.bare_mjcf(self.parse(other), other))
                    child.set("file", name := f"attached{len(self.attached)}.xml")
                    self.attached[name] = text
                kept = KEPT.get(child.tag, child.attrib.keys() - {"user", "springdamper"})
                child.attrib = {key: value for key, value in child.attrib.items() if key in kept}
                child[:] = self._children(child, path, PARTS)
                children.append(child)
        return children

    def _named_by(self, element: Element, path: Path) -> Path:
        """MuJoCo looks beside the main file, and then beside the one that names it."""
        beside_main = self.main.parent / element.get("file", "")
        return beside_main if beside_main.is_file() else path.parent / element.get("file", "")
