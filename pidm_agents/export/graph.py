"""A policy's step and its guard, traced into an ONNX graph."""

import copy
import io
import math
import warnings
from functools import reduce

import numpy as np
import onnx
import torch
from gymnasium import spaces
from torch import Tensor, nn

from pidm_agents.core.actor import Actor
from pidm_agents.core.guard import has_history, last_actions
from pidm_agents.core.policy import FeaturePolicy, State
from pidm_agents.data.images import is_image
from pidm_agents.data.spaces import categories, row_width
from pidm_agents.export.branch import GUARDED, PLAIN, branch
from pidm_agents.export.layout import (
    ACTIONS,
    FAULTS,
    NEXT_STEPS,
    NOVELTY,
    OPTIONAL,
    VALID,
    observation_inputs,
    state_outputs,
)
from pidm_agents.io.border import ACTION_MASKS, ALARMS, LAST_ACTIONS, NO_ACTION, STEPS, in_order
from pidm_agents.io.ranges import Ranges

OPSET, IR_VERSION = 17, 8  # the IR version that came with this opset. A later one only shuts runtimes out
TRACED_BATCH = 2


class Graph(nn.Module):
    """A copy of an agent's policy that takes each part of an observation and of a state as an input.

    `inputs` and `outputs` are those of a step. `extras` are further inputs, and `checks` further outputs.
    """

    def __init__(self, agent: Actor) -> None:
        super().__init__()
        self.policy, self.guard = copy.deepcopy(agent.policy).cpu().eval(), copy.deepcopy(agent.guard).cpu()
        named = observation_inputs(agent.observation_space)
        self.spaces = dict(named)
        widths = np.cumsum([row_width(space) for _, space in named])
        self.origins = dict(zip(self.spaces, np.split(self.guard.origin, widths[:-1]), strict=True))
        self.parts = {
            name: torch.zeros((TRACED_BATCH, *(space.shape or ())), dtype=_dtype(space, self.origins[name]))
            for name, space in named
        }
        self.ranges = Ranges(self.guard.ranges(), self.guard.origin)
        if len(self.parts) < len(named):
            raise ValueError("two parts of the observation would be one input; take the dots out of its keys")
        whole = np.issubdtype(agent.action_space.dtype, np.integer)
        self.actions = torch.zeros(
            (TRACED_BATCH, *(agent.action_space.shape or ())), dtype=torch.long if whole else torch.float32
        )
        state = self.guard.initial_state(self.policy, TRACED_BATCH)
        if LAST_ACTIONS in state:
            state[LAST_ACTIONS] = state[LAST_ACTIONS].reshape(self.actions.shape).to(self.actions)
        self.state = {name: state[name] for name in in_order(state)}
        self.carried = state_outputs(list(self.state))
        self.inputs = self.parts | self.state
        self.outputs = {ACTIONS: self.actions} | {out: state[name] for name, out in self.carried.items()}

        self.extras = (
            {} if LAST_ACTIONS in state else {LAST_ACTIONS: torch.full_like(self.actions, NO_ACTION)}
        )
        if self.guard.limits.discrete and isinstance(self.policy, FeaturePolicy):
            self.extras[ACTION_MASKS] = torch.ones(TRACED_BATCH, self.policy.actions.width, dtype=torch.bool)
        self.defaults = dict(self.extras)  # a default makes an input optional, as `state` is for `predict`
        if OPTIONAL in state and state[OPTIONAL].ndim == 1:
            self.defaults[OPTIONAL] = state[OPTIONAL]
        if LAST_ACTIONS not in self.policy.initial_state(1):
            self.defaults[LAST_ACTIONS] = torch.full_like(self.actions, NO_ACTION)
        self.checks = {NOVELTY: torch.zeros(TRACED_BATCH), VALID: torch.zeros(TRACED_BATCH, dtype=torch.bool)}
        self.checks[FAULTS] = torch.zeros(TRACED_BATCH, len(agent.fault_labels()))
        self.checks |= {NEXT_STEPS: state[STEPS]} if STEPS in state else {}

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """The plain outputs, then the guarded ones and the checks."""
        examples = self.inputs | self.extras
        given = dict(zip(examples, inputs, strict=True))

        def flat(name: str) -> Tensor:
            rows = _shaped(given[name], [math.prod(map(int, examples[name].shape[1:]))])
            centred = name in self.origins and self.origins[name].any()
            return (rows - torch.from_numpy(self.origins[name]) if centred else rows).float()

        def shaped(actions: Tensor) -> Tensor:
            return _shaped(actions, list(map(int, self.actions.shape[1:]))).to(self.actions.dtype)

        raw = [flat(name) for name in self.parts]
        cleaned, sound = zip(*map(self._cleaned, self.parts, raw), strict=True)
        observation, limits = torch.cat(cleaned, dim=1) if cleaned[1:] else cleaned[0], self.guard.limits
        state = {name: flat(name) if name == LAST_ACTIONS else given[name] for name in self.state}
        if OPTIONAL in self.defaults:  # its default is of one episode
            state[OPTIONAL] = state[OPTIONAL] + torch.zeros_like(observation[:, 0], dtype=torch.long)
        last, known = last_actions(state | {LAST_ACTIONS: flat(LAST_ACTIONS)}, limits.rest)
        readable = reduce(torch.logical_and, sound)
        valid, readings = self._possible(torch.cat(raw, dim=1))
        valid = valid & readable
        if has_history(state):
            valid = valid & (known.all(dim=1) | (state[STEPS] == 0))
            state[LAST_ACTIONS] = torch.where(known, last, 0)
        if ACTION_MASKS in given:
            state[ACTION_MASKS] = given[ACTION_MASKS]
            for group in given[ACTION_MASKS].split(categories(limits.space)[1].tolist(), dim=1):
                valid = valid & group.any(dim=1)
        actions, after, rows = self._step(observation, state)

        valid = valid & _finite(actions.float()).all(dim=1)
        held = torch.where(
            valid[:, None], actions.float(), limits.hold(self.guard.poses(readings), last, known)
        )
        kept = [
            torch.where(valid.reshape(-1, *[1] * (after[name].ndim - 1)), after[name], state[name])
            for name in self.carried
        ]
        novelty, faults, _ = self.guard.measure(observation, rows, after.get(ALARMS))
        novelty = torch.where(readable, novelty + (0 if self.guard.judges else torch.nan), torch.inf)
        checks = [novelty, valid, torch.where(readable[:, None], faults, 0)]
        checks += [state[STEPS] + valid.long()] if STEPS in state else []
        return shaped(actions), *(after[name] for name in self.carried), shaped(held), *kept, *checks

    def _possible(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Which observation rows hold no impossible reading, and the rows with NaN in the place of each."""
        ranges, bounds = self.ranges, np.full((2, int(rows.shape[1])), [[-np.inf], [np.inf]], np.float32)
        bounds[:, ranges.columns] = ranges.lowest, ranges.highest
        wild = (rows < torch.from_numpy(bounds[0])) | (rows > torch.from_numpy(bounds[1]))
        return ~wild.any(dim=1), torch.where(wild, torch.nan, rows)

    def _cleaned(self, name: str, values: Tensor) -> tuple[Tensor, Tensor]:
        """A part's rows with harmless values in place of impossible ones, and which rows had none."""
        if self.parts[name].dtype == torch.uint8:
            return values, values[:, 0] >= 0
        first, count = (torch.from_numpy(part).float() for part in categories(self.spaces[name]))
        if not count.any():
            return torch.where(fine := _finite(values), values, 0), fine.all(dim=1)
        fine = (values == values.round()) & (values >= first) & (values < first + count)
        return torch.where(fine, values, first), fine.all(dim=1)

    def _step(self, observation: Tensor, state: State) -> tuple[Tensor, State, Tensor]:
        """The actions, the next state, and the observation as a state, for which an encoder runs once."""
        images, seen = getattr(self.policy, "images", None), []
        if images is None:
            return *self.guard.step(self.policy, self.policy.step, observation, state), observation
        with images.register_forward_hook(lambda _, __, rows: seen.append(rows)):
            actions, after = self.guard.step(self.policy, self.policy.step, observation, state)
        return actions, after, seen[0] if seen else images(observation)

    def trace(self) -> onnx.ModelProto:
        """The graph as a model. What ONNX cannot hold raises `RuntimeError`."""
        inputs, final, file = self.inputs | self.extras, self.outputs | self.checks, io.BytesIO()
        outputs = {PLAIN + name: x for name, x in self.outputs.items()} | {
            GUARDED + n: x for n, x in final.items()
        }
        # A default has one row for any batch, so its first axis must not share the batch's name.
        axes = {
            name: f"{name}_rows" if name in self.defaults.keys() - {OPTIONAL} else "batch" for name in inputs
        }
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")  # the tracer doubts every Python number; the check settles it
            torch.onnx.export(
                self.eval(),
                tuple(tensor.clone() for tensor in inputs.values()),
                file,  # type: ignore[arg-type]
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_axes={name: {0: axes.get(name, "batch")} for name in inputs | outputs},
                opset_version=OPSET,
                dynamo=False,
            )
        model = onnx.load_from_string(file.getvalue())
        del model.graph.input[:]  # the tracer drops one that nothing reads
        for name, example in inputs.items():
            dtype = onnx.helper.np_dtype_to_tensor_dtype(example.numpy().dtype)
            model.graph.input.append(
                onnx.helper.make_tensor_value_info(name, dtype, [axes[name], *example.shape[1:]])
            )
        for output in model.graph.output:  # and it leaves some of the outputs' sizes open
            sizes = outputs[output.name].shape[1:]
            for axis, size in zip(output.type.tensor_type.shape.dim[1:], sizes, strict=True):
                axis.dim_value = size
        for name, default in self.defaults.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(default[:1].numpy(), name))
        branch(model.graph, list(final))
        model.ir_version = IR_VERSION
        return model


def _dtype(space: spaces.Space, origin: np.ndarray) -> torch.dtype:
    """Of the input for one part of an observation. Large coordinates need float64."""
    if is_image(space) and space.dtype == np.uint8:
        return torch.uint8
    return torch.float64 if origin.any() else torch.float32


def _shaped(rows: Tensor, shape: list[int]) -> Tensor:
    """With no node where none is needed, as each adds to the time of a step."""
    return rows if list(map(int, rows.shape[1:])) == shape else rows.reshape(-1, *shape)


def _finite(values: Tensor) -> Tensor:
    return values.abs() < torch.inf
