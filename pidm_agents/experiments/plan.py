"""From a suite to its trials. A trial's key is a hash of everything that its result depends on."""

import hashlib
import inspect
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from typing import Any

import gymnasium as gym

from pidm_agents.algorithms.pidm.predictors import PREDICTORS
from pidm_agents.base.plugins import PluginError
from pidm_agents.base.seeding import derive
from pidm_agents.core import registry
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.tasks import make_env
from pidm_agents.experiments.fingerprint import fingerprint
from pidm_agents.experiments.pools import Pool, load_pool
from pidm_agents.experiments.probes import HELD_OUT
from pidm_agents.experiments.registered import pack
from pidm_agents.experiments.spec import MAX_TRIALS, REFERENCES, AgentEntry, EnvEntry, Suite
from pidm_agents.experiments.trial import Job

# The keys of an environment's entry that a trial's outcome depends on, apart from its data.
DECISIVE = ("id", "options", "prepare", "rollouts", "checkpoints", "measure", "deterministic", "probes")
DECISIVE_IF_SET = ("eval_options", "prepare_options")


@dataclass(frozen=True)
class Trial:
    """One row of the results. `demos` is 0 for a policy that needs none."""

    env: str
    agent: str
    demos: int
    seed: int
    entry: EnvEntry = field(repr=False)
    player: AgentEntry = field(repr=False)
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
        agent, settings = self.player.agent, self.player.settings
        registered = registry.AGENTS.registered.get(agent), gym.registry.get(self.entry.id), pack()
        return Job(
            self.entry, agent, settings, self.seed, self.demonstrations(), self.held_out(), *registered
        )


@dataclass(frozen=True)
class Plan:
    suite: Suite
    trials: list[Trial]
    skipped: dict[str, str]  # agents that need a missing extra, and why


def canonical(value: Any) -> str:
    """The same text for equal values."""
    return json.dumps(value, sort_keys=True, default=fingerprint)


def make_plan(suite: Suite) -> Plan:
    """List the trials. A mistake in the suite is an error here, before anything runs."""
    skipped = {
        name: reason
        for name, player in suite.agents.items()
        if player.agent in registry.BUILT_IN and (reason := registry.unavailable(player.agent))
    }
    cells = list(_cells(suite, skipped))
    if (count := sum(len(set(entry.demos)) * entry.seeds for *_, entry, _ in cells)) > MAX_TRIALS:
        raise ValueError(f"that is {count:,} trials and the limit is {MAX_TRIALS:,}; run the suite in parts")
    if not cells:
        raise ValueError(next(iter(skipped.values()), "none of these agents runs on these environments"))
    described = [_describe(agent, player) for _, agent, _, player in cells]
    for entry in suite.envs.values():
        make_env(entry.id, **entry.as_scored.options).close()

    pools: dict[str, Pool] = {}
    digests: dict[tuple[str, int, int], Any] = {}
    trials = []
    for (env, agent, entry, player), (description, needs_demos) in zip(cells, described, strict=True):
        pool, sizes = None, [0]
        origin = canonical([env, entry.data, entry.expert, max(entry.pool, *entry.demos)])
        if needs_demos:
            sizes = sorted(set(entry.demos))
            pool = pools[origin] = pools.get(origin) or load_pool(entry, suite.folder, sizes[-1])
            if sizes[-1] > len(pool.demos):
                raise ValueError(f"{env} has {len(pool.demos)} demonstrations, not {sizes[-1]}; lower demos")
        shared = {
            "pidm": version("pidm"),
            "agent": description,
            "env": {key: getattr(entry, key) for key in DECISIVE}
            | {key: getattr(entry, key) for key in DECISIVE_IF_SET if getattr(entry, key)},
        }
        for size in sizes:
            for seed in range(entry.first_seed, entry.first_seed + entry.seeds):
                trial = Trial(env, agent, size, seed, entry, player, pool)
                if (origin, size, seed) not in digests:
                    parts = {"data": trial.demonstrations(), "held_out": trial.held_out()}
                    digests[origin, size, seed] = {k: part and part.digest() for k, part in parts.items()}
                trials.append(
                    replace(trial, identity={**shared, "seed": seed, **digests[origin, size, seed]})
                )
    return Plan(suite, trials, skipped)


def _cells(suite: Suite, skipped: Mapping[str, str]) -> Iterator[tuple[str, str, EnvEntry, AgentEntry]]:
    """Each environment and agent that meet, with the one's overrides applied to the other."""
    for env, entry in suite.envs.items():
        for agent, player in suite.agents.items():
            if (
                agent in skipped
                or env not in (player.envs or [env])
                or agent not in (entry.agents or [agent])
            ):
                continue
            own = replace(entry, demos=player.demos or entry.demos, seeds=player.seeds or entry.seeds)
            if player.data or player.expert:
                own = replace(own, data=player.data, expert=player.expert)
            yield env, agent, own, replace(player, settings=player.settings | player.by_env.get(env, {}))


def _describe(label: str, player: AgentEntry) -> tuple[dict[str, Any], bool]:
    """The agent with all its settings, defaults included, and whether it needs demonstrations."""
    described: dict[str, Any] = {"name": player.agent, "settings": player.settings}
    if player.agent in REFERENCES:
        return described, False
    try:
        kind = registry.agent_class(player.agent)
        described |= _predictor_source(getattr(kind, "keywords", {}) | player.settings)
    except PluginError:
        return described, True  # its trials fail and say why; the others go on
    if player.agent not in registry.BUILT_IN:
        described["source"] = fingerprint(kind)
    if hasattr(kind, "configure"):
        # What the class takes beside its settings, such as DAgger's expert.
        arguments = {"device", "trust_remote_code", *inspect.signature(kind).parameters} - {"preset"}
        arguments |= {
            key for key, value in player.settings.items() if callable(value) or hasattr(value, "predict")
        }
        settings = {key: value for key, value in player.settings.items() if key not in arguments}
        try:
            full = asdict(kind.configure(**settings))
        except ValueError as error:
            raise ValueError(f"agent {label}: {error}") from error
        described |= _predictor_source(full)  # a preset or a subclass may name one
        described["settings"] = full | {
            key: player.settings[key] for key in player.settings.keys() - settings
        }
    return json.loads(canonical(described)), getattr(kind, "needs_demos", True)


def _predictor_source(settings: Mapping[str, Any]) -> dict[str, str]:
    """The fingerprint of the predictor that `settings` name, unless it is one of ours."""
    name = settings.get("predictor")
    if name not in PREDICTORS.names() or name in PREDICTORS.built_in:
        return {}
    return {"predictor_source": fingerprint(PREDICTORS.load(name))}
