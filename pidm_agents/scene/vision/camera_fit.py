"""Calibrating a camera from the arm's own motion.

Each tracked corner lies on some link or, for a camera that moves, in the world. Given the camera, its place
there follows by triangulation. So only the camera is searched for: its mount, pose, lens and delay.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from pidm_agents.scene.contacts import lengths
from pidm_agents.scene.vision.pinhole import WIDEST, Calibration, rays
from pidm_agents.scene.vision.tracks import Tracks

GIRTH = 0.07  # of an arm's length: the usual distance of a link's surface from its bone
NOISE, DRIFT = 0.004, 0.015  # a track's usual error, in half widths and as a share of its way
FOCAL, FOCAL_SPREAD, BARREL_SPREAD = 1.9, 0.4, 0.03  # a webcam's; the second is of the logarithm
ROLL_SPREAD = 0.1  # radians by which a fixed camera usually leans to one side
ANCHOR = 0.002  # of an arm's length: an anchor's error. It is small, as the tracks' many errors go together
FLAT = 0.002  # of an arm's length: how far a track on the table lies from its plane
APART = 0.65  # of an arm's length: a camera that is nearer to the hands rides on the arm
DELAYS = range(7)  # steps
FEW, SOME, MANY = 30, 70, 400  # tracks, for the three stages
STARTS, ROUNDS = 5, 4  # starts that are refined for each mount, in each of so many rounds at most
TOLERANCES = [12.0, 8, 8, 6, 6, 4, 4, 3, 3, 2]  # of those steps


class Motion(NamedTuple):
    """What the arm did while the frames were taken."""

    frames: np.ndarray  # (delays, frames, links, 4, 4): as they were so many steps earlier
    bones: np.ndarray  # see `Links.bones`
    arms: int
    length: float  # of an arm


class Fit(NamedTuple):
    """A calibration, and how well it does."""

    calibration: Calibration
    cost: float
    explained: float  # the share of the tracks


class Problem:
    """At most `count` of the `tracks`, for a camera on one `mount` whose pictures have a `delay`.

    `table` is the height of a level plane on which the tracks of a camera on the arm are known to lie.
    """

    def __init__(
        self, tracks: Tracks, count: int, motion: Motion, mount: int, delay: int, table: float | None = None
    ) -> None:
        chosen = np.linspace(0, len(tracks.frames) - 1, min(count, len(tracks.frames))).astype(int)
        frames, self.spots, self.alive = (part[chosen, :: 1 if count == MANY else 2] for part in tracks)
        self.mount, self.delay, self.length = mount, delay, motion.length
        poses, girth = motion.frames[delay], GIRTH * motion.length
        links = [0] if mount else list(range(1, poses.shape[1]))
        # (tracks, links, steps, 4, 4) from the mount's frame to each link's
        self.relative = (np.linalg.inv(poses[:, links]) @ poses[:, [mount]])[frames].swapaxes(1, 2)
        if mount:  # it sees mostly the table, which is about where the hand is lowest
            path = poses[:, mount, :3, 3]
            self.centres = np.array([[*path[:, :2].mean(axis=0), path[:, 2].min() - girth / 2]])
            spreads = np.diag([motion.length, motion.length, girth])[None] ** 2
        else:
            self.centres, halves = motion.bones[links].mean(axis=1), np.diff(motion.bones[links], axis=1) / 2
            spreads = girth**2 * np.eye(3) + halves.swapaxes(1, 2) @ halves
        self.whiten = np.linalg.inv(np.linalg.cholesky(spreads))
        if table is not None:
            self.centres[0, 2], self.whiten[0, 2, 2] = table, 1 / (FLAT * self.length)

    def residuals(self, pose: np.ndarray, lens: np.ndarray, links: np.ndarray | None = None) -> np.ndarray:
        """(tracks, links, errors) in units of their usual size; or on the one of `links` for each track."""
        return self.triangulate(pose, lens, links)[1]

    def triangulate(
        self, pose: np.ndarray, lens: np.ndarray, links: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each track's (tracks, links, 3) point in a link's frame, and its `residuals`."""
        relative, centres, whiten = self.relative, self.centres, self.whiten
        if links is not None:
            relative = relative[np.arange(len(links)), links][:, None]
            centres, whiten = centres[links][:, None], whiten[links][:, None]
        origins = relative[..., :3, :] @ pose[:, 3] - centres[..., None, :]
        ways = np.einsum("tlsij,tsj->tlsi", relative[..., :3, :3], rays(self.spots, lens) @ pose[:3, :3].T)
        alive, share = self.alive[:, None, :, None], self.alive.sum(axis=1)[:, None, None] ** -0.5
        noise = NOISE + DRIFT * lengths(self.spots[:, -1] - self.spots[:, 0])[:, None, None]
        # The point that is nearest to all of a track's rays, and to its link.
        weight = (share * lens[0] / noise / lengths(origins[:, :, :1])) ** 2
        kept, along = ways * alive, (ways * origins).sum(axis=3, keepdims=True)
        across = np.eye(3) / share[..., None] ** 2 - kept.swapaxes(2, 3) @ kept
        pull = (origins * alive - kept * along).sum(axis=2) * weight
        points = np.linalg.solve(
            across * weight[..., None] + whiten.swapaxes(-1, -2) @ whiten, pull[..., None]
        )
        seen = (
            np.einsum("tlsij,tlsi->tlsj", relative[..., :3, :3], points.swapaxes(2, 3) - origins)
            @ pose[:3, :3]
        )
        spots = lens[0] * seen[..., :2] / np.maximum(seen[..., 2:], 1e-3 * self.length)
        spots /= 1 + lens[1] * np.minimum(np.square(spots).sum(axis=3, keepdims=True), WIDEST)
        misses = (spots - self.spots[:, None]) * alive * (share / noise)[..., None]
        errors = misses.reshape(*misses.shape[:2], -1), (whiten @ points)[..., 0] / 3
        return points[..., 0] + centres, np.concatenate(errors, axis=2)

    def judge(self, pose: np.ndarray, lens: np.ndarray, tolerance: float) -> tuple[Fit, np.ndarray]:
        """The fit, and each track's best link. Errors far above the `tolerance` count little."""
        squares = np.square(self.residuals(pose, lens)).sum(axis=2)
        best = squares.min(axis=1)
        cost, explained = np.mean(best / (best + tolerance**2)), np.mean(best < 4)
        return Fit(Calibration(self.mount, pose, lens, self.delay), cost, explained), squares.argmin(axis=1)

    def refine(self, start: Calibration, tolerances: list[float], anchors: np.ndarray | None = None) -> Fit:
        """Levenberg-Marquardt on Geman and McClure's loss, with a step for each of the `tolerances`.

        Each of the (count, 5) `anchors` is a point in the mount's frame, and the spot at which it was seen.
        """
        pose, lens, damping = start.pose, start.lens, 0.01
        anchors = np.empty((0, 5)) if anchors is None else anchors
        for tolerance in tolerances:
            errors = partial(
                self._errors, pose, lens, self.judge(pose, lens, tolerance)[1], anchors, tolerance
            )
            now = errors(np.zeros(8))
            weights = 1 / (1 + np.square(now[0]).sum(axis=1, keepdims=True) / tolerance**2)
            tried = now, *map(errors, 1e-5 * np.eye(8))
            flat = np.array([np.r_[(tracks * weights).ravel(), others] for tracks, others in tried])
            jacobian = (flat[1:] - flat[0]) / 1e-5
            hessian, gradient = jacobian @ jacobian.T, jacobian @ flat[0]
            for _ in range(6):
                change = -np.linalg.solve(hessian + damping * hessian.diagonal().mean() * np.eye(8), gradient)
                if abs(change).max() < 1 and _loss(*errors(change), tolerance) < _loss(*now, tolerance):
                    (pose, lens), damping = changed(pose, lens, change, self.length), damping / 5
                    break
                damping *= 8
        return self.judge(pose, lens, tolerances[-1])[0]

    def _errors(
        self,
        pose: np.ndarray,
        lens: np.ndarray,
        links: np.ndarray,
        anchors: np.ndarray,
        tolerance: float,
        change: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """After a `change`: each track's `residuals`; and those of the anchors and of an unusual lens.

        While the `tolerance` is wide, the lens is held, or it would make up for a wrong pose.
        """
        pose, lens = changed(pose, lens, change, self.length)
        seen = (anchors[:, :3] - pose[:3, 3]) @ pose[:3, :3]
        misses = (seen - rays(anchors[:, 3:], lens) * lengths(seen)[:, None]) / (
            ANCHOR * self.length * len(seen)
        )
        roll = pose[2, 0] * pose[2, 1] * (not self.mount)  # a hand that goes straight leaves this open
        unusual = (
            np.log(lens[0] / FOCAL) / FOCAL_SPREAD / 3,
            lens[1] / BARREL_SPREAD / 3,
            roll / ROLL_SPREAD / 3,
        )
        return self.residuals(pose, lens, links)[:, 0], np.r_[
            misses.ravel(), tolerance**2 * np.array(unusual)
        ]


def changed(pose: np.ndarray, lens: np.ndarray, change: np.ndarray, length: float) -> tuple[np.ndarray, ...]:
    """A camera after a `change`: a turn, a shift in arm's lengths, and one each of the lens's first two."""
    step = np.eye(4)
    step[:3, :3], step[:3, 3] = Rotation.from_rotvec(change[:3]).as_matrix(), change[3:6] * length
    return pose @ step, np.array([lens[0] * np.exp(change[6]), lens[1] + change[7], *lens[2:]])


def _loss(tracks: np.ndarray, others: np.ndarray, tolerance: float) -> float:
    return float((1 / (1 / np.square(tracks).sum(axis=1) + tolerance**-2)).sum() + others @ others)


def tracked_points(tracks: Tracks, motion: Motion, found: Calibration) -> tuple[np.ndarray, np.ndarray]:
    """For the tracks that the `found` calibration explains: their links, and their points in those."""
    problem = Problem(tracks, MANY, motion, found.mount, found.delay)
    links = problem.judge(found.pose, found.lens, 1)[1]
    points, errors = (part[:, 0] for part in problem.triangulate(found.pose, found.lens, links))
    return (links + (not found.mount))[lengths(errors) < 1], points[lengths(errors) < 1]


def refitted(
    tracks: Tracks,
    motion: Motion,
    found: Calibration,
    anchors: np.ndarray | None = None,
    table: float | None = None,
) -> Fit:
    """The `found` calibration refined again, with any `anchors` and `table` as `Problem` takes them."""
    return Problem(tracks, MANY, motion, found.mount, found.delay, table).refine(found, [1.5] * 9, anchors)


def fit_camera(tracks: Tracks, motion: Motion, is_fixed: bool) -> Fit:
    """The best of many starts, until one is good. Unless it `is_fixed`, it may ride on a wrist."""
    count, searches, found = motion.frames.shape[2], [], list[Fit]()
    for mount in [0, *range(count - 1, max(count - 2 * motion.arms, 1) - 1, -1)][: 1 if is_fixed else None]:
        coarse, finer = (Problem(tracks, it * (3 if mount else 1), motion, mount, 2) for it in (FEW, SOME))
        starts = [coarse.judge(pose, np.array([FOCAL, 0, 0, 0]), 10)[0] for pose in _starts(coarse, motion)]
        searches.append((finer, sorted(starts, key=_cost)))
    for first in range(0, ROUNDS * STARTS, STARTS):
        fits = []
        for finer, starts in searches:
            refined = [finer.refine(it.calibration, TOLERANCES) for it in starts[first : first + STARTS]]
            for fit in sorted((it for it in refined if _is_plausible(it.calibration, motion)), key=_cost)[:1]:
                problems = (Problem(tracks, MANY, motion, finer.mount, delay) for delay in DELAYS)
                fits.append(min((it.judge(*fit.calibration[1:3], 1.5)[0] for it in problems), key=_cost))
        if fits and _is_plausible(
            (fit := _polished(tracks, motion, min(fits, key=_cost))).calibration, motion
        ):
            found.append(fit)
        if any(it.explained > (0.45 if it.calibration.mount else 0.7) for it in found):
            break
    return min(found, key=_cost, default=starts[0]._replace(explained=0))


def _polished(tracks: Tracks, motion: Motion, fit: Fit) -> Fit:
    """With the delay that then suits best."""
    delays = [it for it in DELAYS if abs(it - fit.calibration.delay) <= 2]
    problems = (Problem(tracks, 2 * SOME, motion, fit.calibration.mount, delay) for delay in delays)
    found = min((it.refine(fit.calibration, [2] * 3) for it in problems), key=_cost).calibration
    return Problem(tracks, MANY, motion, found.mount, found.delay).refine(found, [2] * 3 + [1.5] * 7)


def _cost(fit: Fit) -> float:
    return fit.cost


def _is_plausible(found: Calibration, motion: Motion) -> bool:
    """Whether it has a webcam's lens, and is near to a link that it rides on, or else far from the hands."""
    hands = motion.frames[0, :, -motion.arms :, :3, 3] * (not found.mount)
    is_far = lengths(hands - found.pose[:3, 3]).mean() > APART * motion.length
    return bool(FOCAL / 3 < found.lens[0] < 3 * FOCAL and is_far != bool(found.mount))


def _starts(problem: Problem, motion: Motion) -> Iterator[np.ndarray]:
    """Poses all around what the camera may look at: the middle of the arm's motion, or else the fingers."""
    poses, spots, lens = motion.frames[0], problem.spots[problem.alive], np.array([FOCAL, 0, 0, 0])
    if problem.mount:
        target = np.linalg.solve(
            poses[0, problem.mount], poses[0, -1 - (len(poses[0]) - 1 - problem.mount) % motion.arms]
        )[:3, 3]
        ahead, distance, heights = np.array([0.0, 0, 1]), 0.22 * motion.length, [-0.95, -0.6, 0, 0.6, 0.95]
    else:
        middles = np.c_[motion.bones.mean(axis=1), np.ones(len(motion.bones))]
        paths = (poses @ middles[..., None])[:, 1:, :3, 0]
        weights = np.broadcast_to(lengths(paths.std(axis=0)) + 1e-12, paths.shape[:2]).ravel()
        target = np.average(paths.reshape(-1, 3), axis=0, weights=weights)
        size = (
            np.average(np.square(paths - target).sum(axis=2).ravel(), weights=weights)
            + (2 * GIRTH * motion.length) ** 2
        )
        ahead, heights = rays(spots.mean(axis=0), lens), [0.05, 0.5, 0.8, 0.98]
        distance = FOCAL * (size * 2 / 3 / spots.var(axis=0).sum()) ** 0.5
    aside = Rotation.align_vectors([[0, 0, 1]], [ahead])[0].as_matrix()
    for height, around, roll in product(heights, np.arange(8) * np.pi / 4, np.arange(8) * np.pi / 4):
        back = np.r_[(1 - height**2) ** 0.5 * np.array([np.cos(around), np.sin(around)]), height]
        right, pose = np.array([-np.sin(around), np.cos(around), 0]), np.eye(4)
        axes = np.column_stack([right, np.cross(right, back), -back])
        pose[:3, :3] = axes @ Rotation.from_rotvec([0, 0, roll]).as_matrix() @ aside
        pose[:3, 3] = target + distance * back
        yield pose
