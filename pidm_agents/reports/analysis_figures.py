"""Figures 5 to 7 of Schäfer et al.: the map of Δ(s), the IDM's action fans, and their correlation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pidm_agents.analysis.action_fans import DIRECTIONS, ActionFans
from pidm_agents.analysis.action_variance import ActionVariance
from pidm_agents.reports.figure_files import check_figure_target, save_figure


@dataclass(frozen=True, eq=False)
class Panel:
    """One set of demonstrations, drawn in the plane of two observation `columns`."""

    title: str
    columns: tuple[int, int]
    variance: ActionVariance
    fans: ActionFans | None = None
    background: np.ndarray | None = None  # a picture with position (x, y) at [y, x]
    labels: Sequence[str] = ()  # of the two axes, where the columns' numbers would not tell


def figure_paths(folder: Path, fans: bool) -> list[Path]:
    """The files that `save_figures` writes. It raises if one of them may not be written."""
    names = ["delta", "fans", "correlation"] if fans else ["delta"]
    paths = [folder / f"{name}.png" for name in names]
    for path in paths:
        check_figure_target(path)
    return paths


def save_figures(panels: Sequence[Panel], folder: Path) -> list[Path]:
    """Write ``delta.png`` and, if there are fans, ``fans.png`` and ``correlation.png``."""
    paths = figure_paths(folder, all(panel.fans is not None for panel in panels))
    for path, draw in zip(paths, (draw_delta, draw_fans, draw_correlation), strict=False):
        save_figure(figure_of(panels, draw), path)
    return paths


def figure_of(panels: Sequence[Panel], draw: Callable[[Axes, Panel], None]) -> Figure:
    """A figure with one plot for each panel, two to a row."""
    across, down = min(len(panels), 2), (len(panels) + 1) // 2
    figure = Figure(figsize=(6 * across, 5.2 * down), layout="constrained")
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(down, across, number)
        axes.set_title(panel.title, parse_math=False)
        draw(axes, panel)
    return figure


def draw_delta(axes: Axes, panel: Panel) -> None:
    """A dot for each cluster, coloured by Δ(s), the highest on top."""
    deltas = panel.variance.deltas
    order = deltas.argsort()[: np.count_nonzero(~np.isnan(deltas))]
    x, y = panel.variance.centres[order][:, panel.columns].T
    _draw_plane(axes, panel)
    top = max(np.quantile(deltas[order], 0.98), 1e-9)
    dots = axes.scatter(x, y, s=26, c=deltas[order], cmap="viridis", vmin=0, vmax=top)
    axes.figure.colorbar(dots, ax=axes, label="Δ(s)", extend="max", shrink=0.8)


def draw_fans(axes: Axes, panel: Panel) -> None:
    """An arrow for each action, coloured by its future. Actions that are not a plane's show as a variance."""
    assert panel.fans is not None
    fans = panel.fans
    _draw_plane(axes, panel)
    x, y = fans.positions.T
    if not fans.planar:
        dots = axes.scatter(x, y, s=60, c=fans.variances, cmap="viridis", vmin=0)
        axes.figure.colorbar(dots, ax=axes, label="variance of the IDM's action over 8 futures", shrink=0.8)
        return
    # Arrows are in screen units; on a picture, y runs downwards.
    flip = np.array([1, 1 if panel.background is None else -1])
    colours = colormaps["hsv"](np.arange(len(DIRECTIONS)) / len(DIRECTIONS)) * [0.85, 0.85, 0.85, 1]
    scale = 20 * max(np.abs(fans.actions).max(), 1e-9)
    for actions, colour in zip(fans.actions.swapaxes(0, 1), colours, strict=True):
        axes.quiver(x, y, *(actions * flip).T, color=colour, scale=scale, width=0.003)
    axes.scatter(x, y, s=4, color="black")
    key = axes.inset_axes((1.01, 0.8, 0.16, 0.16))
    key.quiver(*np.zeros_like(DIRECTIONS).T, *(DIRECTIONS * flip).T, color=colours, scale=2.1, width=0.03)
    key.set_title("future", fontsize="small")
    key.set_axis_off()


def draw_correlation(axes: Axes, panel: Panel) -> None:
    """A dot for each fan: Δ(s) against the variance of its actions."""
    assert panel.fans is not None
    axes.scatter(panel.fans.deltas, panel.fans.variances, s=20)
    axes.set(xlabel="Δ(s) in the demonstrations", ylabel="variance of the IDM's action over 8 futures")
    axes.set_title(f"{panel.title}\n{panel.fans.summary()}", parse_math=False)


def _draw_plane(axes: Axes, panel: Panel) -> None:
    if panel.background is None:
        across, up = panel.labels or [f"observation column {column}" for column in panel.columns]
        axes.set_xlabel(across, parse_math=False)
        axes.set_ylabel(up, parse_math=False)
    else:
        axes.imshow(panel.background)
        axes.set(xticks=[], yticks=[])
