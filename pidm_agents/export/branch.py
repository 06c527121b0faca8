"""Putting a graph's checks behind a switch. onnxruntime runs every node, whichever outputs are asked for."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pidm_agents.export.layout import CHECKED

PLAIN, GUARDED = "plain.", "guarded."  # start the names of a traced graph's two kinds of outputs


def branch(graph: onnx.GraphProto, names: Sequence[str]) -> None:
    """Give `graph` the outputs `names`: the guarded ones or, if `CHECKED` is made false, the plain.

    What only the guarded ones need moves into that branch. Those that have no plain twin are then empty.
    """
    traced = {output.name: output for output in graph.output}
    needed, shared, own = {name for name in traced if name.startswith(PLAIN)}, [], []
    for node in reversed(graph.node):
        if needed.isdisjoint(node.output):
            own.append(node)
        else:
            shared.append(node)
            needed.update(_reads(node))
    kinds = {name: traced[GUARDED + name].type for name in names}

    def body(label: str, start: list[Any], prefix: str) -> onnx.GraphProto:
        ends, outputs = [], []
        for name, kind in kinds.items():
            end, (element, sizes) = (
                f"{label}.{name}",
                (kind.tensor_type.elem_type, kind.tensor_type.shape.dim),
            )
            outputs.append(
                helper.make_tensor_value_info(end, element, [None, *(s.dim_value for s in sizes[1:])])
            )
            if prefix + name in traced:
                ends.append(helper.make_node("Identity", [prefix + name], [end]))
            else:
                empty = helper.make_tensor(end, element, [0, *(size.dim_value for size in sizes[1:])], [])
                ends.append(helper.make_node("Constant", [], [end], value=empty))
        return helper.make_graph([*start, *ends], label, [], outputs)

    bodies = {"then_branch": body("then", own[::-1], GUARDED), "else_branch": body("else", [], PLAIN)}
    nodes = [*shared[::-1], helper.make_node("If", [CHECKED], names, **bodies)]
    results = [helper.make_value_info(name, kind) for name, kind in kinds.items()]
    graph.initializer.append(numpy_helper.from_array(np.array(True), CHECKED))
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, results, graph.initializer))


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)
