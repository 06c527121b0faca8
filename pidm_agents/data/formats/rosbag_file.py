"""One ROS 1 or ROS 2 bag, opened through `rosbags`: its topics and their messages."""

import re
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from pidm_agents.base.messages import MAX_SHOWN, counted
from pidm_envs.extras import require


class Bag:
    """Times are the nanoseconds at which the recorder received each message."""

    def __init__(self, path: Path, definitions: Path | None) -> None:
        self.path = path
        highlevel = require("rosbags.highlevel", "ros", "reading ROS bags")
        types = _standard_types(definitions)
        with self._reading():
            self._reader = highlevel.AnyReader([path], default_typestore=types)
            self._reader.open()
            self.topics = self._reader.topics

    def close(self) -> None:
        self._reader.close()

    def contents(self) -> str:
        """The topics with their types, counts and mean rates, the busiest first if there are too many."""
        seconds = max(self._reader.duration / 1e9, 1e-9)
        shown = sorted(sorted(self.topics, key=lambda name: -self.topics[name].msgcount)[: 5 * MAX_SHOWN])
        lines = []
        for name in shown:
            kind, count = self.topics[name].msgtype or "several types", self.topics[name].msgcount
            rate = f", {(count - 1) / seconds:,.1f} Hz" if count > 1 else ""
            lines.append(f"{name} ({kind}, {counted(count, 'message')}{rate})")
        more = f" and {len(self.topics) - len(shown)} more" if len(shown) < len(self.topics) else ""
        return (", ".join(lines) or "no topics") + more

    def find(self, name: str) -> tuple[str, str]:
        """The topic that a name such as ``/odom.pose.pose`` starts with, and the rest of the name."""
        bare = name.lstrip("/")
        fitting = [t for t in self.topics if re.match(rf"{re.escape(t.lstrip('/'))}($|[.:\[])", bare)]
        if not fitting:
            topic = re.split(r"[.:\[]", name)[0]
            raise ValueError(f"{self.path} has no topic {topic!r}; it holds {self.contents()}")
        topic = max(fitting, key=lambda t: (len(t.lstrip("/")), name.startswith(t)))
        kind = self.topics[topic].msgtype
        if not self.topics[topic].msgcount or kind is None:
            fault = "no messages" if kind else "messages of several types"
            raise ValueError(f"{self.path} has {fault} on {topic!r}; it holds {self.contents()}")
        if kind not in self._reader.typestore.fielddefs:
            raise ValueError(
                f"{self.path} does not define {kind}, the type of {topic}; give the folder of its "
                "package, which holds msg/*.msg, as definitions="
            )
        return topic, bare[len(topic.lstrip("/")) :]

    def messages(self, topics: Collection[str]) -> Generator[tuple[str, int, bytes], None, None]:
        """The topic, the time and the bytes of each message of `topics`."""
        counts = dict.fromkeys(topics, 0)
        connections = [c for topic in counts for c in self.topics[topic].connections]
        with self._reading(), closing(self._reader.messages(connections)) as messages:
            for connection, time, raw in messages:
                counts[connection.topic] += 1
                yield connection.topic, time, raw
        for topic, count in counts.items():
            if count < (listed := self.topics[topic].msgcount):
                raise ValueError(
                    f"{self.path} lists {counted(listed, 'message')} on {topic}, but {listed - count:,} are "
                    "missing; copy it again, or reindex it"
                )

    def decode(self, topic: str, raw: bytes) -> Any:
        """A message as an object with its fields."""
        with self._reading():
            return self._reader.deserialize(raw, self.topics[topic].msgtype)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except PermissionError:
            raise
        except Exception as error:  # SQLite, YAML and each decompressor raise their own
            raise ValueError(
                f"{self.path} cannot be read as a ROS bag ({str(error)[:200] or type(error).__name__}); copy "
                "it again, or after a crash run `rosbag reindex`, `ros2 bag reindex` or `mcap recover`"
            ) from error


def _standard_types(definitions: Path | None) -> Any:
    """The types of a bag that stores none. ROS 2 Humble was the last release to write such bags."""
    typesys = require("rosbags.typesys", "ros", "reading ROS bags")
    store = typesys.get_typestore(typesys.Stores.ROS2_HUMBLE)
    if definitions is None:
        return store
    if not (files := sorted(definitions.resolve().rglob("*.msg"))):
        raise ValueError(f"{definitions} holds no .msg files; give the folder of a package or a workspace")
    for file in files:
        if (name := f"{file.parent.parent.name}/msg/{file.stem}") not in store.fielddefs:
            try:
                store.register(typesys.get_types_from_msg(file.read_text("utf-8-sig"), name))
            except (typesys.TypesysError, UnicodeDecodeError) as error:
                raise ValueError(
                    f"{file} is not a message definition in UTF-8; correct or remove it"
                ) from error
    return store
