"""``pidm export``: a checkpoint as one ONNX file."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from pidm_agents.cli.evaluate import load_policy
from pidm_agents.cli.options import JsonFlag, emit
from pidm_agents.cli.train import MovedEncoder, Trust


def export(
    checkpoint: Annotated[Path, typer.Argument(help="A checkpoint from `pidm train`.")],
    out: Annotated[
        Path | None, typer.Option(help="The ONNX file. By default, the checkpoint's name with .onnx.")
    ] = None,
    as_json: JsonFlag = False,
    encoder: MovedEncoder = None,
    trust: Trust = False,
) -> None:
    """Write an agent, with its scaling and predictor, as one ONNX file, and check it under onnxruntime."""
    from pidm_agents.data.files import check_target
    from pidm_agents.export.writer import EXPORT, export_onnx, refuse_own_parts
    from pidm_agents.io.checkpoint import read_header

    refuse_own_parts(read_header(checkpoint).get("own_parts", {}))
    out = out or checkpoint.with_suffix(".onnx")
    check_target(out, EXPORT, [checkpoint])
    result = export_onnx(load_policy(checkpoint, encoder=encoder, trust=trust), out)
    inputs, outputs, optional, checks = (
        ", ".join(f"{name} ({', '.join(['batch', *map(str, shape)])})" for name, shape in shapes.items())
        for shapes in (result.inputs, result.outputs, result.optional_inputs, result.checks)
    )
    text = (
        f"Wrote {out}: {inputs} -> {outputs}\n"
        f"It also gives {checks}{optional and f', and takes {optional} if you like'}.\n"
        f"On {result.checked} observations, onnxruntime's actions differ from the agent's by at most "
        f"{result.largest_difference:.2g}."
    )
    emit({"path": str(out), **asdict(result)}, text, as_json)
