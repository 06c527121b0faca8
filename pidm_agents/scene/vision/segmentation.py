"""Cutting out the thing that lies at a place: its colours are common there, and rare around it."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from pidm_agents.scene.vision.colours import FLOOR, LIT, bins, density, evidence
from pidm_agents.scene.vision.pinhole import View
from pidm_agents.scene.vision.video import Video

# Shares of an arm's length:
CORE, RING = (
    0.045,
    (0.16, 0.35),
)  # a thing's colours are looked for near its place, and against those in a ring
OFF = 0.045  # the furthest that a thing's outline may be from its place
LARGEST = 0.3  # radius
HELD = 0.07  # the radius around a hand that is left out while it holds another thing
RARE = 1e-3  # the density around a thing above which a colour in its holes is the table's
FRAMES = 14
LEAST = 12  # pixels


class Cutout(NamedTuple):
    """A thing in the frame that shows it best."""

    step: int
    view: View
    mask: np.ndarray  # (height, width)
    hidden: np.ndarray  # where the arm, or what it holds, is in the way
    table: np.ndarray  # see `evidence`
    radius: float  # of a disc of the mask's size at the thing's place
    whole: float  # the share of its outline that is not hidden


def cut_out(video: Video, place: np.ndarray, before: int, busy: np.ndarray) -> Cutout | None:
    """The thing that rests at any of the (P, 3) `place` `before` a step, if the `video` shows one.

    `busy` is (all steps, hands): whether a hand holds something else.
    """
    arm, (background, is_arm) = video.arm, video.colours
    steps = video.showing(place[0], before, FRAMES)
    view = video.view(steps)
    found, gaps = (
        bins(view.pictures).numpy(),
        video.distances(view, np.tile(place, (len(steps), 1, 1))) / arm.length,
    )
    hidden = is_arm[found]
    for hand in np.flatnonzero(busy[steps].any(axis=0)):
        near = video.distances(view, arm.hands[steps, hand, None]) < HELD * arm.length
        hidden |= near & busy[steps, hand, None, None]
    colours, core = (
        view.pictures.transpose(0, 1),
        np.exp(-np.square(gaps / CORE) / 2) * (gaps < 3 * CORE) * ~hidden,
    )
    ring = (gaps > RING[0]) & (gaps < RING[1]) & ~hidden
    if (core > 0.3).sum() < LEAST:
        return None
    around = np.maximum(background / 4, _density(colours, ring))
    table = np.sign(_steady(colours, core) - 2.5 * around - 4 * FLOOR)
    for _ in range(3):  # after the first time, by the colours of the whole thing
        masks = np.array([_blob(*each) for each in zip((table[found] > 0) & ~hidden, gaps, strict=True)])
        if not masks.any():
            return None
        filled = np.array([*map(ndimage.binary_fill_holes, masks)]) & ~hidden & (around[found] < RARE)
        inner = ndimage.binary_erosion(masks | filled, np.ones((1, 3, 3)))  # an edge's colours are mixed
        own = _steady(colours, inner if inner.sum() > masks.sum() / 5 else masks, LIT)
        table = evidence(own, around, is_arm)
    depths = np.linalg.norm(view.pose.numpy()[:, :3, 3] - place[0], axis=1)
    radii = np.sqrt(masks.sum(axis=(1, 2)) / np.pi) * depths / (float(view.lens[0, 0]) * video.shape[1] / 2)
    padded = np.pad(hidden, [(0, 0), (2, 2), (2, 2)], constant_values=True)  # so is what lies outside
    blocked = ndimage.binary_dilation(padded, np.ones((1, 5, 5)))[:, 2:-2, 2:-2]
    edges = masks & ~ndimage.binary_erosion(masks, np.ones((1, 3, 3)))
    whole = (edges & ~blocked).sum(axis=(1, 2)) / (edges.sum(axis=(1, 2)) + 1e-9)
    merit = whole**4 * np.minimum(radii / np.quantile(radii[radii > 0], 0.7), 1) ** 2 / np.sqrt(depths)
    best = int(merit.argmax())
    if masks[best].sum() < LEAST or radii[best] > LARGEST * arm.length:
        return None
    return Cutout(
        steps[best], view.take(np.array([best])), masks[best], hidden[best], table, radii[best], whole[best]
    )


def shows(
    video: Video, cutout: Cutout, places: np.ndarray, steps: np.ndarray, scale: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """(steps,) each: the shares of a disc around the (steps, 3) `places` that show the thing, and not."""
    view = video.view(steps)
    inside = video.distances(view, places[:, None]) < scale * max(cutout.radius, CORE * video.arm.length / 2)
    found, count = cutout.table[bins(view.pictures).numpy()] * inside, inside.sum(axis=(1, 2)) + 1e-9
    return (found > 0).sum(axis=(1, 2)) / count, (found < 0).sum(axis=(1, 2)) / count


def _density(colours: torch.Tensor, weights: np.ndarray, shades: tuple[float, ...] = (1,)) -> np.ndarray:
    chosen = np.flatnonzero(weights)
    chosen = chosen[:: len(chosen) // 20_000 + 1]
    return density(colours.flatten(1)[:, chosen], weights.ravel()[chosen].astype(float), shades)


def _steady(colours: torch.Tensor, weights: np.ndarray, shades: tuple[float, ...] = (1,)) -> np.ndarray:
    """`_density`, less the colours that few frames have there, such as a neighbour's."""
    frames = np.flatnonzero(weights.sum(axis=(1, 2)) > min(LEAST / 2, weights.sum(axis=(1, 2)).max() / 2))
    each = np.array([_density(colours[:, frame], weights[frame], shades) for frame in frames])
    return np.minimum(each.mean(axis=0), 3 * np.median(each, axis=0))


def _blob(likely: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """The connected part of `likely` that lies most at the place, from which each pixel has these `gaps`."""
    labels, count = ndimage.label(likely & (gaps < LARGEST))
    weights = np.bincount(labels.ravel(), np.exp(-np.square(gaps / CORE) / 2).ravel(), count + 1)
    weights[0] = 0
    blob = (labels == weights.argmax()) & likely
    return blob & bool(gaps[ndimage.binary_fill_holes(blob)].min(initial=np.inf) < OFF)
