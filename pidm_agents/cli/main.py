"""The ``pidm`` command. A user's mistake ends in one line and a non-zero exit."""

import os
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

from pidm_agents.base.local_modules import named_in
from pidm_agents.cli import (
    analyze,
    bench,
    check,
    collect,
    compare,
    convert,
    data,
    demo,
    demo_arm,
    evaluate,
    expert,
    export,
    listing,
    record,
    train,
)

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(demo.demo)
app.command()(demo_arm.demo_arm)
app.command("list")(listing.list_all)
app.command()(collect.collect)
app.command()(record.record)
app.command()(convert.convert)
app.command()(check.check)
app.command()(train.train)
app.command("eval")(evaluate.evaluate)
app.command()(compare.compare)
app.command()(export.export)
app.command()(bench.bench)
app.command()(bench.report)
app.command()(bench.leaderboard)
app.command()(analyze.analyze)
app.add_typer(data.app, name="data")
app.add_typer(expert.app, name="expert")

USER_ERRORS = (ValueError, TypeError, OSError, ImportError)  # shown without a traceback
MULTI_VALUE_OPTIONS = {"bench": ("--envs", "--agents", "--demos"), "compare": ("--agents",)}


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    show: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Imitation learning from very few demonstrations. Start with `pidm demo`."""
    if show or context.invoked_subcommand is None:
        print(version("pidm") if show else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code. With ``PIDM_DEBUG=1``, errors keep their tracebacks."""
    words = _spread(sys.argv[1:] if arguments is None else arguments)
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # its greeting would spoil JSON
    with warnings.catch_warnings(), named_in(words, Path.cwd()).importable():
        warnings.showwarning = _show_warning
        try:
            return app(words, prog_name="pidm", standalone_mode=False) or 0
        except (KeyboardInterrupt, typer.Abort):
            return 130
        except Exception as error:
            usage = hasattr(error, "format_message")  # typer's own complaints
            if os.environ.get("PIDM_DEBUG") or not (usage or isinstance(error, USER_ERRORS)):
                raise
            message = error.format_message() if usage else str(error)  # type: ignore[attr-defined]
            lines = message if message.startswith("Usage:") else f"Error: {' '.join(message.split())}"
            print(lines, file=sys.stderr)
            return 2 if usage else 1


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"Warning: {' '.join(str(message).split())}", file=sys.stderr)


def _spread(words: Sequence[str]) -> list[str]:
    """The words as typer needs them: ``--demos 1 2`` as ``--demos 1 --demos 2``, and every ``~`` expanded."""
    several, spread, flag = MULTI_VALUE_OPTIONS.get(words[0] if words else "", ()), list[str](), None
    for typed in words:
        for word in typed.split("=", 1) if typed.startswith("--") else [typed]:
            if word.startswith("--"):
                flag = word if word in several else None
            elif flag and spread[-1] != flag and not _names_a_suite(word):
                spread.append(flag)
            spread.append(os.path.expanduser(word))  # noqa: PTH111  (Path would turn ./human into human)
    return spread


def _names_a_suite(word: str) -> bool:
    from pidm_agents.experiments.spec import list_suites

    return word.endswith(".toml") or word in list_suites()
