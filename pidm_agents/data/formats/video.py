"""A camera's frames, from a video or from single images, shrunk as they are decoded and kept on disk."""

import io
import math
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from pidm_agents.base.messages import counted
from pidm_agents.data import frames
from pidm_agents.data.formats.limits import Budget
from pidm_envs.extras import require

ImageSize = int | Sequence[int] | None
"""The shorter side in pixels, or a height and a width. `None` keeps the recorded size."""

_MAX_SIDE = 8192
_RUN_UP = 0.25  # seconds: frames are stored out of order, so a seek aims this far ahead of the first
_CONTAINERS = {"format_whitelist": "mov,matroska,avi"}  # not playlists, which name other files and hosts


class Camera:
    """Decodes `total` frames of one size as RGB bytes. The first frame claims `budget` for them all."""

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

    def video(self, file: Path, count: int, span: tuple[float, float] | None, episode: str) -> np.ndarray:
        """The `count` frames of a video, or of its part from one second to another."""
        return self.keep(self._decode(file, count, span, episode), count)

    def image(self, source: bytes | np.ndarray, where: object) -> np.ndarray:
        """One frame, from the bytes of a PNG or JPEG file or from an array."""
        from PIL import Image

        try:
            if isinstance(source, np.ndarray):
                image = Image.fromarray(source)
            else:
                image = Image.open(io.BytesIO(source), formats=("PNG", "JPEG", "WEBP", "BMP", "TIFF"))
            if image.mode[0] in "IF":
                raise ValueError(f"{where} has more than 8 bits a pixel, as depth has; name a colour camera")
            height, width = self._fit(image.height, image.width, where)
            return np.asarray(image.convert("RGB").resize((width, height), Image.Resampling.BOX))
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise ValueError(f"{where} is cut off, or is not an image; copy or record it again") from error

    def keep(self, decoded: Iterator[np.ndarray], count: int) -> np.ndarray:
        """`count` frames as one array on disk."""
        first = next(decoded)
        return frames.keep((count, *first.shape), (frame.tobytes() for frame in chain([first], decoded)))

    def _fit(self, height: int, width: int, where: object) -> tuple[int, int]:
        if isinstance(self._size, Sequence):
            height, width = map(int, self._size)
        elif self._size is not None:
            scale = self._size / min(height, width)
            height, width = round(height * scale), round(width * scale)
        if self._shape is None:
            self._shape = (height, width)
            what = f"{self._name} at {height}×{width} pixels (image_size= shrinks it)"
            self._budget.take_bytes(self._total * height * width * 3, what)
        if self._shape != (height, width):
            raise ValueError(
                f"{where} gives frames of {height}×{width} pixels, but earlier ones have "
                f"{self._shape[0]}×{self._shape[1]}; give image_size=[HEIGHT,WIDTH]"
            )
        return height, width

    def _decode(
        self, file: Path, count: int, span: tuple[float, float] | None, episode: str
    ) -> Iterator[np.ndarray]:
        av = require("av", "video", "reading videos")
        found, reformatter = 0, av.video.reformatter.VideoReformatter()
        try:
            with av.open(
                str(file.absolute()), container_options=_CONTAINERS, metadata_errors="ignore"
            ) as container:
                decoded = _between(container, *span) if span else container.decode(video=0)
                for frame in islice(decoded, count):
                    height, width = self._fit(frame.height, frame.width, file)
                    found += 1
                    yield reformatter.reformat(
                        frame, width, height, "rgb24", interpolation="AREA"
                    ).to_ndarray()
                found += sum(1 for _ in decoded)
        except (av.FFmpegError, IndexError) as error:
            raise ValueError(f"{file} is cut off, or is not a video; copy or download it again") from error
        if found != count:
            part = f" from {span[0]:g} s to {span[1]:g} s" if span else ""
            raise ValueError(
                f"{file} has {counted(found, 'frame')}{part}, but the length of {episode} is {count:,}; "
                "download both again, or leave the episode out with episodes="
            )


def _between(container: Any, start: float, stop: float) -> Iterator[Any]:
    """The frames from `start` until `stop`, in seconds. Both may be off by under half a frame."""
    stream = container.streams.video[0]
    slack = 0.5 / float(stream.guessed_rate or math.inf)
    container.seek(int(max(start - _RUN_UP, 0) / stream.time_base), stream=stream)
    for frame in container.decode(stream):
        if frame.time >= stop - slack:
            return
        if frame.time >= start - slack:
            yield frame
