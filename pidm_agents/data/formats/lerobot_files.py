"""Which of a LeRobot dataset's files hold its steps."""

import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pidm_agents.data.alignment import first_few
from pidm_agents.data.formats.arrow_tables import saved_shards
from pidm_agents.data.formats.damage import check_shards
from pidm_agents.data.formats.lerobot_meta import Metadata
from pidm_agents.data.formats.lerobot_tables import Tables
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import natural_key


def find_tables(meta: Metadata, episodes: Sequence[int] | None) -> Tables:
    """The tables that hold `episodes`, or all the episodes that the metadata lists.

    Other tables are opened only for rows that are not where the metadata says, as after a merge of datasets.
    """
    wanted = list(meta.episodes) if episodes is None else episodes
    if not (meta.whole and wanted and "data_path" in meta.info):
        return Tables.open(_all_tables(meta))
    files = [file for file in dict.fromkeys(map(meta.data_file, wanted)) if file and file.is_file()]
    tables, lengths = Tables.open(files), {number: meta.length(number) for number in wanted}
    counts = _rows_by_episode(tables, wanted)
    if not (incomplete := _incomplete(counts, lengths)) and episodes is not None:
        return tables
    found, unread = [], []
    for file in sorted(set(_all_tables(meta)) - set(files), key=natural_key):
        own = _rows_by_episode(Tables.open([file]), wanted) if incomplete else Counter()
        if any(not counts[n] or counts[n] + own[n] <= (lengths[n] or 0) for n in incomplete & own.keys()):
            found.append(file)
            counts += own
            incomplete = _incomplete(counts, lengths)
        else:
            unread.append(file.relative_to(meta.path))
    if not files + found:
        return Tables.open(_all_tables(meta))
    if unread and episodes is None:
        warnings.warn(
            f"{meta.path} has tables that its metadata does not list: {first_few(unread)}; they were left "
            "out, and an episode in one is read only if episodes= names it",
            stacklevel=2,
        )
    return Tables.open(sorted(files + found, key=natural_key)) if found else tables


def _rows_by_episode(tables: Tables, episodes: Sequence[int]) -> Counter[int]:
    column = "episode_index"
    if not tables.shared(column):
        return Counter()
    return Counter(tables.where(column, episodes).read([column], [column], Budget())[column].tolist())


def _incomplete(counts: Counter[int], lengths: dict[int, int | None]) -> set[int]:
    """The episodes that have no rows, or fewer than their listed length."""
    return {number for number, length in lengths.items() if counts[number] < (length or 1)}


def _all_tables(meta: Metadata) -> list[Path]:
    if not meta.path.is_dir():
        return [meta.path]
    declared = str(meta.info.get("data_path", "data")).partition("/")[0].strip(".") or "data"
    folders = (meta.path / name for name in (declared, "data", "train", ""))
    folder = next(folder for folder in folders if folder.is_dir())
    if files := saved_shards(folder):
        return files
    for pattern in ("[!.]*.parquet", "[!.]*.arrow"):
        found = (file for file in folder.rglob(pattern) if file.relative_to(folder).parts[0] != "meta")
        if files := [file for file in found if not file.match("cache-*.arrow")]:
            if not meta.info:  # else the metadata shows what is missing
                check_shards(files)
            return sorted(files, key=natural_key)
    raise ValueError(f"{meta.path} holds no parquet files; download the dataset's data folder too")
