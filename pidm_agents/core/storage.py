"""What a checkpoint holds of an agent that learns from demonstrations, beside its policy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from pidm_agents.core.guard import Guard
from pidm_agents.core.novelty import SEARCHED
from pidm_agents.io import stored_demos

GUARD = "guard."  # starts the names of its tensors in a checkpoint
Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Contents:
    """The guard's and the demonstrations' tensors, and a phrase that tells a user what they give away."""

    tensors: Tensors
    summary: str


def contents(
    guard: Guard, sets: Mapping[str, stored_demos.Stored], keep_demos: bool | None, has_images: bool
) -> Contents:
    """`keep_demos` is the user's choice. Without one, demonstrations are kept if small and free of images."""
    small = sum(map(stored_demos.megabytes, sets.values())) <= stored_demos.MAX_MEGABYTES
    kept = sets if (small and not has_images if keep_demos is None else keep_demos) else {}
    tensors = {stored_demos.PREFIX + name: stored_demos.packed(demos) for name, demos in kept.items()}
    for name, tensor in guard.state_dict().items() if guard.fitted else ():
        private = keep_demos is False and name.removeprefix("novelty.") in SEARCHED
        tensors[GUARD + name] = tensor[:0] if private else tensor
    if kept:
        return Contents(tensors, "the demonstrations" + ", with every camera frame" * has_images)
    lacks = "camera frames" if has_images else "demonstration files"
    return Contents(tensors, f"the states and actions that the policy remembers, and no {lacks}")


def take(tensors: Tensors, prefix: str) -> dict[str, Any]:
    """Remove the tensors whose names have `prefix`, and return them by the rest of their names."""
    return {name.removeprefix(prefix): tensors.pop(name) for name in list(tensors) if name.startswith(prefix)}
