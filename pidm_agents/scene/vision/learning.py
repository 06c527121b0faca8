"""From filmed demonstrations to a `Tracker`, and to the paths that the things took in them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from pidm_agents.data.dataset import spread_out
from pidm_agents.scene.contacts import lengths
from pidm_agents.scene.vision.camera_fit import refitted
from pidm_agents.scene.vision.detection import Detector
from pidm_agents.scene.vision.grasps import Grasp, arrived, grasps
from pidm_agents.scene.vision.placing import OR_PIXELS
from pidm_agents.scene.vision.story import Carrying, find_things, grasped, paths
from pidm_agents.scene.vision.touches import APART, Fixture, Touches
from pidm_agents.scene.vision.tracking import FOUND, Measurement, Tracker
from pidm_agents.scene.vision.video import Arm, Video

MAX_THINGS = 6
CENTRED = 0.035  # of an arm's length: a hand that comes this near to a thing's middle is taken to be at it
ANCHORED = 0.06  # the same, before the camera is calibrated with that
SQUARE = 0.35  # radians: the same for fingers and a thing's sides
STANDING = 0.08  # of an arm's length: an object whose foot seems this near to the table stands on it
VIEWS = 16  # frames in which a thing's start is measured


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
        anchors, objects = [], [thing for thing in self.things if thing.is_carried]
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
        table, lowest = video.table, min(it.shape.level - it.shape.height / 2 for it in objects)
        if table is not None and abs(lowest - table) < STANDING * self.arm.length:
            table = lowest  # a hand that always points down leaves the camera's height open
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
            [it.radius if it.is_carried else -np.inf for it in self.things] + [-np.inf] * len(self.fixtures)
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
            if (camera.mount - 1) % self.arm.count != hand:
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
