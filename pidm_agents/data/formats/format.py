"""`Format`: how one kind of file or folder is recognised, read and written."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from pidm_agents.base.messages import unknown
from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.formats.limits import Budget

# The options that `load_demos` handles itself, which an error may suggest.
_COMMON = [
    "format",
    "shift_actions",
    "trim_idle",
    "end_at",
    "flatten",
    "env_id",
    "observation_names",
    "action_names",
    "max_gigabytes",
]


@dataclass(frozen=True)
class Format:
    """A file format. A function given as ``"module:function"`` is imported when it is first called.

    ``reader(path, **options)`` returns `Demonstrations`. The file's size and the result are held to
    ``max_gigabytes``, unless the reader has a parameter `budget` and counts for itself.

    ``writer(demos, path)`` may return a list of notes on what the format could not hold. It is given
    the `env` and `allow_loss` of `save_demos` if it has parameters with those names.

    ``claims(path)`` looks into a file or folder whose suffix or markers other formats have too, and says
    whether it is of this one. A marker may be a pattern, such as ``"train/*.arrow"``.
    """

    reader: Callable[..., Demonstrations] | str
    _: KW_ONLY
    suffixes: Sequence[str] = ()
    markers: Sequence[str] = ()  # files that show a folder to be one dataset, which the reader gets whole
    options: Sequence[str] | None = None  # by default, the reader's parameters
    writer: Callable[..., list[str] | None] | str | None = None
    claims: Callable[[Path], bool] | str | None = None

    def __post_init__(self) -> None:
        for function in (self.reader, self.writer or self.reader):
            if not (callable(function) or (isinstance(function, str) and ":" in function)):
                raise TypeError(f"a reader or writer is a function or 'module:function', not {function!r}")
        for field in ("suffixes", "markers", "options"):
            if isinstance(getattr(self, field), str):
                object.__setattr__(self, field, (getattr(self, field),))
        object.__setattr__(self, "suffixes", tuple(f".{s.lstrip('*.').lower()}" for s in self.suffixes))

    def takes(self, path: Path) -> bool:
        """Whether a folder has one of the markers, and a file or folder passes `claims`."""
        if path.is_dir() and not any(
            any(path.glob(m)) if "*" in m else (path / m).exists() for m in self.markers
        ):
            return False
        return self.claims is None or bool(_resolved(self.claims)[0](path))

    def read(self, name: str, path: Path, budget: Budget, options: Mapping[str, Any]) -> Demonstrations:
        """Check the options, call the reader, and check what it gives. `name` is for messages."""
        reader, parameters = _resolved(self.reader)
        known = [p for p in list(parameters)[1:] if p != "budget"] if self.options is None else self.options
        takes_any = self.options is None and any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        for option in options:
            if option not in known and not takes_any:
                raise ValueError(unknown(f"{name} option", option, [*known, *_COMMON]))
        if "budget" in parameters:
            demos = reader(path, budget=budget, **options)
        else:
            budget.check(path.stat().st_size if path.is_file() else 0, path)
            demos = reader(path, **options)
        if not isinstance(demos, Demonstrations):
            raise TypeError(
                f"the {name} reader returned {type(demos).__name__} for {path}, not Demonstrations; "
                "build them with Demonstrations.from_arrays(observations, actions)"
            )
        if "budget" not in parameters:
            arrays = trees.leaves(tuple((e.observations, e.actions, e.rewards) for e in demos))
            budget.take_bytes(sum(array.nbytes for _, array in arrays if array is not None), path)
        return demos

    def write(self, demos: Demonstrations, path: Path, **offered: Any) -> list[str]:
        """Call the writer with what it takes of `offered`, and return its notes."""
        assert self.writer is not None
        writer, parameters = _resolved(self.writer)
        notes = writer(demos, path, **{key: value for key, value in offered.items() if key in parameters})
        return notes if isinstance(notes, list) else []


def _resolved(function: Any) -> tuple[Callable[..., Any], Mapping[str, inspect.Parameter]]:
    function = pkgutil.resolve_name(function) if isinstance(function, str) else function
    return function, inspect.signature(function).parameters
