"""`save_demos`: writing demonstrations for other programs."""

from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

import gymnasium as gym

from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.files import FileKind, StrPath, atomic_write, check_not_source, check_target
from pidm_agents.data.formats.minari import DATASET_ID, minari_root
from pidm_agents.data.formats.registry import (
    FORMATS,
    formats_by_suffix,
    get_format,
    list_formats,
    suffixes_of,
)

_SAMPLE = 2**16  # bytes that show what a file is


def destination(path: StrPath, format: str | None = None) -> tuple[Path, str]:
    """Where and in what format `save_demos` writes. A string such as ``maze/human-v0`` is a Minari id."""
    target = Path(path).expanduser()
    if format is None:
        format = "minari" if DATASET_ID.fullmatch(target.name) else formats_by_suffix([target]).get(target)
    if format is None or format not in list_formats() or not get_format(format).writer:
        writable = [
            name for name in list_formats() if not FORMATS.unavailable(name) and get_format(name).writer
        ]
        raise ValueError(
            f"cannot write {path} as {format or 'any known format'}; end its name in .npz, .csv, .tsv or "
            f".hdf5, give a Minari id such as name-v0, or choose a format from {', '.join(writable)}"
        )
    if format == "minari" and isinstance(path, str) and DATASET_ID.fullmatch(path):
        target = minari_root() / path
    return target.resolve(), format


def check_destination(target: Path, format: str, overwrite: bool, sources: Iterable[StrPath] = ()) -> None:
    """Replace nothing without `overwrite`, and never a source or a file of another format."""
    check_not_source(target, sources)
    if target.exists() and not overwrite:
        raise FileExistsError(f"{target} exists; choose another name, or replace it with --overwrite")
    if not get_format(format).markers:  # a writer of folders knows its own
        check_target(target, FileKind(f"a file of the format {format}", lambda path: _is_of(path, format)))


def _is_of(file: Path, format: str) -> bool:
    """Whether a file is of `format`: by its first bytes or, where they cannot tell, by its name."""
    with file.open("rb") as opened:
        start = opened.read(_SAMPLE)
    if format == "npz":
        return start.startswith(b"PK") and b".npy" in start[:256]
    if format == "hdf5":
        return start.startswith(b"\x89HDF")
    named = file.name.lower().endswith(tuple(suffixes_of(format)))
    return (named or start.startswith(b"episode,step,")) and b"\0" not in start if format == "csv" else named


def save_demos(
    demos: Demonstrations,
    path: StrPath,
    *,
    format: str | None = None,
    env: gym.Env | None = None,
    overwrite: bool = False,
    allow_loss: bool = False,
) -> list[str]:
    """Write `demos`, and return a note for each thing that the format changed or could not hold.

    Dropping recorded values takes `allow_loss`. `env` gives Minari its spaces. A failure leaves what
    was at `path` whole.
    """
    target, format = destination(path, format)
    check_destination(target, format, overwrite)
    if env is not None:
        demos = demos.aligned_to(env.observation_space)
    form = get_format(format)
    with nullcontext(target) if form.markers else atomic_write(target) as place:
        return form.write(demos, place, env=env, allow_loss=allow_loss)
