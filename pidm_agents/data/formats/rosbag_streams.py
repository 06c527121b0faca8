"""What a bag's topics hold over time, and the latest of it at a given moment."""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import listed
from pidm_agents.data.formats.rosbag_fields import CAMERAS, Fields, pixels
from pidm_agents.data.formats.rosbag_file import Bag
from pidm_agents.data.formats.video import Camera, ImageSize


class Stream:
    """The values that one name picks in a bag, each column with its own times. A camera keeps times alone."""

    def __init__(self, bag: Bag, name: str, joints: Sequence[str]) -> None:
        self._bag, self.name = bag, name
        self.topic, path = bag.find(name)
        self.camera = bag.topics[self.topic].msgtype in CAMERAS and not path
        self.fields = Fields(self.topic, path, joints)
        self.times: dict[str, array[int]] = defaultdict(lambda: array("q"))
        self.values: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self.columns = [self.topic]
        self.last = 0  # when its last message came
        self._planned = 0  # when the last point of its trajectory starts, if that is after the message

    def add(self, time: int, message: object) -> int:
        """Take in a message, and return the bytes that it adds."""
        self.last, count = max(self.last, time), 0
        if self.camera:
            self.times[self.topic].append(time)
            return 8
        if time < self._planned:  # a new trajectory replaces what is left of the last
            for column, times in self.times.items():
                kept = bisect_right(times, time)
                del times[kept:], self.values[column][kept:]
        self._planned = 0
        for delay, found in self.fields.read(message):
            for column, value in found.items():
                self.times[column].append(time + delay)
                self.values[column].append(value)
            self._planned, count = time + delay if delay else 0, count + len(found)
        return 16 * count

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
    for stream in streams:
        try:
            stream.columns = stream.columns if stream.camera else stream.fields.arrange(list(stream.times))
        except ValueError as error:
            raise ValueError(f"{bag.path}, {stream.name}: {error}") from None
