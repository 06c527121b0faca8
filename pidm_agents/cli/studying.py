"""Reading demonstrations and an optional environment, for ``pidm check`` and ``pidm analyze``."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from pidm_agents.cli.options import env_factory
from pidm_agents.cli.reading import published_for, read_demos

if TYPE_CHECKING:
    import numpy as np
    from gymnasium import Env, Space

    from pidm_agents.data.demonstrations import Demonstrations

DemosArgument = Annotated[
    str, typer.Argument(metavar="DEMOS", help="A file, folder, Minari id or published set.")
]
OptionalEnv = Annotated[
    str | None,
    typer.Option("--env", help="A Gymnasium id, or module:Id. Without it, the spaces are guessed."),
]
MatchOn = Annotated[
    list[int] | None,
    typer.Option(
        metavar="COLUMN",
        help="A column on which neighbours must agree. An image counts as its principal components. "
        "Default: the environment's.",
    ),
]


@dataclass(frozen=True, eq=False)
class Study:
    """Demonstrations and their environment. The environment's fields are `None` where there is none."""

    demos: "Demonstrations"
    match_on: tuple[int, ...] | None  # `None` means that the phase columns are found from the data
    observation_space: "Space | None" = None
    action_space: "Space | None" = None
    position_columns: tuple[int, int] | None = None
    picture: "np.ndarray | None" = None
    published: str | None = None  # the set's name, where the source is a published one
    make_env: "Callable[[], Env] | None" = None


def read_study(
    source: str,
    read: list[str] | None,
    env_id: str | None,
    env_args: list[str] | None,
    match_on: list[int] | None,
) -> Study:
    """Read `source`, and refuse it if it is of another task than the environment's."""
    from pidm_agents.data.tasks import Task, check_same_task

    if (factory := env_factory(env_id, env_args)) is None:
        return Study(read_demos(source, read), tuple(match_on or ()) or None, published=published_for(source))
    with factory() as env:
        task, base = Task.of(env), env.unwrapped
        demos = read_demos(source, read, task.name or env_id).aligned_to(task.observation_space)
        check_same_task(env, demos)
        picture = base.draw_map() if hasattr(base, "draw_map") else None
    return Study(
        demos,
        tuple(match_on or task.match_on) or None,
        task.observation_space,
        task.action_space,
        getattr(base, "position_columns", None),
        picture,
        published_for(source, task.name or env_id),
        factory,
    )
