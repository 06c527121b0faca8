"""A LeRobot dataset of version 1, 2 or 3, or any parquet or Arrow table of steps."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.formats import lerobot_checks, names, padding
from pidm_agents.data.formats.lerobot_cameras import check_first_image, read_images, read_videos
from pidm_agents.data.formats.lerobot_columns import as_declared, cameras_of, choose_columns, column_names
from pidm_agents.data.formats.lerobot_files import find_tables
from pidm_agents.data.formats.lerobot_meta import Metadata
from pidm_agents.data.formats.lerobot_tables import Tables
from pidm_agents.data.formats.limits import MAX_EPISODES, Budget
from pidm_agents.data.formats.names import Names, Selection
from pidm_agents.data.formats.sheet import Columns, Sheet, to_demonstrations
from pidm_agents.data.formats.video import Camera, ImageSize

_EPISODE, _FRAME, _TASK = "episode_index", "frame_index", "task_index"
_ROW = "\0row"  # no column has this name


def read_lerobot(
    path: Path,
    budget: Budget,
    *,
    episodes: Names | None = None,
    task: Names | None = None,
    image_size: ImageSize = None,
    **options: Any,
) -> Demonstrations:
    """Read only the chosen columns of the chosen episodes. A camera is decoded if `observations` names it.

    `episodes` are the dataset's own numbers, as in ``[3, 7]`` or ``"0:5"``. `task` is an index, a text or a
    pattern, or a list of them. See `Selection` for the rest.
    """
    meta, numbers = Metadata(path), None if episodes is None else _episode_numbers(episodes)
    wanted = Selection(**options)
    tables = find_tables(meta, numbers if wanted.episode in (None, _EPISODE) else None)
    cameras = cameras_of(meta, tables)
    columns = choose_columns(meta, tables, list(cameras), wanted)
    cameras = {key: cameras[key] for key in columns.observations if key in cameras}
    if image_size is not None and not cameras:
        raise ValueError(f"image_size= shrinks a camera's frames; name a camera of {path} in observations=")
    ids = next(iter(columns.ids), _EPISODE if tables.shared(_EPISODE) else None)
    tables = _chosen_episodes(meta, tables, ids, numbers, task)
    for key in cameras:
        if cameras[key] == "image":
            check_first_image(key, meta, tables)
        elif columns.ids != [_EPISODE] or (tables.shared(_FRAME) and columns.steps != [_FRAME]):
            raise ValueError(f"{path}: videos follow {_EPISODE} and {_FRAME}; leave episode= and step= out")

    values = _read_columns(meta, tables, columns, ids, budget)
    recorded = [values[name] for name in (*columns.observations, *columns.actions) if name in values]
    row_numbers = np.arange(len(next(iter(values.values()), ())))
    pads = {name: values[name] for name in columns.pads if name in values}
    padded = (
        padding.padded_rows(pads, recorded or [row_numbers], path) if len(row_numbers) else row_numbers > 0
    )
    if ids and (unfit := _unfit_episodes(meta, values, recorded, padded, ids, numbers, task)):
        kept = ~np.isin(values[ids], list(unfit))
        values = {name: column[kept] for name, column in values.items()}
        row_numbers, padded, tables = (
            row_numbers[kept],
            padded[kept],
            tables.where(ids, np.unique(values[ids])),
        )

    # With cameras, the row's index stands in for the observation. It is zero on padding, as filler is.
    sheet = Sheet(path, {**values, _ROW: np.arange(len(padded)) * ~padded}, row_numbers, "row")
    demos = to_demonstrations(sheet, replace(columns, observations=[_ROW]) if cameras else columns, budget)
    robot = None if meta.has_first_calibration else meta.robot
    demos = replace(demos, action_names=column_names(meta, columns.actions, values), robot=robot)
    if not cameras:
        return replace(demos, observation_names=column_names(meta, columns.observations, values))

    rows = [each.observations[:, 0].astype(int) for each in demos]
    parts = {}
    for key in columns.observations:
        if key not in cameras:
            parts[key] = [sheet.block([key], own) for own in rows]
            continue
        camera = Camera(f"{path}: {key}", sum(map(len, rows)), image_size, budget)
        if cameras[key] == "image":
            parts[key] = read_images(camera, key, meta, tables, rows)
        else:
            parts[key] = read_videos(camera, key, meta, tables, values, rows)
    seen = [
        dict(zip(parts, own, strict=True)) if own[1:] else own[0] for own in zip(*parts.values(), strict=True)
    ]
    with_frames = [replace(each, observations=own) for each, own in zip(demos, seen, strict=True)]
    return Demonstrations(with_frames, action_names=demos.action_names, robot=robot)


def _read_columns(
    meta: Metadata, tables: Tables, columns: Columns, ids: str | None, budget: Budget
) -> dict[str, np.ndarray]:
    """The chosen columns but for cameras, and those that mark episodes, time, tasks and padding."""
    cameras = cameras_of(meta, tables)
    numeric = [name for name in columns.numeric if name not in cameras]
    clocks = [ids, _FRAME, "timestamp", _TASK] if ids else []
    marks = [
        name
        for name in filter(tables.shared, [*clocks, *columns.optional])
        # A mask with several values on a row is of tokens or pixels, and its rows may differ in length.
        if name in clocks or not tables.types[name].num_fields or names.is_usual(name, padding.FLAGS)
    ]
    values = tables.read(list(dict.fromkeys([*numeric, *columns.ids, *marks])), numeric, budget)
    for key in dict.fromkeys([*columns.observations, *columns.actions]):
        if key not in cameras:
            values[key] = as_declared(meta, key, values[key])
    return values


def _episode_numbers(episodes: Names) -> list[int]:
    numbers: set[int] = set()
    if isinstance(episodes, range) and episodes.step == 1:
        episodes = f"{episodes.start}:{episodes.stop}"
    for word in names.split_names(episodes):
        if not (match := re.fullmatch(r"(?:(\d{0,15}):)?(\d{1,15})", word)):
            numbers.clear()
            break
        last = int(match[2])
        span = range(last, last + 1) if match[1] is None else range(int(match[1] or 0), last)
        if len(numbers) + len(span) > MAX_EPISODES:
            raise ValueError(f"episodes= names more than the limit of {MAX_EPISODES:,} episodes")
        numbers.update(span)
    if not numbers:
        raise ValueError(f"episodes= takes the numbers of episodes, as in 3, [3,7] or 0:5, not {episodes!r}")
    return sorted(numbers)


def _chosen_episodes(
    meta: Metadata, tables: Tables, ids: str | None, numbers: list[int] | None, task: Names | None
) -> Tables:
    """`tables` with only the episodes to read: those among `numbers` with a frame of `task`."""
    if numbers is None and task is None:
        return tables
    if ids is None or (task is not None and not tables.shared(_TASK)):
        raise ValueError(f"{meta.path} has no {_TASK if ids else _EPISODE} column to pick episodes by")
    tables = tables if numbers is None else tables.where(ids, numbers)
    wanted = [ids] if task is None else [ids, _TASK]
    index = tables.read(wanted, wanted, Budget())
    if numbers is not None and len(missing := np.setdiff1d(numbers, index[ids])):
        raise ValueError(
            f"{meta.path} is missing episode {lerobot_checks.with_files(meta, missing.tolist())}; "
            "download it, or name others in episodes="
        )
    if task is None:
        return tables
    present = np.unique(index[_TASK]).tolist()
    texts = [meta.tasks.get(number, "") for number in present]
    chosen = []
    for word in map(str, task if isinstance(task, Iterable) and not isinstance(task, str) else [task]):
        matches = set(names.matching(texts, word))
        found = [n for n, text in zip(present, texts, strict=True) if str(n) == word or text in matches]
        if not found:
            raise ValueError(
                f"{meta.path} has no task {word!r}, only {lerobot_checks.task_names(meta, present)}"
            )
        chosen += found
    return tables.where(ids, np.unique(index[ids][np.isin(index[_TASK], chosen)]))


def _unfit_episodes(
    meta: Metadata,
    values: Mapping[str, np.ndarray],
    recorded: list[np.ndarray],
    padded: np.ndarray,
    ids: str,
    numbers: list[int] | None,
    task: Names | None,
) -> set[int]:
    """Check the episodes, and return those to leave out. One that is named in `numbers` is always read."""
    if values[ids].ndim > 1:
        raise ValueError(f"{meta.path}: column {ids!r} has several values on a row, so it marks no episodes")
    clocks = {name: v for name, v in values.items() if v.ndim == 1 and v.dtype.kind in "iuf"}
    stored = pd.Series(values[ids]).groupby(values[ids], sort=False).indices
    rows = {number: own[~padded[own]] for number, own in stored.items() if not padded[own].all()}
    faults = []
    if ids == _EPISODE:  # a listed length may count the padding or not
        counts = {n: len(own if len(own) == meta.length(n) else stored[n]) for n, own in rows.items()}
        faults += lerobot_checks.count_faults(meta, counts, meta.whole and numbers is None and task is None)
    if _FRAME in clocks:
        rows = {number: own[np.argsort(clocks[_FRAME][own], kind="stable")] for number, own in rows.items()}
    if meta.info or _FRAME in clocks or ids == _EPISODE:  # another table's clock may be of any kind
        faults += lerobot_checks.timing_faults(meta, rows, clocks, recorded)
    unfit = lerobot_checks.report(meta, rows, faults, keep_all=numbers is not None)
    if _TASK in clocks and task is None:
        lerobot_checks.check_one_task(meta, [own for n, own in rows.items() if n not in unfit], clocks[_TASK])
    return unfit
