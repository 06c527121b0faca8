"""The note of environment, task, source and column names that we leave in other projects' formats."""

import json
from dataclasses import replace
from typing import Any

from pidm_agents.data import native
from pidm_agents.data.demonstrations import Demonstrations

KEY = "pidm"
VERSION = 1


def describe(demos: Demonstrations) -> str:
    """The note, as JSON. Those formats need rewards, so it also lists the episodes whose zeros are filler."""
    unrewarded = [i for i, episode in enumerate(demos) if episode.rewards is None]
    return json.dumps({"version": VERSION, **demos.metadata, "unrewarded": unrewarded})


def restore(demos: Demonstrations, note: Any, where: object) -> Demonstrations:
    """Apply a note, if the file has one."""
    if note is None:
        return demos
    data = json.loads(note)
    if data["version"] > VERSION:
        raise ValueError(f"{where} was written by a newer pidm, in version {data['version']}; upgrade pidm")
    unrewarded = set(data["unrewarded"])
    episodes = [
        replace(e, rewards=None) if i in unrewarded and e.rewards is not None and not e.rewards.any() else e
        for i, e in enumerate(demos)
    ]
    return Demonstrations(episodes, **{field: data[field] for field in native.METADATA if field in data})
