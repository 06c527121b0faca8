"""Safetensors files with a versioned JSON header under the metadata key ``pidm``.

Reading one runs no code from it. `docs/formats.md` lists each format's fields.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from pidm_agents.data.files import StrPath, atomic_write


@dataclass(frozen=True)
class TensorFormat:
    """One kind of file. `name` and `version` go in its header, and `maker` says what writes it."""

    name: str
    version: int
    maker: str

    def write(self, path: StrPath, header: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> None:
        """Write a file. If that fails, one already at `path` stays whole."""
        text = json.dumps({"format": self.name, "version": self.version, **header})
        contiguous = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
        with atomic_write(path) as temporary:
            temporary.write_bytes(save(contiguous, {"pidm": text}))

    def read(self, path: StrPath, header_only: bool = False) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The header and the tensors of a file of this kind, in this version or an earlier one."""
        file, kind = Path(path).expanduser(), f"pidm {self.name.removeprefix('pidm-')} file"
        if not file.is_file():
            raise FileNotFoundError(f"there is no file at {path}; {self.maker} writes a {kind}")
        try:
            with safe_open(file, framework="numpy") as opened:
                match json.loads((opened.metadata() or {}).get("pidm", "{}")):
                    case {"format": self.name, "version": int(version)} as header:
                        if version > self.version:
                            raise ValueError(f"{path} has format version {version}: upgrade pidm to read it")
                        names = [] if header_only else opened.keys()
                        return header, {name: opened.get_tensor(name) for name in names}
        except (SafetensorError, json.JSONDecodeError) as error:
            raise ValueError(
                f"{path} is cut off, damaged, or not a {kind}; copy it again, or write one with {self.maker}"
            ) from error
        raise ValueError(f"{path} holds tensors but is not a {kind}; give one from {self.maker}")
