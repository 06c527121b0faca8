"""A suite as its TOML file says it: environments, agents, sizes and seeds. See `docs/benchmark.md`."""

import itertools
import math
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from pidm_agents.base.messages import unknown
from pidm_agents.base.settings import Checked, positive
from pidm_agents.core.evaluation import MEASURES
from pidm_agents.data.files import StrPath
from pidm_agents.experiments.privacy import WITHHELD, shareable
from pidm_agents.experiments.probes import PROBES

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

BUILT_IN = Path(__file__).parent / "suites"
VERSION = 1
MAX_TRIALS = 200_000
MAX_BYTES = 2**20
MAX_ENVS, MAX_AGENTS = 10_000, 1000  # each cell of a grid counts as an environment
MAX_COUNTS = {"demos": 100_000, "pool": 100_000, "rollouts": 1_000_000, "checkpoints": 1000}
REFERENCES = ("random", "expert", "constant")  # policies that are scored beside the agents, and learn nothing
T = TypeVar("T", bound=Checked)


@dataclass(frozen=True)
class EnvEntry(Checked):
    """One ``[envs.NAME]`` table. At the top of the file, each of its keys is a default for all of them.

    `eval_options` are added to `options` where a policy is scored, and nowhere else, so a disturbance leaves
    demonstrations and training clean. `prepare_options` are the arguments of the class that `prepare` names.
    `successes_only` keeps only those of the `expert`'s episodes that succeed. A trial fails once it passes
    `trial_seconds` by the clock, or `trial_gigabytes` of memory with the processes that it has started.
    """

    id: str
    options: dict[str, Any] = field(default_factory=dict)
    prepare: str | None = None
    data: str | None = None
    read: dict[str, Any] = field(default_factory=dict)
    expert: str | None = None
    pool: int = positive(50)
    demonstrator: float | None = field(default=None, metadata={"signed": True})
    demos: tuple[int, ...] = positive((1, 5, 20))
    seeds: int = positive(5)
    first_seed: int = 0
    rollouts: int = positive(50)
    checkpoints: int = positive(1)
    measure: str = "task"
    deterministic: bool = True
    probes: tuple[str, ...] = ()
    agents: tuple[str, ...] = ()
    eval_options: dict[str, Any] = field(default_factory=dict)
    prepare_options: dict[str, Any] = field(default_factory=dict)
    successes_only: bool = False
    trial_seconds: float = positive(86_400.0)
    trial_gigabytes: float = positive(32.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_counts(self)
        if not self.demos:
            raise ValueError("demos must list at least one number of demonstrations")
        if self.prepare_options and self.prepare is None:
            raise ValueError("prepare_options go with a preparation; name one with prepare")
        for kind, names, known in (("measure", [self.measure], MEASURES), ("probe", self.probes, PROBES)):
            for name in set(names) - known.keys():
                raise ValueError(unknown(kind, name, known))

    @property
    def as_scored(self) -> "EnvEntry":
        """The entry whose `options` make the environment on which policies are scored."""
        return replace(self, options=self.options | self.eval_options)


@dataclass(frozen=True)
class AgentEntry(Checked):
    """One ``[agents.NAME]`` table."""

    agent: str
    settings: dict[str, Any] = field(default_factory=dict)
    by_env: dict[str, Any] = field(default_factory=dict)
    envs: tuple[str, ...] = ()
    data: str | None = None
    expert: str | None = None
    demos: tuple[int, ...] = positive(())
    seeds: int | None = positive(None)

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_counts(self)
        for settings in (self.settings, *self.by_env.values()):
            if not isinstance(settings, dict):
                raise ValueError("by_env holds one table of settings for each environment")
            if "seed" in settings:
                raise ValueError("the suite sets each trial's seed; use seeds and first_seed")


def _check_counts(entry: Checked) -> None:
    for key, limit in MAX_COUNTS.items():
        value: Any = getattr(entry, key, ())
        if (count := max(value, default=0) if isinstance(value, tuple) else value) > limit:
            raise ValueError(f"{key} is {count:,} and the limit is {limit:,}")


@dataclass(frozen=True)
class Section(Checked):
    """One ``[[report]]`` table: an analysis that the report adds to its curves and scores."""

    kind: Literal["efficiency", "scaled", "predictor-error", "bandit", "context", "milestones", "tasks"]
    baseline: str = "bc"
    agent: str = "pidm"
    compare: tuple[tuple[str, ...], ...] = ()
    published: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(len(pair) != 2 for pair in self.compare):
            raise ValueError('compare lists pairs of agents, as in [["dagger", "bc"]]')


@dataclass(frozen=True)
class Suite:
    """What to run. `folder` is where the file's own paths and modules are looked for."""

    name: str
    description: str
    envs: Mapping[str, EnvEntry]
    agents: Mapping[str, AgentEntry]
    sections: Sequence[Section]
    defaults: Mapping[str, Any]
    folder: Path

    def adjusted(
        self,
        envs: Sequence[str] | None = None,
        agents: Sequence[str] | None = None,
        demos: Sequence[int] | None = None,
        seeds: int | None = None,
        rollouts: int | None = None,
        settings: Mapping[str, Any] | None = None,
        trial_seconds: float | None = None,
        trial_gigabytes: float | None = None,
    ) -> "Suite":
        """The suite narrowed or extended. A new environment is named by id, a new agent as registered."""
        given: dict[str, Any] = {"demos": demos, "seeds": seeds, "rollouts": rollouts}
        given |= {"trial_seconds": trial_seconds, "trial_gigabytes": trial_gigabytes}
        changes: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        entries = dict(self.envs)
        if envs is not None:
            entries = {name: entry for word in _listed(envs) for name, entry in self._find_envs(word).items()}
        agent_entries = dict(self.agents)
        if agents is not None:
            agent_entries = {name: self.agents.get(name) or AgentEntry(name) for name in _listed(agents)}
            new = tuple(agent_entries.keys() - self.agents.keys())
            entries = {n: replace(e, agents=e.agents + new) if e.agents else e for n, e in entries.items()}
        for name, entry in agent_entries.items():
            own = {} if entry.agent in REFERENCES else dict(settings or {})
            agent_entries[name] = replace(
                entry,
                settings=entry.settings | own,
                by_env={env: values | own for env, values in entry.by_env.items()},
                demos=entry.demos if demos is None else (),
                seeds=entry.seeds if seeds is None else None,
            )
        entries = {name: replace(entry, **changes) for name, entry in entries.items()}
        return replace(self, envs=entries, agents=agent_entries)

    def _find_envs(self, word: str) -> dict[str, EnvEntry]:
        if word in self.envs:
            return {word: self.envs[word]}
        wanted = short_name(word).lower()
        found = {
            name: entry
            for name, entry in self.envs.items()
            if word == entry.id
            or word.lower() in (short_name(name).lower(), short_name(entry.id).lower())
            or word in grid_parts(name)
        }
        if not found and wanted == word.lower() and ":" not in word:
            raise ValueError(unknown("environment", word, self.envs) + " (or give a Gymnasium id)")
        return found or {word: _entry(EnvEntry, {**self.defaults, "id": word}, word)}


def short_name(name: str) -> str:
    """``Maze`` for ``PIDM-Maze-v0``. Other names stay as they are."""
    return re.sub(r"^(?:[\w.]+:)?(?:\w+/)?(?:PIDM-)?(\w+)-v\d+$", r"\1", name)


def grid_parts(name: str) -> tuple[str, str]:
    """``("tuned", "reach")`` for the cell ``tuned task=reach``. Outside a grid, ``("", name)``."""
    label, *values = re.split(r" \w+=", name)
    return (label, " ".join(values)) if values else ("", name)


def list_suites() -> list[str]:
    """The names of the built-in suites."""
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def load_suite(suite: StrPath) -> Suite:
    """A built-in suite by name, or a TOML file."""
    path = BUILT_IN / f"{suite}.toml" if suite in list_suites() else Path(suite).expanduser()
    if not path.is_file():
        raise FileNotFoundError(unknown("suite", str(suite), list_suites()) + " (or give a TOML file)")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"a suite is at most {MAX_BYTES:,} bytes")
        return _parse(tomllib.loads(path.read_text(encoding="utf-8-sig")), path)
    except UnicodeDecodeError as error:
        raise ValueError(f"{suite} is not UTF-8 text; save it as UTF-8") from error
    except RecursionError as error:
        raise ValueError(f"{suite}: its lists or tables are nested too deeply") from error
    except ValueError as error:
        raise ValueError(f"{suite}: {error}") from error


def _parse(top: dict[str, Any], path: Path) -> Suite:
    if (version := top.pop("version", VERSION)) != VERSION:
        raise ValueError(f"this pidm reads suites of version {VERSION}, not {version!r}; upgrade pidm")
    name, description = str(top.pop("name", path.stem)), str(top.pop("description", "")).strip()
    env_tables, agent_tables = (_tables(top.pop(key, None), key) for key in ("envs", "agents"))
    if not isinstance(reports := top.pop("report", []), list):
        raise ValueError("write each section of the report as [[report]]")
    _entry(EnvEntry, {"id": "", **top}, "the top of the file")
    grids = {label: _grid(table.pop("grid", {}), label) for label, table in env_tables.items()}
    if sum(math.prod(map(len, grid.values())) for grid in grids.values()) > MAX_ENVS:
        raise ValueError(f"a suite has at most {MAX_ENVS:,} environments, counting each cell of a grid")
    if len(agent_tables) > MAX_AGENTS:
        raise ValueError(f"a suite has at most {MAX_AGENTS:,} agents")
    envs = {}
    for label, table in env_tables.items():
        entry = _entry(EnvEntry, {**top, "id": label, **table}, f"[envs.{label}]")
        for cell, options in _cells(label, grids[label]):
            envs[cell] = replace(entry, options=top.get("options", {}) | entry.options | options)
    agents = {n: _entry(AgentEntry, {"agent": n, **t}, f"[agents.{n}]") for n, t in agent_tables.items()}
    for named, kind, known in (
        ([n for entry in agents.values() for n in (*entry.envs, *entry.by_env)], "environment", envs),
        ([n for entry in envs.values() for n in entry.agents], "agent", agents),
    ):
        for missing in set(named) - known.keys():
            raise ValueError(unknown(kind, missing, known))
    sections = [_entry(Section, table, "[[report]]") for table in reports]
    return Suite(name, description, envs, agents, sections, top, path.parent.resolve())


def _tables(value: Any, key: str) -> dict[str, dict[str, Any]]:
    """Tables by name, which a plain list of names also stands for."""
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        value = {name: {} for name in value}
    if not (value and isinstance(value, dict) and all(isinstance(table, dict) for table in value.values())):
        raise ValueError(f'give at least one table [{key}.NAME], or a list {key} = ["NAME"]')
    return value


def _grid(grid: Any, label: str) -> dict[str, list[Any]]:
    if not (isinstance(grid, dict) and all(isinstance(values, list) and values for values in grid.values())):
        raise ValueError(f"[envs.{label}]: grid holds a list of values for each option")
    return grid


def _cells(label: str, grid: Mapping[str, list[Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and the options of each combination. Names get shared, so a path goes by its number."""
    for picks in itertools.product(*(enumerate(values, 1) for values in grid.values())):
        name, options = label, {}
        for key, (number, value) in zip(grid, picks, strict=True):
            name += f" {key}={f'#{number}' if WITHHELD in str(shareable(value, key)) else value}"
            options[key] = value
        yield name, options


def _entry(kind: type[T], table: Any, where: str) -> T:
    names = [item.name for item in fields(kind)]
    try:
        for key in [key for key in table if key not in names]:
            raise ValueError(unknown("key", key, names))
        return kind(**table)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{where}: {error}") from error


def _listed(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names
