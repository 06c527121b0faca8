"""Agents by name. A package adds one by naming its class in the entry-point group ``pidm.agents``."""

from collections.abc import Callable
from typing import Any

from pidm_agents.base.plugins import Registry

BUILT_IN = {
    "pidm": "pidm_agents.algorithms.pidm.agent:PIDM",
    "bc": "pidm_agents.baselines.bc:BC",
    "dagger": "pidm_agents.baselines.dagger:DAgger",
    "gail": "pidm_agents.baselines.gail:GAIL",
    "nearest": "pidm_agents.algorithms.nearest_neighbor:NearestNeighbor",
    "darp": "pidm_agents.algorithms.darp:DARP",
    "diffusion": "pidm_agents.algorithms.diffusion:DiffusionPolicy",
    "moments": "pidm_agents.baselines.moments:MomentMatching",
    "bayes-on-policy": "pidm_agents.algorithms.bayes_filter:OnPolicyFilter",
    "bayes-off-policy": "pidm_agents.algorithms.bayes_filter:OffPolicyFilter",
}
AGENTS = Registry("agent", BUILT_IN, takes_paths=True)


def register_agent(name: str, agent: Any = None) -> Any:
    """Make the class `agent` known as `name`. With only a name, this is a class decorator.

    It is called as ``agent(env, demos, seed=..., **settings)``, and needs ``learn`` and ``predict``.
    """
    return AGENTS.register(name, agent)


def list_agents() -> list[str]:
    """The name of every agent, ours first. Nothing is imported."""
    return AGENTS.names()


def agent_class(name: str) -> Callable[..., Any]:
    """The class registered as `name`, or the one that ``module:Class`` names."""
    return AGENTS.load(name)


def name_of(agent: type) -> str | None:
    """The name under which this process has registered the class `agent`, if it has."""
    return AGENTS.name_of(agent)


def unavailable(name: str) -> str | None:
    """Why the agent cannot be trained here, such as a missing extra; `None` if it can."""
    return AGENTS.unavailable(name)


def make_agent(name: str, env: Any, demos: Any = None, **settings: Any) -> Any:
    """Build the agent called `name`. `settings` are those of its class, `seed` and `preset` included."""
    return agent_class(name)(env, demos, **settings)
