"""Observations in one file and actions in another, as `numpy.savetxt` or `numpy.save` leaves them."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pidm_agents.base.messages import unknown
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.formats import names, padding
from pidm_agents.data.formats.archive import read_npy_array
from pidm_agents.data.formats.arrays import ACTIONS, OBSERVATIONS
from pidm_agents.data.formats.damage import refuse_pointer
from pidm_agents.data.formats.flat import read_flat
from pidm_agents.data.formats.limits import Budget

_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".npy")
_OPTIONS = ("observations", "actions", "rewards", "episode", "done")
_DIALECT = ("delimiter", "decimal", "encoding", "header")
_OTHERS = ("episode_length", "sparse")
_PART = re.compile(
    rf"(?<![a-z])(?:(?P<observations>{OBSERVATIONS})|(?P<actions>{ACTIONS})|(?P<rewards>{names.REWARD})"
    rf"|{names.END_FLAGS}|episode_(ends|starts|lengths|ids?)|^episodes?$)(?![a-z])"
)


def named_files(path: Path, options: Mapping[str, Any]) -> dict[str, Path]:
    """The files that options such as ``actions="actions.txt"`` name, beside `path` or from here."""
    folder = path if path.is_dir() else path.parent
    found: dict[str, Path] = {}
    for option in _OPTIONS if path.is_dir() or path.suffix.lower() in _SUFFIXES else ():
        value = options.get(option)
        if isinstance(value, str | os.PathLike) and Path(value).suffix.lower() in _SUFFIXES:
            places = [p for p in (folder / Path(value).expanduser(), Path(value)) if p.is_file()]
            if not places:
                raise FileNotFoundError(f"{option}={value} names no file in {folder} or the current folder")
            if not places[0].samefile(places[-1]):
                raise ValueError(
                    f"{option}={value} is in {folder} and the current folder; give its full path"
                )
            found[option] = places[0]
    if found and not path.is_dir():
        found.setdefault("observations", path)
    return found


def recordings(folder: Path) -> list[dict[str, Path]]:
    """The sets of files whose names differ only in a word such as ``obs`` or ``actions``."""
    found: dict[str, dict[str, Path]] = {}
    for file in names.visible_entries(folder):
        stem = names.plain(file.stem)
        if file.suffix.lower() in _SUFFIXES and (parts := [*_PART.finditer(stem)]):
            key = next((key for key, word in parts[-1].groupdict().items() if word), parts[-1][0])
            files = found.setdefault(stem[: parts[-1].start()] + "*" + stem[parts[-1].end() :], {})
            if files.setdefault(key, file) != file:
                files[f"{key} again"] = file
    needed = {"observations", "actions"}
    if not any(needed <= files.keys() for files in found.values()):
        return []
    whole = {re.sub(r"\d+", "#", stem) for stem, files in found.items() if needed <= files.keys()}
    kept = [
        found[stem] for stem in sorted(found, key=names.natural_key) if re.sub(r"\d+", "#", stem) in whole
    ]
    for files in kept:
        if absent := needed - files.keys():
            raise ValueError(
                f"the {min(absent)} beside {min(files.values())} are missing; copy their file too"
            )
        for key in files:
            if twin := files.get(f"{key} again"):
                raise ValueError(
                    f"{folder} has {files[key].name} and {twin.name}; keep one, or name the files"
                )
    return kept


def read_paired(files: Mapping[str, Path], budget: Budget, options: Mapping[str, Any]) -> Demonstrations:
    """`files` has a table for each key. Options that name no file pick columns of the observations' file."""
    from pidm_agents.data.formats.csv import Dialect, read_table  # which imports pandas

    for option in options.keys() - {*_OPTIONS, *_DIALECT, *_OTHERS}:
        raise ValueError(unknown("option for a pair of files", option, [*_OPTIONS, *_DIALECT, *_OTHERS]))
    if "observations" not in files:
        raise ValueError(
            f"name the file of observations beside {min(files.values())}, as in observations=obs.txt"
        )
    arrays, headings, gaps, main = {}, {}, [], files["observations"]
    dialect = Dialect(**{option: options[option] for option in _DIALECT if option in options})
    given = {option: options[option] for option in _OPTIONS if options.get(option) not in (None, "")}
    chosen: dict[str, Any] = {option: False for option, value in given.items() if value is False}
    by_column = {o: v for o, v in given.items() if o not in chosen and not str(v).lower().endswith(_SUFFIXES)}
    for key, file in files.items():
        refuse_pointer(file)
        picks = by_column if file == main else {}
        if file.suffix.lower() == ".npy":
            if picks:
                raise ValueError(f"{file} is read whole beside other files; drop {', '.join(picks)}")
            arrays[key] = read_npy_array(file, budget)
            continue
        header, table, lines = read_table(file, budget, dialect)
        gaps += [f"{file}, line {lines[row] + 1}" for row in np.flatnonzero(np.diff(lines) > 1)[:1]]
        for option, columns in _columns(header.cells, key, picks, file).items():
            if option in (key, *picks) or option not in files:
                arrays[option] = table[:, columns]
                headings[option] = [header.cells[column] for column in columns] if header.named else []
    seen = np.atleast_1d(arrays["observations"])
    if gaps and len(seen) != len(np.atleast_1d(arrays.get("actions", seen))):
        raise ValueError(
            f"{gaps[0]}, is blank or NaN, so its rows may not match the other file's; correct it"
        )
    chosen |= {option: option for option in ("episode", "done") if option in arrays and option not in chosen}
    if "done" in chosen and options.get("done") is None:
        del chosen["done"]  # it has a usual name
    others = {option: options[option] for option in _OTHERS if option in options}
    demos = read_flat(arrays, main, budget, **others, **chosen)
    seen_names, action_names = (headings.get(key, ()) for key in ("observations", "actions"))
    return replace(demos, observation_names=seen_names, action_names=action_names)


def _columns(header: list[str], key: str, picks: Mapping[str, Any], file: Path) -> dict[str, list[int]]:
    """The columns of each key. The file's own has those of a usual name, or all that play no other part."""
    from pidm_agents.data.formats import sheet  # which imports pandas

    place = {name: i for i, name in enumerate(header)}
    found = {
        option: names.indices(wanted, len(header), option, file)
        if names.are_numbers(wanted)
        else [place[name] for name in names.select(header, wanted, option, file)]
        for option, wanted in picks.items()
    }
    if key in ("observations", "actions"):
        for option, usual in {"episode": names.EPISODE, "rewards": names.REWARD}.items():
            if named := names.choose(header, None, usual, option, file):
                found.setdefault(option, [place[name] for name in named])
        marks = names.usual_names(header, f"{names.END_FLAGS}|{padding.FLAGS}|{names.STEP}")
        found |= {name: [place[name]] for name in marks}  # `read_flat` knows them by these names
    others = {column for columns in found.values() for column in columns}
    usual = {"observations": sheet.OBSERVATIONS, "actions": sheet.ACTIONS}.get(key, re.escape(key))
    own = names.choose(header, None, usual, key, file) or names.choose(header, None, ".+", key, file)
    found.setdefault(key, [place[name] for name in own if place[name] not in others])
    return found
