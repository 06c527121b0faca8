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
from pidm_agents.finetune.experience import Played, label, preprocessed
from pidm_agents.finetune.students import Student

ENOUGH = 0.97  # the share at which it stops, with a margin for the few episodes that measure it
FIRST_ROUND = 1500  # steps. From the third on, each is twice the last
FEWEST_EPISODES = 5  # in a round
UPDATES, MOST_UPDATES = 400, 3000  # in the first round, and in any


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
    """The zero of the scale."""

    def __init__(self, model: Any) -> None:
        self.seen, self.taken = model.observation_space, model.action_space

    def predict(self, observation: Any, **_: Any) -> tuple[Any, None]:
        if is_single(self.seen, observation):
            return self.taken.sample(), None
        return np.array([self.taken.sample() for _ in range(trees.length(observation))]), None


def distil(agent: Any, student: Student, simulator: Simulator, max_steps: int) -> dict[str, float]:
    """Teach `student` until it scores as `agent` does, keep its best actor, and warm up its critic."""
    model, inputs = student.model, student.inputs[0]
    target, tested = simulator.test(agent)
    floor, blind = simulator.test(RandomPolicy(model), math.ceil(simulator.episodes / 4))
    length = np.mean([len(rollout.actions) for rollout in tested])
    rounds: list[list[Played]] = []
    best, kept, kept_round = -math.inf, dict[str, Any](), 0
    for number in count():
        growth = 2 ** max(number - 1, 0)
        steps = min(FIRST_ROUND * growth, max_steps - simulator.steps)
        episodes = max(math.ceil(steps / length), FEWEST_EPISODES)
        rollouts = simulator.play(model if number else agent, episodes, f"to_sb3 round {number}", not number)
        observations = [preprocessed(model, rollout) for rollout in rollouts]
        if not number:
            rows = torch.cat([inputs.flatten(seen) for seen in observations])
            for part in student.inputs:
                part.fit(rows)
        labelled = zip(rollouts, observations, label(agent, rollouts), strict=True)
        rounds.append([Played(r, inputs(seen), labels.to(model.device)) for r, seen, labels in labelled])
        so_far = [episode for played in rounds for episode in played]
        student.imitate(
            torch.cat([episode.features[:-1] for episode in so_far]),
            torch.cat([episode.labels for episode in so_far]),
            min(UPDATES * growth, MOST_UPDATES),
        )
        if number < 2:
            continue
        if (score := simulator.test(model)[0]) > best or not kept:
            best, kept, kept_round = score, copy.deepcopy(model.policy.state_dict()), number
        if best >= target - (1 - ENOUGH) * abs(target - floor) or simulator.steps >= max_steps:
            break
    model.policy.load_state_dict(kept)
    own = [episode for played in rounds[kept_round - 1 : kept_round + 2] for episode in played]
    others = [
        *blind,
        *tested,
        *(episode.rollout for played in rounds[: kept_round - 1] for episode in played),
    ]
    student.warm_up(own, others)
    share = (best - floor) / (target - floor) if target > floor else math.nan
    return {"share": share, "score": best, "agent": target, "random": floor, "steps": simulator.steps}
