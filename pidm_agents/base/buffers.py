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
        for name, array in arrays.items():
            tensor = torch.as_tensor(array).to(self.get_buffer(name).device)
            setattr(self, name, tensor.float() if tensor.is_floating_point() else tensor)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        self.keep(**{name: state_dict[prefix + name].clone() for name in self._buffers})
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        moved = super()._apply(*args, **kwargs)
        self._forget()
        return moved

    def __getattr__(self, name: str) -> Any:
        """Keep a buffer or a child at hand, as torch's search for them is a tenth of an action's time."""
        found = vars(self)[name] = super().__getattr__(name)
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in self._buffers or name in self._modules:
            self._forget()

    def _forget(self) -> None:
        """Drop what `__getattr__` and `derived` hold."""
        registered, kind = {*self._buffers, *self._modules, *self._parameters}, type(self)
        for name in list(vars(self)):
            if name in registered or isinstance(getattr(kind, name, None), cached_property):
                del vars(self)[name]


def derived(method: Callable[[Any], T]) -> "cached_property[T]":
    """A property of a `BufferModule` that is worked out once, and again after its buffers change or move."""
    return cached_property(torch.inference_mode(False)(method))  # so that training may use it too


def mean_of(table: Tensor, rows: Tensor) -> Tensor:
    """The mean of a (N, width) table over each line of the (batch, count) `rows`."""
    return table.index_select(0, rows.reshape(-1)) if rows.shape[1] == 1 else table[rows].mean(dim=1)
