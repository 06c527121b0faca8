"""Keeping a checkpoint's header from claiming networks that its tensors cannot fill."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

MAKERS = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)
SPARE_NUMBERS, SPARE_TENSORS = 2**24, 1000  # for what a policy makes and does not save


class WithinFile(TorchFunctionMode):
    """A block that may make only a few times the `tensors` of a file. Each is counted before it is made."""

    def __init__(self, tensors: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        self.numbers = SPARE_NUMBERS + 4 * sum(tensor.numel() for tensor in tensors.values())
        self.count = SPARE_TENSORS + 4 * len(tensors)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in MAKERS:
            size = args or kwargs["size"]
            self.numbers -= math.prod(size[0] if isinstance(size[0], tuple | list) else size)
            self.count -= 1
            if min(self.numbers, self.count) < 0:
                raise OverflowError("its settings describe far larger networks than its tensors hold")
        return func(*args, **kwargs or {})
