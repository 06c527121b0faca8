"""JSON Lines, one object a step, as in ``sample.jsonl``.

Lines without an ``episode`` are one episode. An episode's last line may hold only its final observation.
"""

import json
from pathlib import Path
from typing import Any

from pidm_agents import Demonstrations, Episode, Format


def read_jsonl(
    path: Path, observations: str = "observation", actions: str | bool = "action", encoding: str = "utf-8-sig"
) -> Demonstrations:
    """The parameters after `path` are the format's options, as in ``--read observations=state``."""
    try:
        lines = path.read_text(encoding=encoding).split("\n")
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} is not {encoding} text; name its encoding, as in encoding=utf-16"
        ) from error
    episodes: dict[str, dict[int, dict[str, Any]]] = {}  # each one's steps, by their line
    for number, line in enumerate(lines, start=1):
        if line.strip():
            step = _step(line, observations, f"{path}, line {number},")
            episodes.setdefault(str(step.get("episode", 0)), {})[number] = step
    if not episodes:
        raise ValueError(f"{path} has only blank lines")
    return Demonstrations(
        [_episode(steps, observations, actions, f"{path}, episode {key}") for key, steps in episodes.items()]
    )


def _step(line: str, observations: str, where: str) -> dict[str, Any]:
    try:
        step = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{where} is not JSON ({error.msg}, column {error.colno}); write one whole object a line"
        ) from error
    if not isinstance(step, dict):
        raise ValueError(f"{where} is not a JSON object; write one object a line")
    if step.get(observations) is None:
        raise ValueError(f"{where} has no {observations!r}, but {list(step)}; name it with observations=KEY")
    if step.get("terminated") not in (None, True, False):
        raise ValueError(f"{where} has {step['terminated']!r} for 'terminated'; write true or false")
    return step


def _episode(steps: dict[int, dict[str, Any]], observations: str, actions: str | bool, name: str) -> Episode:
    def column(key: Any, fix: str = "only an episode's last line may lack it") -> list[Any]:
        for number, step in steps.items():
            if step.get(key) is not None and not _holds_numbers(step[key]):
                raise ValueError(f"{name} has {step[key]!r:.60} for {key!r} in line {number}; write numbers")
        values = [step[key] for step in steps.values() if step.get(key) is not None]
        missing = [number for number, step in steps.items() if step.get(key) is None]
        if missing and (missing[0] != max(steps) or not values):
            raise ValueError(f"{name} has no {key!r} in line {missing[0]}; {fix}")
        return values

    return Episode(
        column(observations),
        None if actions is False else column(actions, "name the key with actions=KEY, or pass actions=false"),
        column("reward") if any(step.get("reward") is not None for step in steps.values()) else None,
        any(step.get("terminated") for step in steps.values()),
        name,
    )


def _holds_numbers(value: Any) -> bool:
    if isinstance(value, list | dict):
        return all(map(_holds_numbers, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float)


JSONL = Format(read_jsonl, suffixes=[".jsonl", ".ndjson"])
