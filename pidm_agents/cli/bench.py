"""``pidm bench`` and ``pidm report``: benchmark suites."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pidm_agents.cli.options import JsonFlag, SetOptions, columns, emit, parse_pairs

if TYPE_CHECKING:
    from pidm_agents.experiments.store import Results

MAX_LINES = 40  # of scores on the terminal


def bench(
    suite: Annotated[str, typer.Argument(help="A suite from `pidm list`, or a TOML file.")],
    out: Annotated[Path, typer.Option(help="The results folder. Finished trials in it are not run again.")],
    envs: Annotated[
        list[str] | None, typer.Option(metavar="NAME...", help="The suite's own names, or Gymnasium ids.")
    ] = None,
    agents: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME...", help="The suite's own, registered, or module:Class."),
    ] = None,
    demos: Annotated[
        list[int] | None, typer.Option(metavar="N...", help="Numbers of demonstrations.")
    ] = None,
    seeds: Annotated[int | None, typer.Option(help="How many seeds.")] = None,
    rollouts: Annotated[int | None, typer.Option(help="Evaluation episodes a trial.")] = None,
    pairs: SetOptions = None,
    workers: Annotated[int | None, typer.Option(help="Local processes; one a core by default.")] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    trial_seconds: Annotated[
        float | None, typer.Option(help="A trial that takes longer fails. A day, unless the suite says.")
    ] = None,
    trial_gigabytes: Annotated[
        float | None, typer.Option(help="A trial that takes more memory fails. 32, unless the suite says.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a benchmark suite and write its report. The exit code is 1 if a trial failed."""
    from pidm_agents.reports.bench import run_suite

    results = run_suite(
        suite,
        out,
        envs=envs or None,
        agents=agents or None,
        demos=demos or None,
        seeds=seeds,
        rollouts=rollouts,
        settings=parse_pairs(pairs),
        workers=workers,
        scheduler=scheduler,
        progress_bar=not as_json,
        trial_seconds=trial_seconds,
        trial_gigabytes=trial_gigabytes,
    )
    _summarise(results, out, as_json)
    if len(results.failed):
        raise typer.Exit(1)


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The --out of `pidm bench`.")],
    as_json: JsonFlag = False,
) -> None:
    """Write a run's results.csv, report.html and summary.md again."""
    from pidm_agents.reports.bench import rebuild_report

    _summarise(rebuild_report(folder), folder, as_json)


def leaderboard(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Each the --out of `pidm bench`.")],
) -> None:
    """Print one Markdown page with every agent of these runs, suite by suite."""
    from pidm_agents.reports.page import leaderboard_page

    print(leaderboard_page(folders), end="")


def _summarise(results: "Results", folder: Path, as_json: bool) -> None:
    from pidm_agents.reports.blocks import number
    from pidm_agents.reports.overview import warnings

    means = results.scored.groupby(["env", "agent", "demos"], sort=False).score.mean()
    cells = means.map(number).unstack(fill_value="").sort_index(axis=1)
    cells = cells.reindex(means.index.droplevel("demos").unique())  # in the suite's order
    rows = [["mean score", "demos:", *map(str, cells)], *cells.reset_index().to_numpy()]
    lines = [columns(rows), ""] if 0 < len(cells) <= MAX_LINES else []
    lines += [*warnings(results), f"The report is {folder / 'report.html'}"]
    result = {
        "report": folder / "report.html",
        "results": folder / "results.csv",
        "trials": len(results.table),
        "failed": results.failed[["env", "agent", "demos", "seed", "error"]].to_dict("records"),
        "warnings": warnings(results),
        "means": means.reset_index().to_dict("records"),
    }
    emit(result, "\n".join(lines), as_json)
