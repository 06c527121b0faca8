"""From a suite to its trials. A trial's key is a hash of everything that its result depends on."""

import hashlib
import inspect
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium as gym

from pidm_agents.algorithms.pidm.predictors import PREDICTORS
from pidm_agents.base.plugins import PluginError
from pidm_agents.base.seeding import derive
from pidm_agents.core import registry
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.tasks import make_env
from pidm_agents.experiments.fingerprint import fingerprint, metadata_fingerprint
from pidm_agents.experiments.pools import Pool, load_pool
from pidm_agents.experiments.probes import HELD_OUT
from pidm_agents.experiments.registered import pack
from pidm_agents.experiments.sources import hash_sources
from pidm_agents.experiments.spec import MAX_TRIALS, REFERENCES, AgentEntry, EnvEntry, Suite
from pidm_agents.experiments.trial import Job
from pidm_agents.preprocess.encoders import PIXELS

# The keys of an environment's entry that a trial's outcome depends on, apart from its data.
OUTCOME_KEYS = (
    "id",
    "options",
    "eval_options",
    "prepare",
    "prepare_options",
    "rollouts",
    "checkpoints",
    "measure",
    "deterministic",
    "probes",
)
Cell = tuple[str, str, EnvEntry, AgentEntry]


@dataclass(frozen=True)
class Trial:
    """One row of the results. `demos` is 0 for a policy that needs none."""

    env: str
    agent: str
    demos: int
    seed: int
    entry: EnvEntry = field(repr=False)
    agent_entry: AgentEntry = field(repr=False)
    pool: Pool | None = field(repr=False)
    identity: Mapping[str, Any] = field(repr=False, default_factory=dict)

    @property
    def key(self) -> str:
        """Names the result's file."""
        return hashlib.sha256(canonical(self.identity).encode()).hexdigest()[:24]

    def demonstrations(self) -> Demonstrations | None:
        """The subset: the same for every agent, and nested as `demos` grows."""
        return None if self.pool is None else self._shuffled(self.pool)[: self.demos]

    def held_out(self) -> Demonstrations | None:
        """Episodes outside the subset, the same at every size, for a probe that needs them."""
        if self.pool is None or "predictor-error" not in self.entry.probes:
            return None
        return (
            self._shuffled(self.pool)[-HELD_OUT:] if self.demos + HELD_OUT <= len(self.pool.demos) else None
        )

    def _shuffled(self, pool: Pool) -> Demonstrations:
        return pool.demos.sample(len(pool.demos), derive(self.seed, "subset"))

    def job(self) -> Job:
        """What a worker is sent."""
        agent, settings = self.agent_entry.agent, self.agent_entry.settings
        registered = registry.AGENTS.registered.get(agent), gym.registry.get(self.entry.id), pack()
        demos, held_out, sources = self.demonstrations(), self.held_out(), self.identity["sources"]
        return Job(self.entry, agent, settings, self.seed, demos, held_out, *registered, sources=sources)


@dataclass(frozen=True)
class Plan:
    suite: Suite
    trials: list[Trial]
    skipped: dict[str, str]  # agents that need a missing extra, and why


def canonical(value: Any, modules: set[str] | None = None) -> str:
    """The same text for equal values. The modules of any code among them are added to `modules`."""
    return json.dumps(value, sort_keys=True, default=partial(fingerprint, modules=modules))


def make_plan(suite: Suite) -> Plan:
    """List the trials. A mistake in the suite is an error here, before anything runs."""
    skipped = {
        name: reason
        for name, agent_entry in suite.agents.items()
        if agent_entry.agent in registry.BUILT_IN and (reason := registry.unavailable(agent_entry.agent))
    }
    count = 0
    for *_, entry, agent_entry in _pairings(suite, skipped):
        count += len(set(agent_entry.demos or entry.demos)) * (agent_entry.seeds or entry.seeds)
        if count > MAX_TRIALS:
            raise ValueError(
                f"that is {count:,} trials or more and the limit is {MAX_TRIALS:,}; run the suite in parts"
            )
    if not (cells := [_cell(*pairing) for pairing in _pairings(suite, skipped)]):
        raise ValueError(next(iter(skipped.values()), "none of these agents runs on these environments"))
    described = [_describe_agent(agent, agent_entry) for _, agent, _, agent_entry in cells]
    described_envs = {env: _describe_env(entry) for env, entry in suite.envs.items()}
    sources = cache(hash_sources)

    pools: dict[str, Pool] = {}
    digests: dict[tuple[str, int, int], Any] = {}
    trials = []
    for (env, agent, entry, agent_entry), (description, modules, needs_demos) in zip(
        cells, described, strict=True
    ):
        pool, sizes = None, [0]
        origin = canonical([env, entry.data, entry.expert, max(entry.pool, *entry.demos)])
        if needs_demos:
            sizes = sorted(set(entry.demos))
            pool = pools[origin] = pools.get(origin) or load_pool(entry, suite.folder, sizes[-1])
            if sizes[-1] > len(pool.demos):
                raise ValueError(f"{env} has {len(pool.demos)} demonstrations, not {sizes[-1]}; lower demos")
        env_description, env_modules = described_envs[env]
        shared = {"pidm": version("pidm"), "agent": description, "env": env_description}
        shared["sources"] = sources(frozenset(modules | env_modules))
        for size in sizes:
            for seed in range(entry.first_seed, entry.first_seed + entry.seeds):
                trial = Trial(env, agent, size, seed, entry, agent_entry, pool)
                if (origin, size, seed) not in digests:
                    digests[origin, size, seed] = _describe_data(trial)
                trials.append(
                    replace(trial, identity={**shared, "seed": seed, **digests[origin, size, seed]})
                )
    return Plan(suite, trials, skipped)


def _pairings(suite: Suite, skipped: Mapping[str, str]) -> Iterator[Cell]:
    """Each environment with each agent that runs on it."""
    for env, entry in suite.envs.items():
        for agent, agent_entry in suite.agents.items():
            if (
                agent not in skipped
                and env in (agent_entry.envs or [env])
                and agent in (entry.agents or [agent])
            ):
                yield env, agent, entry, agent_entry


def _cell(env: str, agent: str, entry: EnvEntry, agent_entry: AgentEntry) -> Cell:
    """Both entries, with the agent's overrides of the environment's keys and its `by_env` applied."""
    own = replace(entry, demos=agent_entry.demos or entry.demos, seeds=agent_entry.seeds or entry.seeds)
    if agent_entry.data or agent_entry.expert:
        own = replace(own, data=agent_entry.data, expert=agent_entry.expert)
    return (
        env,
        agent,
        own,
        replace(agent_entry, settings=agent_entry.settings | agent_entry.by_env.get(env, {})),
    )


def _describe_data(trial: Trial) -> dict[str, Any]:
    """Hashes of the trial's demonstrations and held-out episodes."""
    parts = {"data": trial.demonstrations(), "held_out": trial.held_out()}
    metadata = [part and metadata_fingerprint(part) for part in parts.values()]
    return {key: part and part.digest() for key, part in parts.items()} | {"metadata": metadata}


def _describe_env(entry: EnvEntry) -> tuple[dict[str, Any], set[str]]:
    """The environment as its id is registered and as the entry changes it, and the modules of its code."""
    with make_env(entry.id, **entry.as_scored.options) as env:
        made = env.unwrapped
        spec: Any = gym.registry.get(made.spec.id) if made.spec else None
    described = {key: getattr(entry, key) for key in OUTCOME_KEYS} | {"class": type(made)}
    described["spec"] = fingerprint(spec, modules := set[str]())
    wrappers = [wrapper.entry_point for wrapper in getattr(spec, "additional_wrappers", ())]
    for name in (entry.id, entry.prepare, getattr(spec, "entry_point", None), *wrappers):
        if isinstance(name, str) and (":" in name or name == entry.prepare):
            modules.add(name.partition(":")[0])
    return json.loads(canonical(described, modules)), modules


def _describe_agent(label: str, agent_entry: AgentEntry) -> tuple[dict[str, Any], set[str], bool]:
    """The agent with every setting, the modules of its code, and whether it needs demonstrations."""
    modules = {agent_entry.agent.partition(":")[0]} if ":" in agent_entry.agent else set()
    described: dict[str, Any] = {"name": agent_entry.agent, "settings": agent_entry.settings}
    if agent_entry.agent in REFERENCES:
        return described, modules, False
    try:
        kind = registry.agent_class(agent_entry.agent)
        described |= _describe_parts(getattr(kind, "keywords", {}) | agent_entry.settings)
    except PluginError:
        return described, modules, True  # its trials fail and say why; the others go on
    if agent_entry.agent not in registry.BUILT_IN:
        described["source"] = kind
    if hasattr(kind, "configure"):
        # What the class takes beside its settings, such as DAgger's expert.
        arguments = {"device", "trust_remote_code", *inspect.signature(kind).parameters} - {"preset"}
        arguments |= {
            key for key, value in agent_entry.settings.items() if callable(value) or hasattr(value, "predict")
        }
        settings = {key: value for key, value in agent_entry.settings.items() if key not in arguments}
        try:
            full = asdict(kind.configure(**settings))
        except ValueError as error:
            raise ValueError(f"agent {label}: {error}") from error
        described |= _describe_parts(full)  # a preset or a subclass may name one
        described["settings"] = full | {
            key: agent_entry.settings[key] for key in agent_entry.settings.keys() - settings
        }
    return json.loads(canonical(described, modules)), modules, getattr(kind, "needs_demos", True)


def _describe_parts(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The predictor that `settings` name, unless it is one of ours, and the files of their encoder."""
    name, encoder, found = settings.get("predictor"), settings.get("encoder"), {}
    if name in PREDICTORS.names() and name not in PREDICTORS.built_in:
        found["predictor_source"] = PREDICTORS.load(name)
    if isinstance(encoder, str) and encoder != PIXELS and (folder := Path(encoder).expanduser()).is_dir():
        found["encoder_files"] = {f.name: (f.stat().st_size, f.stat().st_mtime) for f in folder.glob("*.*")}
    return found
