"""ROS 1 and ROS 2 bags, an episode each. A row takes each column's latest value, and never a later one."""

import math
from contextlib import closing
from numbers import Real
from pathlib import Path

import numpy as np

from pidm_agents.data.alignment import column_order
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.files import StrPath
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import Choice, Names, listed, split_names, visible_entries
from pidm_agents.data.formats.rosbag_file import Bag
from pidm_agents.data.formats.rosbag_streams import Stream, collect
from pidm_agents.data.formats.rosbag_timing import row_times
from pidm_agents.data.formats.video import ImageSize

_SUFFIXES = (".bag", ".mcap", ".db3")


def read_rosbag(
    path: Path,
    budget: Budget,
    *,
    observations: Choice = None,
    actions: Choice = None,
    rate: float | None = None,
    joints: Names | None = None,
    max_silence: float | None = None,
    image_size: ImageSize = None,
    definitions: StrPath | None = None,
) -> Demonstrations:
    """Read a bag, or a folder of bags, at `rate` rows a second.

    `observations` and `actions` are topics, each with an optional path to a field: ``/odom.twist.twist``.
    `joints` picks and orders the joints, which are otherwise sorted by name. `max_silence` is how many
    seconds a topic may be silent. `definitions` is a folder with the ``.msg`` files that a bag lacks.
    """
    for option, value in {"rate": rate, "max_silence": max_silence}.items():
        if value is not None and (value is True or not isinstance(value, Real) or not 0 < value < math.inf):
            raise ValueError(f"{option} must be a positive number, not {value!r}")
    seen, taken, order = (split_names(names) if names else [] for names in (observations, actions, joints))
    episodes: list[Episode] = []
    columns: dict[str, list[str]] = {}  # of each name, in the first bag
    for file in _bags(path):
        budget.take_episodes(1, file)
        with closing(Bag(file, None if definitions is None else Path(definitions).expanduser())) as bag:
            streams = {name: Stream(bag, name, order) for name in [*seen, *taken]}
            if not seen or not (taken or actions is False) or rate is None:
                raise ValueError(
                    f"{file} holds {bag.contents()}; name its topics and the rows a second, as in "
                    "observations=/joint_states, actions=/command (or actions=false) and rate=30"
                )
            if cameras := [name for name in taken if streams[name].camera]:
                raise ValueError(f"{file}: {cameras[0]} is a camera, so it can only be an observation")
            if image_size is not None and not any(stream.camera for stream in streams.values()):
                raise ValueError("image_size= shrinks a camera's frames; name a camera in observations=")
            collect(bag, list(streams.values()), order, budget)
            for name, stream in streams.items():
                _line_up(stream, columns.setdefault(name, stream.columns), file)
            ticks = row_times(
                file, [streams[n] for n in seen], [streams[n] for n in taken], rate, max_silence, budget
            )
            parts = {
                name: stream.frames(ticks, image_size, budget) if stream.camera else stream.rows(ticks)
                for name, stream in streams.items()
            }
        if with_camera := any(streams[name].camera for name in seen):
            observed = {name: parts[name] for name in seen} if len(seen) > 1 else parts[seen[0]]
        else:
            observed = np.hstack([parts[name] for name in seen])
        acted = np.hstack([parts[name] for name in taken]) if taken else None
        episodes.append(Episode(observed, acted, name=str(file)))
    return Demonstrations(
        episodes,
        observation_names=() if with_camera else [column for name in seen for column in columns[name]],
        action_names=[column for name in taken for column in columns[name]],
    )


def _line_up(stream: Stream, wanted: list[str], file: Path) -> None:
    """Put a stream's columns in the order that they have in the first bag."""
    if len(stream.columns) != len(wanted):
        odd = sorted({*stream.columns} ^ {*wanted})
        raise ValueError(
            f"{file} and the first bag differ in the columns {listed(odd)}; "
            "pick those that every bag has, by their fields or with joints="
        )
    if (order := column_order(stream.columns, wanted, f"the messages of {file}")) is not None:
        stream.columns = [stream.columns[index] for index in order]


def _bags(path: Path) -> list[Path]:
    """`path` if it is a bag, or else the bags in it. A ROS 2 bag is a folder with ``metadata.yaml``."""

    def is_bag(entry: Path) -> bool:
        return (entry / "metadata.yaml").is_file() if entry.is_dir() else entry.suffix in _SUFFIXES

    if path.is_file() or is_bag(path):
        return [path]
    entries = visible_entries(path)
    for entry in entries:
        if entry.is_dir() and not is_bag(entry) and any(map(is_bag, entry.iterdir())):
            raise ValueError(
                f"{entry} is missing its metadata.yaml; run `ros2 bag reindex` on it, or move it"
            )
        if entry.name.endswith(".bag.active"):
            raise ValueError(
                f"{entry} was never closed; run `rosbag reindex` on it and rename it, or move it"
            )
    if not (bags := list(filter(is_bag, entries))):
        raise ValueError(f"{path} holds no ROS bags, but {listed(entry.name for entry in entries)}")
    return bags
