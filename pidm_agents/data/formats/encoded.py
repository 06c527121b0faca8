"""Camera frames that an array holds as JPEG or PNG files, one a row, as ALOHA stores them in HDF5."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.video import Camera, ImageSize

_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")
_SAMPLE = 10  # rows that show whether an array holds image files


@dataclass(frozen=True)
class Decoder:
    """Decodes such arrays to (rows, height, width, 3) uint8.

    `bgr` gives the channels in the order of OpenCV's ``imdecode``, which restores any array that its
    ``imencode`` was given.
    """

    budget: Budget
    image_size: ImageSize = None
    bgr: bool = False

    def __post_init__(self) -> None:
        if self.bgr not in (True, False):
            raise ValueError(f"bgr is true or false, not {self.bgr!r}")

    def __call__(self, array: np.ndarray, where: str) -> np.ndarray:
        """The frames in `array`, or `array` itself if it holds no image files."""
        if not _holds_files(array):
            return array
        camera = Camera(where, len(array), self.image_size, self.budget)
        frames = (camera.image(_file(row), f"{where} row {i}") for i, row in enumerate(array))
        return camera.keep((frame[..., ::-1] if self.bgr else frame for frame in frames), len(array))


def _holds_files(array: np.ndarray) -> bool:
    """Whether rows are byte strings, of one width or any, or padded bytes, and start as image files do."""
    strings = array.dtype.kind in "SVO" and array.ndim in (1, 2) and array.size == len(array)
    padded = array.dtype == np.uint8 and array.ndim in (2, 3) and array.shape[2:] in ((), (1,))
    if not (strings or padded):
        return False
    sample = array[:: len(array) // _SAMPLE + 1]
    return 2 * sum(_file(row).startswith(_SIGNATURES) for row in sample) > len(sample)


def _file(row: Any) -> bytes:
    """A row's bytes less its padding. Neither format ends in a zero, so a cut-off file shows as one."""
    if isinstance(row, np.ndarray) and row.dtype == object:
        row = row.item()
    return np.asarray(row).tobytes().rstrip(b"\0")
