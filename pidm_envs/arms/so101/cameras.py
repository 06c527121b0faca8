"""What the cameras see: where they stand, the light, the clutter, and the faults of a cheap webcam."""

import io
import itertools
import math
from functools import cache
from xml.etree.ElementTree import Element

import numpy as np
from PIL import Image

from pidm_envs.arms.so101.arm import HAND, add, find
from pidm_envs.arms.so101.tasks import Area, Task
from pidm_envs.arms.so101.world import World

FIXED, WRIST = "fixed_camera", "wrist_camera"
LOOK_AT = np.array([0.16, 0.0, 0.07])
CLUTTER = 6  # pieces
CLUTTER_AREA: Area = ((0.0, -0.3), (0.44, 0.3))
CLUTTER_ROOM = 0.03  # metres: the radius that a piece keeps to itself
DISTORTION = 0.06  # a corner is magnified less than the middle by twice this
JPEG_QUALITY = 50
TILES = 8  # a side, within each of which the distortion is bilinear


def add_cameras(scene: Element, seed: int) -> None:
    """Add the light, the wrist camera, and a fixed camera that `seed` puts ahead of the arm, to one side."""
    rng, world = np.random.default_rng(seed), find(scene, "worldbody")
    azimuth = math.radians(rng.uniform(35, 75)) * rng.choice([-1, 1])
    elevation = math.radians(rng.uniform(40, 55))
    back = np.append(
        math.cos(elevation) * np.array([math.cos(azimuth), math.sin(azimuth)]), math.sin(elevation)
    )
    position = LOOK_AT + rng.uniform(-0.01, 0.01, 3) + rng.uniform(0.62, 0.7) * back
    up = np.append(rng.uniform(-0.05, 0.05, 2), 1)
    add(world, "camera", name=FIXED, pos=position, xyaxes=_axes(back, up), fovy=rng.uniform(46, 52))
    wrist = _axes(np.array([0.0, 0.5, 1.0]), np.array([0.0, 0.0, 1.0]))
    add(find(scene, "body", HAND), "camera", name=WRIST, pos=(0.008, 0.06, -0.02), xyaxes=wrist, fovy=75)
    add(world, "light", name="sun", directional="true", dir=(-0.3, 0.2, -1), diffuse=[0.5] * 3)
    add(scene, "statistic", extent=1)  # the unit of the clipping planes
    add(add(scene, "visual"), "headlight", ambient=[0.35] * 3, diffuse=[0.3] * 3, specular=[0] * 3)


def _axes(back: np.ndarray, up: np.ndarray) -> np.ndarray:
    """The x and y axes of a camera that looks against `back`."""
    right = np.cross(up, back)
    return np.append(right, np.cross(back, right))


def add_mess(scene: Element, task: Task) -> None:
    """Give the table and the items textures, and add the bodies that `Mess` scatters."""
    assets, white, grey = find(scene, "asset"), [1.0] * 3, [0.6] * 3
    pattern = {"builtin": "checker", "rgb1": white, "width": 32, "height": 32}
    add(assets, "texture", name="item", type="cube", rgb2=grey, **pattern)
    add(assets, "texture", name="table", type="2d", rgb2=[0.88] * 3, **pattern)
    find(scene, "material", "table").attrib |= {"texture": "table", "texrepeat": "40 40"}
    for item in task.items:
        find(scene, "material", item.name).set("texture", "item")
    add(assets, "material", name="clutter", texture="item", specular=0.1)
    for index, shape in zip(range(CLUTTER), itertools.cycle(["box", "cylinder", "ellipsoid"])):
        name = f"clutter_{index}"
        body = add(find(scene, "worldbody"), "body", name=name, mocap="true")
        add(
            body, "geom", name=name, type=shape, size=[0.02] * 3, material="clutter", contype=0, conaffinity=0
        )


class Mess:
    """One episode's clutter and light. Clutter is only seen, so it lies where no item can start."""

    def __init__(self, world: World, rng: np.random.Generator) -> None:
        self._light = world.model.light("sun")
        self._light.dir = np.append(rng.uniform(-0.8, 0.8, 2), -1)
        self._colour = rng.uniform(0.3, 0.6) * rng.uniform(0.8, 1.2, 3)
        self._phase, self._period = rng.uniform(0, math.tau), rng.uniform(100, 300)  # the period is in steps
        taken = [(item.area, item.room) for item in world.task.items] + [(((0.0, 0.0), (0.05, 0.0)), 0.06)]
        for index in range(CLUTTER):
            place = rng.uniform(*CLUTTER_AREA)
            while any(math.dist(place, np.clip(place, *area)) < room + CLUTTER_ROOM for area, room in taken):
                place = rng.uniform(*CLUTTER_AREA)
            taken.append(((tuple(place), tuple(place)), CLUTTER_ROOM))
            geom, turn = world.model.geom(f"clutter_{index}"), rng.uniform(0, math.pi)
            height = rng.uniform(0.008, 0.016)
            geom.size, geom.rgba = (rng.uniform(0.01, 0.025), height, height), (*rng.uniform(0.1, 0.9, 3), 1)
            world.place(geom.name, np.array([*place, height, math.cos(turn), 0, 0, math.sin(turn)]))

    def shine(self, step: int) -> None:
        """Set the light, which slowly swells and fades."""
        self._light.diffuse = self._colour * (
            1 + 0.3 * math.sin(self._phase + math.tau * step / self._period)
        )


@cache
def _mesh(size: int) -> list[tuple[tuple[int, ...], tuple[float, ...]]]:
    """Each tile of a distorted picture, and its corners in the straight one."""

    def source(x: int, y: int) -> tuple[float, float]:
        u, v = 2 * x / size - 1, 2 * y / size - 1
        scale = (1 + DISTORTION * (u * u + v * v)) / (1 + 2 * DISTORTION)
        return (1 + scale * u) * size / 2, (1 + scale * v) * size / 2

    spans = itertools.pairwise(size * i // TILES for i in range(TILES + 1))
    return [
        (
            (left, top, right, low),
            (*source(left, top), *source(left, low), *source(right, low), *source(right, top)),
        )
        for (left, right), (top, low) in itertools.product(spans, repeat=2)
    ]


def degrade(picture: np.ndarray) -> np.ndarray:
    """A square picture after a lens with barrel distortion, and JPEG compression."""
    size = len(picture)
    bent = Image.fromarray(picture).transform(
        (size, size), Image.Transform.MESH, _mesh(size), Image.Resampling.BILINEAR
    )
    file = io.BytesIO()
    bent.save(file, "JPEG", quality=JPEG_QUALITY)
    return np.array(Image.open(file, formats=["JPEG"]))
