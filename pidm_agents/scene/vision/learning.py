"""From filmed demonstrations to a `Tracker`, and to the paths that the things took in them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from pidm_agents.data.dataset import spread_out
from pidm_agents.scene.contacts import lengths
from pidm_agents.scene.vision.camera_fit import fit_camera, refitted, tracked_points
from pidm_agents.scene.vision.detection import Detector
from pidm_agents.scene.vision.grasps import Grasp, arrived, grasps
from pidm_agents.scene.vision.story import Carrying, find_things, grasped, paths
from pidm_agents.scene.vision.touches import APART, Fixture, Touches
from pidm_agents.scene.vision.tracking import FOUND, Measurement, Tracker
from pidm_agents.scene.vision.tracks import stands_still, track_corners
from pidm_agents.scene.vision.video import Arm, Video

MAX_THINGS = 6
TRACKS, EXPLAINED = 25, 0.25  # a calibration must explain this many tracks, and this share of them
CENTRED = 0.035  # of an arm's length: a hand that comes this near to a thing's middle is taken to be at it
ANCHORED = 0.06  # the same, before the camera is calibrated with that
HAND, TIPS = 0.25, 0.02  # a usual hand's length, and how far its fingers reach past what they hold
SQUARE = 0.35  # radians: the same for fingers and a thing's sides
WORKING, LAG = 0.02, 5  # of its range: a step of a gripper's action; and steps until that shows
IN_VIEW = 0.75  # of a fixed camera's distance: the usual length of the arm that it films
VIEWS = 16  # frames in which a thing's start is measured
OR_PIXELS = "To learn from the pictures as they are, pass encoder='pixels'"


def calibrated(videos: Mapping[str, Video], grippers: np.ndarray) -> dict[str, Video]:
    """Those that have a calibration, or whose motion gives one. If none does, it says what to change.

    `grippers` is the (steps, arms) actions of the fingers, which are no links, and move what they grip.
    """
    found, causes = {}, []
    levels = grippers / (np.ptp(grippers, axis=0) + 1e-30)
    worked = np.r_[0, (abs(np.diff(levels, axis=0)) > WORKING).any(axis=1).cumsum()]
    for name, video in videos.items():
        if video.calibration is None:
            steps = video.arm.keyframes
            busy = worked[steps] > worked[np.maximum(np.r_[0, steps[:-1]] - LAG, 0)]
            tracks = track_corners(greys := video.greys(), busy & (busy.mean() < 0.7))
            if len(tracks.frames) < TRACKS:
                causes.append(f"next to nothing moves in {name}")
                continue
            fit = fit_camera(tracks, video.arm.motion(), stands_still(greys))
            if fit.explained < max(EXPLAINED, TRACKS / len(tracks.frames)):
                causes.append(f"only {fit.explained:.0%} of what moves in {name} goes with the arm")
                continue
            video = replace(video, calibration=fit.calibration, tracks=tracks)
        found[name] = video
    if not found:
        raise ValueError(
            f"no camera's place can be found: {'; '.join(causes)}. Record again with a camera that stands "
            "still and sees the arm, or that rides on its hand. Move the arm by a third of its length or "
            "more, keep people out of view, and check that pictures and joints are of the same moments. "
            + OR_PIXELS
        )
    return found


def with_likely_length(videos: Mapping[str, Video]) -> dict[str, Video]:
    """For an arm without a model, whose hand may hardly move: its length by the cameras' distance."""
    arm, calibrations = next(iter(videos.values())).arm, [video.calibration for video in videos.values()]
    gaps = [lengths(it.pose[:3, 3] - arm.hands).mean() for it in calibrations if it and not it.mount]
    length = float(np.clip(IN_VIEW * np.mean(gaps or [0]), arm.length, 2.5 * arm.length))
    longer = arm.but(length=length, bones=arm.bones * length / arm.length)
    return {name: replace(video, arm=longer) for name, video in videos.items()}


def fingertips(videos: Sequence[Video], axes: np.ndarray) -> np.ndarray:
    """(hands, 3): how far each hand's grip is from its frame, along the (hands, 3) `axes` of its last joint.

    It is about as far out as the furthest corner that went with a hand. A camera on the hand sees none such,
    but it sees the table, which the fingers all but reach.
    """
    arm = videos[0].arm
    wrists, downs = arm.bones[-arm.count :, 0], arm.frames[:, -arm.count :, 2, :3]
    seen, guessed = list[float](), list[float]()
    axes = axes * -np.sign(np.einsum("nhi,hi->h", downs, axes))[:, None]  # fingers point down more than up
    for video in videos:
        if video.tracks is None or video.calibration is None:
            continue
        links, points = tracked_points(video.tracks, arm.motion(), video.calibration)
        for hand, (wrist, axis) in enumerate(zip(wrists, axes, strict=True)):
            own = points[links == len(arm.bones) - arm.count + hand]
            if video.calibration.mount:
                heights = arm.hands[:, hand, 2] + downs[:, hand] @ wrist - np.median(points[:, 2])
                guessed.append((heights / np.maximum(-downs[:, hand] @ axis, 0.3)).min())
            elif len(own) >= TRACKS / 2:
                seen.append(np.quantile((own - wrist) @ axis, 0.95))
    return wrists + axes * (np.median(seen or guessed or [HAND * arm.length]) - TIPS * arm.length)


class Lesson:
    """What the first episode's `videos` show. `grippers` is its (steps, arms) actions of the fingers.

    The `things` that are gripped, and their goals, go by their colours. After them come the `fixtures`.
    """

    def __init__(self, videos: Sequence[Video], grippers: np.ndarray) -> None:
        self.videos, self.arm, self._unanchored = videos, videos[0].arm, videos
        options = {sign: _grasps(sign * grippers, self.arm) for sign in (1, -1)}
        self.things, self.carries = find_things(videos, list(options.values()))
        if self.things:
            self.closing = -1 if self.carries[0].grasp in options[-1] else 1
            anchored = [self._anchored(video, own) for own, video in enumerate(videos)]
            if (again := find_things(anchored, [options[self.closing]]))[0]:
                self.videos, (self.things, self.carries) = anchored, again
        self.grips = [*options[1], *options[-1]]
        self._find_fixtures()

    def _find_fixtures(self) -> None:
        self.fixtures = self._fixtures()
        if not (count := len(self.things) + len(self.fixtures)):
            raise ValueError(
                "no object can be found in the pictures. Record again so that a camera looks down on each "
                "before the hand comes to it. It should be 8 pixels wide or more, and of another colour than "
                f"the table. One that is not gripped needs a camera that stands still. {OR_PIXELS}"
            )
        if count > MAX_THINGS:
            raise ValueError(f"the task has {count} objects and goals, and the limit is {MAX_THINGS}")

    def _fixtures(self) -> list[Fixture]:
        """What is touched, if nothing is gripped; and the goal of what is still in the hand at the end."""
        if self.carries and (self.arm.count > 1 or self.carries[-1].grasp.stop < len(self.arm.frames) - 1):
            return []
        touches, found = Touches(self.videos), list[Fixture | None]()
        if not self.carries and (contact := touches.contact(self.grips)):
            if contact.stop >= len(self.arm.frames) - 1 and any(
                self._carries_unseen(it, contact) for it in self.grips
            ):
                return []
            found.append(touches.thing(contact))
            self.carries += [Carrying(contact, 0)] * bool(found[0] and contact.stop > contact.start)
        found += [touches.goal(carry.grasp) for carry in self.carries[-1:]]
        return [fixture for fixture in found if fixture]

    def _carries_unseen(self, grasp: Grasp, contact: Grasp) -> bool:
        """Whether fingers close far from where they began, and open far from there, before a `contact`."""
        if grasp.stop > min(contact.start, len(self.arm.frames) - 1):
            return False
        ways = lengths(np.diff(self.arm.hands[[0, grasp.start, grasp.stop], grasp.hand], axis=0))
        return bool(ways.min() > APART * self.arm.length)

    def _anchored(self, video: Video, own: int) -> Video:
        """With a calibration that also knows that each object was where the hand closed on it."""
        assert video.calibration is not None
        anchors, objects = [], [self.things[number] for number in {carry.thing for carry in self.carries}]
        for thing in objects:
            if (cutout := thing.cutouts.get(own)) is None:
                continue
            seen = np.r_[thing.shape.places[list(thing.cutouts).index(own)], thing.shape.level]
            if lengths(seen[:2] - thing.place[:2]) < max(ANCHORED * self.arm.length, thing.shape.radius):
                spot = cutout.view.project(torch.tensor(seen[None, :, None]).float()).ravel().numpy()
                mount = self.arm.frames[cutout.step, video.calibration.mount]
                anchors.append(np.r_[np.linalg.solve(mount, [*thing.place[:2], seen[2], 1])[:3], spot])
        if video.tracks is None or not anchors:
            return video
        table = min(it.shape.level - it.shape.height / 2 for it in objects) if video.sees_table else None
        fit = refitted(video.tracks, self.arm.motion(), video.calibration, np.array(anchors), table)
        return replace(video, calibration=fit.calibration)

    def teach(self, tracker: Tracker, numbers: Sequence[int]) -> None:
        """Fit the `tracker`, whose cameras with these `numbers` took the videos."""
        tracker.keep(length=np.array([self.arm.length]), start=np.zeros((0, 4)))
        for own, (number, video) in enumerate(zip(numbers, self.videos, strict=True)):
            tracker.cameras[number].fit(video, self.things, own, [it.place for it in self.fixtures])
        if self.things and not self._teach_colours(tracker, numbers) and len(self.carries) == 1:
            self.things, self.carries, tracker.detector = [], [], Detector()  # it has no simple shape
            self.videos = self._unanchored
            self._find_fixtures()
            return self.teach(tracker, numbers)
        if self.fixtures:
            homes = np.array([fixture.place for fixture in self.fixtures])
            patterns = [{numbers[own]: it for own, it in each.patterns.items()} for each in self.fixtures]
            tracker.patterns.fit(homes, patterns, len(tracker.cameras), self.arm.length)
            tracker.keep(start=np.vstack([tracker.start.cpu(), np.pad(homes, [(0, 0), (0, 1)])]))
        return None

    def _teach_colours(self, tracker: Tracker, numbers: Sequence[int]) -> bool:
        """Returns whether it then finds the first thing in the demonstration itself."""
        things, length = self.things, self.arm.length
        tracker.detector.fit([thing.shape for thing in things], length)
        colours = np.hstack(
            [tracker.cameras[number].table.numpy(force=True) > 0 for number in numbers]
        ).astype(float)
        shared = colours @ colours.T
        alike = (shared > 0.4 * np.maximum.outer(shared.diagonal(), shared.diagonal())) & ~np.eye(
            len(things), dtype=bool
        )
        guesses = np.array(
            [[*thing.shape.places.mean(axis=0), thing.shape.level, thing.shape.heading] for thing in things]
        )
        tracker.keep(start=guesses, alike=alike.astype(float))
        tracker.keep(depth_scale=np.zeros((len(tracker.cameras), len(things))))

        # Each camera errs in its own way, and its errors cancel between the demonstration and a new scene.
        measured = [self._measure(tracker, number, own) for own, number in enumerate(numbers)]
        poses, weights, turns = (np.array(parts) for parts in zip(*measured, strict=True))
        starts = (poses * weights).sum(axis=0) / weights.sum(axis=0)
        for number, (thing, start) in enumerate(zip(things, starts, strict=True)):
            start[:2] = _centred(start[:2], thing.place[:2], length)
            start[3] = next(
                (self.arm.heading(c.grasp.start, c.grasp.hand) for c in self.carries if c.thing == number), 0
            )
        for number, bias, turn in zip(numbers, starts - poses, turns, strict=True):
            tracker.cameras[number].keep(bias=np.c_[np.einsum("ti,tij->tj", bias[:, :3], turn), bias[:, 3]])
        tracker.keep(start=starts)
        for number, video in zip(numbers, self.videos, strict=True):
            if video.rides:
                tracker.cameras[number].keep(seats=self._seats(tracker, number, video))
        return bool(weights[:, 0].max() > 1e-20)

    def paths(
        self, tracker: Tracker, videos: Mapping[int, Video], grippers: np.ndarray, name: str
    ) -> np.ndarray:
        """(steps, things, 4) in the episode of this `name`, whose `videos` are by their cameras' numbers."""
        arm, starts = next(iter(videos.values())).arm, tracker.start.double().numpy(force=True).copy()
        if arm is self.arm:
            return paths(arm, self.carries, starts)
        if self.things:
            own = _grasps(self.closing * grippers, arm)
        else:
            contact = Touches([*videos.values()]).contact([*_grasps(grippers, arm), *_grasps(-grippers, arm)])
            own = [contact] if self.carries and contact else []
        steps = spread_out(
            np.union1d(arm.keyframes[arm.keyframes < min([len(grippers), *(g.start for g in own)])], 0), VIEWS
        )
        poses, weights = _sightings(tracker, videos, steps)
        if not weights.any(axis=0).all():
            raise ValueError(
                f"{name} does not show object {weights.any(axis=0).argmin() + 1} of the first episode before "
                "the hand comes to it; leave it out, or record it again with the same objects and cameras"
            )
        starts, carries = poses[weights.argmax(axis=0), range(len(starts))].astype(float), list[Carrying]()
        if not self.things:
            return paths(arm, [Carrying(grasp, 0) for grasp in own], starts)
        radii = np.array(
            [
                thing.radius * (number in [c.thing for c in self.carries]) or -np.inf
                for number, thing in enumerate(self.things)
            ]
            + [-np.inf] * len(self.fixtures)
        )
        for grasp in own:
            if (thing := grasped(arm, carries, grasp, starts, radii)) is None:
                continue
            if thing not in [carry.thing for carry in carries]:
                start, askew = (
                    starts[thing],
                    (starts[thing, 3] - arm.heading(grasp.start, grasp.hand) + np.pi / 4) % (np.pi / 2)
                    - np.pi / 4,
                )
                start[:2] = _centred(start[:2], arm.hands[grasp.start, grasp.hand, :2], arm.length)
                start[3] -= askew * (abs(askew) < SQUARE)
            carries.append(Carrying(grasp, thing))
        return paths(arm, carries, starts)

    @torch.no_grad()
    def _seats(self, tracker: Tracker, number: int, video: Video) -> np.ndarray:
        """`Camera.seats`, from the middle of each thing's first carry by the hand that has the camera."""
        camera, seats = tracker.cameras[number], np.zeros((len(self.things), 2, 3))
        places = torch.tensor(paths(self.arm, self.carries, tracker.start.double().numpy())).float()[..., :3]
        for (start, stop, hand), thing in self.carries[::-1]:
            if (len(self.arm.bones) - 1 - camera.mount) % self.arm.count != self.arm.count - 1 - hand:
                continue
            steps = np.linspace(start, min(stop, len(places) - 1), 12).astype(int)[3:-2]
            view, guess = video.view(steps), places[steps]
            for _ in range(2):
                found = tracker.detector(view, camera.evidence, guess, guess[..., 2:])
                guess = found.place[:, :, 0]
            both = torch.stack([places[steps, thing], guess[:, thing]], dim=1)
            own = (both - view.pose[:, None, :3, 3]) @ view.pose[:, :3, :3]
            seats[thing] = own.median(dim=0).values * (found.match[:, thing, 0].median() > FOUND)
        return seats

    def _measure(self, tracker: Tracker, number: int, own: int) -> tuple[np.ndarray, ...]:
        """The (things, 4) poses that one camera sees before a hand arrives, and their weights.

        And the (things, 3, 3) rotations of the camera when it saw each best.
        """
        video, poses = self.videos[own], tracker.start.numpy(force=True).copy()
        for pose, thing in zip(poses, self.things, strict=True):
            pose[:2] = dict(zip(thing.cutouts, thing.shape.places, strict=True)).get(own, pose[:2])
        best = [thing.cutouts[own].step for thing in self.things if own in thing.cutouts]
        looked = self.things if video.rides else [max(self.things, key=lambda it: it.met)]
        steps = np.concatenate([video.showing(it.place, it.met, VIEWS) for it in looked])
        steps = np.union1d(steps, best).astype(int)
        early = (steps[:, None] < [thing.met for thing in self.things])[..., None]
        for _ in range(2):
            found = _look(tracker, number, video, steps, poses)
            weights = (found.weight * (1 - found.moved)).numpy(force=True).astype(float) ** 2 * early
            poses += ((found.pose.numpy(force=True) - poses) * weights).sum(axis=0) / (
                weights.sum(axis=0) + 1e-30
            )
        if (view := video.view(np.array(best or [0]), True)).pictures.shape[1] > 3:
            depths = tracker.depths(view, torch.tensor(poses[:, :3]).expand(len(view.pose), -1, -1))[..., 0]
            seen = [own in thing.cutouts for thing in self.things]
            tracker.depth_scale[number, seen] = depths[range(sum(seen)), seen]
        turns = video.view(steps[weights[..., 0].argmax(axis=0)]).pose[:, :3, :3].numpy()
        return poses, weights.max(axis=0) ** 0.5 + 1e-30, turns


@torch.no_grad()
def _sightings(tracker: Tracker, videos: Mapping[int, Video], steps: np.ndarray) -> tuple[np.ndarray, ...]:
    """The (views, things, 4) poses that the `videos` show anywhere at the `steps`, and their weights."""
    count, found = tracker.coloured, []
    for number, video in videos.items() if count else ():
        found.append(torch.cat(_look(tracker, number, video, steps, None)[:2], dim=2))
    found = [torch.cat(found)] if found else []
    if count < len(tracker.start):
        views = [videos[it].view(steps) if it in videos else None for it in range(len(tracker.cameras))]
        blank = torch.zeros(len(steps), len(tracker.start) - count, 1)
        place, match = tracker.patterns(views, torch.ones(len(steps), len(views)), blank, blank)
        found.append(torch.cat([place, blank, match], dim=2).repeat(len(videos) if count else 1, 1, 1))
    both = torch.cat(found, dim=1).numpy(force=True)
    return both[..., :4], both[..., 4]


@torch.no_grad()
def _look(
    tracker: Tracker, number: int, video: Video, steps: np.ndarray, poses: np.ndarray | None
) -> Measurement:
    """What a camera sees at each of the `steps`: near the things' (things, 4) `poses`, or anywhere."""
    belief = tracker.read(torch.zeros(len(steps), tracker.width)).of(slice(tracker.coloured))
    known = {
        "pose": belief.pose + (tracker.start[: tracker.coloured] if poses is None else torch.tensor(poses))
    }
    known |= {
        "weight": belief.weight + (poses is not None),
        "decoys": belief.decoys.chunk(len(tracker.cameras), 2)[0],
    }
    return tracker.measure(number, video.view(steps), belief._replace(**known), belief.weight > 0)


def _grasps(closing: np.ndarray, arm: Arm) -> list[Grasp]:
    found = (grasp for hand, own in enumerate(closing.T) for grasp in grasps(own, hand))
    return sorted(arrived(grasp, arm.hands[:, grasp.hand] / arm.length) for grasp in found)


def _centred(place: np.ndarray, hand: np.ndarray, length: float) -> np.ndarray:
    return hand if lengths(place - hand) < CENTRED * length else place
