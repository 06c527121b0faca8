"""Demonstrations inside a checkpoint: the bytes of our npz file, as one tensor."""

import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.load import load_demos

PREFIX = "demonstrations."  # of the tensors' names
MAX_MEGABYTES = 64  # of observations, before compression, that are stored unasked
Stored = Demonstrations | torch.Tensor  # a loaded agent unpacks them only to learn more


def megabytes(demos: Stored) -> float:
    """The size of the observations. What a checkpoint held already counts as nothing."""
    if isinstance(demos, torch.Tensor):
        return 0
    return sum(leaf.nbytes for seen in demos.observations for _, leaf in trees.leaves(seen)) / 2**20


def packed(demos: Stored) -> torch.Tensor:
    """`demos` as uint8."""
    if isinstance(demos, torch.Tensor):
        return demos
    with tempfile.TemporaryDirectory() as folder:
        demos.save(path := Path(folder) / "demos.npz")
        return torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint8)


def unpacked(demos: Stored) -> Demonstrations:
    """The inverse of `packed`."""
    if isinstance(demos, Demonstrations):
        return demos
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "the checkpoint's demonstrations.npz").write_bytes(demos.numpy().tobytes())
        read = load_demos(path)
    return replace(read, episodes=[replace(e, name=f"the agent's episode {i}") for i, e in enumerate(read)])
