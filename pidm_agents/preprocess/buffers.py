"""A module that keeps arrays taken from the data."""

from typing import Any

import numpy as np
import torch
from torch import nn


class BufferModule(nn.Module):
    """Its buffers start empty, and get their shapes from the data or from a checkpoint."""

    def __init__(self, *names: str) -> None:
        super().__init__()
        for name in names:
            self.register_buffer(name, torch.empty(0))

    def keep(self, **arrays: np.ndarray | torch.Tensor) -> None:
        """Fill buffers, on the device that they are on. Floats become float32."""
        for name, array in arrays.items():
            tensor = torch.as_tensor(array).to(self.get_buffer(name).device)
            setattr(self, name, tensor.float() if tensor.is_floating_point() else tensor)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        self.keep(**{name: state_dict[prefix + name].clone() for name in self._buffers})
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
