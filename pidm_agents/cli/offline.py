"""What ``pidm eval`` and ``pidm compare`` print when they judge from a log, without a simulator."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pidm_agents.cli.options import columns

if TYPE_CHECKING:
    from pidm_agents.analysis.offline.evaluation import OfflineEvaluation

Plot = Annotated[
    Path | None, typer.Option(help="Without a simulator: draw the best one's errors by joint in this .png.")
]


def check_plot(plot: Path | None) -> None:
    """Refuse a ``--plot`` that cannot be written, before the work begins."""
    if plot:
        from pidm_agents.reports.figure_files import check_figure_target

        check_figure_target(plot)


def describe(ranking: "Mapping[str, OfflineEvaluation]", plot: Path | None) -> tuple[dict[str, Any], str]:
    """The JSON and the text of a ranking, the best first. It also draws the `plot`."""
    (best, first), *others = ranking.items()
    result: dict[str, Any] = {"best": best, "ranking": list(ranking), "plot": plot}
    result["agents"] = {name: judged.to_json() for name, judged in ranking.items()}
    parts = [f"{best}: {first}"]
    if others:
        shares = first.closed_loop.shares if first.closed_loop else {}
        rows = [["rank", "agent", "score", *shares, "action error / holding still's"]]
        for rank, (name, judged) in enumerate(ranking.items(), 1):
            played = (
                [f"{share:.0%}" for share in judged.closed_loop.shares.values()] if judged.closed_loop else []
            )
            rows.append(
                [str(rank), name, f"{judged.score:.3f}", *played, f"{judged.action_error.relative:.2f}"]
            )
        parts += [columns(rows), f"{best} ranks first. A ranking from a log alone is sometimes wrong."]
    else:
        result |= first.to_json()
    if plot:
        from pidm_agents.reports.offline import plot_offline

        plot_offline(first, plot)
        parts.append(f"The plot is in {plot}")
    return result, "\n\n".join(parts)
