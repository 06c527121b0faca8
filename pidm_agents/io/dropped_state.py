"""Noticing a loop that calls ``predict`` without passing its state back."""

from collections.abc import Callable

import numpy as np

Arrays = dict[str, np.ndarray]
PATIENCE = 10  # calls in a row whose actions the state would have changed
ADVICE = """this agent keeps its memory of the episode in `state`, and has been called without it, so its \
actions are wrong. Pass it back:

    state = None
    while not done:
        action, state = agent.predict(observation, state)

For observations that are not of one episode, pass episode_start=True."""


class DroppedStateCheck:
    """Carries the state that a caller drops, only to see whether it would change the actions."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Note a call that passed its state, or that started an episode."""
        self.state: Arrays | None = None
        self.changed = 0

    def note(
        self,
        step: Callable[[Arrays], tuple[np.ndarray, Arrays]],
        actions: np.ndarray,
        after: Arrays,
    ) -> None:
        """Note a call without a state, which gave `actions` and the state `after`. Raises if that goes on."""
        kept, self.state = self.state, {name: part.copy() for name, part in after.items()}
        if kept is None or any(len(part) != len(actions) for part in kept.values()):
            return
        remembering, self.state = step(kept)
        self.changed += not np.allclose(remembering, actions, rtol=1e-4, atol=1e-4 * np.abs(actions).max())
        if self.changed >= PATIENCE:
            raise ValueError(ADVICE)
