"""Registries of named classes: built-in ones, those registered in this process, and plug-ins.

A package adds one by naming it in an entry-point group. Each is imported only when it is asked for, so a
broken plug-in cannot take the others down.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from pidm_agents.base.messages import unknown


class PluginError(ImportError):
    """Another package's plug-in could not be imported."""


@dataclass
class Registry:
    """The agents, the predictors or the formats. `kind` is the singular, and names the entry-point group."""

    kind: str
    built_in: Mapping[str, str]  # each as module:Name
    accepts: Callable[[Any], bool] = callable
    expected: str = "a class"  # what `accepts` accepts, for error messages
    takes_paths: bool = False  # whether ``module:Name`` will do as a name
    registered: dict[str, Any] = field(default_factory=dict)

    @property
    def group(self) -> str:
        """The entry-point group."""
        return f"pidm.{self.kind}s"

    def register(self, name: str, item: Any = None) -> Any:
        """Make `item` known as `name` in this process. With only a name, this is a decorator."""
        if item is None and isinstance(name, str):
            return lambda decorated: self.register(name, decorated)
        if not isinstance(name, str) or not self.accepts(item):
            raise TypeError(f"register_{self.kind} takes a name and then {self.expected}")
        if name in self.built_in:
            raise ValueError(f"{name!r} is a built-in {self.kind}; choose another name")
        self.registered[name] = item
        return item

    def names(self) -> list[str]:
        """Every name, ours first. Nothing is imported."""
        return list(dict.fromkeys([*self.built_in, *sorted([*self.registered, *self._plugins])]))

    def load(self, name: str) -> Any:
        """The item called `name`, imported if need be."""
        if name in self.built_in:
            return EntryPoint(name, self.built_in[name], self.group).load()
        if name in self.registered:
            return self.registered[name]
        if name not in self._plugins and not (self.takes_paths and ":" in name):
            raise ValueError(unknown(self.kind, name, self.names()))
        path = self._plugins[name].value if name in self._plugins else name
        try:
            item = EntryPoint(name, path, self.group).load()
        except (Exception, SystemExit) as error:
            raise PluginError(
                f"the {self.kind} {name!r} ({path}) failed to import: {type(error).__name__}: {error}"
            ) from error
        if not self.accepts(item):
            raise PluginError(f"the {self.kind} {name!r} ({path}) must be {self.expected}")
        return item

    def unavailable(self, name: str) -> str | None:
        """Why `name` cannot be used here, such as a broken plug-in or a missing extra; `None` if it can."""
        try:
            getattr(self.load(name), "check_installed", lambda: None)()
        except ImportError as error:
            return str(error)
        return None

    def name_of(self, kind: type) -> str | None:
        """The name of the class `kind`, if it has one."""
        path = f"{kind.__module__}:{kind.__qualname__}"
        known = {name: entry.value for name, entry in self._plugins.items()} | self.registered
        return next(
            (name for name, it in {**known, **self.built_in}.items() if it is kind or it == path), None
        )

    @cached_property
    def _plugins(self) -> dict[str, EntryPoint]:
        return {entry.name: entry for entry in entry_points(group=self.group)}
