"""A camera's frames, from a video or from single images, resized as they are decoded and kept on disk.

A colour frame is uint8 RGB, (height, width, 3). A depth frame is float32 metres, (height, width, 1).
"""

import io
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from pidm_agents.data import frames
from pidm_agents.data.formats.damage import decoding
from pidm_agents.data.formats.limits import Budget
from pidm_envs.extras import require

ImageSize = int | Sequence[int] | None
"""The shorter side in pixels, or a height and a width. `None` keeps the recorded size."""

DepthScale = Callable[[np.ndarray, int], np.ndarray]
"""Maps a depth video's integer levels, and its bits a pixel, to metres."""

_MAX_SIDE = 8192
_SEEK_MARGIN = 0.25  # seconds: frames are stored out of order, so a seek aims this far before the first
_CONTAINERS = {"format_whitelist": "mov,matroska,avi"}  # not playlists, which name other files and hosts


def in_metres(depth: np.ndarray) -> np.ndarray:
    """Depth as float32 metres, with 0 for no reading. Integers are millimetres, as in ROS and LeRobot."""
    metres = depth if depth.dtype.kind == "f" else depth / 1000
    return np.nan_to_num(metres.astype(np.float32), nan=0, posinf=0, neginf=0)


def decode_image(content: bytes, where: object) -> np.ndarray:
    """An image file as RGB bytes or, if it has one channel of over 8 bits, as its (height, width) values."""
    from PIL import Image

    with decoding(where, "an image", OSError, SyntaxError, Image.DecompressionBombError):
        image = Image.open(io.BytesIO(content), formats=("PNG", "JPEG", "WEBP", "BMP", "TIFF"))
        return np.asarray(image if image.mode[0] in "IF" else image.convert("RGB"))


def frame_times(file: Path) -> np.ndarray:
    """The time of each frame of a video in seconds, in order. Nothing is decoded."""
    with _opened(file) as (container, stream):
        ticks = [p.pts for p in container.demux(stream) if p.pts is not None and not p.is_discard]
        return np.sort(ticks) * float(stream.time_base)


class Camera:
    """Decodes `total` frames of one shape. The first frame claims `budget` for them all."""

    def __init__(self, name: str, total: int, size: ImageSize, budget: Budget) -> None:
        sides = list(size) if isinstance(size, list | tuple) else [size, size]
        if size is not None and not (
            len(sides) == 2 and all(isinstance(s, int | np.integer) and 1 < s <= _MAX_SIDE for s in sides)
        ):
            raise ValueError(
                f"image_size is the shorter side, as in 96, or a height and a width, as in [96,128], "
                f"each from 2 to {_MAX_SIDE} pixels; not {size!r}"
            )
        self._name, self._total, self._size, self._budget = name, total, size, budget
        self._shape: tuple[int, int] | None = None
        self._is_depth = False

    def video(self, file: Path, times: np.ndarray, depth_scale: DepthScale | None = None) -> np.ndarray:
        """A video's frames at some of its `frame_times`, which are in order and may repeat.

        A video of over 8 bits a pixel is depth if it is grey or has a `depth_scale`.
        """
        return self.keep(self._decode(file, times, depth_scale), len(times))

    def image(self, source: bytes | np.ndarray, where: object) -> np.ndarray:
        """One frame, from an image file's bytes, a uint8 colour array, or a (height, width) depth array."""
        from PIL import Image

        pixels = source if isinstance(source, np.ndarray) else decode_image(source, where)
        is_depth = pixels.dtype != np.uint8
        size = self._output_size(pixels.shape[0], pixels.shape[1], is_depth, where)[::-1]
        if is_depth:  # averaging would invent surfaces at edges and around missing readings
            image = Image.fromarray(in_metres(pixels)).resize(size, Image.Resampling.NEAREST)
            return np.asarray(image)[..., None]
        return np.asarray(Image.fromarray(pixels).convert("RGB").resize(size, Image.Resampling.BOX))

    def keep(self, decoded: Iterator[np.ndarray], count: int) -> np.ndarray:
        """`count` frames as one array on disk."""
        first = next(decoded)
        shape = (count, *first.shape[:-1], first.shape[-1] * first.itemsize)
        return frames.keep(shape, (frame.tobytes() for frame in chain([first], decoded))).view(first.dtype)

    def _output_size(self, height: int, width: int, is_depth: bool, where: object) -> tuple[int, int]:
        """The height and width that a frame is resized to, which must be those of the earlier frames."""
        if isinstance(self._size, Sequence):
            height, width = map(int, self._size)
        elif self._size is not None:
            scale = self._size / min(height, width)
            height, width = round(height * scale), round(width * scale)
        if self._shape is None:
            self._shape, self._is_depth = (height, width), is_depth
            what = f"{self._name} at {height}×{width} pixels (image_size= shrinks it)"
            self._budget.take_bytes(self._total * height * width * (4 if is_depth else 3), what)
        if self._is_depth != is_depth:
            raise ValueError(f"{where}: the camera has both colour and depth frames; record them apart")
        if self._shape != (height, width):
            raise ValueError(
                f"{where} gives frames of {height}×{width} pixels, but earlier ones have "
                f"{self._shape[0]}×{self._shape[1]}; give image_size=[HEIGHT,WIDTH]"
            )
        return height, width

    def _decode(self, file: Path, times: np.ndarray, depth_scale: DepthScale | None) -> Iterator[np.ndarray]:
        with _opened(file) as (container, stream):
            reformatter = require("av.video.reformatter", "video", "reading videos").VideoReformatter()
            wanted = Counter(np.round(times / float(stream.time_base)).astype(int).tolist())
            if times[0] > _SEEK_MARGIN:
                container.seek(int((times[0] - _SEEK_MARGIN) / stream.time_base), stream=stream)
            for frame in container.decode(stream):
                if frame.pts not in wanted:
                    continue
                channels = frame.format.components
                if (bits := channels[0].bits) > 8 and (depth_scale or len(channels) == 1):
                    levels = _levels(frame)
                    pixels = self.image(depth_scale(levels, bits) if depth_scale else levels, file)
                else:
                    height, width = self._output_size(frame.height, frame.width, False, file)
                    resized = reformatter.reformat(frame, width, height, "rgb24", interpolation="AREA")
                    pixels = resized.to_ndarray()
                yield from [pixels] * wanted.pop(frame.pts)
                if not wanted:
                    return
        raise ValueError(f"{file} is cut off, or damaged at {times[-wanted.total()]:g} s; download it again")


@contextmanager
def _opened(file: Path) -> Iterator[tuple[Any, Any]]:
    """A video's container and its first video stream."""
    av = require("av", "video", "reading videos")
    with (
        decoding(file, "a video", av.FFmpegError, IndexError),
        av.open(str(file.absolute()), container_options=_CONTAINERS, metadata_errors="ignore") as opened,
    ):
        yield opened, opened.streams.video[0]


def _levels(frame: Any) -> np.ndarray:
    """The first plane of a frame of 9 to 16 bits, as it was stored. A conversion to grey would rescale it."""
    if frame.format.is_rgb:
        frame = frame.reformat(format=f"gray{frame.format.components[0].bits}le")
    values = np.frombuffer(frame.planes[0], ">u2" if frame.format.is_big_endian else "<u2")
    return values.reshape(frame.height, -1)[:, : frame.width]
