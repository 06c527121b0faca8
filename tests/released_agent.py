"""Another package's agent, written against release 0.1.0 in the way of its ``nearest_neighbor.py``.

It uses only that release's names. Run as a script with the release on the path, it writes its fixture.
"""

import json
from dataclasses import dataclass, replace
from typing import ClassVar

import released
import torch
from pidm_agents.policy import Policy
from pidm_agents.settings import NetworkSettings, positive

from pidm_agents import Agent
from pidm_agents.nn.networks import PAPER_NETWORK, StateEncoder, head
from pidm_agents.nn.training import follow_schedule


@dataclass(frozen=True)
class ClockSettings(NetworkSettings):
    pace: int = positive(2)


class ClockPolicy(Policy):
    """Reads the state and a clock."""

    timed = True

    def __init__(self, features, actions, settings):
        super().__init__(features, actions)
        self.encoder, self.pace = StateEncoder(features, settings), settings.pace
        self.head = head(self.encoder.width + 1, actions.width, settings)
        self.register_buffer("length", torch.empty(0))

    def locate(self, rows, expected):
        return expected + self.pace - 1

    def outputs(self, rows, places):
        return self.head(torch.cat([self.encoder(self.features(rows)), places[:, None] / self.length], dim=1))


class Clock(Agent[ClockSettings]):
    settings_class = ClockSettings
    presets: ClassVar = {"paper": PAPER_NETWORK}

    def prepare(self, table):
        return super().prepare(replace(table, actions=table.actions / 2))

    def build_policy(self, features, actions):
        return ClockPolicy(features, actions, self.settings)

    def fit(self, table, monitor):
        policy, settings = self.policy, self.settings
        states, targets = policy.read(self.table)
        policy.keep(length=torch.tensor(float(len(table))))
        optimizer, acted = torch.optim.Adam(policy.parameters()), torch.from_numpy(table.acted)
        follow_schedule(optimizer, settings, monitor.updates)
        for _ in range(monitor.updates):
            noisy = policy.features.jitter(states[acted], settings) * policy.features.of_present
            outputs = policy.head(torch.nn.functional.pad(policy.encoder(noisy), (0, 1)))
            loss = policy.actions.loss(outputs, targets[acted], settings.loss)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            monitor.update(loss=loss.detach())


CASES = {"pidm-force": {"history": 2}, "pidm-shift": released.SEEING}  # the cases whose tasks it learns


def trained(case):
    task = released.CASES[case][1]
    return Clock(
        released.make_env(task), released.demonstrations(task), **released.TINY, **CASES[case]
    ).learn()


def path(case):
    return released.FOLDER / f"clock-{released.CASES[case][1]}.pidm"


if __name__ == "__main__":
    agents = {case: trained(case) for case in CASES}
    for case, agent in agents.items():
        agent.save(path(case))
    recorded = {case: released.actions(agent, case) for case, agent in agents.items()}
    (released.FOLDER / "clock.json").write_text(json.dumps(recorded) + "\n")
