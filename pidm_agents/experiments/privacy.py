"""Keeping a suite's paths and passwords out of its results, which get shared."""

import re
from collections.abc import Iterator, Mapping
from os import PathLike
from typing import Any

from pidm_agents.data.env_options import PRIVATE_NAME, storable_options

WITHHELD = "(withheld)"
LOCATION = re.compile(r"[/\\~]|[A-Za-z]:[/\\]|[\w+]+://")  # how an absolute path or a URL starts
MIN_SECRET_LENGTH = 4  # shorter values would match all over a message


def shareable(value: Any, name: str = "") -> Any:
    """Settings without absolute paths and URLs, and without text whose `name` suggests a secret."""
    if isinstance(value, Mapping):
        return {key: shareable(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [shareable(item, name) for item in value]
    if isinstance(value, str):
        return WITHHELD if LOCATION.match(value) or PRIVATE_NAME.search(name.lower()) else value
    if isinstance(value, PathLike):
        return WITHHELD
    return value


def shareable_env(entry: Mapping[str, Any]) -> dict[str, Any]:
    """An environment's entry, with only those of its options that a checkpoint may also hold."""
    shown = shareable(entry) | {"id": shareable(entry["id"])}  # Gymnasium's id is no secret
    for key in ("options", "eval_options"):
        shown[key] = entry[key] | dict.fromkeys(_private_options(entry["id"], entry[key]), WITHHELD)
    return shown


def shareable_outcome(outcome: Mapping[str, Any], entry: Mapping[str, Any]) -> dict[str, Any]:
    """A trial's outcome without `entry`'s private options in its error, or folders in its traceback."""
    private = [_private_options(entry["id"], entry[key]) for key in ("options", "eval_options")]
    secrets = sorted((text for text in _texts(private) if len(text) >= MIN_SECRET_LENGTH), key=len)
    shown = dict(outcome)
    for key in shown.keys() & {"error", "traceback"}:
        shown[key] = re.sub(r'File "[^"]*[/\\]', 'File "', shown[key])
        for secret in reversed(secrets):
            shown[key] = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", WITHHELD, shown[key])
    return shown


def _private_options(env_id: str, options: Mapping[str, Any]) -> dict[str, Any]:
    public = storable_options(env_id.rpartition(":")[2], options)
    return {name: value for name, value in options.items() if name not in public}


def _texts(value: Any) -> Iterator[str]:
    """Each value within `value`, as a message would quote it."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
    else:
        yield from (str(value), repr(str(value))[1:-1])
