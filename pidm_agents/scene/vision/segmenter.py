"""A user's own way to find objects, which paints each in a colour that nothing else then has."""

from collections.abc import Callable
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

Segmenter = Callable[[Tensor], Any]
PAINTS = torch.tensor([it for it in product((0, 0.4, 1), repeat=3) if min(it) == 0 and max(it) == 1])
FADED = 0.4  # the share of its saturation that the rest of a picture keeps


def painted(pictures: Tensor, segmenter: Segmenter) -> Tensor:
    """(N, channels, height, width) `pictures`, with each kind of object in one of the `PAINTS`."""
    colours = pictures[:, :3]
    masks = torch.as_tensor(segmenter(colours.clone())).to(colours)
    if masks.ndim != 4 or len(masks) != len(colours) or not 0 < masks.shape[1] <= len(PAINTS):
        raise ValueError(
            f"for pictures of shape {tuple(colours.shape)}, the segmenter must give (pictures, kinds, "
            f"height, width) masks with at most {len(PAINTS)} kinds, not {tuple(masks.shape)}"
        )
    surest, kinds = interpolate(masks, colours.shape[2:], mode="bilinear").max(dim=1)
    paint = PAINTS.to(colours)[kinds].permute(0, 3, 1, 2)
    faded = colours.mean(dim=1, keepdim=True).lerp(colours, FADED)
    return torch.cat([torch.where(surest[:, None] > 0.5, paint, faded), pictures[:, 3:]], dim=1)
