"""The units that a log's joints may be in, going by the model's limits."""

import math
from dataclasses import replace
from typing import cast

import numpy as np

from pidm_agents.scene.chain import Model
from pidm_agents.scene.robot import Robot

OVERSHOOT, SLIDE_OVERSHOOT = 0.35, 0.02  # radians and metres past a limit, as of an arm that is zeroed badly
SMALL, LARGE = 1.05 * math.tau, 20.0  # a usual joint stays within the first in radians, and not the second
NORMALIZED = 100.0  # the end of LeRobot's older range
RECALIBRATED = 0.3  # the most that an arm's calibrated range differs from its model's, as a share
DISTINCT = 12  # readings of a joint that show its encoder's step
CHOOSE = "say which with Robot(units=...), or in LeRobot with --policy.units"


def possible_units(robot: Robot, values: np.ndarray) -> list[Robot]:
    """`robot` with each of the units that suit its (N, joints) `values`, the likeliest first."""
    model = cast(Model, robot.model)
    ends = np.quantile(values, [0.01, 0.99], axis=0)
    sizes = np.abs(ends).max(axis=0)[~model.slides]
    if robot.units in ("degrees", "normalized") and 0 < sizes.max(initial=0) <= SMALL:
        raise ValueError(
            f"no joint goes beyond {sizes.max():.3g}, so they are in radians, and not {robot.units}"
        )
    if robot.units != "auto":
        _check_limits(robot, ends)
        return [robot]
    if (counted := _by_encoder(robot, values)) is not None:
        return [counted]
    radians, degrees = (_with_slides(replace(robot, units=name), ends) for name in ("radians", "degrees"))
    usual = np.median(sizes) if len(sizes) else 0
    if sizes.max(initial=0) <= SMALL or (usual <= SMALL and _excess(radians[0], ends).max() <= 0):
        _check_limits(radians[0], ends)
        return radians
    found = [*degrees, *radians] if usual < LARGE else [*degrees]
    if np.isfinite(model.limits).all() and np.abs(values).max() <= NORMALIZED:
        found.append(replace(robot, units="normalized"))
    if not (found := [each for each in found if _excess(each, ends).max() <= 0]):
        _check_limits(degrees[0], ends)
    return found


def check_plain(robots: list[Robot], values: np.ndarray) -> None:
    """Refuse the first of `possible_units` if it is in doubt, where no object can tell."""
    first, others = robots[0], [robot.units for robot in robots[1:]]
    if first.units == "normalized" and not others:
        _check_limits(replace(first, units="degrees"), np.array([values.min(axis=0), values.max(axis=0)]))
    if any(units != "normalized" for units in others):
        both = "radians or in degrees" if isinstance(first.units, str) else "several units"
        raise ValueError(f"the joints may be in {both}, as the model's limits allow both; {CHOOSE}")
    if others:
        limits = np.degrees(cast(Model, first.model).limits)
        ends = np.array([values.min(axis=0), values.max(axis=0)])
        at_end = (np.abs(ends) > NORMALIZED - 1) & (np.abs(ends - limits) > 1)
        if (at_end & ((np.abs(ends) == NORMALIZED) | (np.abs(ends) > np.abs(limits)))).any():
            raise ValueError(
                "the joints may be in degrees, but they stop at 100, as LeRobot's 'normalized' units of "
                f"-100 to 100 do; {CHOOSE}"
            )


def _by_encoder(robot: Robot, values: np.ndarray) -> Robot | None:
    """`robot` in the units that the steps of its encoders show, if those are degrees or normalized ones.

    Each real arm spreads -100 to 100 over its own calibrated ranges, which this recovers.
    """
    model = cast(Model, robot.model)
    if not model.encoder_steps or (known := (steps := _spacings(values)) > 0).sum() < 2:
        return None
    units = math.tau / model.encoder_steps / steps[known]
    if np.allclose(units, math.radians(1), rtol=1e-3):
        return replace(robot, units="degrees")
    usual = replace(robot, units="normalized").conversion()[0]
    is_rounded = np.allclose(units, units[0], rtol=1e-3)
    if (
        is_rounded
        or abs(values).max() > NORMALIZED
        or not np.allclose(units, usual[known], rtol=RECALIBRATED)
    ):
        return None
    usual[known] = units
    return replace(robot, units=tuple(usual.round(7)))


def _spacings(values: np.ndarray) -> np.ndarray:
    """(joints,) the step of the grid on which each one's `values` lie, or 0 if they show none."""
    found = np.zeros(values.shape[1])
    for joint, own in enumerate(map(np.unique, values.T.astype(float))):
        if len(own) >= DISTINCT:
            gaps = np.diff(own)
            counts = np.r_[0, (gaps / gaps.min()).round().cumsum()]
            step = np.ptp(own) / counts[-1]
            found[joint] = step * (abs(own - own[0] - step * counts).max() < step / 50)
    return found


def _with_slides(robot: Robot, ends: np.ndarray) -> list[Robot]:
    """Prismatic joints are in metres, or else in the millimetres or centimetres that their limits allow."""
    slides, unit = cast(Model, robot.model).slides, robot.conversion()[0]
    if _excess(robot, ends)[slides].max(initial=0) <= 0:
        return [robot]
    options = [replace(robot, units=tuple(np.where(slides, size, unit))) for size in (0.001, 0.01)]
    return [each for each in options if _excess(each, ends)[slides].max() <= 0] or [robot]


def _excess(robot: Robot, ends: np.ndarray) -> np.ndarray:
    """(joints,) how much further than is plausible their (2, joints) `ends` lie outside the limits."""
    model, (unit, zero) = cast(Model, robot.model), robot.conversion()
    (low, high), values = model.limits, ends * unit + zero
    return np.maximum(low - values, values - high).max(axis=0) - np.where(
        model.slides, SLIDE_OVERSHOOT, OVERSHOOT
    )


def _check_limits(robot: Robot, ends: np.ndarray) -> None:
    model, (unit, zero), excess = cast(Model, robot.model), robot.conversion(), _excess(robot, ends)
    if excess[worst := int(excess.argmax())] > 0:
        low, high = np.sort((model.limits - zero) / unit, axis=0)[:, worst]
        units = robot.units if isinstance(robot.units, str) else "its units"
        raise ValueError(
            f"column {cast(tuple[int, ...], robot.joints)[worst]} runs from {ends[0, worst]:.4g} to "
            f"{ends[1, worst]:.4g}, but in {units} the limits of {model.name}'s joint "
            f"{model.joints[worst].name!r} are {low:.4g} and {high:.4g}; if the log is of this robot, give "
            "its columns and units with Robot(joints=..., units=...)"
        )
