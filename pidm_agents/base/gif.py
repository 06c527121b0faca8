"""An episode's frames as a GIF."""

import io
from collections.abc import Sequence

from PIL import Image


def gif(frames: Sequence[Image.Image], rate: float) -> bytes:
    """A film that loops, at `rate` frames a second."""
    file = io.BytesIO()
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=1000 / rate, loop=0)
    return file.getvalue()
