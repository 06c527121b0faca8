"""Frozen encoders. Each turns (N, channels, height, width) pictures from 0 to 1 into (N, D) numbers."""

import hashlib
import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pidm_agents.preprocess.processor import Processor, load_processor, saved_settings
from pidm_envs.extras import require

PIXELS, MOTION, OBJECTS, OWN = "pixels", "motion", "objects", "own"
NICKNAMES = {"theia": "theaiinstitute/theia-base-patch16-224-cddsv"}
THUMBNAIL = 16  # pixels a side
LARGEST = 224  # pixels a side that a model without a processor is shown, unless the user asks for more
GRID = 2  # a model's last features are averaged over this many cells a side, to keep the layout
IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}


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
    cacheable = False  # whether reading its embeddings from a file is quicker than computing them

    def __init__(self, side: int | None) -> None:
        self.side = side

    def __call__(self, pictures: Tensor) -> Tensor:
        with torch.no_grad():
            return self.encode(pictures).flatten(1).float().cpu()

    def encode(self, pictures: Tensor) -> Tensor:
        return resize(pictures, self.side or THUMBNAIL)

    def identity(self, probe_embedding: Tensor) -> str:
        """Its key in the embedding cache. `probe_embedding` is what it gives for a fixed picture."""
        return repr(self.side)


class MotionEncoder(Encoder):
    """Pictures in colour, of at most 128 pixels a side unless the user asks, for `MotionCamera` to read."""

    name = MOTION

    def encode(self, pictures: Tensor) -> Tensor:
        return in_colour(resize(pictures, self.side or min(int(max(pictures.shape[2:])), 128)))


class OwnEncoder(Encoder):
    """A user's module or function. It runs in evaluation mode, on the device of its own weights."""

    cacheable = True

    def __init__(self, own: Callable[[Tensor], Any], side: int | None) -> None:
        super().__init__(side)
        self.own, self.name = own, getattr(own, "__name__", type(own).__name__)
        self.module = own if isinstance(own, nn.Module) else nn.Identity()

    def encode(self, pictures: Tensor) -> Tensor:
        pictures = pictures if self.side is None else resize(pictures, self.side)
        training = [part for part in self.module.modules() if part.training]
        self.module.eval()
        try:
            output = self.own(pictures.contiguous().to(next(self.module.parameters(), pictures)))
        except RuntimeError as error:
            raise ValueError(
                f"your encoder failed on pictures of shape {tuple(pictures.shape)}, which are floats from "
                f"0 to 1 with their channels first: {str(error).splitlines()[0]}"
            ) from error
        finally:
            for part in training:
                part.training = True
        if tuple(getattr(output, "shape", ()))[:1] != (len(pictures),):
            raise ValueError("your encoder must return a tensor or an array with one row a picture")
        return torch.as_tensor(output).reshape(len(pictures), -1)

    def identity(self, probe_embedding: Tensor) -> str:
        # The weights alone would not tell two different programs apart.
        return f"{self.side} {_digest(probe_embedding, *self.module.state_dict().values())}"


class HubEncoder(Encoder):
    """A Hugging Face vision model, by name or folder, behind its own image processor.

    Only safetensors weights are read. A bare folder of weights has no processor: its model gets pictures at
    their own size, scaled by ImageNet's `mean` and `spread`.
    """

    cacheable = True

    def __init__(self, name: str, side: int | None, device: torch.device, trust_remote_code: bool) -> None:
        super().__init__(side)
        transformers = require("transformers", "vision", f"the encoder {name!r}")
        folder, trusted = Path(name).expanduser(), trust_remote_code is True
        self.name = str(folder.resolve()) if folder.is_dir() else NICKNAMES.get(name, name)
        if self.name == NICKNAMES["theia"]:
            require("einops", "vision", f"the encoder {name!r}")
        with _loading(name), torch.random.fork_rng(devices=[]):  # weights that the file lacks are drawn
            torch.default_generator.manual_seed(0)
            model, report = transformers.AutoModel.from_pretrained(
                self.name, output_loading_info=True, trust_remote_code=trusted, use_safetensors=True
            )
        self.model = getattr(model, "vision_model", model).to(device).eval().requires_grad_(False)
        self.parameters = set(inspect.signature(self.model.forward).parameters)
        self.is_theia = hasattr(self.model, "forward_feature")
        if "pixel_values" not in self.parameters and not self.is_theia:
            raise ValueError(f"{name!r} is a {type(model).__name__}, which takes no pictures")
        self.is_mae = self.model.config.model_type == "vit_mae"
        if self.is_mae:  # it would drop most patches, and shuffle the rest
            self.model.config.mask_ratio = 0.0
        self.missing = {key: model.state_dict()[key] for key in sorted(report["missing_keys"])}
        self.processor: Processor | None = None
        self.mean, self.spread = _scaling({})
        self.checked = False
        with _loading(name):
            self._set_up(transformers, trusted)

    def _set_up(self, transformers: Any, trust_remote_code: bool) -> None:
        for weights in self.missing.values():
            if weights.is_floating_point():
                weights.fill_(math.nan)  # an embedding then shows whether it depends on any of them
        if not self.is_theia and (
            processor := load_processor(transformers, self.name, self.model.config, trust_remote_code)
        ):
            self.processor = Processor(processor, self.side)

    def __call__(self, pictures: Tensor) -> Tensor:
        embeddings = super().__call__(pictures)
        if not self.checked:
            if self.missing and embeddings.isnan().any():
                raise ValueError(
                    f"the encoder {self.name} has no weights for {next(iter(self.missing))} "
                    f"({len(self.missing)} in all); download it again, or choose another"
                )
            if (embeddings - super().__call__(pictures)).norm() > 1e-3 * embeddings.norm():
                raise ValueError(f"the encoder {self.name} gives other numbers each time; choose another")
        self.checked = True
        return embeddings

    def encode(self, pictures: Tensor) -> Tensor:
        """Channels are read in threes as colour pictures, or else one by one as grey pictures."""
        channels, height, width = map(int, pictures.shape[1:])
        group = 1 if channels % 3 else 3
        cells = self._cells(in_colour(pictures.reshape(-1, group, height, width)))
        return cells.reshape(-1, channels // group * int(cells.shape[1]), GRID, GRID)

    def _cells(self, pictures: Tensor) -> Tensor:
        """(N, features, GRID, GRID): the model's last features, averaged over each cell of the picture."""
        if self.processor is not None:
            arguments = self.processor(pictures)
        else:
            pictures = resize(pictures, self.side or min(int(max(pictures.shape[2:])), LARGEST))
            arguments = {"pixel_values": (pictures - self.mean) / self.spread}
        if self.is_theia:  # it resizes and scales bytes by itself
            features = self.model.forward_feature((255 * pictures).round().byte().permute(0, 2, 3, 1))
        else:
            features = self._run(arguments)
        return average_pool(features if features.ndim == 4 else self._patch_grid(features, arguments), GRID)

    def _run(self, processed: dict[str, Tensor]) -> Tensor:
        weights = next(self.model.parameters())
        pixels = processed["pixel_values"].to(weights)
        arguments = {name: part.to(weights.device) for name, part in processed.items()}
        if "pixel_attention_mask" in arguments.keys() - self.parameters:  # SigLIP 2 before transformers 5
            arguments["attention_mask"] = arguments["pixel_attention_mask"]
        if self.is_mae:  # the patches are sorted by their noise
            patches = math.prod(int(size) // self.model.config.patch_size for size in pixels.shape[2:])
            arguments["noise"] = torch.arange(patches, device=pixels.device) + 0 * pixels[:, 0, 0, :1].float()
        offered = arguments | {"pixel_values": pixels, "interpolate_pos_encoding": True}
        try:
            return self.model(
                **{key: offered[key] for key in offered.keys() & self.parameters}
            ).last_hidden_state
        except (RuntimeError, ValueError) as error:
            size = getattr(self.model.config, "image_size", LARGEST)
            raise ValueError(
                f"the encoder {self.name} failed on pictures of shape {tuple(pixels.shape[1:])} "
                f"({str(error).splitlines()[0][:200]}); it was made for encoder_size={size}"
            ) from error

    def _patch_grid(self, tokens: Tensor, processed: dict[str, Tensor]) -> Tensor:
        """(N, features, rows, columns): the tokens of patches, without class, register or padding ones."""
        count, patch = int(tokens.shape[1]), getattr(self.model.config, "patch_size", None)
        if "spatial_shapes" in processed:  # patches come first, then padding
            rows, columns = processed["spatial_shapes"][0].tolist()
            return _as_grid(tokens[:, : rows * columns], rows, columns)
        height, width = map(int, processed["pixel_values"].shape[2:])
        if isinstance(patch, int) and not self.is_theia and (height // patch) * (width // patch) <= count:
            return _as_grid(tokens, height // patch, width // patch)
        rows = round(math.sqrt(count * height / width))  # a model such as Swin merges its patches
        return _as_grid(tokens, rows, count // rows)

    def identity(self, probe_embedding: Tensor) -> str:
        processor = "" if self.processor is None else self.processor.processor.to_json_string()
        weights = _digest(self.mean, self.spread, *self.model.state_dict().values())
        return f"{type(self).__name__} {self.side} {processor} {self.model.config.to_json_string()} {weights}"


class UnprocessedHubEncoder(HubEncoder):
    """A model as the agents in checkpoints of versions 1 and 2 learned to see through it.

    Of its processor it takes only the mean and the spread, and of channels that are not three, the last.
    """

    def _set_up(self, transformers: Any, trust_remote_code: bool) -> None:
        self.mean, self.spread = _scaling(saved_settings(transformers, self.name))

    def encode(self, pictures: Tensor) -> Tensor:
        return self._cells(in_colour(pictures))

    def _patch_grid(self, tokens: Tensor, processed: dict[str, Tensor]) -> Tensor:
        side = math.isqrt(int(tokens.shape[1]))
        return _as_grid(tokens, side, side)


def make_encoder(
    given: Any, side: int | None, device: torch.device, trust_remote_code: bool, processor: bool = True
) -> Encoder:
    """The encoder that a name, a folder, a module or a function stands for."""
    if callable(given):
        return OwnEncoder(given, side)
    if given in (PIXELS, MOTION):
        return Encoder(side) if given == PIXELS else MotionEncoder(side)
    return (HubEncoder if processor else UnprocessedHubEncoder)(str(given), side, device, trust_remote_code)


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """A block that reads a model's files. Each of transformers' readers has errors of its own."""
    try:
        yield
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise ValueError(
                f"the encoder {name!r} runs its authors' own code; if you trust that, pass "
                "trust_remote_code=True, or --trust-remote-code on the command line"
            ) from error
        raise ValueError(
            f"cannot load the encoder {name!r} ({' '.join(str(error).split()):.200}); give {PIXELS!r}, "
            f"{MOTION!r}, or the name or folder of a Hugging Face vision model with safetensors weights"
        ) from error


def _scaling(saved: dict[str, Any]) -> tuple[Tensor, ...]:
    """The (3, 1, 1) mean and spread in a processor's `saved` settings, or else ImageNet's."""
    return tuple(torch.tensor(saved.get(key, usual)).reshape(-1, 1, 1) for key, usual in IMAGENET.items())


def _as_grid(tokens: Tensor, rows: int, columns: int) -> Tensor:
    """The last of (N, tokens, features) as (N, features, rows, columns)."""
    return tokens[:, -rows * columns :].transpose(1, 2).unflatten(2, (rows, columns))


def _digest(*tensors: Tensor) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.detach().float().cpu().numpy().tobytes())
    return digest.hexdigest()
