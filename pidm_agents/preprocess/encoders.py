"""Frozen encoders. Each turns (N, channels, height, width) pictures from 0 to 1 into (N, D) numbers."""

import hashlib
import inspect
import math
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pidm_envs.extras import require

PIXELS, MOTION, OWN = "pixels", "motion", "own"
NICKNAMES = {"theia": "theaiinstitute/theia-base-patch16-224-cddsv"}
THUMBNAIL = 16  # pixels a side
LARGEST = 224  # pixels a side that a model is shown, unless the user asks for more
GRID = 2  # a model's last features are averaged over this many cells a side, to keep the layout
IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
UNUSED = re.compile(r"pooler|mask_token|num_batches_tracked")  # weights that no embedding depends on


def average_pool(pictures: Tensor, side: int) -> Tensor:
    """`adaptive_avg_pool2d`. ONNX lacks it, and gets the same sums in the same order, to round alike."""
    if not torch.onnx.is_in_onnx_export():
        return functional.adaptive_avg_pool2d(pictures, side)
    (rows, heights), (columns, widths) = (_windows(int(size), side) for size in pictures.shape[2:])
    padded = functional.pad(pictures, (0, 1, 0, 1))
    strips = (padded.index_select(2, row) for row in rows)
    return (
        sum(strip.index_select(3, column) for strip in strips for column in columns)
        / heights[:, None]
        / widths
    )


def _windows(size: int, side: int) -> tuple[list[Tensor], Tensor]:
    """The first, second, ... index of each of `side` windows, or `size` past its end; and their lengths."""
    starts, stops = np.arange(side) * size // side, -(-np.arange(1, side + 1) * size // side)
    indices = [np.where(starts + i < stops, starts + i, size) for i in range((stops - starts).max())]
    return list(map(torch.tensor, indices)), torch.tensor(stops - starts, dtype=torch.float32)


def resize(pictures: Tensor, side: int) -> Tensor:
    """Square pictures, by averaging where they shrink."""
    if side <= min(pictures.shape[2:]):
        return average_pool(pictures, side)
    return functional.interpolate(pictures, (side, side), mode="bilinear")


def in_colour(pictures: Tensor) -> Tensor:
    """Three channels. Any other number are taken as grey pictures, of which the last is the latest."""
    return pictures if pictures.shape[1] == 3 else pictures[:, -1:].expand(-1, 3, -1, -1)


class Encoder:
    """Downsampled pixels. Subclasses run a network. `side` is `None` where the encoder may choose."""

    name = PIXELS
    costly = False  # whether reading its embeddings from a file is quicker than making them

    def __init__(self, side: int | None) -> None:
        self.side = side

    def __call__(self, pictures: Tensor) -> Tensor:
        with torch.no_grad():
            return self.encode(pictures).flatten(1).float().cpu()

    def encode(self, pictures: Tensor) -> Tensor:
        return resize(pictures, self.side or THUMBNAIL)

    def identity(self, answer: Tensor) -> str:
        """What tells it from every other encoder, given its `answer` to a fixed picture."""
        return repr(self.side)


class MotionEncoder(Encoder):
    """Pictures in colour, of at most 128 pixels a side unless the user asks, for `MotionCamera` to read."""

    name = MOTION

    def encode(self, pictures: Tensor) -> Tensor:
        return in_colour(resize(pictures, self.side or min(int(max(pictures.shape[2:])), 128)))


class OwnEncoder(Encoder):
    """A user's module or function. It runs in evaluation mode, on the device of its own weights."""

    costly = True

    def __init__(self, own: Callable[[Tensor], Any], side: int | None) -> None:
        super().__init__(side)
        self.own, self.name = own, getattr(own, "__name__", type(own).__name__)
        self.module = own if isinstance(own, nn.Module) else nn.Identity()

    def encode(self, pictures: Tensor) -> Tensor:
        pictures = pictures if self.side is None else resize(pictures, self.side)
        training = [part for part in self.module.modules() if part.training]
        self.module.eval()
        try:
            answer = self.own(pictures.contiguous().to(next(self.module.parameters(), pictures)))
        except RuntimeError as error:
            raise ValueError(
                f"your encoder failed on pictures of shape {tuple(pictures.shape)}, which are floats from "
                f"0 to 1 with their channels first: {str(error).splitlines()[0]}"
            ) from error
        finally:
            for part in training:
                part.training = True
        if tuple(getattr(answer, "shape", ()))[:1] != (len(pictures),):
            raise ValueError("your encoder must return a tensor or an array with one row a picture")
        return torch.as_tensor(answer).reshape(len(pictures), -1)

    def identity(self, answer: Tensor) -> str:
        # Weights do not say what its code does with them, but its answer does.
        return f"{self.side} {_digest(answer, *self.module.state_dict().values())}"


class HubEncoder(Encoder):
    """A Hugging Face vision model, by name or folder. Only safetensors weights are read."""

    costly = True

    def __init__(self, name: str, side: int | None, device: torch.device, trust_remote_code: bool) -> None:
        super().__init__(side)
        transformers = require("transformers", "vision", f"the encoder {name!r}")
        folder = Path(name).expanduser()
        self.name = str(folder.resolve()) if folder.is_dir() else NICKNAMES.get(name, name)
        if self.name == NICKNAMES["theia"]:
            require("einops", "vision", f"the encoder {name!r}")
        given = {"trust_remote_code": trust_remote_code is True, "use_safetensors": True}
        try:
            with torch.random.fork_rng(devices=[]):  # for the weights that its file lacks
                torch.default_generator.manual_seed(0)
                model, loading = transformers.AutoModel.from_pretrained(
                    self.name, output_loading_info=True, **given
                )
        except Exception as error:  # each of its file readers has errors of its own
            if "trust_remote_code" in str(error):
                raise ValueError(
                    f"the encoder {name!r} runs its authors' own code; if you trust that, pass "
                    "trust_remote_code=True, or --trust-remote-code on the command line"
                ) from error
            raise ValueError(
                f"cannot load the encoder {name!r} ({str(error).splitlines()[0][:200]}); give {PIXELS!r}, "
                f"{MOTION!r}, or the name or folder of a Hugging Face vision model with safetensors weights"
            ) from error
        self.model = getattr(model, "vision_model", model).to(device).eval().requires_grad_(False)
        self.takes = set(inspect.signature(self.model.forward).parameters)
        if "pixel_values" not in self.takes and not hasattr(self.model, "forward_feature"):
            raise ValueError(f"{name!r} is a {type(model).__name__}, which takes no pictures")
        if missing := sorted(key for key in loading["missing_keys"] if not UNUSED.search(key)):
            warnings.warn(
                f"the encoder {name!r} has no weights for {missing[0]} ({len(missing)} in all), "
                "so those are random",
                stacklevel=2,
            )
        self.masks = self.model.config.model_type == "vit_mae"
        if self.masks:  # it would drop most patches, and shuffle the rest
            self.model.config.mask_ratio = 0.0
        scaling = IMAGENET
        with suppress(OSError):  # a bare folder of weights says nothing of it
            scaling = IMAGENET | transformers.ImageProcessingMixin.get_image_processor_dict(self.name)[0]
        self.mean, self.spread = (torch.tensor(scaling[key]).reshape(-1, 1, 1) for key in IMAGENET)
        self.checked = False

    def __call__(self, pictures: Tensor) -> Tensor:
        answer = super().__call__(pictures)
        if not self.checked and (answer - super().__call__(pictures)).norm() > 1e-3 * answer.norm():
            raise ValueError(f"the encoder {self.name} gives other numbers each time; choose another")
        self.checked = True
        return answer

    def encode(self, pictures: Tensor) -> Tensor:
        pictures = in_colour(resize(pictures, self.side or min(int(max(pictures.shape[2:])), LARGEST)))
        weights = next(self.model.parameters())
        if hasattr(self.model, "forward_feature"):  # Theia, which resizes and scales bytes by itself
            found = self.model.forward_feature((255 * pictures).round().byte().permute(0, 2, 3, 1))
        else:
            given: dict[str, Any] = dict.fromkeys(self.takes & {"interpolate_pos_encoding"}, True)
            scaled = ((pictures - self.mean) / self.spread).to(weights)
            if self.masks:  # the patches are sorted by their noise
                patches = (int(scaled.shape[2]) // self.model.config.patch_size) ** 2
                given["noise"] = torch.arange(patches, device=scaled.device) + 0 * scaled[:, 0, 0, :1].float()
            found = self.model(pixel_values=scaled, **given).last_hidden_state
        if found.ndim == 3:  # tokens: a few that stand for the whole, then a square of patches
            side = math.isqrt(int(found.shape[1]))
            found = found[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
        return average_pool(found, GRID)

    def identity(self, answer: Tensor) -> str:
        used = (tensor for name, tensor in self.model.state_dict().items() if not UNUSED.search(name))
        weights = _digest(self.mean, self.spread, *used)
        return f"{self.side} {self.model.config.to_json_string()} {weights}"


def make_encoder(given: Any, side: int | None, device: torch.device, trust_remote_code: bool) -> Encoder:
    """The encoder that a name, a folder, a module or a function stands for."""
    if callable(given):
        return OwnEncoder(given, side)
    if given == MOTION:
        return MotionEncoder(side)
    return Encoder(side) if given == PIXELS else HubEncoder(str(given), side, device, trust_remote_code)


def _digest(*tensors: Tensor) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.detach().float().cpu().numpy().tobytes())
    return digest.hexdigest()
