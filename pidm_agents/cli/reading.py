"""How commands name and read demonstrations."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pidm_agents.cli.options import parse_pairs

if TYPE_CHECKING:
    from pidm_agents.algorithms.pidm.arm_log import ArmLog
    from pidm_agents.data.demonstrations import Demonstrations

ReadOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--read",
        metavar="KEY=VALUE",
        help="An option of the reader, such as observations=x,y, actions=force, shift_actions=1 or "
        "trim_idle=true.",
    ),
]


def published_for(spec: str, task: str | None = None) -> str | None:
    """The published set that `spec` names, or `None` for a path. ``./human`` is always a path."""
    from pidm_agents.data.published import PUBLISHED, published_name

    if Path(spec).is_file():
        return None
    if spec in ("human", "astar"):
        return published_name(task, spec)
    return spec if spec in PUBLISHED else None


def source_paths(spec: str, read: list[str] | None = None, task: str | None = None) -> list[Path]:
    """What `read_demos` reads: a file or folder, the links in it, and the files that the options name."""
    from pidm_agents.data.load import locate
    from pidm_agents.data.published import find_published

    name = published_for(spec, task)
    path = find_published(name) if name else locate(spec)
    folder = path if path.is_dir() else path.parent
    named = [Path(value).expanduser() for value in parse_pairs(read).values() if isinstance(value, str)]
    # Unlike Path.is_file, this is false for a list of columns that is too long to be a file's name.
    files = [file for value in named for file in (value, folder / value) if os.path.isfile(file)]  # noqa: PTH113
    return [path, *files, *(filter(Path.is_symlink, path.iterdir()) if path.is_dir() else ())]


def read_for_pidm(spec: str, read: list[str] | None, given: dict[str, Any]) -> "ArmLog":
    """`read_demos` for a PIDM with the `given` settings, which finds an arm's cameras in a LeRobot set."""
    from pidm_agents.algorithms.pidm import PIDM
    from pidm_agents.algorithms.pidm.arm_log import ArmLog, read_arm_log
    from pidm_agents.data.formats.registry import format_of

    path = Path(spec).expanduser()
    if published_for(spec) or not path.is_dir() or format_of(path) != "lerobot":
        return ArmLog(read_demos(spec, read), {}, [])
    settings = {key: value for key, value in given.items() if key not in ("device", "trust_remote_code")}
    return read_arm_log(path, PIDM.configure(**settings), **_options(read))


def _options(read: list[str] | None) -> dict[str, Any]:
    options = parse_pairs(read)
    if reserved := {"path", "name", "settings", "largest"} & options.keys():
        raise ValueError(f"the readers have no option {reserved.pop()!r}")
    return options


def read_demos(spec: str, read: list[str] | None = None, task: str | None = None) -> "Demonstrations":
    """Read a path, a Minari id, a published set, or the ``human`` or ``astar`` set of `task`.

    `task` is a task's name, such as ``Maze``, or an environment's id.
    """
    from difflib import get_close_matches

    from pidm_agents.data.load import load_demos, locate
    from pidm_agents.data.published import PUBLISHED, load_published

    options = _options(read)
    if name := published_for(spec, task):
        return load_published(name, **options)
    try:
        path = locate(spec)
    except FileNotFoundError as error:
        if near := get_close_matches(spec, [*PUBLISHED, "human", "astar"], n=1, cutoff=0.8):
            raise FileNotFoundError(
                f"{spec} does not exist; did you mean the published set {near[0]}?"
            ) from error
        raise
    return load_demos(path, **options)
