"""``pidm convert``: demonstrations from one format to another."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Annotated

import typer

from pidm_agents.base.messages import counted
from pidm_agents.cli.options import EnvArgs, JsonFlag, emit, parse_pairs
from pidm_agents.cli.reading import ReadOptions, published_for, read_demos


def convert(
    source: Annotated[str, typer.Argument(metavar="SRC", help="A file, folder, Minari id or published set.")],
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
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace DST if it exists.")] = False,
    allow_loss: Annotated[
        bool, typer.Option("--allow-loss", help="Drop values that DST cannot hold.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Convert demonstrations, and say what the new format changes or cannot hold."""
    from pidm_agents.data.fitting import check_fits
    from pidm_agents.data.load import locate
    from pidm_agents.data.published import find_published
    from pidm_agents.data.save import destination, save_demos
    from pidm_agents.data.tasks import check_same_task, make_env, task_of

    if env_args and env_id is None:
        raise ValueError("--env-arg needs --env")
    path, format = destination(target, to)
    with ExitStack() as stack:
        env = None if env_id is None else stack.enter_context(make_env(env_id, **parse_pairs(env_args)))
        task = None if env is None else task_of(env) or env_id
        demos = read_demos(source, read, task)
        name = published_for(source, task)
        origin = (find_published(name) if name else locate(source)).resolve()
        if (
            path.is_relative_to(origin)
            or origin.is_relative_to(path)
            or (path.exists() and path.samefile(origin))
        ):
            raise ValueError(f"{target} would replace or become part of its source; write it somewhere else")
        if env is not None:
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
        f"Wrote {counted(len(demos), 'episode')}, {counted(demos.steps, 'step')}, to {path}",
        *(f"Note: {n}" for n in notes),
    ]
    emit(result, "\n".join(lines), as_json)
