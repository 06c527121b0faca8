"""The pixels of ROS's `Image` and `CompressedImage` messages."""

import re
import struct
from typing import Any

import numpy as np

from pidm_agents.data.formats.names import listed
from pidm_agents.data.formats.video import decode_image

CAMERAS = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
_ENCODINGS: dict[str, tuple[str, int, Any]] = {  # the type, the channels, and which are red, green and blue
    **dict.fromkeys(["mono8", "8UC1"], ("u1", 1, [0, 0, 0])),
    **dict.fromkeys(["bgr8", "8UC3"], ("u1", 3, [2, 1, 0])),
    **dict.fromkeys(["bgra8", "8UC4"], ("u1", 4, [2, 1, 0])),
    "rgb8": ("u1", 3, [0, 1, 2]),
    "rgba8": ("u1", 4, [0, 1, 2]),
    **dict.fromkeys(["16UC1", "mono16"], ("u2", 1, 0)),  # depth in millimetres
    "32FC1": ("f4", 1, 0),  # depth in metres
}
_DEPTH_HEADER = struct.Struct("<4xff")  # before a compressedDepth PNG: depth = first / (level - second)
_UNREADABLE = r"bayer|yuv|yuyv|uyvy|nv\d\d|rvl|h\.?26\d|hevc|av1|vp\d|zstd"


def pixels(message: Any, where: str) -> np.ndarray:
    """A message's image: RGB bytes, or (height, width) depth in integer millimetres or float metres."""
    return _raw(message, where) if hasattr(message, "encoding") else _compressed(message, where)


def _raw(message: Any, where: str) -> np.ndarray:
    if message.encoding not in _ENCODINGS:
        raise ValueError(f"{where} is encoded as {message.encoding!r}; name a camera in {listed(_ENCODINGS)}")
    kind, channels, picked = _ENCODINGS[message.encoding]
    dtype = np.dtype(f"{'>' if message.is_bigendian else '<'}{kind}")
    height, width = message.height, message.width
    row_bytes = width * channels * dtype.itemsize
    if not 0 < height * row_bytes <= height * message.step == len(message.data):
        raise ValueError(
            f"{where} has {len(message.data):,} bytes for {height}×{width} pixels; record it again"
        )
    rows = message.data.reshape(height, -1)[:, :row_bytes]
    return rows.view(dtype).reshape(height, width, channels)[..., picked]


def _compressed(message: Any, where: str) -> np.ndarray:
    """Decode by `format`, which is a codec alone or ``"ORIGINAL; CODEC compressed [STORED]"``."""
    form, content = message.format.lower(), message.data.tobytes()
    original, _, compression = form.partition(";")
    stored = compression.partition("compressed ")[2].strip()
    if re.search(_UNREADABLE, compression if stored.startswith(("bgr", "rgb")) else form):
        raise ValueError(
            f"{where} has the format {message.format!r}; name a topic of colour or depth as JPEG or PNG"
        )
    if "compresseddepth" in form:
        levels = decode_image(content[_DEPTH_HEADER.size :], where)
        if not original.startswith("32f"):
            return levels
        scale, offset = _DEPTH_HEADER.unpack_from(content)
        return np.divide(scale, levels - offset, out=np.zeros(levels.shape), where=levels > 0)
    image = decode_image(content, where)
    # OpenCV writes the file and takes every array for BGR, so it swaps an RGB array's red and blue.
    swapped = compression and (stored or original).startswith("rgb") and image.ndim == 3
    return image[..., ::-1] if swapped else image
