"""The note of environment, task, source and column names that we leave in other projects' formats."""

import json
import math
from dataclasses import replace
from typing import Any

from pidm_agents.data import native
from pidm_agents.data.demonstrations import Demonstrations

KEY = "pidm"
VERSION = 1


def describe(demos: Demonstrations) -> str:
    """The note, as JSON. It also lists the episodes whose zero rewards are filler, and an action's shape."""
    unrewarded = [i for i, episode in enumerate(demos) if episode.rewards is None]
    shape = next((actions.shape[1:] for actions in demos.actions if actions is not None), None)
    return json.dumps({"version": VERSION, **demos.metadata, "unrewarded": unrewarded, "action_shape": shape})


def filler_notes(demos: Demonstrations) -> list[str]:
    """What to tell the user if a format that needs rewards got zeros for some."""
    filled = any(episode.rewards is None for episode in demos)
    return ["episodes without rewards got zeros, which pidm leaves out when it reads them"] if filled else []


def restore(demos: Demonstrations, note: Any, where: object) -> Demonstrations:
    """Apply a note, if the file has one."""
    if note is None:
        return demos
    data = json.loads(note)
    if data["version"] > VERSION:
        raise ValueError(f"{where} was written by a newer pidm, in version {data['version']}; upgrade pidm")
    unrewarded, shape = set(data["unrewarded"]), data.get("action_shape")
    episodes = []
    for number, episode in enumerate(demos):
        if number in unrewarded and episode.rewards is not None and not episode.rewards.any():
            episode = replace(episode, rewards=None)
        if shape is not None and episode.actions is not None and episode.actions[0].size == math.prod(shape):
            episode = replace(episode, actions=episode.actions.reshape(-1, *shape))
        episodes.append(episode)
    return Demonstrations(episodes, **{field: data[field] for field in native.METADATA if field in data})
