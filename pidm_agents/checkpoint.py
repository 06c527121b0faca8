"""The checkpoint file: safetensors, with a JSON header under the metadata key ``pidm``.

Reading it runs no code from it. `docs/formats.md` lists the header's fields.
"""

import json
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from pidm_agents.data.files import StrPath, atomic_write

FORMAT = "pidm-checkpoint"
VERSION = 1


def write_checkpoint(path: StrPath, header: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]) -> None:
    """Write a checkpoint. If that fails, a file already at `path` stays whole."""
    text = json.dumps({"format": FORMAT, "version": VERSION, "written_by": version("pidm"), **header})
    copies = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    with atomic_write(path) as temporary:
        temporary.write_bytes(save(copies, {"pidm": text}))


def read_checkpoint(path: StrPath) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """The header and the tensors, on the CPU."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise FileNotFoundError(
            f"there is no checkpoint file at {path}; `pidm train` or agent.save() writes one"
        )
    try:
        with safe_open(file, framework="pt") as opened:
            header = json.loads((opened.metadata() or {}).get("pidm", "{}"))
            if not isinstance(header, dict) or header.get("format") != FORMAT:
                raise ValueError(
                    f"{path} holds tensors but is not an agent's checkpoint; give a file from save()"
                )
            if header["version"] > VERSION:
                raise ValueError(
                    f"{path} is a version {header['version']} checkpoint and this pidm reads up to "
                    f"version {VERSION}; upgrade pidm"
                )
            return header, {name: opened.get_tensor(name).clone() for name in opened.keys()}  # noqa: SIM118
    except (SafetensorError, json.JSONDecodeError) as error:
        raise ValueError(
            f"{path} is cut off, damaged, or not a pidm checkpoint ({error}); copy it again, or train and save anew"
        ) from error
