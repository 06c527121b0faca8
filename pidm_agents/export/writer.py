"""An agent as one ONNX file, with its scaling and its predictor inside. See `docs/export.md`."""

import copy
import io
import json
import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from types import ModuleType
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from pidm_agents.core import registry
from pidm_agents.core.agent import Agent
from pidm_agents.data.files import StrPath, atomic_write
from pidm_agents.data.spaces import categories, row_width
from pidm_agents.nn.neighbours import Neighbours
from pidm_envs.extras import require

FORMAT = "pidm-onnx"
VERSION = 1
OPSET = 17
TOLERANCE = 1e-3  # of the spread of the demonstrated actions
_PROBES = 128  # of each kind
_BATCH = 7  # small, as a search holds a distance for each observation and remembered state
_ADVICE = "so nothing was written; use the checkpoint with load_agent() instead"

State = tuple[np.ndarray, ...] | None  # as in `Agent.predict`


@dataclass(frozen=True)
class Export:
    """What was written. Shapes leave out the first axis, which is the batch."""

    inputs: dict[str, tuple[int, ...]]
    outputs: dict[str, tuple[int, ...]]
    checked: int  # observations on which onnxruntime was compared with the agent
    largest_difference: float  # between their actions


def export_onnx(agent: Agent[Any], path: StrPath) -> Export:
    """Write `agent`'s deterministic policy. `path` is replaced only once onnxruntime gives its actions."""
    onnx = require("onnx", "onnx", "exporting")
    runtime = require("onnxruntime", "onnx", "exporting")
    if not isinstance(agent, Agent):
        raise ValueError(f"{type(agent).__name__} has no torch policy to export; give an agent such as PIDM")
    agent.check_learned("export_onnx")
    refuse_own_parts(agent.own_parts())
    if agent.sight is not None or getattr(agent.settings, "predictor", None) == "sequence":
        raise ValueError(f"image observations and the sequence predictor cannot be exported, {_ADVICE}")
    graph = _Graph(agent)
    rows, state = _probes(agent)
    feed = graph.feed(rows, state)
    model = onnx.load_from_string(_trace(graph, {name: values[:2] for name, values in feed.items()}))
    for output in model.graph.output:  # the tracer leaves some of their sizes open
        for axis, size in zip(output.type.tensor_type.shape.dim[1:], graph.outputs[output.name], strict=True):
            axis.dim_value = size
    if "place" in graph.inputs:  # a default makes the input optional, as `state` is for `predict`
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(1, np.int64), "place"))
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": version("pidm"),
        "agent": registry.name_of(type(agent)) or type(agent).__name__,
        "task": agent.task.to_json(),
        "inputs": list(graph.inputs),
    }
    onnx.helper.set_model_props(model, {"pidm": json.dumps(header)})
    content = model.SerializeToString()
    difference = _compare(
        agent, rows, state, dict(zip(graph.outputs, _run(runtime, content, feed), strict=True))
    )
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)
    return Export(graph.inputs, graph.outputs, len(rows), difference)


def refuse_own_parts(parts: Mapping[str, str]) -> None:
    """Refuse an agent that has any of `Agent.own_parts`."""
    for part, name in parts.items():
        raise ValueError(
            f"your own {part}, {name}, is Python code, which ONNX cannot hold; train with a built-in {part}"
        )


class _Graph(nn.Module):
    """A copy of the policy that takes each part of an observation as an input of its own."""

    def __init__(self, agent: Agent[Any]) -> None:
        super().__init__()
        self.policy = copy.deepcopy(agent.policy).cpu()
        named = _named_parts(agent.observation_space, "observations")
        self.parts = dict(named)
        if len(self.parts) < len(named):
            raise ValueError("two parts of the observation would be one input; take the dots out of its keys")
        action, history = tuple(agent.action_space.shape or ()), self.policy.history
        self.inputs, self.outputs = dict(self.parts), {"actions": action}
        if self.policy.timed:
            self.inputs["place"] = self.outputs["next_place"] = ()
        if history is not None:
            self.inputs |= {"steps": (), "memory": history.shape, "last_actions": action}
            self.outputs["next_memory"] = history.shape
        self.whole = np.issubdtype(agent.action_space.dtype, np.integer)
        self.eval()

    def feed(self, rows: np.ndarray, state: State) -> dict[str, np.ndarray]:
        """The inputs for a batch of observation rows and the `state` that `predict` takes with them."""
        cuts = np.cumsum([math.prod(shape) for shape in self.parts.values()])[:-1]
        values = [*np.split(rows, cuts, axis=1), *(state or ())]
        whole = ("place", "steps", "last_actions") if self.whole else ("place", "steps")
        return {
            name: value.reshape(-1, *shape).astype(np.int64 if name in whole else np.float32)
            for (name, shape), value in zip(self.inputs.items(), values, strict=True)
        }

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.inputs, inputs, strict=True))

        def flat(name: str) -> Tensor:
            return given[name].reshape(-1, math.prod(self.inputs[name])).float()

        rows = torch.cat([flat(name) for name in self.parts], dim=1)
        kept: list[Tensor] = []
        if self.policy.history is not None:
            rows, *kept = self.policy.recall(rows, given["steps"], given["memory"], flat("last_actions"))
        places = torch.zeros_like(rows[:, 0], dtype=torch.long)
        if self.policy.timed:
            places = self.policy.locate(rows, places + given["place"])
            kept.insert(0, places + 1)
        actions = self.policy(rows, places).reshape(-1, *self.outputs["actions"])
        return actions.long() if self.whole else actions, *kept


def _named_parts(space: spaces.Space, name: str) -> list[tuple[str, tuple[int, ...]]]:
    """The name and shape of each leaf, in row order."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        return [part for key, child in children for part in _named_parts(child, f"{name}.{key}")]
    return [(name, tuple(space.shape or ()))]


def _trace(graph: _Graph, example: dict[str, np.ndarray]) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer doubts every Python number; `_compare` settles it
        try:
            torch.onnx.export(
                graph,
                tuple(map(torch.tensor, example.values())),
                file,  # type: ignore[arg-type]
                input_names=list(example),
                output_names=list(graph.outputs),
                dynamic_axes={name: {0: "batch"} for name in [*example, *graph.outputs]},
                opset_version=OPSET,
                dynamo=False,
            )
        except RuntimeError as error:
            cause = str(error).splitlines()[0]
            raise ValueError(f"ONNX cannot hold this agent ({cause}), {_ADVICE}") from error
    return file.getvalue()


def _run(runtime: ModuleType, content: bytes, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
    """The model's outputs under onnxruntime, in batches of other sizes than the traced one."""
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    try:
        session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        batches = [
            session.run(None, {name: values[start : start + _BATCH] for name, values in feed.items()})
            for start in range(0, 2 * _PROBES, _BATCH)
        ]
    except Exception as error:  # onnxruntime's errors have no base class of their own
        cause = str(error).splitlines()[0][:200]
        raise ValueError(f"onnxruntime cannot run this agent ({cause}), {_ADVICE}") from error
    return [np.concatenate(parts) for parts in zip(*batches, strict=True)]


def _probes(agent: Agent[Any]) -> tuple[np.ndarray, State]:
    """Observation rows like those of the demonstrations, which a loaded agent lacks, and a state for them."""
    features, rng = agent.policy.features, np.random.default_rng(0)
    noise = torch.tensor(rng.standard_normal((_PROBES, features.width))).to(features.scale)
    states = torch.cat([noise, 0.3 * noise])
    for search in (module for module in agent.policy.modules() if isinstance(module, Neighbours)):
        known = search.states[rng.integers(len(search.states), size=_PROBES)]
        states = torch.cat([known, known + 0.3 * noise * features.continuous])
    first, _ = categories(agent.observation_space)
    blank = torch.tensor(first).to(states).expand(len(states), row_width(agent.observation_space))
    rows, state = features.restore(states, blank).cpu().numpy(), None
    for _ in range(3):
        _, state = _predict(agent, rng.permutation(rows), state)
    return rows, state and (rng.geometric(0.02, len(rows)) - 1, *state[1:])


def _predict(agent: Agent[Any], rows: np.ndarray, state: State) -> tuple[np.ndarray, State]:
    shape = agent.observation_space.shape
    return agent.predict(rows if shape is None else rows.reshape(-1, *shape), state)


def _compare(agent: Agent[Any], rows: np.ndarray, state: State, outputs: dict[str, np.ndarray]) -> float:
    """The largest difference from the agent's own actions. More than rounding explains is an error."""
    (ours, state), theirs = _predict(agent, rows, state), outputs["actions"]
    memory = outputs.get("next_memory")
    if state and memory is not None and not np.allclose(memory, state[-2], rtol=TOLERANCE, atol=TOLERANCE):
        raise ValueError(f"under onnxruntime, the history differs from the agent's, {_ADVICE}")
    ours, head = ours.reshape(len(rows), -1).astype(float), agent.policy.actions
    gaps = np.abs(theirs.reshape(ours.shape) - ours)
    allowed = 0 if head.discrete else TOLERANCE * head.scale.cpu().numpy() + 1e-6 * np.abs(ours)
    wrong = int((~(gaps <= allowed)).any(axis=1).sum())
    if wrong > (theirs.dtype.kind == "i"):  # one observation may lie on the border of two whole numbers
        raise ValueError(
            f"under onnxruntime, {wrong} of {len(rows)} actions differ from the agent's, by up to "
            f"{gaps.max():.3g}, {_ADVICE}"
        )
    return float(gaps.max())
