"""The warp for joints alone: none, or a regression of the path on where things lay as an episode began."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from pidm_agents.algorithms.pidm.follower.recordings import Recordings
from pidm_agents.algorithms.pidm.follower.reference import Courses, Reference, Row, Warped
from pidm_agents.algorithms.pidm.follower.tuning import FollowerSettings
from pidm_agents.base.buffers import BufferModule, derived
from pidm_agents.scene.joints import TINY
from pidm_agents.scene.time_warping import STAGES, aligned

COMPONENTS = 8  # of a scene, at most
RIDGES = (1e-4, 1e-3, 1e-2, 0.1, 0.3, 1.0)


class Scene(NamedTuple):
    """An observation, and a few components of its columns beside the joints."""

    observation: Tensor
    began: Tensor  # (N, components) the part that is read at the first step only
    components: Tensor  # (N, components) followed with a lag


class RegressionWarp(BufferModule):
    """Shifts a course linearly by how the scene differs from its own. A row's plan is that, and its stage.

    The scene has no components unless they predict the path of an episode that is left out.
    """

    columns: Tensor  # (joints,) of an observation
    joints: Tensor  # (4, joints): 1 for a target, the period or 0, `Recordings.scale`, and the range
    reader: Tensor  # (observation width, components)
    fixed: Tensor  # (observation width,) the columns that are read at every step, and not only at the first
    slopes: Tensor  # (stages, components, joints)

    def __init__(self, tuning: FollowerSettings) -> None:
        super().__init__(*RegressionWarp.__annotations__)
        self.tuning = tuning

    @derived
    def width(self) -> int:
        """Of its memory."""
        return 2 * self.reader.shape[1]

    def see(self, observation: Tensor, memory: Tensor, fresh: Tensor) -> Scene:
        """The scene, given the last one's `memory` unless an episode is `fresh`."""
        began, followed = memory.split_with_sizes([self.width // 2] * 2, dim=1)
        began = torch.where(fresh, (observation * ~self.fixed) @ self.reader, began)
        now = began + (observation * self.fixed) @ self.reader
        followed = torch.where(fresh, now, torch.lerp(followed, now, self.tuning.joint_gain))
        return Scene(observation, began, followed)

    def distances(self, scene: Scene, reference: Reference) -> Tensor:
        """(N, rows) squared, from each row of the `reference`."""
        poses, *_, plans = reference.table.split_with_sizes(reference.widths, dim=1)
        _, period, scale, _ = self.joints.unbind()
        pose, straight = scene.observation[:, self.columns], scale * (period == 0)
        here = torch.cat([(pose - poses[:1]) * straight, scene.components / 4], dim=1)
        there = torch.cat([(poses - poses[:1]) * straight, plans[:, 1:] / 4], dim=1)
        squares = here.square().sum(dim=1, keepdim=True) + there.square().sum(dim=1) - 2 * here @ there.T
        for joint in period.nonzero().flatten().tolist():
            turn = (pose[:, [joint]] - poses[:, joint]) / period[joint]
            squares = squares + ((turn - turn.round()) * period[joint] * scale[joint]).square()
        return squares.clamp_min(0) + self.tuning.near**2

    def forward(self, scene: Scene, row: Row, *_: Tensor) -> Warped:
        """A joint anywhere between its recorded pose and its target is on time, as the recorded one may have
        sagged, or have been stopped by what it gripped. No idle joint stops all the others."""
        leads, period, scale, ranges = self.joints.unbind()
        deviation = row.deviation(scene.observation, self.columns, period)
        shift, stage = torch.zeros_like(deviation), row.plan[:, :1]
        if self.width:
            before = stage.long().view(-1).clamp_max(STAGES - 2)
            slopes = self.slopes[before].lerp(self.slopes[before + 1], (stage - before[:, None])[:, :, None])
            shift = ((scene.components - row.plan[:, 1:])[:, :, None] * slopes).sum(dim=1)
        ahead, lead = deviation - shift, row.command * leads
        off = torch.minimum((ahead - ahead.clamp(lead.clamp_max(0), lead.clamp_min(0))).abs(), ranges)
        lag = torch.linalg.vector_norm(off * scale, dim=1, keepdim=True) / self.tuning.trailing
        pace, memory = (1.5 - lag / 2).clamp(0, 1).square(), torch.cat(scene[1:], dim=1)
        return Warped(deviation, shift, pace, pace, 0 * pace, 0 * pace - 1, memory)

    def fit(self, recordings: Recordings) -> Courses:
        """Each episode is a course."""
        poses, scale, whole, joints = recordings.poses, recordings.scale, recordings.whole, recordings.joints
        data, rows, every = recordings.dataset, np.concatenate(recordings.episodes), np.arange(len(poses))
        self.keep(
            columns=joints.columns,
            joints=np.array([joints.is_target, joints.period, scale, recordings.ranges]),
        )
        paths, clocks = aligned([poses[episode] for episode in whole], scale)
        strays = self._regress(recordings, paths) + self.tuning.near**2 / 10
        stages, prior, known = np.zeros(len(data)), np.zeros((2, len(data))), np.concatenate(whole)
        stages[known] = np.concatenate(clocks)
        prior[:, known] = np.repeat(
            self.tuning.unusual * np.log(strays / strays.min()), list(map(len, whole))
        )
        scenes = data.observations[data.first] @ self.reader.numpy(force=True)
        ends = (every == data.last) & ~np.isin(every, known)
        for last in np.flatnonzero(ends):  # a piece has the stages of the path that it ends nearest to
            piece = slice(data.first[last], last + 1)
            nearest = known[cdist(poses[[last]] * scale, poses[known] * scale).argmin()]
            stages[piece] = stages[(nearest + np.arange(piece.start - last, 1)).clip(data.first[nearest])]
            scenes[piece] = scenes[nearest]
        prior[0] += self.tuning.late * (stages > 0) + stages / 1e3  # of two equal rows, the earlier
        prior[:, ends] = 1e3
        contacts, lengths = recordings.signals[1].cumsum(axis=0), list(map(len, recordings.episodes))
        sooner, later = np.maximum(every - self.tuning.soon, data.first), data.ahead(every, self.tuning.soon)
        plan, lasts = np.column_stack([stages, scenes])[rows], np.repeat(np.cumsum(lengths) - 1, lengths)
        speeds = abs(recordings.steps).max(axis=0)
        speeds = np.maximum(speeds, np.median(speeds) / 2 + TINY)
        marks = stages[rows], prior[:, rows], ends[rows], (contacts[sooner] == contacts[later])[rows]
        easing = float(np.clip(np.median([*map(len, whole)]), 150, 750)) * self.tuning.easing
        return Courses(rows, lasts, plan, np.ones(plan.shape[1]), *marks, speeds, joints.columns, easing)

    def _regress(self, recordings: Recordings, paths: np.ndarray) -> np.ndarray:
        """Fit to aligned (episodes, stages, joints) `paths`. Returns each episode's residual."""
        seen, used = recordings.dataset.observations.astype(float), recordings.fixed | recordings.others
        scale = used / (seen.std(axis=0) + TINY)
        starts = seen[[rows[0] for rows in recordings.whole]] * scale
        left, sizes, right = np.linalg.svd(starts - starts.mean(axis=0), full_matrices=False)
        count = min(int((sizes > 0.05 * sizes[0] + 1e-9).sum()), COMPONENTS, len(paths) - 2)
        paths = paths - paths.mean(axis=0)
        flat = (paths * recordings.scale).reshape(len(paths), -1)
        best, rest = (0, 1.0), flat
        limit = self.tuning.useful * np.square(flat / max(1 - 1 / len(flat), TINY)).sum()
        for width, ridge in ((w, r) for w in range(1, count + 1) for r in RIDGES):
            kept = left[:, :width] * sizes[:width] ** 2 / (sizes[:width] ** 2 + ridge * sizes[0] ** 2)
            hat = kept @ left[:, :width].T + 1 / len(flat)
            missed = flat - hat @ flat
            if (error := np.square(missed / (1 - np.diag(hat))[:, None]).sum()) < limit:
                best, rest, limit = (width, ridge), missed, error
        (width, ridge), unit = best, sizes[0] / np.sqrt(len(flat)) + TINY
        solved = left[:, :width] * sizes[:width] / (sizes[:width] ** 2 + ridge * sizes[0] ** 2) * unit
        reader, slopes = scale[:, None] * right[:width].T / unit, np.einsum("ec,esj->scj", solved, paths)
        self.keep(reader=reader, fixed=recordings.fixed, slopes=slopes)
        return np.square(rest).sum(axis=1) / paths.shape[1]
