"""A Hugging Face model's own image processor, and a copy of it in torch's operations for ONNX files."""

from itertools import product
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

FIXED_POINT = 2**22  # Pillow resizes bytes with weights that are whole multiples of its inverse
MAX_ZOOM = 4  # a processor's resized picture and its crop differ in length by at most this factor


class Processor:
    """Turns (N, 3, height, width) pictures from 0 to 1 into a model's arguments.

    With a `side`, the whole picture is resized to that square, in place of the processor's resize and crop.
    """

    def __init__(self, processor: Any, side: int | None) -> None:
        self.processor, self.side = processor, side
        if side is not None and hasattr(processor, "max_num_patches"):  # SigLIP 2 takes an area instead
            processor.max_num_patches, self.side = max(side // processor.patch_size, 1) ** 2, None
        elif side is not None:
            processor.do_resize = processor.do_center_crop = False

    def __call__(self, pictures: Tensor) -> dict[str, Tensor]:
        values = (255 * pictures).round().clamp(0, 255)
        if torch.onnx.is_in_onnx_export():
            return self._traceable(values)
        arguments = self._process(values.byte().permute(0, 2, 3, 1).numpy())
        return {name: torch.from_numpy(array) for name, array in arguments.items()}

    def _process(self, frames: np.ndarray) -> dict[str, np.ndarray]:
        images = [Image.fromarray(frame) for frame in frames]
        if self.side is not None:
            images = [image.resize((self.side, self.side), Image.Resampling.BILINEAR) for image in images]
        return dict(self.processor(images, return_tensors="np"))

    def _traceable(self, values: Tensor) -> dict[str, Tensor]:
        """What `_process` gives for `values` from 0 to 255, by a resize, a crop and a linear map of colours.

        All three are measured by showing the processor test frames, so no setting of it is interpreted here.
        """
        height, width = map(int, values.shape[2:])
        rng = np.random.default_rng(0)
        row, column = (rng.integers(256, size=size, dtype=np.uint8) for size in (width, height))
        tests = np.zeros((6, height, width, 3), np.uint8)
        tests[0], tests[1], tests[3:] = row[:, None], column[:, None, None], 255 * np.eye(3)[:, None, None]
        arguments = self._process(tests)
        across, down, black, *primaries = _planes(arguments)
        y, x = black.shape[1] // 2, black.shape[2] // 2  # the edges may be padding
        mixing = np.stack([(primary - black)[:, y, x] for primary in primaries], axis=1) / 255

        planes = _resized(values.double(), _resize_weights(row, across[0, y]))
        planes = _resized(planes.transpose(2, 3), _resize_weights(column, down[0, :, x])).transpose(2, 3)
        pixels = functional.conv2d(
            planes.float(), torch.tensor(mixing[:, :, None, None]), torch.tensor(black[:, y, x])
        )
        if "spatial_shapes" in arguments:
            size, count = self.processor.patch_size, arguments["pixel_values"].shape[1]
            rows, columns = arguments["spatial_shapes"][0].tolist()
            patches = pixels.reshape(-1, 3, rows, size, columns, size).permute(0, 2, 4, 3, 5, 1)
            pixels = functional.pad(patches.flatten(3).flatten(1, 2), (0, 0, 0, count - rows * columns))
        constants = {
            name: torch.tensor(array[0]) for name, array in arguments.items() if name != "pixel_values"
        }
        return {"pixel_values": pixels} | {
            name: one.expand(pixels.shape[0], *map(int, one.shape)) for name, one in constants.items()
        }


def load_processor(transformers: Any, name: str, config: Any, trust_remote_code: bool) -> Any:
    """The model's processor in its Pillow form, which needs no torchvision; `None` for bare weights."""
    has_backends = int(transformers.__version__.split(".")[0]) >= 5
    suffix = "ImageProcessorPil" if has_backends else "ImageProcessor"
    if not (saved := saved_settings(transformers, name)):
        if config.model_type != "siglip2_vision_model":
            return None
        sizes = {"patch_size": config.patch_size, "max_num_patches": config.num_patches}
        return getattr(transformers, f"Siglip2{suffix}")(**sizes)  # the model takes nothing but its patches
    if saved.get("image_processor_type", "").startswith("DINOv3"):
        # It exists for torchvision only. ViT's takes the same steps: resize, rescale and normalise.
        return getattr(transformers, f"ViT{suffix}").from_dict(saved)
    pillow = {"backend": "pil"} if has_backends else {"use_fast": False}
    return transformers.AutoImageProcessor.from_pretrained(
        name, trust_remote_code=trust_remote_code, **pillow
    )


def saved_settings(transformers: Any, name: str) -> dict[str, Any]:
    """What the model's folder says of its processor, which may be nothing."""
    try:
        return transformers.ImageProcessingMixin.get_image_processor_dict(name)[0]
    except OSError:
        return {}


def _planes(arguments: dict[str, np.ndarray]) -> np.ndarray:
    """A processor's pixels as (N, 3, height, width), also where it has cut them into patches."""
    pixels = arguments["pixel_values"]
    if "spatial_shapes" not in arguments:
        return pixels
    (rows, columns), size = arguments["spatial_shapes"][0], round((pixels.shape[2] / 3) ** 0.5)
    patches = pixels[:, : rows * columns].reshape(-1, rows, columns, size, size, 3)
    return patches.transpose(0, 5, 1, 3, 2, 4).reshape(-1, 3, rows * size, columns * size)


def _resize_weights(line: np.ndarray, processed: np.ndarray) -> Tensor:
    """(len(line), len(processed)) weights of the Pillow resize and central crop that gave `processed`."""
    length = len(processed)
    sizes = sorted(range(length // MAX_ZOOM + 1, MAX_ZOOM * length), key=lambda size: abs(size - length))
    for size, method, rounding in product(sizes, Image.Resampling, (0, 1)):
        choice = size, method, (size - length + rounding) // 2, length
        if np.corrcoef(_resize_and_crop(line[None], *choice), processed)[0, 1] > 1 - 1e-9:
            impulses = FIXED_POINT * np.eye(len(line), dtype=np.int32)
            return torch.tensor(_resize_and_crop(impulses, *choice) / FIXED_POINT)
    raise ValueError("its encoder's processor does more than resize, crop and scale")


def _resize_and_crop(
    lines: np.ndarray, size: int, method: Image.Resampling, start: int, length: int
) -> np.ndarray:
    """Resize each of `lines` to `size`, and take `length` values from `start`. Outside it they are 0."""
    resized = Image.fromarray(lines).resize((size, len(lines)), method)
    return np.asarray(resized.crop((start, 0, start + length, len(lines))))


def _resized(planes: Tensor, weights: Tensor) -> Tensor:
    """Resize the last axis, and round to bytes as Pillow does. In float64 the sums are exact."""
    return (planes @ weights + 0.5).floor().float().clamp(0, 255).double()
