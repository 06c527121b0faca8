"""Saving figures. A figure replaces an earlier figure, and never a photo or a document."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from pidm_agents.data.files import FileKind, StrPath, atomic_write, check_target

MARK = "Drawn by pidm"
PNG_MARK = b"Software\0Matplotlib"  # Matplotlib's own, which the figures of every release have
SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    ".png": {},
    ".jpg": {"pil_kwargs": {"comment": MARK}},
    ".jpeg": {"pil_kwargs": {"comment": MARK}},
    ".svg": {"metadata": {"Creator": MARK}},
    ".pdf": {"metadata": {"Creator": MARK}},
}


def _is_figure(path: Path) -> bool:
    return (PNG_MARK if path.suffix.lower() == ".png" else MARK.encode()) in path.read_bytes()


FIGURE = FileKind("a figure that pidm drew", _is_figure)


def check_figure_target(path: StrPath) -> None:
    """Raise what `save_figure` would. Call it before long work."""
    if Path(path).suffix.lower() not in SAVE_OPTIONS:
        raise ValueError(f"a figure's name ends in one of {', '.join(SAVE_OPTIONS)}, and {path} does not")
    check_target(path, FIGURE)


def save_figure(figure: Figure, path: StrPath, dpi: int = 90) -> None:
    """Write `figure` in the format that the suffix of `path` names."""
    check_figure_target(path)
    suffix = Path(path).suffix.lower()
    with atomic_write(path, FIGURE) as temporary:
        figure.savefig(temporary, format=suffix[1:], dpi=dpi, **SAVE_OPTIONS[suffix])
