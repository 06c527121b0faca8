"""Writing the tables, the self-contained ``report.html``, and ``summary.md`` with its figures."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import matplotlib
import pandas as pd

from pidm_agents.data.files import atomic_write
from pidm_agents.experiments.spec import Section
from pidm_agents.experiments.store import Results
from pidm_agents.reports import bandit, context, efficiency, leaderboard, milestones, overview, scaled, tasks
from pidm_agents.reports.blocks import Block
from pidm_agents.reports.markup import html_page, markdown_page, render_images

SECTIONS: dict[str, Callable[[Results, Section], Iterator[Block]]] = {
    "efficiency": efficiency.efficiency,
    "predictor-error": efficiency.predictor_error,
    "scaled": scaled.scaled,
    "bandit": bandit.bandit,
    "context": context.context,
    "milestones": milestones.milestones,
    "tasks": tasks.tasks,
}
CSV_COLUMNS = ["env", "agent", "demos", "seed", "score", "best_checkpoint_score", "return", "status", "error"]
CSV_COLUMNS += ["design"]


def write_report(results: Results, folder: Path) -> None:
    """Write the table, the page and the summary into `folder`, each whole or not at all."""
    _write(folder / "results.csv", _csv(_repeatable(results)))
    _write(folder / leaderboard.FILE, _csv(leaderboard.entries(results)))
    with matplotlib.rc_context({"text.parse_math": False}):  # a name with dollar signs stays text
        content = [*overview.opening(results)]
        for section in [Section(**section) for section in results.run["sections"]]:
            content += SECTIONS[section.kind](results, section)
        content += [*overview.scores(results), *overview.method(results)]
        images = render_images(content)
    for name, image in images.items():
        _write(folder / "figures" / name, image)
    title = results.run["suite"]
    _write(folder / "report.html", html_page(title, content, images).encode())
    _write(folder / "summary.md", markdown_page(title, content).encode())


def leaderboard_page(folders: Sequence[Path]) -> str:
    """The leaderboard of the runs in `folders`, in Markdown."""
    return markdown_page("Leaderboard", leaderboard.leaderboard(folders))


def _repeatable(results: Results) -> pd.DataFrame:
    """Only what the same trials always give, so that two runs can be compared byte for byte."""
    best = results.table.checkpoints.map(max, na_action="ignore")
    return results.table.assign(best_checkpoint_score=best)[CSV_COLUMNS]


def _csv(table: pd.DataFrame) -> bytes:
    for column in {"env", "agent", "error", "suite", "design"} & {*table}:
        table[column] = table[column].map(_text_cell, na_action="ignore")
    return table.to_csv(index=False, float_format="%.8g", lineterminator="\n").encode()


def _text_cell(text: str) -> str:
    """`text` on one line, behind an apostrophe if it starts with one or a spreadsheet would run it."""
    return re.sub(r"^(?=\s*[=+\-@]|[\t'])", "'", " ".join(text.splitlines()))


def _write(path: Path, content: bytes) -> None:
    """Replace any file at `path`. `Store.write_run` has checked that the folder is a run's own."""
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)
