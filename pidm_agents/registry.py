"""Agents by name: ours, those registered in this process, and other packages' plug-ins.

A package adds an agent by naming its class in the entry-point group ``pidm.agents``. A plug-in is
imported only when it is asked for, so a broken one cannot take the others down.
"""

from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from pidm_agents.hints import unknown

GROUP = "pidm.agents"
BUILT_IN = {
    "pidm": "pidm_agents.algorithms.pidm:PIDM",
    "bc": "pidm_agents.baselines.bc:BC",
    "dagger": "pidm_agents.baselines.dagger:DAgger",
    "gail": "pidm_agents.baselines.gail:GAIL",
    "nearest": "pidm_agents.algorithms.nearest_neighbor:NearestNeighbor",
    "bayes-on-policy": "pidm_agents.algorithms.bayes_filter:OnPolicyFilter",
    "bayes-off-policy": "pidm_agents.algorithms.bayes_filter:OffPolicyFilter",
}

_registered: dict[str, Any] = {}


class PluginError(ImportError):
    """Another package's agent could not be imported."""


def register_agent(name: str, agent: Any = None) -> Any:
    """Make the class `agent` known as `name`. With only a name, this is a class decorator.

    It is called as ``agent(env, demos, seed=..., **settings)``, and needs ``learn`` and ``predict``.
    """
    if agent is None:
        return lambda decorated: register_agent(name, decorated)
    if not isinstance(name, str) or not callable(agent):
        raise TypeError("register_agent takes a name and then a class")
    if name in BUILT_IN:
        raise ValueError(f"{name!r} is a built-in agent; choose another name")
    _registered[name] = agent
    return agent


def list_agents() -> list[str]:
    """The name of every agent, ours first. Nothing is imported."""
    return list(dict.fromkeys([*BUILT_IN, *sorted([*_registered, *_plugins()])]))


def agent_class(name: str) -> Callable[..., Any]:
    """The class registered as `name`, or the one that ``module:Class`` names."""
    if name in BUILT_IN:
        return EntryPoint(name, BUILT_IN[name], GROUP).load()
    if name in _registered:
        return _registered[name]
    entry = _plugins().get(name) or (EntryPoint(name, name, GROUP) if ":" in name else None)
    if entry is None:
        raise ValueError(unknown("agent", name, list_agents()))
    try:
        return entry.load()
    except (Exception, SystemExit) as error:
        raise PluginError(
            f"the agent {name!r} ({entry.value}) failed to import: {type(error).__name__}: {error}"
        ) from error


def registered_here(name: str) -> Any:
    """The class that `register_agent` was given as `name`, if any. No other process knows of it."""
    return _registered.get(name)


def name_of(agent: type) -> str | None:
    """The name under which this process has registered the class `agent`, if it has."""
    path = f"{agent.__module__}:{agent.__qualname__}"
    known = {**{name: entry.value for name, entry in _plugins().items()}, **_registered, **BUILT_IN}
    return next((name for name, value in known.items() if value is agent or value == path), None)


def unavailable(name: str) -> str | None:
    """Why the agent cannot be trained here, such as a missing extra; `None` if it can."""
    try:
        getattr(agent_class(name), "check_installed", lambda: None)()
    except ImportError as error:
        return str(error)
    return None


def make_agent(name: str, env: Any, demos: Any = None, **settings: Any) -> Any:
    """Build the agent called `name`. `settings` are those of its class, `seed` and `preset` included."""
    return agent_class(name)(env, demos, **settings)


@cache
def _plugins() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=GROUP)}
