"""The definition of a topic's message type: from the bag, else the user's ``.msg`` files, else ROS's own."""

import re
from pathlib import Path
from typing import Any

from pidm_envs.extras import require

_BUILT_IN = ("builtin_interfaces/msg/Time", "builtin_interfaces/msg/Duration")  # in every type store


class MessageTypes:
    """Builds only the types of the topics that are read, so a faulty definition of another does no harm."""

    def __init__(self, is_ros1: bool, folder: Path | None) -> None:
        self._typesys = require("rosbags.typesys", "ros", "reading ROS bags")
        # Humble was the last ROS 2 release whose bags hold no definitions.
        self._release = self._typesys.Stores.ROS1_NOETIC if is_ros1 else self._typesys.Stores.ROS2_HUMBLE
        self._is_ros1 = is_ros1
        files = sorted(folder.resolve().rglob("*.msg"), reverse=True) if folder else []
        if folder and not files:
            raise ValueError(f"{folder} holds no .msg files; give the folder of a package or a workspace")
        self._files = {f"{file.parent.parent.name}/msg/{file.stem}": file for file in files}

    def store_for(self, connection: Any, bag: Path) -> Any:
        """A `rosbags` type store that decodes the messages of one connection."""
        recorded = self._recorded(connection)
        types: dict[str, Any] = {}
        pending = [connection.msgtype]
        while pending:
            if (name := pending.pop()) in types:
                continue
            types[name] = recorded.get(name) or self._supplied(name)
            if not types[name]:
                raise ValueError(
                    f"{bag} does not define {name}, which {connection.topic} needs; give the folder of its "
                    "package, which holds msg/*.msg, as definitions="
                )
            pending += filter(None, (_nested_type(field) for _, field in types[name][1]))
        store = self._typesys.get_typestore(self._typesys.Stores.EMPTY)
        store.register(types)
        supplied = types.keys() - {*recorded, *_BUILT_IN}
        if supplied and connection.digest and connection.digest != self._digest(store, connection.msgtype):
            raise ValueError(
                f"{bag} was recorded with another version of {connection.msgtype}, the type of "
                f"{connection.topic}; give the folder of that version's package as definitions="
            )
        return store

    def _recorded(self, connection: Any) -> dict[str, Any]:
        """The types that the bag stores with a connection; none if their text is empty or unreadable."""
        text, kind = connection.msgdef.data, connection.msgdef.format.name
        try:
            if kind == "IDL":
                parts = filter(str.strip, re.split(r"={80}\nIDL: .*\n", text))
                return {k: v for part in parts for k, v in self._typesys.get_types_from_idl(part).items()}
            return self._typesys.get_types_from_msg(text, connection.msgtype) if text.strip() else {}
        except self._typesys.TypesysError:
            return {}

    def _supplied(self, name: str) -> Any:
        if name in _BUILT_IN or (file := self._files.get(name)) is None:
            return self._typesys.get_typestore(self._release).fielddefs.get(name)
        try:
            return self._typesys.get_types_from_msg(file.read_text("utf-8-sig"), name)[name]
        except (self._typesys.TypesysError, UnicodeDecodeError) as error:
            raise ValueError(f"{file} is not a message definition in UTF-8; correct it") from error

    def _digest(self, store: Any, kind: str) -> str:
        return store.generate_msgdef(kind)[1] if self._is_ros1 else store.hash_rihs01(kind)


def _nested_type(field: Any) -> str | None:
    """The message type of a field or of its elements; `None` for numbers and text."""
    node, detail = field
    if node.name in ("ARRAY", "SEQUENCE"):
        return _nested_type(detail[0])
    return detail if node.name == "NAME" else None
