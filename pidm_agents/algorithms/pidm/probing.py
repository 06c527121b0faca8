"""Feeling for a hole, since a webcam places one less exactly than a tight fit needs.

A held object that stops on its goal's rim is lifted, and put down a little to one side. Pressing on would
tip it over.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pidm_agents.algorithms.pidm.follower.segments import ANCHOR, HELD
from pidm_agents.base.buffers import BufferModule, derived

ASIDE = 0.013  # of an arm's length: a camera's usual error
SIDES = (0, 3, 1, 4, 2, 5)  # sixths of a turn, in the order in which they are tried
SHORT, SLOW = 1 / 3, 1 / 15  # of a hole's depth: an object this much too high, and this slow, has stopped
STEPS, LIFTING = 3, 15  # for which it must have; and that it is given to rise again


def deliveries(weights: np.ndarray) -> np.ndarray:
    """(rows, things): 1 for a held object and -1 for its goal, from a `Plan`'s `weights` of the things."""
    held, goals = weights[:, :, HELD], weights[:, :, ANCHOR]
    pairs = (held - goals) * (held.any(axis=2, keepdims=True) & goals.any(axis=2, keepdims=True))
    return np.asarray(pairs[range(len(pairs)), pairs.any(axis=2).argmax(axis=1)])  # the first hand's


class Search(NamedTuple):
    """Each is (N, 1), and 0 until an object is brought to a hole."""

    tries: Tensor  # that have ended on the rim
    stopped: Tensor  # steps
    height: Tensor  # of the object above its goal, at the last step
    lowest: Tensor  # the least such height at which a try has ended
    best: Tensor  # that try


class Probing(BufferModule):
    """Its memory is a `Search`. The arrays have a line for each row of the reference."""

    pairs: Tensor  # (rows, things): 1 for an object and -1 for its goal, while it is brought to a hole
    fits: Tensor  # (rows, 3) its demonstrated height above that, the hole's depth once in it, a row above
    length: Tensor  # (1,) of the arm

    def __init__(self) -> None:
        super().__init__(*Probing.__annotations__)

    def fit(self, heights: np.ndarray, pairs: np.ndarray, depths: np.ndarray, length: float) -> None:
        """`heights` are the things' in each row. `pairs` marks each delivery, to a hole or not.

        `depths` is the height of each thing that has a hole, and else 0.
        """
        pairs = pairs * ((pairs < 0) @ depths > 0)[:, None]
        fits = np.c_[(heights * pairs).sum(axis=1), np.zeros((len(pairs), 2))]
        for rows in np.split(np.arange(len(pairs)), np.flatnonzero(np.diff(pairs, axis=0).any(axis=1)) + 1):
            depth, above = (pairs[rows[0]] < 0) @ depths, fits[rows, 0] - fits[rows[-1], 0]
            if depth and above.max() > depth:
                clear = rows[above >= min(2 * depth, above.max())]
                fits[rows, 1] = depth * (above < depth) * (rows > clear[-1])
                fits[rows, 2] = clear[-LIFTING:][0]
        self.keep(pairs=pairs, fits=fits, length=np.array([length]))

    def aside(self, place: Tensor, memory: Tensor) -> Tensor:
        """(N, things, 4) what is added to the poses of the things. The last try repeats the best."""
        search = Search(*memory.split(1, dim=1))
        tried = torch.where(search.tries > len(SIDES), search.best, search.tries)[:, 0].long()
        goals = self.pairs.index_select(0, place[:, 0].long()) < 0
        return goals[..., None] * self._offsets.index_select(0, tried)[:, None]

    def forward(self, place: Tensor, heights: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The (N, 1) row to go back to, or -1, for things at (N, things) `heights`; and the next memory."""
        search, pairs = Search(*memory.split(1, dim=1)), self.pairs.index_select(0, place[:, 0].long())
        shown, depth, clear = self.fits.index_select(0, place[:, 0].long()).split(1, dim=1)
        height = (heights * pairs).sum(dim=1, keepdim=True)
        rests = (depth > 0) & (height > shown + SHORT * depth) & (height > search.height - SLOW * depth)
        stopped = (search.stopped + 1) * (rests & (search.tries <= len(SIDES)))
        ends = stopped >= STEPS
        better = ends & ((search.tries == 0) | (height < search.lowest))
        lowest = torch.where(better, height, search.lowest)
        best = torch.where(better, search.tries, search.best)
        after = torch.cat(Search(search.tries + ends, stopped * ~ends, height, lowest, best), dim=1)
        return torch.where(ends, clear, -1), after * pairs.amax(dim=1, keepdim=True)

    @derived
    def has_holes(self) -> bool:
        """Whether any object is brought to one."""
        return bool(self.pairs.any())

    @derived
    def _offsets(self) -> Tensor:
        angles = self.length.new_tensor(SIDES) * torch.pi / 3
        return pad(ASIDE * self.length * torch.stack([angles.cos(), angles.sin()], dim=1), (0, 2, 1, 0))
