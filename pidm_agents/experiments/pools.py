"""The demonstrations that a suite's trials draw their subsets from."""

from dataclasses import dataclass, replace
from pathlib import Path

import gymnasium as gym

from pidm_agents.base.messages import counted
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.load import load_demos
from pidm_agents.data.published import PUBLISHED, DataNotFoundError, load_published, published_name
from pidm_agents.data.tasks import make_env, task_of
from pidm_agents.experiments.spec import EnvEntry
from pidm_agents.experts.builtin import collect
from pidm_agents.preprocess.preparation import load_preparation


@dataclass(frozen=True)
class Pool:
    demos: Demonstrations
    stand_in_for: str | None = None  # the published data that was asked for and is not here
    path: Path | None = None  # the user's file or folder that holds them

    @property
    def note(self) -> str:
        """The number of episodes and their origin, for the report."""
        played = f"{counted(len(self.demos), 'episode')}, {self.demos.source or 'from a file'}"
        if self.stand_in_for is None:
            return played
        return (
            f"{played}; NOT the {self.stand_in_for} data, which is not on this computer (`pidm data fetch`)"
        )

    @property
    def mean_return(self) -> float | None:
        """The demonstrations' mean return, if their rewards were recorded."""
        totals = [float(episode.rewards.sum()) for episode in self.demos if episode.rewards is not None]
        return sum(totals) / len(totals) if len(totals) == len(self.demos) else None


def load_pool(entry: EnvEntry, folder: Path, size: int) -> Pool:
    """The entry's `data` or, where it names none or a published set that is missing, its `expert`'s play."""
    with make_env(entry.id, **entry.options) as env:
        try:
            pool = Pool(_simulate(env, entry, size)) if entry.data is None else _read(env, entry, folder)
        except DataNotFoundError:
            if entry.expert is None:
                raise
            pool = Pool(_simulate(env, entry, size), entry.data)
    if entry.prepare is None:
        return pool
    return replace(pool, demos=load_preparation(entry.prepare, **entry.prepare_options).convert(pool.demos))


def _read(env: gym.Env, entry: EnvEntry, folder: Path) -> Pool:
    name = str(entry.data)
    if name in ("human", "astar"):
        try:
            name = published_name(task_of(env) or entry.id, name)
        except ValueError as error:
            raise DataNotFoundError(str(error)) from error
    if name in PUBLISHED:
        return Pool(load_published(name, **entry.read))
    path = folder / Path(name).expanduser()
    return Pool(load_demos(path if path.exists() else name, **entry.read), path=path)


def _simulate(env: gym.Env, entry: EnvEntry, size: int) -> Demonstrations:
    return collect(env, entry.expert or "expert", max(entry.pool, size), successes_only=entry.successes_only)
