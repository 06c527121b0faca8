"""``pidm data``: the published demonstration sets."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pidm_agents.cli.options import JsonFlag, columns, emit

app = typer.Typer(help="List and download published demonstrations.", no_args_is_help=True)


@app.command("list")
def list_sets(as_json: JsonFlag = False) -> None:
    """Show the published sets, and which of them are on this computer."""
    from pidm_agents.data.published import PUBLISHED, DataNotFoundError, find_published

    sets: list[dict[str, Any]] = []
    rows = [["name", "environment", "played by", "episodes", "licence", "here"]]
    for name, entry in PUBLISHED.items():
        try:
            path = str(find_published(name))
        except DataNotFoundError:
            path = None
        fields = ("name", "env_id", "env_kwargs", "source", "episodes", "licence", "page")
        sets.append({**{field: getattr(entry, field) for field in fields}, "path": path})
        here = "yes" if path else "no"
        rows.append([name, entry.env_id or "none", entry.source, str(entry.episodes), entry.licence, here])
    emit({"sets": sets}, columns(rows), as_json)


@app.command("fetch")
def fetch_sets(
    names: Annotated[
        list[str], typer.Argument(metavar="NAME...", help="Sets from `pidm data list`, or all.")
    ],
    directory: Annotated[
        Path | None, typer.Option("--dir", help="Download here, for use as PIDM_DATA_DIR, not to the cache.")
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="A host that serves OWNER/REPOSITORY/COMMIT/PATH.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Download published sets and check their checksums. Running it again resumes."""
    from pidm_agents.data.fetch import HOST, fetch
    from pidm_agents.data.published import PUBLISHED, published_set

    downloads = [name for name, entry in PUBLISHED.items() if not entry.package]
    entries = [published_set(name) for name in (downloads if "all" in names else names)]
    paths = {
        e.name: str(fetch(e.name, directory, host=mirror or HOST, progress_bar=not as_json)) for e in entries
    }
    lines = [f"{e.name}: {paths[e.name]} ({e.licence}, from {e.repository})" for e in entries]
    emit({"paths": paths}, "\n".join(lines), as_json)
