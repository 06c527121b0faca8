"""The blocks that a report is made of, and the numbers and plots that its sections share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from pidm_agents.base.intervals import NON_NEGATIVE, SHARE, Bounds, score_bounds, seed_interval
from pidm_agents.experiments.spec import short_name
from pidm_agents.experiments.store import Results

# Okabe and Ito's palette, which colour-blind readers can tell apart, and six more.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#7B3294", "#8C564B", "#999933", "#000000", "#E7298A", "#808080"),
)
MARKERS = "os^Dv<>PhX*"  # fewer than the colours, so that no pair of the two soon repeats
Y_LIMITS = {SHARE: (-0.02, 1.04), NON_NEGATIVE: (0, None)}
Curves = Mapping[str, Mapping[str, pd.DataFrame]]  # by title and agent; a row a number of demonstrations


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Text:
    text: str
    warning: bool = False


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Picture:
    name: str  # of its file
    figure: Figure
    caption: str


@dataclass(frozen=True)
class Film:
    name: str  # of its file
    gif: bytes
    caption: str


Block = Heading | Text | Table | Picture | Film


def number(value: float, scale: float | None = None) -> str:
    """`value` as text, with as many decimals as suit a value of the size `scale`."""
    size = abs(value if scale is None else scale)
    text = f"{value:.{3 if size < 2 else 1 if size < 100 else 0}f}"
    return text.lstrip("-") if float(text) == 0 else text


def estimate(values: ArrayLike, scale: float | None = None, bounds: Bounds | None = None) -> str:
    """The mean over seeds and its 95% interval, as text. See `number` and `seed_interval`."""
    sample = np.asarray(values, dtype=float)
    if not len(sample):
        return "–"
    size = float(np.abs(sample).max()) if scale is None else scale
    mean, low, high = (number(value, size) for value in (sample.mean(), *seed_interval(sample, bounds)))
    return mean if len(sample) < 2 else f"{mean} ({low} to {high})"


def by_seed(rows: pd.DataFrame, column: str = "score") -> dict[str, pd.DataFrame]:
    """Each agent's `column` on one environment: a row a number of demonstrations, a column a seed."""
    return {
        agent: own.pivot(index="demos", columns="seed", values=column).astype(float)
        for agent, own in groups(rows, "agent").items()
    }


def groups(rows: pd.DataFrame, column: str) -> dict[Any, pd.DataFrame]:
    """The rows by their value in `column`, in the suite's order."""
    return dict(iter(rows.groupby(column, sort=False)))


def probe(rows: pd.DataFrame, name: str) -> list[Any]:
    """The results of the probe `name`, from the trials that have one."""
    return [probes[name] for probes in rows.probes if probes.get(name) is not None]


def curves_over_time(found: Sequence[dict[str, Any]]) -> tuple[np.ndarray, np.ndarray]:
    """Stored curves as step numbers and a (seeds, points) array, which is NaN past a curve's end."""
    longest = max(found, key=lambda curve: curve["steps"])
    steps = np.minimum((np.arange(len(longest["means"])) + 1) * longest["every"], longest["steps"])
    padded = [np.append(curve["means"], np.nan) for curve in found]
    indices = [np.minimum((steps - 1) // curve["every"], len(curve["means"])) for curve in found]
    return steps, np.array([means[index] for means, index in zip(padded, indices, strict=True)])


def style(results: Results, agent: str) -> dict[str, Any]:
    """An agent's label, colour and marker, the same in every plot."""
    index = list(results.run["agents"]).index(agent)
    return {"label": agent, "color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def panels(titles: Sequence[str], columns: int = 4) -> tuple[Figure, list[Axes]]:
    """A figure with one titled plot for each name."""
    columns = min(len(titles), columns)
    rows = -(-len(titles) // columns)
    figure = Figure(figsize=(max(3.1 * columns, 6.5), 2.8 * rows + 0.7), layout="constrained")
    plots = [figure.add_subplot(rows, columns, i + 1) for i in range(len(titles))]
    for plot, title in zip(plots, titles, strict=True):
        plot.set_title(short_name(title), fontsize=10, wrap=True)
        plot.spines[["top", "right"]].set_visible(False)
        plot.grid(alpha=0.25)
    return figure, plots


def band(plot: Axes, x: ArrayLike, samples: np.ndarray, bounds: Bounds, **line_style: Any) -> None:
    """Plot the mean over seeds at each x, and shade its 95% interval. `samples` is (len(x), seeds)."""
    kept = [sample[~np.isnan(sample)] for sample in samples]
    low, high = np.array([seed_interval(sample, bounds) for sample in kept]).T
    plot.plot(x, [sample.mean() if len(sample) else np.nan for sample in kept], markersize=4, **line_style)
    plot.fill_between(x, low, high, color=line_style["color"], alpha=0.18, linewidth=0)


def curves_over_demos(results: Results, curves: Curves, label: str, bounds: Bounds | None = None) -> Figure:
    """A plot for each title, with a band for each agent. One that needs no demonstrations is a level line.

    `label` names the values. Without `bounds`, each plot takes the `score_bounds` of its own.
    """
    figure, plots = panels(list(curves))
    for plot, agents in zip(plots, curves.values(), strict=True):
        together = pd.concat(agents.values())
        limits, sizes = bounds or score_bounds(together), sorted(set(together.index) - {0})
        for agent, curve in agents.items():
            line = style(results, agent)
            if 0 in curve.index:
                plot.axhline(
                    curve.loc[0].mean(), linestyle="--", linewidth=1, label=agent, color=line["color"]
                )
            else:
                band(plot, curve.index, curve.to_numpy(), limits, **line)
        ticks = [size for i, size in enumerate(sizes) if i in (0, len(sizes) - 1) or 1.4 * size < sizes[-1]]
        plot.set(xscale="log", xlabel="demonstrations", ylim=Y_LIMITS.get(limits, (None, None)))
        plot.set_xticks(ticks, map(str, ticks))
        plot.minorticks_off()
    for plot in plots[::4]:
        plot.set_ylabel(label)
    add_legend(figure)
    return figure


def add_legend(figure: Figure) -> None:
    """One legend under all the plots."""
    lines = {line.get_label(): line for plot in figure.axes for line in plot.get_lines()}
    named = {str(label): line for label, line in lines.items() if not str(label).startswith("_child")}
    columns = min(len(named), max(int(figure.get_figwidth() * 11 / (max(map(len, named)) + 8)), 1))
    figure.set_figheight(figure.get_figheight() + 0.22 * ((len(named) - 1) // columns))
    figure.legend(named.values(), named, loc="outside lower center", ncols=columns, frameon=False)
