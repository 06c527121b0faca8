"""The level's textures, all painted here from fixed seeds."""

import colorsys

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from pidm_envs.tour.level import Panel

TEXELS = 8  # a metre. The renderer does not filter, so finer detail would only flicker.


def paint(panel: Panel, seed: int) -> Image.Image:
    """Tiles for a floor, planks for the ramp, and masonry with hangings for a wall."""
    rng = np.random.default_rng(seed)
    width, height = (
        max(round(TEXELS * np.linalg.norm(panel.corners[i] - panel.corners[0])), 2) for i in (1, 3)
    )
    image = Image.new("RGB", (width, height))
    draw = ImageDraw.Draw(image)
    across, up, saturation, light = {
        "floor": (2 * TEXELS, 2 * TEXELS, 0.25, 0.5),
        "ramp": (width, TEXELS, 0.6, 0.8),
        "wall": (2 * TEXELS, TEXELS, 0.4, rng.uniform(0.55, 0.85)),
    }[panel.kind]
    for row, y in enumerate(range(0, height, up)):
        for x in range(-(row % 2) * across // 2 if panel.kind == "wall" else 0, width, across):
            tint = _colour(panel.hue + rng.normal(0, 0.015), saturation, light * rng.uniform(0.8, 1.15))
            draw.rectangle((x, y, x + across, y + up), tint)
    if panel.kind == "ramp":
        for x in (0, width - 2):
            draw.rectangle((x, 0, x + 1, height), _colour(0.0, 0.8, 0.7))
    if panel.kind == "wall" and height >= 3 * TEXELS:
        draw.rectangle((0, height - TEXELS // 2, width, height), _colour(panel.hue, 0.5, 0.25))
        for x in range(TEXELS, width - 2 * TEXELS, 4 * TEXELS):
            top, shape = (
                rng.uniform(2, height - 2.6 * TEXELS),
                (draw.rectangle, draw.ellipse)[rng.integers(2)],
            )
            box = (x, top, x + rng.uniform(1, 2) * TEXELS, top + rng.uniform(1.2, 2) * TEXELS)
            shape(box, _colour(rng.random(), 0.7, rng.uniform(0.35, 0.95)))
    return image.filter(ImageFilter.GaussianBlur(0.6))


def _colour(hue: float, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue % 1, saturation, min(value, 1)))
