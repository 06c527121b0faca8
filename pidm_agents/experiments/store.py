"""The results folder: ``run.json`` lists the latest run's trials, and ``trials/`` has one file a result."""

import json
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from pidm_agents.data.files import StrPath, atomic_write

VERSION = 1
REPORT_FILES = ("run.json", "results.csv", "leaderboard.csv", "report.html", "summary.md", "figures")
PENDING = {"status": "not run"}
COLUMNS = ["env", "agent", "demos", "seed", "score", "status", "error", "return", "checkpoints"]
COLUMNS += ["train_seconds", "seconds", "scores", "probes", "data_hash", "versions", "key", "step_seconds"]
COLUMNS += ["stopped", "design"]


@dataclass(frozen=True)
class Results:
    """A run: what ``run.json`` says of it, and a `table` with a row for each of its trials."""

    run: Mapping[str, Any]
    table: pd.DataFrame

    @property
    def scored(self) -> pd.DataFrame:
        """The trials that gave a score."""
        return self.table[self.table.status == "ok"]

    @property
    def failed(self) -> pd.DataFrame:
        """The trials that ran and gave no score."""
        return self.table[self.table.status == "failed"]


class Store:
    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder).expanduser()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out of the folder. The system frees the lock of a process that is killed."""
        if self.folder.is_file():
            raise NotADirectoryError(f"{self.folder} is a file; give a folder for the results")
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            print(f"Waiting for another run in {self.folder} to end.", file=sys.stderr, flush=True)
            lock.acquire()
        try:
            for leftover in self.folder.glob("trials/.partial-*"):  # of a run that was killed
                shutil.rmtree(leftover, ignore_errors=True)
            yield
        finally:
            lock.release()

    def write_run(self, run: Mapping[str, Any]) -> None:
        """Store the run's description, unless the folder holds another program's results."""
        path = self.folder / "run.json"
        ours = _read(path, "pidm-run") or any(
            _read(f, "pidm-trial") for f in self.folder.glob("trials/*.json")
        )
        if not ours:  # then these names are someone else's files
            for name in REPORT_FILES:
                if (self.folder / name).exists():
                    raise FileExistsError(
                        f"{self.folder / name} is not from `pidm bench`; use another folder"
                    )
        _write(path, "pidm-run", run)

    def write_trial(self, key: str, result: Mapping[str, Any]) -> None:
        """Store a result, whole or not at all."""
        _write(self.folder / "trials" / f"{key}.json", "pidm-trial", result)

    def read_trial(self, key: str) -> Mapping[str, Any]:
        """A stored result, or `PENDING` if there is none or it is damaged."""
        return _read(self.folder / "trials" / f"{key}.json", "pidm-trial") or PENDING

    def read(self) -> Results:
        """The latest run, as far as it got."""
        if (run := _read(self.folder / "run.json", "pidm-run")) is None:
            raise FileNotFoundError(f"{self.folder} holds no whole run.json; give the --out of `pidm bench`")
        rows = [{**self.read_trial(trial["key"]), **trial} for trial in run["trials"]]
        return Results(run, pd.DataFrame(rows, columns=COLUMNS))


def load_results(folder: StrPath) -> Results:
    """What `pidm bench` stored in `folder`."""
    return Store(folder).read()


def _write(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    text = json.dumps({"format": kind, "version": VERSION, **content}, default=repr)
    with atomic_write(path) as temporary:
        temporary.write_text(text + "\n", encoding="utf-8")


def _read(path: Path, kind: str) -> dict[str, Any] | None:
    try:
        content = json.loads(text := path.read_bytes())
        if rb"\ud" in text:  # perhaps half a surrogate pair, which no page or table can hold
            content = json.loads(json.dumps(content, ensure_ascii=False).encode(errors="replace"))
    except (FileNotFoundError, ValueError):
        return None
    if not isinstance(content, dict) or content.get("format") != kind:
        return None
    if content.get("version", 0) > VERSION:
        raise ValueError(f"{path} is of version {content['version']}; upgrade pidm to read it")
    return content
