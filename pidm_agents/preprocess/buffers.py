"""A module that keeps arrays taken from the data."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

T = TypeVar("T")


class BufferModule(nn.Module):
    """Its buffers start empty, and get their shapes from the data or from a checkpoint."""

    def __init__(self, *names: str) -> None:
        super().__init__()
        for name in names:
            self.register_buffer(name, torch.empty(0))

    def keep(self, **arrays: np.ndarray | Tensor) -> None:
        """Fill buffers, on the device that they are on. Floats become float32."""
        self._forget()
        for name, array in arrays.items():
            tensor = torch.as_tensor(array).to(self.get_buffer(name).device)
            setattr(self, name, tensor.float() if tensor.is_floating_point() else tensor)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        self.keep(**{name: state_dict[prefix + name].clone() for name in self._buffers})
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._forget()
        return super()._apply(*args, **kwargs)

    def _forget(self) -> None:
        for name in [
            name for name in vars(self) if isinstance(getattr(type(self), name, 0), cached_property)
        ]:
            del vars(self)[name]


def derived(method: Callable[[Any], T]) -> "cached_property[T]":
    """A property of a `BufferModule` that is worked out once, and again after its buffers change or move."""
    return cached_property(torch.inference_mode(False)(method))  # so that training may use it too


def mean_of(table: Tensor, rows: Tensor) -> Tensor:
    """The mean of a (N, width) table over each line of the (batch, count) `rows`."""
    return table.index_select(0, rows.flatten()) if rows.shape[1] == 1 else table[rows].mean(dim=1)
