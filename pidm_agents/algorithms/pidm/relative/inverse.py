"""The inverse model: the hand's linear model, solved for the action that gives a requested step."""

import numpy as np
import torch
from torch import Tensor

from pidm_agents.preprocess.buffers import BufferModule, derived
from pidm_agents.scene.hand import Hand

DAMPING = 1 / 3  # the share of a hand's inertia that is cancelled
TRUST, TRUST_PER_INERTIA = (
    0.05,
    0.4,
)  # the share of a surprise that is believed; more by this times the inertia
DISTURBANCE = 0.6  # at most, as a share of a command's limit


class LinearInverseModel(BufferModule):
    """Gives the demonstrator's action, corrected for how the request differs from the demonstrated step.

    Where the hand moves otherwise than predicted, it takes that for a disturbance, and cancels it. An
    episode's *memory* is (N, 2, 3): where the hand is predicted to be, and that disturbance.
    """

    dynamics: Tensor  # inertia, drive, and 1 where actions are absolute targets
    spread: Tensor  # (3, action width) from a command to actions
    limit: Tensor  # (3,) of a command
    actions: Tensor  # (rows, action width) the demonstrated ones, with a command of zero
    surprise: Tensor  # (rows, 3) the part of the demonstrated step that the model misses, as in a contact

    def __init__(self) -> None:
        super().__init__("dynamics", "spread", "limit", "actions", "surprise")

    def fit(
        self, hand: Hand, actions: np.ndarray, commands: np.ndarray, velocities: np.ndarray, bound: np.ndarray
    ) -> None:
        """The arrays have a line for each row of the courses. `bound` is each action's largest size."""
        axes, spread = len(hand.bias), np.zeros((3, actions.shape[1]))
        spread[:axes], limit = hand.spread, np.full(3, 1.5 * abs(commands).max() + 1e-20)
        actions = actions - (actions @ hand.gains + hand.bias) @ hand.spread
        if not hand.absolute and np.isfinite(bound[hand.actions]).all():
            allowed = bound[hand.actions] @ abs(hand.gains[hand.actions])
            limit[:axes] = np.minimum(np.where(allowed > 0, allowed, np.inf), limit[:axes])
        surprise = np.roll(velocities, -1, axis=0) - hand.inertia * velocities - hand.drive * commands
        dynamics = np.array([hand.inertia, hand.drive, hand.absolute])
        self.keep(dynamics=dynamics, spread=spread, limit=limit, actions=actions, surprise=surprise)

    @derived
    def model(self) -> list[float]:
        """`dynamics`."""
        return self.dynamics.tolist()

    @derived
    def believed(self) -> tuple[Tensor, Tensor]:
        """The bounds of a disturbance."""
        return -DISTURBANCE * self.limit, DISTURBANCE * self.limit

    def act(
        self,
        hand: Tensor,
        velocity: Tensor,
        rows: Tensor,
        usual: tuple[Tensor, Tensor],
        extra: Tensor,
        memory: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The actions and the next memory. `usual` is the demonstrator's command and velocity at the present
        pace, and `extra` the velocity that is requested beyond that."""
        (inertia, drive, _), (expected, disturbance) = self.model, memory.unbind(1)
        disturbance = disturbance.add(
            hand - expected, alpha=(TRUST + TRUST_PER_INERTIA * inertia) / drive
        ).clamp(*self.believed)
        damping = DAMPING * inertia / drive
        command = (usual[0] - disturbance).add(usual[1] - velocity, alpha=damping)
        command = command.add(extra, alpha=(1 - inertia) / drive + damping)
        command = command / (command / self.limit).abs().amax(dim=1, keepdim=True).clamp_min(1)
        expected = hand.add(velocity, alpha=inertia).add(command + disturbance, alpha=drive)
        memory = torch.stack([expected + self.surprise.index_select(0, rows), disturbance], dim=1)
        return self.command_to_action(hand, command, rows), memory

    def command_to_action(self, hand: Tensor, command: Tensor, rows: Tensor) -> Tensor:
        """The actions that give `command`, and are otherwise those of `rows`."""
        target = command + hand if self.model[2] else command
        return torch.addmm(self.actions.index_select(0, rows), target, self.spread)
