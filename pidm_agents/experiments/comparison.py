"""Which agent suits one task: train each, play them from the same starts, and score the winner afresh."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pidm_agents.base.intervals import mean_interval
from pidm_agents.base.seeding import derive
from pidm_agents.core import registry
from pidm_agents.core.evaluation import Evaluation, evaluate
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.tasks import make_env, opened

CANDIDATES = ("pidm", "bc", "nearest")


@dataclass(frozen=True)
class Comparison:
    agents: Mapping[str, Any]
    scores: Mapping[str, Evaluation]
    """On the episodes that chose `best`, which therefore flatter it."""
    best: str
    fresh: Evaluation
    """The best agent's score on other episodes."""
    skipped: Mapping[str, str]
    """Candidates that could not be trained, and why."""

    def difference(self, name: str) -> tuple[float, float, float]:
        """`name`'s score minus the best's, episode by episode: the mean and its 95% interval."""
        gaps = self.scores[name].scores - self.scores[self.best].scores
        return float(gaps.mean()), *mean_interval(gaps)


def compare(
    env: Any,
    demos: Demonstrations,
    agents: Sequence[str] = CANDIDATES,
    episodes: int = 50,
    seed: int = 0,
    *,
    measure: str = "task",
    env_options: Mapping[str, Any] | None = None,
    progress_bar: bool = False,
    **settings: Any,
) -> Comparison:
    """Train the registered `agents` with the same `settings`. A tie goes to the one named first."""
    agents = [agents] if isinstance(agents, str) else agents
    skipped = {name: reason for name in agents if (reason := registry.unavailable(name))}
    if not (names := [name for name in agents if name not in skipped]):
        raise ValueError(next(iter(skipped.values()), "name at least one agent to compare"))
    score = partial(evaluate, env=env, episodes=episodes, measure=measure, env_options=env_options)
    with opened(partial(make_env, env, **env_options or {}) if isinstance(env, str) else env) as made:
        # All are built first, so that a wrong setting fails before any training.
        trained, scores = {}, {}
        for name in names:
            try:
                trained[name] = registry.make_agent(name, made, demos, seed=seed, **settings)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from error
        for name, agent in trained.items():
            agent.learn(**{"progress_bar": True} if progress_bar else {})
            scores[name] = score(agent, seed=seed)
    best = max(scores, key=lambda name: scores[name].mean)
    return Comparison(trained, scores, best, score(trained[best], seed=derive(seed, "fresh")), skipped)
