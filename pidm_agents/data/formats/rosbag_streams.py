"""What a bag's topics hold over time, and the latest of it at a given moment."""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

import numpy as np

from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import listed
from pidm_agents.data.formats.rosbag_fields import Fields, Reading
from pidm_agents.data.formats.rosbag_file import Bag
from pidm_agents.data.formats.rosbag_images import CAMERAS, pixels
from pidm_agents.data.formats.video import Camera, ImageSize

_LATENCY = 10**8  # nanoseconds: stamps that differ from the recorder's time by less are on its clock
_MAX_LEAD = 60 * 10**9  # a trajectory stamped further from when it was sent is on an unknown clock


class Stream:
    """The values that one name picks in a bag, each column with its own times. A camera keeps only times."""

    def __init__(self, bag: Bag, name: str, joints: Sequence[str]) -> None:
        self._bag, self.name = bag, name
        self.topic, path = bag.find(name)
        self.camera = bag.topics[self.topic].msgtype in CAMERAS and not path
        self.fields = Fields(self.topic, path, joints)
        self.times: dict[str, array[int]] = defaultdict(lambda: array("q"))
        self.values: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self.columns = [self.topic]
        self.last = 0  # when its last message came
        self.clock_offsets = array("q"), array("q")  # each stamped message's time, and that minus its stamp
        self._trajectories: list[tuple[int, Reading]] = []  # kept until the robot's clock is known

    def add(self, time: int, message: object) -> int:
        """Take in a message, and return the bytes that it adds."""
        self.last = max(self.last, time)
        if self.camera:
            self.times[self.topic].append(time)
            return 8
        reading = self.fields.read(message)
        if reading.is_trajectory:
            self._trajectories.append((time, reading))
        else:
            self._append(time, reading.points[0][1])
            if reading.stamp:
                self.clock_offsets[0].append(time)
                self.clock_offsets[1].append(time - reading.stamp)
        return 16 * sum(len(values) for _, values in reading.points)

    def finish(self, clock_offsets: tuple[Sequence[int], Sequence[int]]) -> None:
        """Lay out the trajectories in time as a controller would, and settle the columns.

        A trajectory starts at its stamp, or on arrival if that is zero. From then on it replaces the rest of
        the one before. An empty trajectory stops the one before at once.
        """
        for time, reading in self._trajectories:
            commands = any(values for _, values in reading.points)
            start = (
                _on_recorder_clock(reading.stamp, time, clock_offsets) if reading.stamp and commands else time
            )
            for column, times in self.times.items():
                kept = bisect_right(times, max(start, time))
                del times[kept:], self.values[column][kept:]
            for delay, values in reading.points:
                self._append(max(start + delay, time), values)
        self._trajectories.clear()
        if not self.camera:
            self.columns = self.fields.arrange([column for column, times in self.times.items() if times])

    def _append(self, time: int, values: Mapping[str, float]) -> None:
        for column, value in values.items():
            self.times[column].append(time)
            self.values[column].append(value)

    def latest(self, column: str, ticks: np.ndarray) -> np.ndarray:
        """For each tick, the index of the column's latest value."""
        times = np.asarray(self.times[column])
        order = np.argsort(times, kind="stable")
        return order[np.searchsorted(times[order], ticks, side="right") - 1]

    def rows(self, ticks: np.ndarray) -> np.ndarray:
        """The columns at each tick."""
        rows = np.stack([np.asarray(self.values[c])[self.latest(c, ticks)] for c in self.columns], axis=1)
        if not np.isfinite(rows).all():
            row, column = np.argwhere(~np.isfinite(rows))[0]
            raise ValueError(
                f"{self._bag.path}: {self.columns[column]} is {rows[row, column]} at step {row}; "
                "name the fields or joints that hold numbers"
            )
        return rows

    def frames(self, ticks: np.ndarray, size: ImageSize, budget: Budget) -> np.ndarray:
        """The camera's frame at each tick. Frames that no tick takes are not decoded."""
        where, picked = f"{self._bag.path}: {self.topic}", self.latest(self.topic, ticks)
        if (np.diff(picked) < 0).any():
            raise ValueError(
                f"{where} is not stored in the order of time; rewrite it with `ros2 bag convert`"
            )
        camera = Camera(where, len(ticks), size, budget)
        uses = np.bincount(picked, minlength=len(self.times[self.topic]))

        def decoded() -> Iterator[np.ndarray]:
            for count, (_, _, raw) in zip(uses, self._bag.messages([self.topic]), strict=True):
                if count:
                    yield from [camera.image(pixels(self._bag.decode(self.topic, raw), where), where)] * count

        return camera.keep(decoded(), len(ticks))


def collect(bag: Bag, streams: list[Stream], joints: Sequence[str], budget: Budget) -> None:
    """Give each stream its messages, in one pass over the bag, and settle its columns."""
    readers = {stream.topic: [s for s in streams if s.topic == stream.topic] for stream in streams}
    with closing(bag.messages(readers)) as messages:
        for topic, time, raw in messages:
            message = None if all(s.camera for s in readers[topic]) else bag.decode(topic, raw)
            try:
                added = sum(stream.add(time, message) for stream in readers[topic])
            except ValueError as error:
                raise ValueError(f"{bag.path}: {error}") from None
            budget.take_bytes(added, bag.path)
    known = {joint for stream in streams for joint in stream.fields.joints_seen}
    if absent := [joint for joint in joints if joint not in known]:
        raise ValueError(
            f"{bag.path} has no joint {listed(absent)} on these topics, but {listed(sorted(known))}"
        )
    clock_offsets = max((stream.clock_offsets for stream in streams), key=lambda offsets: len(offsets[0]))
    for stream in streams:
        try:
            stream.finish(clock_offsets)
        except ValueError as error:
            raise ValueError(f"{bag.path}, {stream.name}: {error}") from None


def _on_recorder_clock(stamp: int, received: int, clock_offsets: tuple[Sequence[int], Sequence[int]]) -> int:
    """A trajectory's stamp as the recorder's time. The robot's clock may be simulated, or set differently."""
    times, offsets = clock_offsets
    offset = offsets[max(bisect_right(times, received) - 1, 0)] if times else 0
    for start in (stamp + offset if abs(offset) > _LATENCY else stamp, stamp):
        if abs(start - received) <= _MAX_LEAD:
            return start
    raise ValueError(
        f"a trajectory's header.stamp is {(stamp - received) / 1e9:+.6g} s from when it was recorded, so "
        "it is on another clock; name a topic with the robot's stamps in observations=, like /joint_states"
    )
