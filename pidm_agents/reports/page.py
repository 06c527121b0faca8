"""Writing the tables, the self-contained ``report.html``, and ``summary.md`` with its figures."""

import base64
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
import matplotlib
import pandas as pd

from pidm_agents.data.files import atomic_write
from pidm_agents.experiments.spec import Section
from pidm_agents.experiments.store import Results
from pidm_agents.reports import bandit, context, efficiency, leaderboard, milestones, overview, scaled, tasks
from pidm_agents.reports.blocks import Block, Film, Heading, Picture, Table, Text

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


def write_report(results: Results, folder: Path) -> None:
    """Write the table, the page and the summary into `folder`, each whole or not at all."""
    _write(folder / "results.csv", _csv(_repeatable(results)))
    _write(folder / leaderboard.FILE, _csv(leaderboard.entries(results)))
    with matplotlib.rc_context({"text.parse_math": False}):  # a name with dollar signs stays text
        content = [*overview.opening(results)]
        for section in [Section(**section) for section in results.run["sections"]]:
            content += SECTIONS[section.kind](results, section)
        content += [*overview.scores(results), *overview.method(results)]
        images = {f"{block.name}.png": _png(block) for block in content if isinstance(block, Picture)}
    images |= {f"{block.name}.gif": block.gif for block in content if isinstance(block, Film)}
    for name, image in images.items():
        _write(folder / "figures" / name, image)
    title = results.run["suite"]
    template = jinja2.Template(files(__package__).joinpath("report.html").read_text("utf-8"), autoescape=True)
    page = template.render(
        title=title,
        blocks=[(type(block).__name__, block) for block in content],
        images={name: base64.b64encode(image).decode() for name, image in images.items()},
    )
    _write(folder / "report.html", page.encode())
    _write(folder / "summary.md", _page(title, content).encode())


def leaderboard_page(folders: Sequence[Path]) -> str:
    """The leaderboard of the runs in `folders`, in Markdown."""
    return _page("Leaderboard", leaderboard.leaderboard(folders))


def _page(title: str, content: Iterable[Block]) -> str:
    return "\n\n".join([f"# {_plain(title)}", *map(_markdown, content)]) + "\n"


def _repeatable(results: Results) -> pd.DataFrame:
    """Only what the same trials always give, so that two runs can be compared byte for byte."""
    best = results.table.checkpoints.map(max, na_action="ignore")
    return results.table.assign(best_checkpoint_score=best)[CSV_COLUMNS]


def _csv(table: pd.DataFrame) -> bytes:
    # A spreadsheet would run a cell that starts like a formula.
    for column in {"env", "agent", "error", "suite"} & {*table}:
        table[column] = table[column].map(lambda text: re.sub(r"^(?=\s*[=+\-@]|[\t\r])", "'", text), "ignore")
    return table.to_csv(index=False, float_format="%.8g", lineterminator="\n").encode()


def _png(picture: Picture) -> bytes:
    buffer = io.BytesIO()
    picture.figure.savefig(buffer, format="png", dpi=100, metadata={"Software": None})
    return buffer.getvalue()


def _markdown(block: Block) -> str:
    match block:
        case Heading():
            return f"## {_plain(block.text)}"
        case Text():
            return f"**{_plain(block.text)}**" if block.warning else _plain(block.text)
        case Picture() | Film():
            suffix = "gif" if isinstance(block, Film) else "png"
            return f"![{block.name}](figures/{block.name}.{suffix})\n\n{_plain(block.caption)}"
        case Table():
            lines = [
                map(_plain, block.header),
                ["---"] * len(block.header),
                *(map(_plain, r) for r in block.rows),
            ]
            return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _plain(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|$#&]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))


def _write(path: Path, content: bytes) -> None:
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)
