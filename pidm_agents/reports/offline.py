"""The picture of an offline evaluation: each action column's error and course, and the model's error."""

from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pidm_agents.analysis.offline.evaluation import OfflineEvaluation
from pidm_agents.analysis.offline.log import NO_TARGET
from pidm_agents.analysis.offline.trust import TOLERANCE, Trust
from pidm_agents.data.files import StrPath
from pidm_agents.reports.figure_files import save_figure

MAX_COLUMNS = 48  # of more, those with the largest errors against holding still are drawn
AGENT, MODEL, BLIND = "#0072B2", "#D55E00", ("0.45", "0.75")


def plot_offline(result: OfflineEvaluation, path: StrPath) -> None:
    """Draw the error by column, and each column through one held-out episode."""
    error, loop = result.action_error, result.closed_loop
    shown = np.sort(np.argsort(-error.agent / (error.hold_still + 1e-12))[:MAX_COLUMNS])
    across = min(len(shown), 6 if len(shown) > 9 else 3)
    down = ceil(len(shown) / across)
    figure = Figure(figsize=(max(2.7 * across, 10), 4.6 + 1.9 * down), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=[4, 0.6 + 1.9 * down]).flat
    summary = top.subplots(1, 2, width_ratios=[2, 1]) if loop else [top.subplots()]
    _draw_errors(summary[0], result, shown)
    if loop:
        _draw_trust(summary[1], loop.trust)
    lines: dict[Any, Any] = {}
    for place, j in enumerate(shown, 1):
        axes = bottom.add_subplot(down, across, place)
        axes.plot(error.recorded[:, j], color="black", linewidth=1.6, label="recorded action")
        axes.plot(error.predicted[:, j], color=AGENT, linewidth=1, label="the agent's, at the recorded state")
        if loop and (i := result.log.targets[j]) != NO_TARGET:
            axes.plot(
                loop.path[:, i], color=MODEL, linewidth=1, label="position in closed loop, on the model"
            )
        axes.set_title(error.names[j], fontsize="medium", parse_math=False)
        lines |= {line.get_label(): line for line in axes.lines}
    bottom.supxlabel(f"step of {result.log.demos[0].name}"[:120], fontsize="medium", parse_math=False)
    bottom.legend(lines.values(), lines.keys(), loc="outside upper center", ncols=3, frameon=False)
    save_figure(figure, path)


def _draw_errors(axes: Axes, result: OfflineEvaluation, shown: np.ndarray) -> None:
    error, places = result.action_error, np.arange(len(shown))
    bars = {"agent": error.agent, "hold still": error.hold_still, "repeat the last action": error.repeat_last}
    for offset, (label, values), colour in zip((-1, 0, 1), bars.items(), (AGENT, *BLIND), strict=True):
        heights = np.where(np.isfinite(values), values, np.nan)[shown]
        axes.bar(places + 0.27 * offset, heights, 0.27, color=colour, label=label)
    axes.set_xticks(places, [error.names[j][:30] for j in shown], rotation=40, ha="right", parse_math=False)
    axes.set_ylabel("share wrong" if error.discrete else "RMS error, in the log's units")
    axes.set_title("Action error" + (f". In closed loop it {result.verdict}" if result.verdict else ""))
    axes.margins(y=0.2)
    axes.legend(frameon=False, ncols=3, loc="upper left")


def _draw_trust(axes: Axes, trust: Trust) -> None:
    steps = np.arange(1, len(trust.errors) + 1)
    axes.plot(steps, trust.errors, color=MODEL, label="the model")
    axes.plot(steps, trust.unmoved, color=BLIND[0], label="if nothing moved")
    axes.axhline(TOLERANCE, color="black", linestyle=":", linewidth=1, label="trusted below")
    axes.set(title="Replay of unseen actions", xlabel="step", ylabel="error, in spreads of the log")
    axes.set_ylim(0, 1.35 * min(axes.get_ylim()[1], 5))
    axes.legend(frameon=False, ncols=2, loc="upper left", fontsize="small")
