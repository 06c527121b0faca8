"""Which of LeRobot's features is which part of an agent's observation, and in what order and units."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn.functional import interpolate

from pidm_agents import Agent, Robot
from pidm_agents.data.alignment import listed
from pidm_agents.data.images import is_image
from pidm_agents.io.observations import ImageReader
from pidm_agents.scene.syntax import Layout

STATE, OBJECT_STATE, CAMERA = "observation.state", "observation.environment_state", "observation.images."


class Wiring:
    """Until it is told of a robot, joints come and go in the agent's own order and units."""

    def __init__(self, agent: Agent[Any], state_names: Sequence[str]) -> None:
        self.agent, space = agent, agent.observation_space
        self.parts: dict[str, Any] = dict(space.items()) if isinstance(space, spaces.Dict) else {"": space}
        vectors = [key for key, part in self.parts.items() if not is_image(part)]
        self.joints = next(
            (key for key in vectors if key in (STATE, "joints", "agent_pos")), [*vectors, None][0]
        )
        self.names = tuple(state_names or agent.guard.names or agent.action_names)
        self.seen_order: Any = slice(None)
        self.sent_order: Any = slice(None)
        self.seen_scale: Any = 1.0
        self.sent_scale: Any = 1.0

    def connect(self, robot: Any, renames: Mapping[str, str]) -> None:
        """Go by a LeRobot `robot`'s names and units, or say what it lacks."""
        seen, sent = (
            [name for name, kind in features.items() if kind is float and name.endswith((".pos", ".vel"))]
            for features in (robot.observation_features, robot.action_features)
        )
        shapes = {STATE: (len(seen),)} | {
            CAMERA + name: (shape[2], *shape[:2])
            for name, shape in robot.observation_features.items()
            if isinstance(shape, tuple)
        }
        actions = self.agent.action_names or sent
        for learned, own in ((self.names or seen, seen), (actions, sent)):
            if sorted(learned) != sorted(own):
                raise ValueError(
                    f"this policy learned the joints {listed(learned)}, but the robot has {listed(own)}; "
                    "run it on the kind of robot that recorded its dataset"
                )
        self.sources({renames.get(key, key): shape for key, shape in shapes.items()}, len(sent))
        self.seen_order = [seen.index(name) for name in self.names or seen]
        self.sent_order = [list(actions).index(name) for name in sent]
        self._match_units(getattr(getattr(robot, "config", None), "use_degrees", None), actions)

    def _match_units(self, in_degrees: bool | None, actions: Sequence[str]) -> None:
        arm = self.agent.settings.robot
        if in_degrees is None or not isinstance(arm, Robot) or in_degrees == (arm.units == "degrees"):
            return
        if not in_degrees:
            raise ValueError(
                "this policy learned its joints in degrees, but the robot gives them from -100 to 100; pass "
                "--robot.use_degrees=true. If the dataset had that range too, train with "
                "--policy.units=normalized"
            )
        first = Layout(self.agent.pipeline.state_space).parts.get(self.joints or "", (0,))[0]
        per_degree = np.radians(1) / replace(arm, zeros="auto").conversion()[0]
        self.seen_scale, self.sent_scale = np.ones(len(self.seen_order)), np.ones(len(actions))
        for column, scale in zip(map(int, arm.joints), per_degree, strict=True):
            self.seen_scale[column - first] = scale
            self.sent_scale[list(actions).index((self.names or actions)[column - first])] = 1 / scale

    def sources(self, shapes: Mapping[str, Sequence[int]], width: int | None = None) -> dict[str, list[str]]:
        """For each part of the observation, the features of these `shapes` that make it up."""
        found = {key: self._source(key, shapes) for key in self.parts}
        for key, part in self.parts.items():
            given = [tuple(shapes[name]) for name in found[key]]
            if is_image(part):
                channels, rows, columns = ImageReader(part).planes
                if given[0][0] != channels or abs(given[0][2] * rows / given[0][1] - columns) > 1:
                    raise ValueError(
                        f"{found[key][0]} gives pictures of {given[0][2]}×{given[0][1]}, but this policy "
                        f"learned from {columns}×{rows}; give the camera the size that it recorded with"
                    )
            elif (count := sum(map(math.prod, given))) != (needed := math.prod(part.shape)):
                raise ValueError(
                    f"this policy needs {needed} numbers from {listed(found[key])}, and gets {count}"
                )
        if width not in (None, learned := math.prod(self.agent.action_space.shape or ())):
            raise ValueError(f"this policy gives {learned} actions, but the robot takes {width}")
        return found

    def _source(self, key: str, given: Collection[str]) -> list[str]:
        if not key and self.joints == key:  # a flat observation is what `load_demos` joins
            wide = math.prod(self.parts[key].shape) > len(self.names)
            return [STATE] + [OBJECT_STATE] * (OBJECT_STATE in given and (wide or not self.names))
        options = [key, CAMERA + key, f"observation.{key}", *[STATE] * (key == self.joints)]
        cameras = [name for name in given if name.startswith("observation.image")]
        options += cameras if not key and len(cameras) == 1 else []
        if (found := next((name for name in options if name in given), None)) is None:
            wanted = (
                key if key.startswith("observation.") else (CAMERA if is_image(self.parts[key]) else "") + key
            )
            raise ValueError(
                f"this policy needs {wanted}, but gets only {listed(given)}. Connect it under that name, or "
                f"""rename another: --rename_map='{{"{[*cameras, "OTHER"][0]}": "{wanted}"}}'"""
            )
        return [found]

    def observations(self, batch: Mapping[str, Any]) -> list[Any]:
        """The agent's observation for each row of LeRobot's `batch`."""
        tensors = {
            key: it.cpu() for key, it in batch.items() if isinstance(it, Tensor) and key.startswith("obs")
        }
        sources, parts = self.sources({key: it.shape[1:] for key, it in tensors.items()}), {}
        if STATE in tensors:
            tensors[STATE] = tensors[STATE][:, self.seen_order] * torch.as_tensor(self.seen_scale).float()
        for key, part in self.parts.items():
            if is_image(part):
                parts[key] = _pictures(tensors[sources[key][0]], part)
            else:
                joined = torch.cat([tensors[name].flatten(1) for name in sources[key]], dim=1)
                parts[key] = joined.numpy().reshape(-1, *part.shape)
        rows = [dict(zip(parts, row, strict=True)) for row in zip(*parts.values(), strict=True)]
        return [row.get("", row) for row in rows]

    def actions(self, chosen: Sequence[np.ndarray]) -> Tensor:
        """(batch, width), as the robot takes them."""
        return torch.tensor(
            (np.reshape(chosen, (len(chosen), -1)) * self.sent_scale)[:, self.sent_order]
        ).float()


def _pictures(planes: Tensor, space: spaces.Box) -> np.ndarray:
    """(batch, channels, height, width) pictures from 0 to 1, or depths, in the size and scale of `space`."""
    reader = ImageReader(space)
    if is_depth := planes.shape[1] == 1 and not reader.of_bytes:
        planes = planes.float() / (1 if planes.is_floating_point() else 1000)  # whole numbers are millimetres
    if planes.shape[2:] != reader.planes[1:]:
        planes = interpolate(planes, reader.planes[1:], mode="nearest-exact" if is_depth else "area")
    if not is_depth:
        planes = (planes * reader.white).round().byte() if reader.of_bytes else planes * reader.white
    return (planes.permute(0, 2, 3, 1) if reader.axis == -1 else planes).numpy().reshape(-1, *space.shape)
