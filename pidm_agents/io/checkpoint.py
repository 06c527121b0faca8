"""An agent's checkpoint: a tensor file that holds its policy's state."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import torch

from pidm_agents.data.files import StrPath
from pidm_agents.io.migrations import from_version_1, from_version_2
from pidm_agents.io.tensor_file import TensorFormat

CHECKPOINT = TensorFormat("pidm-checkpoint", 3, "`pidm train` or agent.save()")
MIGRATIONS = {1: from_version_1, 2: from_version_2}  # each gives the next version
FIELDS = {"agent": str, "task": dict, "settings": dict, "seed": int, "updates": int}
FIELDS |= {"own_parts": dict, "asked": dict, "observation_names": list, "inferred_actions": bool}
FIELDS |= {"action_names": list, "episodes": list, "origin": list, "keep_demos": bool}


def write_checkpoint(path: StrPath, header: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]) -> None:
    """Write a checkpoint. If that fails, a file already at `path` stays whole."""
    arrays = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
    own = {key: value for key, value in header.items() if key not in ("format", "version")}
    CHECKPOINT.write(path, {"written_by": version("pidm"), **own}, arrays)


def read_checkpoint(path: StrPath) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """The header and the tensors, on the CPU, as the current version has them."""
    header, arrays = CHECKPOINT.read(path)
    _check_fields(path, header)
    with blaming(path):
        for earlier, migrate in MIGRATIONS.items():
            if header["version"] <= earlier:
                header, arrays = migrate(header, arrays)
    return header, {name: torch.tensor(array) for name, array in arrays.items()}


def read_header(path: StrPath) -> dict[str, Any]:
    """The header as it was written, without reading the tensors."""
    header = CHECKPOINT.read(path, header_only=True)[0]
    _check_fields(path, header)
    return header


def _check_fields(path: StrPath, header: Mapping[str, Any]) -> None:
    for name, kind in FIELDS.items():
        if type(value := header.get(name, kind())) is not kind or (isinstance(value, int) and value < 0):
            raise ValueError(f"{path} is damaged: its field {name!r} is {value!r:.60}; copy or save it again")


@contextmanager
def blaming(path: StrPath) -> Iterator[None]:
    """A block that works on a checkpoint's content alone, so that an error in it is the file's fault."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, AssertionError, ArithmeticError, RuntimeError) as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split()):.200}"
        raise ValueError(
            f"{path} is damaged: its parts do not fit together ({cause}); copy or save it again"
        ) from error
    except ValueError as error:  # such as a predictor whose package is not installed
        raise ValueError(f"{path} cannot be loaded here: {error}") from error


def check_parts(
    path: StrPath, header: Mapping[str, Any], tensors: Mapping[str, torch.Tensor], given: Mapping[str, Any]
) -> None:
    """Refuse to load without the user's own objects that the checkpoint names, or with any others."""
    needed = header.get("own_parts", {})
    for argument in needed.keys() - given.keys():
        raise ValueError(
            f"{path} was trained with your own {argument}, {needed[argument]}; pass it as {argument}="
        )
    movable = {"encoder"} if "images.cameras.0.mean" in tensors else set()
    for argument in given.keys() - needed.keys() - movable:
        raise ValueError(f"{path} needs no {argument}; leave that argument out")
