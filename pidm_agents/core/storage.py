"""What an `Agent` puts in a checkpoint, and how it is rebuilt from one."""

from typing import TYPE_CHECKING, Any, TypeVar

import torch

from pidm_agents.core.actor import Actor, stored_name, stored_settings
from pidm_agents.core.guard import Guard
from pidm_agents.core.novelty import SEARCHED
from pidm_agents.data.files import StrPath
from pidm_agents.data.tasks import Task
from pidm_agents.io import stored_demos
from pidm_agents.io.allocation import WithinFile
from pidm_agents.io.checkpoint import blaming, check_parts, read_checkpoint
from pidm_agents.preprocess.pipeline import Pipeline

if TYPE_CHECKING:
    from pidm_agents.core.agent import Agent

A = TypeVar("A", bound="Agent[Any]")
GUARD = "guard."  # starts the names of its tensors in a checkpoint


def write_agent(agent: "Agent[Any]", path: StrPath, demos: bool | None) -> None:
    """Write the checkpoint that `Agent.save` describes."""
    small = sum(map(stored_demos.megabytes, agent.demo_sets.values())) <= stored_demos.MAX_MEGABYTES
    sets = agent.demo_sets if (small if demos is None else demos) else {}
    tensors = {stored_demos.PREFIX + name: stored_demos.packed(kept) for name, kept in sets.items()}
    for name, tensor in agent.guard.state_dict().items() if agent.guard.fitted else ():
        private = demos is False and name.removeprefix("novelty.") in SEARCHED
        tensors[GUARD + name] = tensor[:0] if private else tensor
    fields = {"asked": stored_settings(agent._asked), "observation_names": list(agent.guard.names)}
    agent._write(path, fields | {"inferred_actions": agent.inferred_actions}, tensors)


def read_agent(
    cls: type[A], path: StrPath, device: str | torch.device, trust_remote_code: bool, parts: dict[str, Any]
) -> A:
    """The agent of class `cls` that a checkpoint holds. The arguments are those of `Agent.load`."""
    header, tensors = read_checkpoint(path)
    if (name := header.get("agent")) not in [*map(stored_name, cls.__mro__), cls.__name__]:
        raise ValueError(f"{path} holds a {name!r} agent, not a {cls.__name__}; use load_agent()")
    check_parts(path, header, tensors, parts)
    agent, encoder = cls.__new__(cls), parts.pop("encoder", None)
    with blaming(path):
        task, settings = Task.from_json(header["task"]), cls.configure(**header["settings"])
        seed, updates = header["seed"], header["updates"]
        agent._asked = cls.configure(**header.get("asked", header["settings"]))
    agent._encoder, agent.inferred_actions = (
        (encoder, trust_remote_code),
        header.get("inferred_actions", False),
    )
    agent.demo_sets, guarding = (_take(tensors, prefix) for prefix in (stored_demos.PREFIX, GUARD))
    Actor.__init__(agent, task, seed, device)
    agent.pipeline = Pipeline(task, settings, agent.device, encoder, trust_remote_code)
    agent.settings = agent.pipeline.settings
    agent.attach(**parts)
    with blaming(path):
        agent.pipeline.restore(tensors)
    agent.settings = agent.pipeline.settings
    try:
        with WithinFile(tensors):
            agent._build(0)
    except OverflowError as error:
        raise ValueError(f"{path} is damaged: {error}; copy or save it again") from error
    except (KeyError, TypeError, RuntimeError) as error:  # of the agent's code, or of odd settings
        raise ValueError(f"cannot build the {name!r} agent of {path}: {error!r}") from error
    with blaming(path):
        agent.policy.load_state_dict(tensors)
        guard = Guard(task, agent.pipeline.state_space, agent.settings)
        if guarding:
            guard.load_state_dict(guarding)
            guard.fitted, guard.names = True, tuple(header["observation_names"])
        elif agent.settings.standardize:
            guard.estimate(agent.pipeline.features)
        agent._set_guard(guard)
    agent.num_timesteps, agent.learned = updates, True
    if agent.pipeline.images is not None:
        agent.pipeline.images.check_encoder()
    return agent


def _take(tensors: dict[str, torch.Tensor], prefix: str) -> dict[str, Any]:
    """Remove the tensors whose names have `prefix`, and give them by the rest of their names."""
    return {name.removeprefix(prefix): tensors.pop(name) for name in list(tensors) if name.startswith(prefix)}
