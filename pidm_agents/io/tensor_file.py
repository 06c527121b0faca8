"""Safetensors files with a versioned JSON header under the metadata key ``pidm``.

Reading one runs no code from it, and a checksum covers it all. `docs/reference.md` lists the fields.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from pidm_agents.data.files import FileKind, StrPath, atomic_write

CHECKSUM = "sha256"
MAX_HEADER_BYTES = 100_000_000  # the limit of safetensors
LOOKALIKES = {  # by their first bytes
    b"PK\x03\x04": "a zip file, as Stable-Baselines3 and torch.save write. Those hold pickles, which pidm "
    "never opens: load it yourself in Python, as with PPO.load(path), and pass the model to collect() or "
    "evaluate()",
    b"version https://git-lfs": "a Git LFS pointer; get the file itself with `git lfs pull`",
}


@dataclass(frozen=True)
class TensorFormat:
    """One kind of file. `name` and `version` go in its header, and `maker` says what writes it."""

    name: str
    version: int
    maker: str

    @property
    def kind(self) -> FileKind:
        """What `write` may replace: a file whose header names this format, even if it is damaged."""

        def matches(path: Path) -> bool:
            # Not through safetensors, which refuses a file that is cut off.
            with path.open("rb") as file:
                header = file.read(min(int.from_bytes(file.read(8), "little"), MAX_HEADER_BYTES))
            return header.startswith(b"{") and f'format\\": \\"{self.name}\\"'.encode() in header

        return FileKind(f"a pidm {self.name.removeprefix('pidm-')}", matches)

    def write(self, path: StrPath, header: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> None:
        """Write a file. If that fails, one already at `path` stays whole."""
        whole = json.loads(json.dumps({"format": self.name, "version": self.version, **header}))
        contiguous = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
        text = json.dumps(whole | {CHECKSUM: checksum(whole, contiguous)})
        with atomic_write(path, self.kind) as temporary:
            temporary.write_bytes(save(contiguous, {"pidm": text}))

    def read(self, path: StrPath, header_only: bool = False) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The header and the tensors of a file of this kind, in this version or an earlier one."""
        file, kind = Path(path).expanduser(), f"pidm {self.name.removeprefix('pidm-')} file"
        if not file.is_file():
            raise FileNotFoundError(f"there is no file at {path}; {self.maker} writes a {kind}")
        advice = f"copy it again, or write one with {self.maker}"
        try:
            with safe_open(file, framework="numpy") as opened:
                header, names = json.loads((opened.metadata() or {}).get("pidm", "{}")), opened.keys()
                ours = isinstance(header, dict) and header.get("format") == self.name
                tensors = {name: opened.get_tensor(name) for name in names if ours and not header_only}
        except (SafetensorError, ValueError, TypeError, AttributeError, RecursionError) as error:
            with file.open("rb") as raw:
                start = raw.read(64)
            for what in (what for magic, what in LOOKALIKES.items() if start.startswith(magic)):
                raise ValueError(f"{path} is not a {kind} but {what}") from error
            raise ValueError(f"{path} is cut off, damaged, or not a {kind}; {advice}") from error
        if not ours:
            raise ValueError(f"{path} holds tensors but is not a {kind}; give one from {self.maker}")
        if type(version := header.get("version")) is not int or version < 1:
            raise ValueError(f"{path} is damaged: its version is {version!r}; {advice}")
        if version > self.version:
            raise ValueError(f"{path} has format version {version}: upgrade pidm to read it")
        stored = header.pop(CHECKSUM, None)  # a file of version 1 may have none
        sealed = (stored is not None or version > 1) and len(tensors) == len(names)
        if sealed and stored != checksum(header, tensors):
            raise ValueError(f"{path} is damaged: its content does not match its checksum; {advice}")
        return header, tensors


def checksum(header: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> str:
    """A SHA-256 of the header, and of each tensor's name, dtype, shape and bytes."""
    forms = {name: [tensor.dtype.name, tensor.shape] for name, tensor in tensors.items()}
    digest = hashlib.sha256(json.dumps([header, forms], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].reshape(-1).data)
    return digest.hexdigest()
