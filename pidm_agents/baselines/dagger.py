"""DAgger (Ross et al., 2011) on the `imitation` library: the expert labels the states that the learner meets.

imitation's trainer runs the rounds and the updates. The episodes are played here, because its collector
gives a learner no memory and stores the expert's labels where a history needs the executed actions.
"""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any, ClassVar, cast

import gymnasium as gym
import numpy as np
import torch

from pidm_agents.base.seeding import derive
from pidm_agents.base.settings import fill_auto, positive
from pidm_agents.baselines.cloning import Batches, CloningPolicy, cloning_trainer, silent_logger
from pidm_agents.core.agent import Agent
from pidm_agents.core.rollout import MAX_COPIES, check_length, for_env
from pidm_agents.data import trees
from pidm_agents.data.dataset import Dataset
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.tasks import opened_copies
from pidm_agents.experts.builtin import as_expert, collect
from pidm_agents.nn.settings import CONTEXT_NETWORK, NetworkSettings, size_for
from pidm_agents.nn.training import Monitor
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.features import Features
from pidm_envs.contracts import Expert
from pidm_envs.extras import require


@dataclass(frozen=True)
class DAggerSettings(NetworkSettings):
    """`updates` counts those of all rounds. Its ``"auto"`` is twice BC's."""

    rounds: int = positive(9)
    """Rounds of playing and then training, after a first one on the demonstrations alone."""
    round_episodes: int = positive(10)
    """Episodes a round, unless `learn` is given a number of steps to share among the rounds."""
    episode_steps: int | None = positive(None)
    """Cut the learner's episodes at this length. That buys more starts, and fewer steps spent stuck."""
    first_share: float = positive(0.1)
    """The share of the updates that is spent on the demonstrations alone."""
    beta: float = 0.0
    """How often the expert takes over in the first round. It falls in a straight line towards 0."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.beta > 1 or self.first_share >= 1:
            raise ValueError("beta must be at most 1, and first_share below 1")


@dataclass
class _Visit:
    """An episode under way."""

    observation: Any
    info: Mapping[str, Any]
    seen: list[Any] = field(default_factory=list)
    executed: list[Any] = field(default_factory=list)
    labels: list[Any] = field(default_factory=list)


class DAgger(Agent[DAggerSettings]):
    """Clones the demonstrations, then the expert's labels for its own episodes.

    `expert` is a built-in's name, an `Expert` (which sees ``info``), a function of one observation, or
    anything with ``predict``. Without `demos`, the expert plays a round's episodes to start from.
    """

    settings_class = DAggerSettings
    policy: CloningPolicy
    interactive = asks_expert = True
    expert: Any = None  # a checkpoint holds none
    _played: tuple[
        tuple[Demonstrations, list[list[Any]]], ...
    ] = ()  # each round's episodes, and their labels
    _batches: Batches | None = None  # the demonstrations and those rounds, as the network reads them
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper-context": {**CONTEXT_NETWORK, "updates": 95_000, "first_share": 50 / 95, "round_episodes": 20}
    }

    def __init__(
        self, env: Any, demos: Demonstrations | None = None, *, expert: Any = "expert", **arguments: Any
    ) -> None:
        if env is not None:
            with opened_copies(env, 1) as (first, *_):
                as_expert(first, expert)  # a missing expert fails now, not after the first round
                if demos is None:
                    count = arguments.get("round_episodes", DAggerSettings.round_episodes)
                    demos = collect(first, expert, count, arguments.get("seed", 0))
        self.expert = expert
        super().__init__(env, cast(Demonstrations, demos), **arguments)

    def add_demos(self, more: Demonstrations, *, expert: Any = None, **arguments: Any) -> "DAgger":
        """As every agent's, and the states that the expert has labelled stay in the data.

        A checkpoint holds neither those nor the `expert`, so a loaded agent needs that and ``env=``.
        """
        with self._undone_on_error():
            self.expert = self.expert if expert is None else expert
            return super().add_demos(more, **arguments)

    def take_demos(self, demos: Demonstrations) -> None:
        if self.expert is None:
            raise ValueError("a checkpoint holds no expert to ask; pass one to add_demos as expert=")
        with opened_copies(self.env, 1) as (first, *_):
            as_expert(first, self.expert)
        self._batches = None

    @classmethod
    def check_installed(cls) -> None:
        require("imitation.algorithms.dagger", "imitation", "DAgger")

    def choose_settings(self, dataset: Dataset, features: Features, actions: ActionHead) -> DAggerSettings:
        sized = size_for(self.settings, features, actions)
        return size_for(fill_auto(self.settings, updates=2 * sized.updates), features, actions)

    def build_policy(self, features: Features, actions: ActionHead) -> CloningPolicy:
        return CloningPolicy(features, actions, self.settings)

    def default_timesteps(self) -> int:
        return 0  # whole episodes, however long

    def fit(self, dataset: Dataset, monitor: Monitor) -> None:
        from imitation.algorithms.dagger import DAggerTrainer

        settings, updates = self.settings, cast(int, self.settings.updates)
        if self._batches is None:
            self._aggregate(dataset)
            for played in self._played:
                self._aggregate(self._labelled(*played))

        class InMemory(DAggerTrainer):
            def _try_load_demos(trainer) -> None:
                trainer.bc_trainer.set_demonstrations(cast(Any, self._batches))

        spaces = SimpleNamespace(observation_space=self.observation_space, action_space=self.action_space)
        trainer = InMemory(
            venv=cast(Any, spaces),  # it reads only these
            scratch_dir=".",  # never touched
            rng=np.random.default_rng(derive(self.seed, "interact", self.num_timesteps)),
            beta_schedule=lambda number: settings.beta * (1 - (number - 1) / settings.rounds),
            bc_trainer=cloning_trainer(self, updates, lambda loss: monitor.losses.update(loss=loss)),
            custom_logger=silent_logger(),
        )
        first = round(updates * settings.first_share)
        # A user's `Expert` plays one episode at a time, so it gets one environment.
        count = 1 if isinstance(self.expert, Expert) else min(settings.round_episodes, MAX_COPIES)
        with opened_copies(self.env, count) as envs, self.trusting_readings():
            experts = [as_expert(env, self.expert) for env in (envs if count > 1 else envs[:1])]
            steps = [0, *_shares(monitor.updates, settings.rounds)]
            for number, batches in enumerate([first, *_shares(updates - first, settings.rounds)]):
                if number and (steps[number] or not monitor.updates):
                    beta = trainer.beta_schedule(number)
                    self._label(list(self._play(envs, experts, steps[number], beta, trainer.rng, monitor)))
                if batches:
                    trainer.extend_and_update(
                        {"n_batches": batches, "log_rollouts_venv": None, "progress_bar": False}
                    )

    def _play(
        self,
        envs: list[gym.Env],
        experts: list[Expert],
        steps: int,
        beta: float,
        rng: np.random.Generator,
        monitor: Monitor,
    ) -> Iterator[_Visit]:
        """One round: `steps` steps or, if that is 0, `round_episodes` whole episodes."""
        episodes_left, steps_left = (steps, steps) if steps else (self.settings.round_episodes, np.inf)
        while episodes_left and steps_left:
            # With a budget of steps, copies in lockstep would all be cut off early in their episodes.
            visits = []
            for env, expert in zip(envs[: 1 if steps else episodes_left], experts, strict=False):
                visits.append(_Visit(*env.reset(seed=int(rng.integers(2**31)))))
                expert.reset(np.random.default_rng(rng.integers(2**31)))
            running, state = list(range(len(visits))), None
            while running and steps_left:
                batch = trees.stack([visit.observation for visit in visits])
                actions, state = self.predict(batch, state, deterministic=False)
                for i in list(running):
                    visit = visits[i]
                    visit.seen.append(copy.deepcopy(visit.observation))
                    visit.labels.append(np.array(experts[i].act(visit.observation, visit.info)))
                    if beta and rng.random() < beta:
                        actions[i] = visit.labels[-1]
                    visit.executed.append(actions[i].copy())
                    action = for_env(envs[i], actions[i])
                    visit.observation, _, terminated, truncated, visit.info = envs[i].step(action)
                    if terminated or truncated or len(visit.seen) == self.settings.episode_steps:
                        running.remove(i)
                    steps_left -= 1
                    check_length(len(visit.seen))
                    monitor.update()
                state = state and (*state[:-1], actions)
            episodes_left -= len(visits)
            yield from visits

    def _label(self, visits: list[_Visit]) -> None:
        """Add a round to the data."""
        name = "an episode that the expert labelled"
        executed = Demonstrations(
            [Episode(trees.stack(v.seen), np.array(v.executed), name=name) for v in visits]
        )
        self._played += ((executed, [visit.labels for visit in visits]),)
        self._aggregate(self._labelled(*self._played[-1]))

    def _labelled(self, executed: Demonstrations, labels: list[list[Any]]) -> Dataset:
        """Histories of the executed actions, with the expert's labels as targets."""
        labelled = Demonstrations(
            [replace(e, actions=np.array(own)) for e, own in zip(executed, labels, strict=True)]
        )
        seen, told = (self.pipeline.tabulate(demos) for demos in (executed, labelled))
        return replace(self.pipeline.with_history(seen), actions=told.actions)

    def _aggregate(self, dataset: Dataset) -> None:
        states, targets = (part[torch.from_numpy(dataset.acted)] for part in self.policy.read(dataset))
        if old := self._batches:
            states, targets = torch.cat([old.states, states]), torch.cat([old.targets, targets])
        self._batches = Batches(states, targets, self.settings.batch_size)


def _shares(total: int, count: int) -> list[int]:
    """`total` in `count` nearly equal whole parts."""
    return np.diff(np.arange(count + 1) * total // count).tolist()
