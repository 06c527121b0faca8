"""`Controller`: one run of an agent on a machine, which holds still when it is lost or done, and says why."""

import logging
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from pidm_agents.core.actor import Actor
from pidm_agents.core.policy import Standing
from pidm_agents.io.border import ALARMS, Carried, in_order

SETTLING = 45  # steps at a course's end, in which a missed goal would have called for another try
DONE = "the task is done"
log = logging.getLogger("pidm")


class Controller:
    """Call `act` at each step, and `reset` before each run. `status` says why it holds still, or is empty.

    It goes on once a cause is gone. But after the task's end, or so many failed `tries`, it stays still
    until `reset`, so that a person can reach in.
    """

    def __init__(self, agent: Actor, tries: int = 3) -> None:
        agent.check_learned("Controller")
        if not isinstance(agent.action_space, spaces.Box):
            raise ValueError(f"to hold still, a controller needs Box actions, not {agent.action_space}")
        if not (isinstance(tries, int) and tries >= 1):
            raise ValueError(f"tries must be a whole number, 1 or more, not {tries!r}")
        self.agent, self.tries, self._parts = agent, tries, in_order(agent._initial_state(1))
        self.reset()

    def reset(self) -> None:
        """Start a new run, from wherever the machine is."""
        self.status, self.finished = "", False
        opening = {name: part.numpy(force=True) for name, part in self.agent.policy.opening_state().items()}
        first = self.agent._initial_state(1) | opening
        self._state: Carried = tuple(first[name] for name in self._parts) or None
        self._sent: np.ndarray | None = None
        self._place, self._failures, self._settled = 0.0, 0, 0

    def act(self, observation: Any) -> np.ndarray:
        """The action to send. If the first observation is impossible, that is an error, and nothing moves."""
        if self.finished:
            return self._still(observation)
        try:
            action, state = self.agent.predict(observation, self._state)
        except ValueError as error:
            if self._sent is None:
                raise
            self._say(self.status if self.status.startswith("a reading") else f"a reading is wrong: {error}")
            return self._still(observation)
        parts = {name: torch.tensor(part) for name, part in zip(self._parts, state or (), strict=True)}
        standing = self.agent.policy.standing(parts)
        if ALARMS in parts:  # such a policy holds still by itself, and must go on looking
            raised = zip(self.agent.policy.alarms, parts[ALARMS][0] > 1, strict=True)
            reason = "; ".join(alarm for alarm, is_raised in raised if is_raised)
        elif reason := self._lost(observation, standing):
            self._say(reason)
            return self._still(observation)
        if not reason and standing is not None:
            reason = self._outcome(standing)
            self.finished = bool(reason)
        self._say(reason)
        if self.finished:
            return self._still(observation)
        self._state, self._sent = state, action
        return action.copy()

    def _lost(self, observation: Any, standing: Standing | None) -> str:
        if not self.agent.guard.judges or (standing is not None and standing.approaching):
            return ""
        if (found := self.agent.novelty(observation, explain=True)).novelty <= 1:
            return ""
        names = ", ".join(map(str, found.columns[:3]))
        return self.status if self.status.startswith("it is lost") else f"it is lost, going by {names}"

    def _outcome(self, standing: Standing) -> str:
        """Why the run is over, if it is."""
        self._failures += standing.restarts and standing.place < self._place
        self._place, self._settled = standing.place, (self._settled + 1) * standing.ended
        if self._failures >= self.tries:
            return f"it has given up after try {self._failures}"
        return DONE if self._settled > SETTLING else ""

    def _still(self, observation: Any) -> np.ndarray:
        """Targets stay as they were sent, or at first at the pose. Speeds fall to zero, as may forces."""
        agent, limits = self.agent, self.agent.guard.limits
        if self._sent is None:
            poses = agent.guard.poses(torch.tensor(agent.border.read(observation)[0]).to(limits.rest))
            rows = limits.hold(poses, limits.rest, limits.rest != limits.rest)
        else:
            rows = torch.tensor(self._sent).to(limits.rest).view(1, -1)
        rates = agent.policy.rates()
        rows = torch.where(
            limits.pose < 0 if rates is None else rates, rows.new_tensor(np.clip(0, *limits.ends)), rows
        )
        self._sent = agent.border.actions(rows.numpy(force=True), single=True)
        return self._sent.copy()

    def _say(self, reason: str) -> None:
        if reason != self.status:
            level = logging.WARNING if reason not in ("", DONE) else logging.INFO
            log.log(level, f"PIDM holds still: {reason}." if reason else "PIDM goes on.")
        self.status = reason
