"""The predictor: a place in one demonstration, its *course*, and how to find a better one."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from pidm_agents.algorithms.pidm.servo.recordings import Recordings
from pidm_agents.algorithms.pidm.servo.scene import STAGES, Scene, aligned
from pidm_agents.preprocess.buffers import BufferModule, derived

NEAR = 0.1  # of the joints' range: closer than this, one row is as good as another
# A row costs the log of its squared distance, and these:
LATE = 1.5  # for beginning anywhere but at an episode's start
AWAY = 3.0  # for lying the whole task away from the present stage
UNUSUAL = 0.25  # times the log of how far its episode strays from the others
CUE = 10.0  # for each cue that differs


class Row(NamedTuple):
    """The course at a place, which may lie between two rows. Each is (N, something)."""

    pose: Tensor
    lead: Tensor  # of each target over its joint
    action: Tensor
    scene: Tensor  # as the course's episode had it
    stage: Tensor


class CoursePredictor(BufferModule):
    """Remembers the demonstrations, row after row."""

    table: Tensor  # (rows, width): the parts of `Row`
    sizes: Tensor  # their widths
    smooth: Tensor  # (width,) 0 where a value between two rows would mean nothing
    scale: Tensor  # (joints,) see `Recordings.scale`
    period: Tensor
    cue_columns: Tensor
    cues: Tensor  # (2, rows, cues): their values, and whether each must match
    last: Tensor  # (rows,) of each row's episode
    ends: Tensor  # (rows,) whether a piece of the task ends here, so that another course must go on
    prior: Tensor  # (2, rows): the cost of each at an episode's start, and later

    def __init__(self) -> None:
        names = (
            "table",
            "sizes",
            "smooth",
            "scale",
            "period",
            "cue_columns",
            "cues",
            "last",
            "ends",
            "prior",
        )
        super().__init__(*names)
        self.scene = Scene()

    def fit(self, recordings: Recordings) -> None:
        """Take in the demonstrations."""
        poses, scale, whole = recordings.poses, recordings.scale, recordings.whole
        data, rows = recordings.dataset, np.concatenate(recordings.episodes)
        paths, clocks = aligned([poses[episode] for episode in whole], scale)
        strays = self.scene.fit(recordings, paths) + NEAR**2 / 10
        stages, prior, known = np.zeros(len(data)), np.zeros((2, len(data))), np.concatenate(whole)
        stages[known] = np.concatenate(clocks)
        prior[:, known] = np.repeat(UNUSUAL * np.log(strays / strays.min()), list(map(len, whole)))
        scenes = data.observations[data.first] @ self.scene.reader.numpy(force=True)
        ends = (np.arange(len(data)) == data.last) & ~np.isin(np.arange(len(data)), known)
        for last in np.flatnonzero(ends):  # a piece has the stages of the path that it ends nearest to
            piece = slice(data.first[last], last + 1)
            nearest = known[cdist(poses[[last]] * scale, poses[known] * scale).argmin()]
            stages[piece] = stages[(nearest + np.arange(piece.start - last, 1)).clip(data.first[nearest])]
            scenes[piece] = scenes[nearest]
        prior[0] += LATE * (stages > 0)
        prior[:, ends] = 1e3
        parts = [poses, recordings.leads, recordings.played, scenes, stages[:, None]]
        sizes, lengths = [part.shape[1] for part in parts], list(map(len, recordings.episodes))
        self.keep(table=np.hstack(parts)[rows], sizes=np.array(sizes), scale=scale, prior=prior[:, rows])
        self.keep(
            smooth=np.r_[np.ones(2 * len(scale)), recordings.smooth, np.ones(sizes[3] + 1)], ends=ends[rows]
        )
        cues = np.array([data.observations[:, recordings.cues], recordings.required_flags()])
        self.keep(cue_columns=np.flatnonzero(recordings.cues), cues=cues[:, rows])
        self.keep(last=np.repeat(np.cumsum(lengths) - 1, lengths), period=recordings.joints.period)

    @derived
    def widths(self) -> list[int]:
        """`sizes`."""
        return self.sizes.tolist()

    @derived
    def wraps(self) -> list[int]:
        """The joints that have a period."""
        return self.period.nonzero().flatten().tolist()

    def row(self, place: Tensor) -> Row:
        """The course at the (N,) `place`."""
        rows = place.long()
        here, there = self.table[rows], self.table[torch.minimum(rows + 1, self.last[rows])]
        share = (place - rows).float()[:, None] * self.smooth
        return Row(*torch.addcmul(here, share, there - here).split_with_sizes(self.widths, dim=1))

    def shortest(self, differences: Tensor) -> Tensor:
        """(N, joints) `differences`, the short way round."""
        if not self.wraps:
            return differences
        return differences - self.period * (differences / self.period.clamp_min(1e-9)).round()

    def flag_mismatches(self, observation: Tensor, rows: Tensor) -> Tensor:
        """(N,) how many cues differ from those of `rows`."""
        return ((observation[:, self.cue_columns] != self.cues[0, rows]) * self.cues[1, rows]).sum(dim=1)

    def search(
        self, observation: Tensor, pose: Tensor, scene: Tensor, stage: Tensor, fresh: Tensor
    ) -> Tensor:
        """The (N,) rows that best match, near to the (N, 1) `stage`. `fresh` marks an episode's start."""
        own = Row(*self.table.split_with_sizes(self.widths, dim=1))
        straight, centre = self.scale * (self.period == 0), own.pose[:1]
        here = torch.cat([(pose - centre) * straight, scene / 4], dim=1)
        there = torch.cat([(own.pose - centre) * straight, own.scene / 4], dim=1)
        squares = here.square().sum(dim=1, keepdim=True) + there.square().sum(dim=1) - 2 * here @ there.T
        for joint in self.wraps:
            turn = (pose[:, [joint]] - own.pose[:, joint]) / self.period[joint]
            squares = squares + ((turn - turn.round()) * self.period[joint] * self.scale[joint]).square()
        costs = (squares.clamp_min(0) + NEAR**2).log() + AWAY / STAGES * (stage - own.stage.T).abs()
        costs = costs + torch.where(fresh[:, None], self.prior[0], self.prior[1])
        for i, column in enumerate(self.cue_columns.tolist()):
            costs = costs + CUE * (observation[:, [column]] != self.cues[0, :, i]).float()
        return costs.argmin(dim=1)
