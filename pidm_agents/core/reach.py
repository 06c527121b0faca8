"""Whether the things that a robot's hands went to are still within their reach."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pidm_agents.base.buffers import BufferModule, derived
from pidm_agents.scene.contacts import lengths
from pidm_agents.scene.kinematics import Kinematics
from pidm_agents.scene.syntax import Point

POSTURES, DIRECTIONS = 2**15, 512
CONE = 0.99  # the cosine of the angle within which a posture counts for a direction
WENT_TO = 0.15  # of an arm's length: how near its hand came to a thing that it went to


class Reach(BufferModule):
    """An arm's workspace is taken to be a distance from its shoulder in each direction."""

    shoulders: Tensor  # (H, 3)
    radii: Tensor  # (DIRECTIONS, H)
    columns: Tensor  # (P, 3) of the things that a hand went to
    slack: Tensor  # (P, H) how near that hand came; infinite if it did not go there
    blame: Tensor  # (P, state width) 1 at a thing's columns

    def __init__(self) -> None:
        super().__init__("shoulders", "radii", "columns", "slack", "blame")

    def forward(self, rows: Tensor) -> Tensor:
        """(N, width): in the columns of a thing that is too far for each of its hands, by what factor."""
        places = rows[:, self.columns]
        offsets = places[:, :, None] - self.shoulders  # (N, P, H, 3)
        direction = (offsets @ self._directions.T).argmax(dim=3)
        radii = self.radii.flatten()[direction * len(self._hands) + self._hands]
        factors = torch.linalg.vector_norm(offsets, dim=3) / (radii + self.slack)
        factors = torch.where(self.slack < torch.inf, factors, torch.inf).amin(dim=2)
        return (factors * (factors > 1) * (places != 0).any(dim=2)) @ self.blame

    @derived
    def fitted(self) -> bool:
        """Whether there is any such thing."""
        return bool(self.columns.numel())

    @derived
    def _directions(self) -> Tensor:
        """(DIRECTIONS, 3) on a spiral that covers the sphere."""
        z, around = np.linspace(-1, 1, DIRECTIONS), np.arange(DIRECTIONS) * np.pi * (3 - 5**0.5)
        spiral = np.column_stack([np.sqrt(1 - z**2) * np.cos(around), np.sqrt(1 - z**2) * np.sin(around), z])
        return torch.tensor(spiral).to(self.radii)

    @derived
    def _hands(self) -> Tensor:
        return torch.arange(self.radii.shape[1], device=self.radii.device)

    def fit(self, rows: np.ndarray, kinematics: Kinematics, things: Sequence[Point]) -> None:
        """Learn from (N, width) demonstrated states, and from postures drawn within the joints' limits."""
        shown, arm_lengths = rows[:, kinematics.columns], np.array(kinematics.lengths)
        low, high = kinematics.ranges(shown)
        drawn = np.random.default_rng(0).uniform(low, high, (POSTURES, len(low)))
        postures = torch.tensor(np.vstack([shown, drawn])).to(kinematics.unit)
        hands = kinematics.frames(postures)[..., 3].numpy(force=True)
        shoulders = (
            kinematics.joint_frames(postures[-512:])[:2][-1][:, :, :3, 3].mean(dim=0).numpy(force=True)
        )
        offsets = (hands - shoulders)[-2 * POSTURES :].transpose(1, 0, 2)
        directions, radii = self._directions.numpy(force=True), np.zeros((DIRECTIONS, kinematics.hands))
        for hand, own in enumerate(offsets):
            sizes = lengths(own)
            for part in np.array_split(np.arange(DIRECTIONS), 8):
                radii[part, hand] = (sizes * (directions[part] @ own.T > CONE * sizes)).max(axis=1)
        columns = np.array([point.columns for point in things], int).reshape(-1, 3)
        gaps = lengths(rows[:, columns][:, :, None] - hands[: len(rows), None]).min(axis=0)
        slack = np.where(gaps < WENT_TO * arm_lengths, np.maximum(gaps, 0.01 * arm_lengths), np.inf)
        visited = np.isfinite(slack).any(axis=1)
        self.keep(shoulders=shoulders, radii=radii, columns=columns[visited], slack=slack[visited])
        self.keep(blame=np.eye(rows.shape[1])[columns[visited]].sum(axis=1))
