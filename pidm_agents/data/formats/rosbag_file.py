"""One ROS 1 or ROS 2 bag, opened through `rosbags`: its topics and their messages."""

import re
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from pidm_agents.base.messages import MAX_SHOWN, counted
from pidm_agents.data.formats.damage import DamageError
from pidm_agents.data.formats.rosbag_types import MessageTypes
from pidm_envs.extras import require


class Bag:
    """Times are the nanoseconds at which the recorder received each message."""

    def __init__(self, path: Path, definitions: Path | None) -> None:
        self.path = path
        self._is_ros1 = path.suffix == ".bag" and path.is_file()
        self._types = MessageTypes(self._is_ros1, definitions)
        self._stores: dict[str, Any] = {}  # by topic
        library = require(
            "rosbags.rosbag1" if self._is_ros1 else "rosbags.rosbag2", "ros", "reading ROS bags"
        )
        with _hiding_empty_definitions(), self._reading():
            self._reader = library.Reader(path)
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
        if topic not in self._stores:
            # Of several publishers, a bridge may have sent no definition.
            connection = max(self.topics[topic].connections, key=lambda each: len(each.msgdef.data))
            self._stores[topic] = self._types.store_for(connection, self.path)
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
        """A message of a topic that `find` has returned, as an object with its fields."""
        store = self._stores[topic]
        with self._reading():
            deserialize = store.deserialize_ros1 if self._is_ros1 else store.deserialize_cdr
            return deserialize(raw, self.topics[topic].msgtype)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except PermissionError:
            raise
        except Exception as error:  # SQLite, YAML and each decompressor raise their own
            raise DamageError(
                f"{self.path} cannot be read as a ROS bag ({str(error)[:200] or type(error).__name__}); copy "
                "it again, or after a crash run `rosbag reindex`, `ros2 bag reindex` or `mcap recover`"
            ) from error


@contextmanager
def _hiding_empty_definitions() -> Iterator[None]:
    """Let `rosbags` open a bag in which the recorder left a definition empty, with the encoding "unknown".

    It fails on such a definition, whatever topic is read, and has no option to skip one. No file is changed.
    """
    hooks = require("apsw", "ros", "reading ROS bags").connection_hooks
    mcap: Any = require("rosbags.rosbag2.storage_mcap", "ros", "reading ROS bags")
    schema = mcap.Schema

    def hide_in_sqlite(connection: Any) -> None:
        connection.execute(
            "CREATE TEMP VIEW message_definitions AS SELECT * FROM main.message_definitions "
            "WHERE encoding IN ('ros2msg', 'ros2idl')"
        )

    def hide_in_mcap(number: int, name: str, encoding: str, text: str) -> Any:
        return schema(number, name, "", "") if encoding == "unknown" else schema(number, name, encoding, text)

    hooks.append(hide_in_sqlite)
    mcap.Schema = hide_in_mcap
    try:
        yield
    finally:
        hooks.remove(hide_in_sqlite)
        mcap.Schema = schema
