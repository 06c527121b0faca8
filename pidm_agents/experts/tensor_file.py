"""The files of trained experts and their training checkpoints: safetensors with a versioned JSON header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from pidm_agents.data.files import atomic_write

VERSION = 1


def write_tensors(
    path: Path, kind: str, tensors: Mapping[str, np.ndarray], header: Mapping[str, Any]
) -> None:
    """Write a file of this `kind` atomically."""
    metadata = {"pidm": json.dumps({"format": kind, "version": VERSION, **header})}
    with atomic_write(path) as temporary:
        temporary.write_bytes(save(dict(tensors), metadata))


def read_tensors(path: Path, kind: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The tensors and header of a file that `write_tensors` wrote with the same `kind`."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file at {path}: check the path.")
    foreign = f"{path} is not a pidm {kind} file: give one written by 'pidm expert train'."
    try:
        with safe_open(path, framework="numpy") as file:
            header = json.loads((file.metadata() or {}).get("pidm", "{}"))
            if header.get("format") != kind:
                raise ValueError(foreign)
            if header["version"] > VERSION:
                raise ValueError(f"{path} has format version {header['version']}: upgrade pidm to read it.")
            return {name: file.get_tensor(name) for name in file.keys()}, header  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(foreign) from error
