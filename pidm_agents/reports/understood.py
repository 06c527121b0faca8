"""One page on what an agent understood of a filmed demonstration."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from pidm_agents.analysis.robot_summary import describe_robot
from pidm_agents.data.files import FileKind, StrPath, atomic_write
from pidm_agents.preprocess.sight import Sight
from pidm_agents.reports.blocks import Block, Heading, Picture, Text
from pidm_agents.reports.markup import html_page, render_images
from pidm_agents.scene.vision.patterns import CELL, FOCUS
from pidm_agents.scene.vision.pinhole import View, to_pixels
from pidm_agents.scene.vision.shapes import CELLS, Shape
from pidm_agents.scene.vision.story import paths

TITLE = "What the policy understood"
PAGE = FileKind("a page that pidm wrote", lambda path: f"<title>{TITLE} · pidm".encode() in path.read_bytes())
COLUMNS, SIDE = 3, 3.8  # frames in a row, and the inches of each
OUTLINE = [withStroke(linewidth=3, foreground="black")]


def save_page(content: Sequence[Block], path: StrPath) -> None:
    """Write a page that needs no other file. It holds frames of the demonstration."""
    page = html_page(TITLE, content, render_images(content))
    with atomic_write(path, PAGE) as temporary:
        temporary.write_text(page, "utf-8")


def check_sees(agent: Any) -> None:
    """Refuse an agent of which there is nothing to show."""
    if not isinstance(getattr(getattr(agent, "pipeline", None), "images", None), Sight):
        raise ValueError(
            "a page shows the objects that PIDM found in an arm's pictures, and this agent looks for none; "
            "to hear why, set encoder=objects"
        )


def understood(agent: Any) -> list[Block]:
    """An agent's findings in words, and each camera's frames of the task's steps. It must not be loaded."""
    sight = agent.pipeline.images
    lesson, content = sight.lesson, list[Block](Text(line.strip()) for line in describe_robot(agent.pipeline))
    poses = paths(lesson.arm, lesson.carries, sight.tracker.start.double().numpy(force=True))
    window = np.pad(np.ones((CELLS - 2, CELLS - 2)), 1), 2 * FOCUS * CELL * lesson.arm.length / (CELLS - 2)
    shapes = [it.shape for it in lesson.things]
    shapes += [Shape(*window, 0, 0, 0, 0, np.zeros((0, 2)), 0)] * len(lesson.fixtures)
    moments = {0: "At the start"} | {
        it.met: "It comes to object 1" for it in lesson.fixtures if not lesson.carries
    }
    for (start, stop, _), thing in lesson.carries:
        moments[start] = f"It {'grips' if lesson.things else 'moves'} object {thing + 1}"
        moments[min(stop, len(poses) - 1)] = (
            f"It {'lets go of' if stop < len(poses) - 1 else 'ends with'} object {thing + 1}"
        )
    for number, video in zip(sight.used, lesson.videos, strict=True):
        rows, (height, width) = -(-len(moments) // COLUMNS), video.shape
        figure = Figure(figsize=(SIDE * COLUMNS, rows * (SIDE * height / width + 0.4)), layout="constrained")
        for place, step in enumerate(sorted(moments)):
            axes, view = figure.add_subplot(rows, COLUMNS, place + 1), video.view(np.array([step]))
            frame = min(step + video.calibration.delay, len(poses) - 1)
            axes.imshow(video.pictures(np.array([frame]))[0, :3].permute(1, 2, 0).clamp(0, 1))
            if not place:
                _draw_reach(axes, view, video.rays[::2, ::2], agent, poses[0, 0, 2])
            for path in lesson.arm.hands.swapaxes(0, 1):
                axes.plot(*_pixels(view, path), color="cyan", linewidth=1, path_effects=OUTLINE)
            for index, (shape, pose) in enumerate(zip(shapes, poses[step], strict=True)):
                _draw_thing(axes, view, shape, pose, pose[3] - poses[0, index, 3], index + 1)
            axes.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5), xticks=[], yticks=[])
            axes.set_title(f"{moments[step]} (step {step})", fontsize=11)
        caption = (
            "Each object and goal is outlined and numbered. The line is the hand's path through the fitted "
            "camera. In the first frame, what the arm cannot reach is tinted purple."
        )
        content += [Heading(sight.names[number]), Picture(f"camera-{number}", figure, caption)]
    return content


def _pixels(view: View, points: np.ndarray) -> np.ndarray:
    """(2, ...) for (..., 3) points. Those that are far outside the picture are NaN."""
    spots = view.project(torch.tensor(points.reshape(1, -1, 3)).float().mT)[0].T.numpy()
    spots[abs(spots).max(axis=1) > 2] = np.nan
    return to_pixels(spots, view.pictures.shape[2:]).T.reshape(2, *points.shape[:-1])


def _draw_thing(axes: Axes, view: View, shape: Shape, pose: np.ndarray, turn: float, number: int) -> None:
    line = (np.arange(CELLS) - (CELLS - 1) / 2) * shape.cell
    plane = (line + 1j * line[:, None]) * np.exp(1j * (shape.heading + turn)) + complex(*pose[:2])
    for level in pose[2] + np.array([-0.5, 0.5]) * shape.height:
        pixels = _pixels(view, np.dstack([plane.real, plane.imag, np.full(plane.shape, level)]))
        if np.isfinite(pixels).all():
            axes.contour(*pixels, shape.footprint, [0.5], colors="white", linewidths=1)
    if np.isfinite(at := _pixels(view, pose[None, :3])[:, 0]).all():
        style: dict[str, Any] = {"color": "white", "path_effects": OUTLINE, "annotation_clip": True}
        aside = 16 * np.exp(2.4j * number)  # so that the numbers of things on one another lie apart
        axes.annotate(
            str(number), (at[0], at[1]), (aside.real - 3, aside.imag - 3), textcoords="offset points", **style
        )


def _draw_reach(axes: Axes, view: View, rays: np.ndarray, agent: Any, level: float) -> None:
    """Tint the pixels at which the first object could not be reached. Without a robot, that is unknown."""
    sight, (height, width) = agent.pipeline.images, view.pictures.shape[2:]
    pose = view.pose[0].numpy()
    ways = rays.reshape(-1, 3) @ pose[:3, :3].T
    rows = torch.zeros(len(ways), len(sight.is_seen))
    places = pose[:3, 3] + ways * (level - pose[2, 3]) / np.minimum(ways[:, 2:], -1e-6)
    rows[:, sight.first : sight.first + 3] = torch.from_numpy(places)
    beyond = torch.cat([agent.policy.beyond(part.to(agent.device))[:, 0].cpu() for part in rows.split(4096)])
    shade = np.dstack(
        [np.tile([1.0, 0, 1], (*rays.shape[:2], 1)), 0.25 * (beyond.view(rays.shape[:2]).numpy() > 1)]
    )
    axes.imshow(shade, extent=(-0.5, width - 0.5, height - 0.5, -0.5))
