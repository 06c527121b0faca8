"""Writing an agent as one ONNX file, with its scaling and its predictor inside."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pidm_agents.data.files import FileKind, StrPath, atomic_write, check_target
from pidm_agents.export.layout import FORMAT, VERSION
from pidm_agents.export.runtime import open_onnx
from pidm_envs.extras import require


def _is_export(path: Path) -> bool:
    """Whether a file starts as an ONNX model does, with its ``ir_version``, and has pidm's header."""
    with path.open("rb") as file:
        return file.read(1) == b"\x08" and f'"format": "{FORMAT}"'.encode() in file.read()


EXPORT = FileKind("an ONNX file that pidm exported", _is_export)


@dataclass(frozen=True)
class Export:
    """What was written. Shapes leave out the first axis, which is the batch."""

    inputs: dict[str, tuple[int, ...]]
    outputs: dict[str, tuple[int, ...]]
    checked: int  # observations on which onnxruntime was compared with the agent
    largest_difference: float  # between their actions
    optional_inputs: dict[str, tuple[int, ...]]  # those that it has beyond `inputs`
    checks: dict[str, tuple[int, ...]]  # the further outputs, which say whether to trust the actions


def export_onnx(agent: Any, path: StrPath) -> Export:
    """Write `agent`'s deterministic policy, once onnxruntime has been seen to give the same actions.

    It replaces an earlier export at `path`, and no other file.
    """
    from pidm_agents.core.actor import Actor, stored_name
    from pidm_agents.export.check import compare

    onnx = require("onnx", "onnx", "exporting")
    require("onnxruntime", "onnx", "exporting")
    from pidm_agents.export.graph import Graph

    if not isinstance(agent, Actor):
        raise ValueError(f"{type(agent).__name__} has no torch policy to export; give an agent such as PIDM")
    agent.check_learned("export_onnx")
    refuse_own_parts(agent.own_parts())
    check_target(path, EXPORT)
    graph = Graph(agent)
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": version("pidm"),
        "agent": stored_name(type(agent)),
        "task": agent.task.to_json(),
        "inputs": list(graph.inputs),
        "optional_inputs": list(graph.extras),
        "columns": agent.fault_labels() if agent.guard.judges else None,
        "ranges": agent.guard.ranges(),
        "initial_state": {name: part[0].tolist() for name, part in graph.state.items() if part.any()},
    }
    try:
        model = graph.trace()
        onnx.helper.set_model_props(model, {"pidm": json.dumps(header)})
        content = model.SerializeToString()
        checked, difference = compare(agent, open_onnx(content, "its graph", 1))
    except Exception as error:  # the errors of torch's exporter and of onnxruntime have no common base
        cause = str(error).strip().split("\n")[0][:300]
        raise ValueError(
            f"ONNX cannot hold this agent ({cause}), so nothing was written; use the checkpoint with "
            "load_agent() instead"
        ) from error
    with atomic_write(path, EXPORT) as temporary:
        temporary.write_bytes(content)
    inputs, outputs, extras, checks = (
        {name: tuple(x.shape[1:]) for name, x in part.items()}
        for part in (graph.inputs, graph.outputs, graph.extras, graph.checks)
    )
    return Export(inputs, outputs, checked, difference, extras, checks)


def refuse_own_parts(parts: Mapping[str, str]) -> None:
    """Refuse an agent that has any of `Agent.own_parts`."""
    for part, name in parts.items():
        raise ValueError(
            f"your own {part}, {name}, is Python code, which ONNX cannot hold; train with a built-in {part}"
        )
