"""Options and output that several commands share."""

import json
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

PageOption = Annotated[
    Path | None, typer.Option(help="An HTML file to write: the objects that were found in an arm's pictures.")
]
EnvOption = Annotated[str, typer.Option("--env", help="A Gymnasium id, or module:Id for your own.")]
EnvArgs = Annotated[
    list[str] | None,
    typer.Option("--env-arg", metavar="KEY=VALUE", help="An option of the environment. @FILE reads a file."),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
SetOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="A setting of the agent, such as k=2 or 'points=0:3; 4:7'."
    ),
]
Measure = Annotated[str, typer.Option(help="The score: task, return, best_reward, last_reward or success.")]
Seed = Annotated[int, typer.Option(min=0, help="Seeds everything that is random.")]

PYTHON_WORDS = {"True": True, "False": False, "None": None}


def parse_pairs(pairs: list[str] | None) -> dict[str, Any]:
    """``KEY=VALUE`` words as a dict. A value is JSON, or ``@FILE`` for a file's text, or else text."""
    parsed = {}
    for pair in pairs or []:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not (key and equals):
            raise ValueError(f"expected KEY=VALUE, not {pair!r}")
        parsed[key.replace("-", "_")] = _parse_value(text)
    return parsed


def _parse_value(text: str) -> Any:
    if text.startswith("@"):
        try:
            return Path(text[1:]).expanduser().read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise ValueError(f"{text[1:]} is not UTF-8 text; save it as UTF-8") from error
    try:
        return json.loads(text)
    except ValueError:
        return PYTHON_WORDS.get(text, text)


def refuse(given: Mapping[str, Any], why: str) -> None:
    """Refuse the first of the options that was given."""
    for flag in (flag for flag, value in given.items() if value):
        raise ValueError(f"{flag} {why}")


def env_factory(env_id: str | None, env_args: list[str] | None) -> Callable[[], Any] | None:
    """A function that makes the environment of ``--env`` and ``--env-arg``, if they name one."""
    from pidm_agents.data.tasks import make_env

    refuse({"--env-arg": env_args and env_id is None}, "needs --env")
    return partial(make_env, env_id, **parse_pairs(env_args)) if env_id else None


def emit(result: dict[str, Any], text: str, as_json: bool) -> None:
    """Print a command's result, for a program or for a person."""
    print(json.dumps(_finite(result), indent=2, default=str) if as_json else text)


def _finite(value: Any) -> Any:
    """NaN and infinity as null, since JSON has neither."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def columns(rows: Sequence[Sequence[str]]) -> str:
    """Rows of text, lined up."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def show_progress(as_json: bool) -> bool:
    """Whether to draw a progress bar: only on a terminal, and never beside JSON."""
    return not as_json and sys.stderr.isatty()
