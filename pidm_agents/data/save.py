"""`save_demos`: writing demonstrations for other programs."""

from contextlib import nullcontext
from pathlib import Path

import gymnasium as gym

from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.files import StrPath, atomic_write
from pidm_agents.data.formats.minari import DATASET_ID, minari_root
from pidm_agents.data.formats.registry import (
    BUILT_IN,
    formats_by_suffix,
    get_format,
    list_formats,
    unavailable,
)

WRITABLE = tuple(name for name, form in BUILT_IN.items() if form.writer)


def destination(path: StrPath, format: str | None = None) -> tuple[Path, str]:
    """Where and in what format `save_demos` writes. A string such as ``maze/human-v0`` is a Minari id."""
    target = Path(path).expanduser()
    if format is None:
        format = "minari" if DATASET_ID.fullmatch(target.name) else formats_by_suffix([target]).get(target)
    if format is None or format not in list_formats() or not get_format(format).writer:
        writable = [name for name in list_formats() if not unavailable(name) and get_format(name).writer]
        raise ValueError(
            f"cannot write {path} as {format or 'any known format'}; end its name in .npz, .csv, .tsv or "
            f".hdf5, give a Minari id such as name-v0, or choose a format from {', '.join(writable)}"
        )
    if format == "minari" and isinstance(path, str) and DATASET_ID.fullmatch(path):
        target = minari_root() / path
    return target.resolve(), format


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
    if target.exists() and not overwrite:
        raise FileExistsError(f"{target} exists; choose another name, or replace it with --overwrite")
    form = get_format(format)
    with nullcontext(target) if form.markers else atomic_write(target) as place:
        return form.write(demos, place, env=env, allow_loss=allow_loss)
