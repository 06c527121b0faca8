"""Finding by how much a cheap arm's joints read wrong: with the right zeros, what it holds does not slip."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from scipy.optimize import least_squares

from pidm_agents.data.dataset import spread_out
from pidm_agents.scene.calibration import HELD, MET, Reading
from pidm_agents.scene.chain import Model
from pidm_agents.scene.contacts import lengths
from pidm_agents.scene.handling import LONGEST_DELAY
from pidm_agents.scene.robot import Robot
from pidm_agents.scene.things import Track

USUAL, LARGEST = 0.035, 0.12  # radians by which a zero is off
NOISE, OFF_CENTRE = 0.0015, 0.03  # of an arm's length: a held object's usual slip, and distance from the grip
BETTER, LEFT = 0.65, 0.004  # the most slip that zeros may leave: of what there was, and of an arm's length
STEPS, CARRIES = 24, 12  # that are compared


def with_zeros(robot: Robot, rows: np.ndarray, things: Sequence[Track]) -> Robot:
    """`robot` with the zeros that the carried `things` call for in the (N, width) `rows`, if they do."""
    if robot.zeros != "auto":
        return robot
    reading, turns = Reading(robot, rows), ~cast(Model, robot.model).slides
    carries = [carry for track in things for carry in _carries(reading, track)][:CARRIES]
    if not carries:
        return robot
    hands, steps, places = (np.array(parts) for parts in zip(*carries, strict=True))

    def held(zeros: np.ndarray, delay: int) -> np.ndarray:
        """(carries, STEPS, 3) each object in its hand, in arm's lengths."""
        frames = Reading(replace(robot, zeros=tuple(zeros * turns)), rows[steps.ravel() - delay]).frames
        frames = frames[np.arange(steps.size), hands.repeat(STEPS)].reshape(*steps.shape, 3, 4)
        offsets = (places - frames[..., 3]) / reading.scale / reading.length
        return np.einsum("csij,csi->csj", frames[..., :3], offsets)

    def slips(zeros: np.ndarray, delay: int) -> np.ndarray:
        return (seen := held(zeros, delay)) - seen.mean(axis=1, keepdims=True)

    def errors(zeros: np.ndarray, delay: int) -> np.ndarray:
        centres = (seen := held(zeros, delay)).mean(axis=1, keepdims=True)
        return np.r_[(seen - centres).ravel() / NOISE / 3, centres.ravel() / OFF_CENTRE, zeros / USUAL]

    none = np.zeros(len(turns))
    before, delay = min((slips(none, delay).std(), delay) for delay in range(LONGEST_DELAY + 1))
    slopes = (
        np.array([errors(step, delay) - errors(none, delay) for step in 0.01 * np.eye(len(none))]).T / 0.01
    )
    zeros = least_squares(errors, none, lambda *_: slopes.copy(), loss="cauchy", args=(delay,), max_nfev=6).x
    taken = (
        before > NOISE
        and slips(zeros, delay).std() < min(BETTER * before, LEFT)
        and abs(zeros).max() < LARGEST
    )
    return replace(robot, zeros=tuple(zeros.round(4) * turns)) if taken else robot


def _carries(reading: Reading, track: Track) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """For each hand that carries a thing in an episode: the hand, `STEPS` rows, and the thing's positions."""
    seen, found = reading.seen(track), []
    steady = track.strides(seen) < 2 * HELD * track.strides(track.path)[:, None] / reading.scale
    held = track.moving[:, None] & steady & (lengths(seen) < MET * reading.length)
    for rows in np.split(np.arange(len(held)), np.cumsum([len(path) for path in track.paths])[:-1]):
        for hand, own in enumerate(held[rows[LONGEST_DELAY:]].T):
            if own.sum() >= STEPS / 2:
                steps = np.resize(spread_out(rows[LONGEST_DELAY:][own], STEPS), STEPS)
                found.append((hand, steps, track.path[steps]))
    return found
