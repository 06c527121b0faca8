"""What the benchmark scripts share: a command line of parts, clocks, peak memory and Markdown tables."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import typer


def run_part(description: str, *parts: Callable[..., None]) -> None:
    """Run the function that the command line names, with its keyword arguments as options."""
    app = typer.Typer(help=description, add_completion=False, pretty_exceptions_enable=False)
    for part in parts:
        app.command()(part)
    app()


def require(targets_met: bool) -> None:
    """Exit with status 1 if a target was missed."""
    if not targets_met:
        sys.exit("A target was missed.")


def print_header(*titles: str) -> None:
    """Start a Markdown table."""
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Return the result of a call, and its CPU seconds, including those of child processes that it ended."""

    def clock() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    start = clock()
    return work(*arguments), clock() - start


def cpu_seconds(work: Callable[..., Any], *arguments: Any, repeats: int = 1) -> float:
    """Return the least CPU time of `repeats` calls."""
    return min(timed(work, *arguments)[1] for _ in range(repeats))


def peak_bytes(who: int = resource.RUSAGE_SELF) -> int:
    """Return the peak resident size of this process, or of its largest ended child (Linux or macOS)."""
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def in_child(work: Callable[..., Any], *arguments: Any) -> Any:
    """Call `work` in a new process, so that no measurement inherits another's peak memory."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(work, arguments)
