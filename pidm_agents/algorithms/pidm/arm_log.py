"""Reading a LeRobot set as PIDM needs it, where its arm is known: with its cameras, and without its rests."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pidm_agents.algorithms.pidm.settings import PIDMSettings
from pidm_agents.base.messages import counted
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.episode import sliced
from pidm_agents.data.formats.lerobot_meta import Metadata
from pidm_agents.data.load import load_demos
from pidm_agents.preprocess.encoders import OBJECTS
from pidm_agents.scene.robot import Robot, built_in

STATE, OBJECT_STATE = "observation.state", "observation.environment_state"
EPISODES, FRAMES = 10, 2700  # of video, at most, unless the first episode is longer
MOVED, MARGIN = 0.02, 15  # the share of the widest action's range that ends a rest; steps of it that are kept


class ArmLog(NamedTuple):
    """What was read, the `settings` that go with it, and `notes` on that for the user."""

    demos: Demonstrations
    settings: dict[str, Any]
    notes: list[str]
    blind: str = ""  # why its cameras cannot be used


def read_arm_log(path: Path, settings: PIDMSettings, largest: int | None = None, **options: Any) -> ArmLog:
    """`load_demos`, with `options` filled in from the metadata. Those that are given stay.

    Pictures are shrunk to a shorter side of `largest` pixels, if all are larger.
    """
    meta = Metadata(path)
    cameras = [key for key, feature in meta.features.items() if feature.get("dtype") in ("video", "image")]
    if STATE not in meta.features or "observations" in options or settings.robot is None:
        return ArmLog(load_demos(path, **options), {}, [])
    follows = settings.encoder in ("auto", OBJECTS) and not settings.conflicts_with("relative")
    films = bool(cameras) and follows and OBJECT_STATE not in meta.features
    if unknown := _unknown_arm(meta, settings):
        blind = f"Its cameras are not used, as {unknown}" * films
        note = f"{blind}. So objects must lie as they did. To follow them, give the arm's model as robot="
        return ArmLog(load_demos(path, **options), {}, [note] * films, blind)
    notes = []
    if films:
        options["observations"] = [STATE, *cameras]
        sides = [sorted(meta.features[key].get("shape", [0, 0]))[-2] for key in cameras]
        if largest and min(sides) > largest:
            options.setdefault("image_size", largest)
        if meta.whole and not {"episodes", "task"} & options.keys() and len(meta.tasks) <= 1:
            numbers = sorted(meta.episodes)[:EPISODES]
            frames = np.cumsum([meta.length(number) or 0 for number in numbers])
            if (count := max(int((frames <= FRAMES).sum()), 1)) < len(meta.episodes):
                options["episodes"] = numbers[:count]
                notes.append(
                    f"It learns from the first {counted(count, 'episode')} of {len(meta.episodes)}, as one "
                    "is enough. To choose others, name them as the episodes to read."
                )
    demos = load_demos(path, **options)
    if "trim_idle" not in options:
        demos = replace(demos, episodes=[_without_rests(episode) for episode in demos])
    return ArmLog(demos, {"encoder": OBJECTS} if films else {}, notes)


def _unknown_arm(meta: Metadata, settings: PIDMSettings) -> str:
    """Why there is no model of the arm, if there is none."""
    if isinstance(settings.robot, Robot):
        return ""
    if meta.has_first_calibration:
        return "its joints, named main_..., have LeRobot's first calibration, with other zeros and directions"
    with suppress(ValueError):
        built_in(str(meta.robot))
        return ""
    return f"its robot_type, {meta.robot!r}, is no built-in arm"


def _without_rests(episode: Episode) -> Episode:
    """A recorder runs for a set time, so an arm often waits long before the task, and after it."""
    if episode.actions is None:
        return episode
    actions = episode.actions.reshape(len(episode.actions), -1).astype(float)
    least = MOVED * np.ptp(actions, axis=0).max()
    begun, unfinished = (np.flatnonzero(abs(actions - actions[end]).max(axis=1) > least) for end in (0, -1))
    if not len(begun):
        return episode
    start, stop = max(begun[0] - MARGIN, 0), unfinished[-1] + 1 + MARGIN
    return sliced(episode, slice(start, stop if stop < len(actions) else None))
