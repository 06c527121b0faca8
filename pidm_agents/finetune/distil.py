"""Copying an agent into a student by DAgger, with the agent as the teacher."""

import copy
import math
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
import torch

from pidm_agents.core.evaluation import MEASURES
from pidm_agents.core.rollout import Rollout, no_success_reported, play
from pidm_agents.data import trees
from pidm_agents.data.spaces import is_single
from pidm_agents.finetune.experience import LabelledEpisode, label, preprocessed
from pidm_agents.finetune.students import Student

TARGET_SHARE = 0.97  # of the agent's score on a scale from random play, at which the rounds stop
FIRST_ROUND = 1500  # environment steps. From the third round on, each has twice those of the last
MIN_EPISODES = 5  # in a round
UPDATES, MAX_UPDATES = 400, 3000  # gradient updates in the first round, and in any


@dataclass
class Simulator:
    """Plays and scores episodes, and counts their steps."""

    env: Any
    seed: int
    measure: str
    episodes: int  # for a score
    steps: int = field(default=0, init=False)

    def play(self, policy: Any, episodes: int, purpose: str, deterministic: bool = True) -> list[Rollout]:
        played = list(
            play(policy, self.env, episodes, self.seed, purpose, deterministic=deterministic, record=True)
        )
        for rollout in played:
            if not rollout.actions:
                raise ValueError(f"the agent cannot start an episode: {rollout.stop_reason}")
            self.steps += len(rollout.actions)
            rollout.infos.clear()
        return played

    def test(self, policy: Any, episodes: int | None = None) -> tuple[float, list[Rollout]]:
        """The mean score from starts that are the same for every policy, and that no actor learns from."""
        played = self.play(policy, episodes or self.episodes, "to_sb3 test")
        if self.measure == "success" and all(rollout.success is None for rollout in played):
            raise no_success_reported("the measure 'success'")
        return float(np.mean([MEASURES[self.measure](rollout) for rollout in played])), played


class RandomPolicy:
    """Uniformly random actions, whose score is the zero of the scale."""

    def __init__(self, model: Any) -> None:
        self.observation_space, self.action_space = model.observation_space, model.action_space

    def predict(self, observation: Any, **_: Any) -> tuple[Any, None]:
        if is_single(self.observation_space, observation):
            return self.action_space.sample(), None
        return np.array([self.action_space.sample() for _ in range(trees.length(observation))]), None


def distil(agent: Any, student: Student, simulator: Simulator, max_steps: int) -> dict[str, float]:
    """Teach `student` until it scores as `agent` does, keep its best actor, and warm up its critic."""
    model, inputs = student.model, student.inputs[0]
    target, agent_rollouts = simulator.test(agent)
    floor, random_rollouts = simulator.test(RandomPolicy(model), math.ceil(simulator.episodes / 4))
    length = np.mean([len(rollout.actions) for rollout in agent_rollouts])
    rounds: list[list[LabelledEpisode]] = []
    best, best_weights, best_round = -math.inf, dict[str, Any](), 0
    for number in count():
        growth = 2 ** max(number - 1, 0)
        steps = min(FIRST_ROUND * growth, max_steps - simulator.steps)
        episodes = max(math.ceil(steps / length), MIN_EPISODES)
        rollouts = simulator.play(model if number else agent, episodes, f"to_sb3 round {number}", not number)
        observations = [preprocessed(model, rollout) for rollout in rollouts]
        if not number:
            rows = torch.cat([inputs.flatten(seen) for seen in observations])
            for part in student.inputs:
                part.fit(rows)
        labelled = zip(rollouts, observations, label(agent, rollouts), strict=True)
        rounds.append(
            [LabelledEpisode(r, inputs(seen), labels.to(model.device)) for r, seen, labels in labelled]
        )
        so_far = [episode for played in rounds for episode in played]
        student.imitate(
            torch.cat([episode.features[: len(episode.labels)] for episode in so_far]),
            torch.cat([episode.labels for episode in so_far]),
            min(UPDATES * growth, MAX_UPDATES),
        )
        if number < 2:
            continue
        if (score := simulator.test(model)[0]) > best or not best_weights:
            best, best_weights, best_round = score, copy.deepcopy(model.policy.state_dict()), number
        if best >= target - (1 - TARGET_SHARE) * abs(target - floor) or simulator.steps >= max_steps:
            break
    model.policy.load_state_dict(best_weights)
    # The critic is fitted only to the rounds around the best actor. A replay buffer takes the rest too.
    own = [episode for played in rounds[best_round - 1 : best_round + 2] for episode in played]
    others = [
        *random_rollouts,
        *agent_rollouts,
        *(episode.rollout for played in rounds[: best_round - 1] for episode in played),
    ]
    student.warm_up(own, others)
    share = (best - floor) / (target - floor) if target > floor else math.nan
    return {"share": share, "score": best, "agent": target, "random": floor, "steps": simulator.steps}
