"""A policy's step, traced into an ONNX graph."""

import copy
import io
import math
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pidm_agents.core.actor import Actor
from pidm_agents.data.images import is_image
from pidm_agents.export.layout import ACTIONS, OPTIONAL, observation_inputs, state_outputs
from pidm_agents.io.border import LAST_ACTIONS, in_order
from pidm_envs.extras import require

OPSET = 17
TRACED_BATCH = 2


class Graph(nn.Module):
    """A copy of an agent's policy that takes each part of an observation and of a state as an input."""

    def __init__(self, agent: Actor) -> None:
        super().__init__()
        self.policy = copy.deepcopy(agent.policy).cpu().eval()
        named = observation_inputs(agent.observation_space)
        self.parts = {
            name: torch.zeros(
                (TRACED_BATCH, *(space.shape or ())),
                dtype=torch.uint8 if is_image(space) and space.dtype == np.uint8 else torch.float32,
            )
            for name, space in named
        }
        if len(self.parts) < len(named):
            raise ValueError("two parts of the observation would be one input; take the dots out of its keys")
        whole = np.issubdtype(agent.action_space.dtype, np.integer)
        self.actions = torch.zeros(
            (TRACED_BATCH, *(agent.action_space.shape or ())), dtype=torch.long if whole else torch.float32
        )
        state = self.policy.initial_state(TRACED_BATCH)
        self.state = {name: self.actions if name == LAST_ACTIONS else state[name] for name in in_order(state)}
        self.carried = state_outputs(list(self.state))
        self.optional = OPTIONAL in state and state[OPTIONAL].ndim == 1
        self.inputs = self.parts | self.state
        self.outputs = {ACTIONS: self.actions} | {out: state[name] for name, out in self.carried.items()}

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.inputs, inputs, strict=True))

        def flat(name: str) -> Tensor:
            return given[name].reshape(-1, math.prod(map(int, self.inputs[name].shape[1:]))).float()

        observation = torch.cat([flat(name) for name in self.parts], dim=1)
        state = {name: flat(name) if name == LAST_ACTIONS else given[name] for name in self.state}
        if self.optional:  # its default is of one episode
            state[OPTIONAL] = state[OPTIONAL] + torch.zeros_like(observation[:, 0], dtype=torch.long)
        actions, state = self.policy.step(observation, state)
        actions = actions.reshape(-1, *map(int, self.actions.shape[1:])).to(self.actions.dtype)
        return actions, *(state[name] for name in self.carried)

    def trace(self) -> Any:
        """The graph as an ``onnx.ModelProto``. What ONNX cannot hold raises `RuntimeError`."""
        onnx, file = require("onnx", "onnx", "exporting"), io.BytesIO()
        example = tuple(tensor.clone() for tensor in self.inputs.values())
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")  # the tracer doubts every Python number; the check settles it
            torch.onnx.export(
                self.eval(),
                example,
                file,  # type: ignore[arg-type]
                input_names=list(self.inputs),
                output_names=list(self.outputs),
                dynamic_axes={name: {0: "batch"} for name in self.inputs | self.outputs},
                opset_version=OPSET,
                dynamo=False,
            )
        model = onnx.load_from_string(file.getvalue())
        kept = {given.name for given in model.graph.input}
        for name in self.inputs:
            if name not in kept:  # the tracer drops an input that nothing reads, such as a blind agent's
                dtype = onnx.helper.np_dtype_to_tensor_dtype(self.inputs[name].numpy().dtype)
                shape = ["batch", *self.inputs[name].shape[1:]]
                model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, shape))
        for output in model.graph.output:  # the tracer leaves some of their sizes open
            sizes = self.outputs[output.name].shape[1:]
            for axis, size in zip(output.type.tensor_type.shape.dim[1:], sizes, strict=True):
                axis.dim_value = size
        if self.optional:  # a default makes the input optional, as `state` is for `predict`
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(self.state[OPTIONAL][:1].numpy(), OPTIONAL)
            )
        return model
