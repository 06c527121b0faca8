"""``pidm convert``: demonstrations from one format to another, merged, chosen, split or downsampled."""

from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from pidm_agents.base.messages import counted
from pidm_agents.cli.options import EnvArgs, JsonFlag, emit, parse_pairs
from pidm_agents.cli.reading import ReadOptions, read_demos, source_paths

if TYPE_CHECKING:
    from pidm_agents.data.demonstrations import Demonstrations


def convert(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SRC...",
            help="Files, folders, Minari ids or published sets. Several are merged in order.",
        ),
    ],
    target: Annotated[
        str, typer.Argument(metavar="DST", help="A .npz, .csv, .tsv or .hdf5 file, or a Minari id: name-v0.")
    ],
    to: Annotated[
        str | None, typer.Option(help="A format that `pidm list` shows, if DST's name does not tell.")
    ] = None,
    read: ReadOptions = None,
    env_id: Annotated[
        str | None, typer.Option("--env", help="Check the data against this environment, and record its id.")
    ] = None,
    env_args: EnvArgs = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace DST if it is a file of the same format.")
    ] = False,
    allow_loss: Annotated[
        bool, typer.Option("--allow-loss", help="Drop values that DST cannot hold.")
    ] = False,
    as_json: JsonFlag = False,
    keep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="EPISODES", help="Keep only these, as in 0-9. Numbers run from 0 through all SRC."
        ),
    ] = None,
    drop: Annotated[
        list[str] | None, typer.Option(metavar="EPISODES", help="Leave these out, as in 1,4-5.")
    ] = None,
    split: Annotated[
        list[str] | None,
        typer.Option(metavar="EPISODE:STEPS", help="Start new episodes at these steps, as in 3:60,120."),
    ] = None,
    split_at_resets: Annotated[
        bool,
        typer.Option("--split-at-resets", help="Start a new episode at each reset that `pidm check` finds."),
    ] = False,
    downsample: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[EPISODES:]N", help="Keep one row in N of these episodes, or of all, as in 0-4:2."
        ),
    ] = None,
) -> None:
    """Convert, merge, drop or split episodes, and say what the new format changes or cannot hold."""
    from pidm_agents.data.fitting import check_fits
    from pidm_agents.data.save import check_destination, destination, save_demos
    from pidm_agents.data.selection import merge
    from pidm_agents.data.tasks import check_same_task, make_env, task_of

    if env_args and env_id is None:
        raise ValueError("--env-arg needs --env")
    path, format = destination(target, to)
    with ExitStack() as stack:
        env = None if env_id is None else stack.enter_context(make_env(env_id, **parse_pairs(env_args)))
        task = None if env is None else task_of(env) or env_id
        sets = [read_demos(source, read, task) for source in sources]
        read_from = [file for source in sources for file in source_paths(source, read, task)]
        check_destination(path, format, overwrite, read_from)
        demos, done = _edit(merge(sets), keep, drop, split or [], split_at_resets, downsample or [])
        if env is not None:
            demos = demos.aligned_to(env.observation_space)
            check_same_task(env, demos)
            check_fits(env, demos)
            demos = replace(demos, env_id=env_id, task=task_of(env) or demos.task)
        notes = save_demos(demos, path, format=format, env=env, overwrite=overwrite, allow_loss=allow_loss)
    result = {
        "path": str(path),
        "format": format,
        "episodes": len(demos),
        "steps": demos.steps,
        "notes": notes,
    }
    lines = [
        *done,
        f"Wrote {counted(len(demos), 'episode')}, {counted(demos.steps, 'step')}, to {path}",
        *(f"Note: {n}" for n in notes),
    ]
    emit(result, "\n".join(lines), as_json)


def _edit(
    demos: "Demonstrations",
    keep: list[str] | None,
    drop: list[str] | None,
    split: list[str],
    split_at_resets: bool,
    downsample: list[str],
) -> tuple["Demonstrations", list[str]]:
    """The episodes that are left, and what was done. Every number is of `demos` as they were read."""
    from pidm_agents.data import repair, trees
    from pidm_agents.data.selection import number_ranges, parse_numbers

    def numbers(texts: list[str] | None, option: str) -> set[int]:
        return {number for text in texts or [] for number in parse_numbers(text, len(demos), option)}

    every = set(range(len(demos)))
    if not (kept := (numbers(keep, "--keep") if keep else every) - numbers(drop, "--drop")):
        raise ValueError(f"--drop leaves none of the {counted(len(demos), 'episode')}{' kept' * bool(keep)}")
    starts: dict[int, list[int]] = {}
    if split_at_resets:
        from pidm_agents.analysis.discontinuities import find_resets

        starts = find_resets(demos)
    for text in split:
        episodes, colon, steps = text.partition(":")
        if not colon:
            raise ValueError(f"--split takes an episode and its steps, as in 3:60,120, not {text!r}")
        for number in numbers([episodes], "--split"):
            rows = trees.length(demos[number].observations)
            starts.setdefault(number, []).extend(parse_numbers(steps, rows, "--split", "step"))
    factors: dict[int, int] = {}
    for text in downsample:
        episodes, colon, factor = text.rpartition(":")
        if not factor.strip().isdecimal() or int(factor) < 1:
            raise ValueError(f"--downsample takes a whole factor, as in 2 or 0-4:2, not {text!r}")
        for number in numbers([episodes], "--downsample") if colon else every:
            if factors.setdefault(number, int(factor)) != int(factor):
                raise ValueError(f"--downsample gives episode {number} two factors")

    edited = list(demos.episodes[:0])
    for number in sorted(kept):
        pieces = repair.split_episodes(demos[[number]], {0: starts.get(number, [])})
        edited += repair.downsample(pieces, factors[number]) if number in factors else pieces
    changed = {"Dropped": every - kept, "Split": kept & starts.keys(), "Downsampled": kept & factors.keys()}
    done = [f"{verb} {number_ranges(own)}." for verb, own in changed.items() if own]
    return replace(demos, episodes=edited), done + ["No reset was found."] * (split_at_resets and not starts)
