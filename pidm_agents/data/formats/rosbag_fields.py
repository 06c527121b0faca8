"""The numbers in ROS messages of any type, as named columns."""

import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from pidm_agents.base.messages import unknown
from pidm_agents.data.dataset import MAX_COLUMNS
from pidm_agents.data.formats.names import listed, natural_key

_JOINTS = (
    "sensor_msgs/msg/JointState",
    "trajectory_msgs/msg/JointTrajectory",
    "trajectory_msgs/msg/JointTrajectoryPoint",
)
_TRAJECTORIES = ("trajectory_msgs/msg/JointTrajectory", "trajectory_msgs/msg/MultiDOFJointTrajectory")
_QUANTITIES = ("position", "velocit", "effort")  # of joints: the first that is filled is read by default
_METADATA = r"header|layout|.*covariance(_type)?|.*stamp|time_from_start"  # read only when named


class Reading(NamedTuple):
    """The numbers in one message. Times are nanoseconds."""

    points: list[tuple[int, dict[str, float]]]  # values by column, each with its delay after the start
    stamp: int  # from the header; 0 if it has none
    is_trajectory: bool


class Fields:
    """Reads what `path`, such as ``.pose.position`` or ``.axes[0:2]``, picks in each message of a topic.

    An array beside a list of names is read by those names, and only for `joints` if there are any.
    A column's name is the path that picks it alone.
    """

    def __init__(self, topic: str, path: str, joints: Sequence[str] = ()) -> None:
        self._topic, self._joints = topic, joints
        self._path = [index or field for index, field in re.findall(r"\[([^]]*)\]|([^][./:]+)", path)]
        self._widths: dict[str, int] = {}
        self._joint_prefix: str | None = None  # set where the path ends at a message of joints
        self.joints_seen: set[str] = set()

    def read(self, message: Any) -> Reading:
        """A message's numbers. Each point of a trajectory is the target from when the one before is due."""
        path, label, inner = self._path, self._topic, message
        for depth, field in enumerate(self._path, 1):  # an action's goal holds its trajectory in a field
            inner = getattr(inner, field, None)
            if getattr(inner, "__msgtype__", None) in _TRAJECTORIES:
                message, path, label = inner, self._path[depth:], ".".join([self._topic, *self._path[:depth]])
        if message.__msgtype__ in _JOINTS and not path:
            self._joint_prefix = label
        stamp = _nanoseconds(getattr(getattr(message, "header", None), "stamp", None))
        is_trajectory = message.__msgtype__ in _TRAJECTORIES
        if not is_trajectory or path[:1] == ["points"]:
            return Reading([(0, dict(self._numbers(message, path, label, [])))], stamp, is_trajectory)
        points, delay = [], 0
        for point in message.points:
            points.append((delay, dict(self._numbers(point, path, label, message.joint_names))))
            delay = max(delay, _nanoseconds(point.time_from_start))
        return Reading(points, stamp, True)

    def arrange(self, columns: Sequence[str]) -> list[str]:
        """The columns to keep, in an order that does not depend on that of the joints in any message."""
        if self._joint_prefix:
            kinds = ([c for c in columns if c.startswith(f"{self._joint_prefix}.{q}")] for q in _QUANTITIES)
            columns = next(filter(None, kinds), [])
        if not columns:
            joints = f" (its joints are {listed(sorted(self.joints_seen))})" if self.joints_seen else ""
            raise ValueError(f"no message of {self._topic} has numbers there{joints}; name another field")
        stems = list(dict.fromkeys(column.partition("[")[0] for column in columns))

        def place(column: str) -> tuple[int, list[Any]]:
            keys = re.findall(r"\[([^]]*)\]", column)
            ranks = [self._joints.index(key) if key in self._joints else -1 for key in keys]
            joint_order = list(zip(ranks, map(natural_key, keys), strict=True))
            return stems.index(column.partition("[")[0]), joint_order

        return sorted(columns, key=place)

    def _numbers(
        self, value: Any, path: list[str], label: str, names: list[str]
    ) -> Iterator[tuple[str, float]]:
        if isinstance(value, np.ndarray | list):
            items = value.tolist() if isinstance(value, np.ndarray) and len(value) <= MAX_COLUMNS else value
            for key, item in self._items(items, path, label, names):
                if isinstance(item, float) and len(path) < 2:
                    yield f"{label}[{key}]", item
                else:
                    yield from self._numbers(item, path[1:], f"{label}[{key}]", [] if key in names else names)
        elif hasattr(value, "__msgtype__"):
            kind, every, usual, naming = _layout(value.__class__)
            if path and path[0] not in every:
                raise ValueError(f"{label}: {unknown('field', path[0], every)}")
            names = next((own for field in naming if isinstance(own := getattr(value, field), list)), names)
            for field in path[:1] or usual:
                part = getattr(value, field)
                by_joint = names and isinstance(part, np.ndarray) and kind in _JOINTS
                if by_joint and len(part) not in (0, len(names)):
                    raise ValueError(f"{label}.{field} has {len(part)} values for {len(names)} joints")
                yield from self._numbers(part, path[1:], f"{label}.{field}", names)
        elif path:
            raise ValueError(f"{label} is a single value, so it has no {path[0]!r}")
        elif not isinstance(value, str):
            yield label, value

    def _items(self, items: Any, path: list[str], label: str, names: list[str]) -> list[tuple[Any, Any]]:
        """The elements of an array that `path` picks, each with its name or its index."""
        if not len(items) or isinstance(items[0], str):
            return []
        if hasattr(items[0], "child_frame_id"):
            return [
                (i.child_frame_id, i) for i in items if not path or fnmatchcase(i.child_frame_id, path[0])
            ]
        if len(names) == len(items) and not label.endswith(".points"):
            if len(set(names)) < len(names):
                raise ValueError(f"{label} names a joint twice, in {listed(names)}")
            self.joints_seen.update(names)
            return [
                (name, item)
                for name, item in zip(names, items, strict=True)
                if (not path or fnmatchcase(name, path[0])) and (not self._joints or name in self._joints)
            ]
        if path and re.fullmatch(r"-?\d+", path[0]) and -len(items) <= int(path[0]) < len(items):
            return [(int(path[0]), items[int(path[0])])]
        if not (span := re.fullmatch(r"(-?\d+)?:(-?\d+)?", path[0] if path else ":")):
            raise ValueError(f"{label} has {len(items)} values without names, so it has no {path[0]!r}")
        picked = range(len(items))[slice(*(int(end) if end else None for end in span.groups()))]
        if len(picked) > MAX_COLUMNS:
            raise ValueError(
                f"{label} has {len(picked):,} values, past the limit of {MAX_COLUMNS:,}; "
                f"pick some, as in {label}[0:100]"
            )
        if self._widths.setdefault(label, len(picked)) != len(picked):
            raise ValueError(
                f"{label} has {len(picked)} values, but had {self._widths[label]} before; "
                f"pick those that are always there, as in {label}[0:{min(len(picked), self._widths[label])}]"
            )
        return [(index, items[index]) for index in picked]


@functools.lru_cache(256)
def _layout(kind: Any) -> tuple[str, list[str], list[str], list[str]]:
    """A type's name and fields: all, those read by default, and those that may name an array's elements."""
    every = [f.name for f in dataclasses.fields(kind) if f.default is dataclasses.MISSING]  # not constants
    usual = [name for name in every if not re.fullmatch(_METADATA, name)]
    return kind.__msgtype__, every, usual, [name for name in every if re.fullmatch(r"(.*_)?names?", name)]


def _nanoseconds(time: Any) -> int:
    """A `Time` or a `Duration`; 0 for anything else."""
    return getattr(time, "sec", 0) * 10**9 + getattr(time, "nanosec", 0)
