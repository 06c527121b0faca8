"""Finding where an episode's cameras are; and from them, what an arm's model leaves open."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pidm_agents.scene.contacts import lengths
from pidm_agents.scene.vision.camera_fit import fit_camera, tracked_points
from pidm_agents.scene.vision.tracks import stands_still, track_corners
from pidm_agents.scene.vision.video import Video

TRACKS, EXPLAINED = 25, 0.25  # a calibration must explain this many tracks, and this share of them
HAND, TIPS = 0.25, 0.02  # a usual hand's length, and how far its fingers reach past what they hold
WORKING, LAG = 0.02, 5  # of its range: a step of a gripper's action; and steps until that shows
IN_VIEW = 0.75  # of a fixed camera's distance: the usual length of the arm that it films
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
            if video.rides:
                heights = arm.hands[:, hand, 2] + downs[:, hand] @ wrist - np.median(points[:, 2])
                guessed.append((heights / np.maximum(-downs[:, hand] @ axis, 0.3)).min())
            elif len(own) >= TRACKS / 2:
                seen.append(np.quantile((own - wrist) @ axis, 0.95))
    return wrists + axes * (np.median(seen or guessed or [HAND * arm.length]) - TIPS * arm.length)
