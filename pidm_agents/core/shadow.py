"""A policy that follows episodes in which others may act, with its memory kept true."""

from typing import Any

import numpy as np

from pidm_agents.data.spaces import parts
from pidm_agents.data.tasks import Task
from pidm_agents.io.border import LAST_ACTIONS, Carried


def check_can_play(policy: Any, task: Task) -> None:
    """Refuse an agent or an exported file that learned another task, or on spaces of other shapes."""
    if not isinstance(learned := getattr(policy, "task", None), Task):
        return
    if difference := task.differs_from(learned.name, learned.env_id):
        raise ValueError(f"this agent learned {difference}; use that environment")
    for name in ("observation_space", "action_space"):
        own, given = getattr(learned, name), getattr(task, name)
        if [part.shape for part in parts(own)] != [part.shape for part in parts(given)]:
            raise ValueError(f"this agent's {name} is {own}, but the environment's is {given}")


class Shadow:
    """Asks `policy` at each step of episodes that start together, whoever acts in them."""

    def __init__(self, policy: Any, episodes: int = 1) -> None:
        self._policy = policy
        # Only then is the last array of its state an action. Agents and exported files both tell.
        self._keeps_actions = hasattr(policy, "border") and LAST_ACTIONS in policy._initial_state(1)
        self._starts = np.ones(episodes, dtype=bool)
        self._state: Carried = None

    def propose(self, observation: Any) -> Any:
        """What the policy would do. Call it once a step."""
        if not hasattr(self._policy, "predict"):
            return self._policy(observation)
        action, self._state = self._policy.predict(
            observation, state=self._state, episode_start=self._starts, deterministic=True
        )
        self._starts = np.zeros_like(self._starts)
        return action

    def executed(self, action: Any) -> None:
        """Put `action` in the place of the last proposal."""
        if self._keeps_actions and self._state is not None:
            *memory, proposed = self._state
            self._state = (*memory, np.array(action, proposed.dtype).reshape(proposed.shape))
