"""Simulated demonstrators for robosuite's Panda. Lengths are metres, and the robot faces along x."""

import numpy as np
from scipy.spatial.transform import Rotation

from pidm_envs.arms.hand_scripts import UP, Actions, HandScript, Pose, nearest_angle, turn

DOWN = Rotation.from_matrix([[0, 1, 0], [1, 0, 0], [0, 0, -1]])  # a hand whose fingers open along y
STRIDE, TURN = 0.05, 0.5  # metres and radians, for an action of 1
GAIN = 2.0  # on the hand's error, as the controller closes only a quarter of it in a step
BIN = np.array([0.145, 0.33, 0.9])  # where the can is let go, in the near corner of its compartment
# For each nut, the (x, y) of its peg, and the distance from its centre to where its handle is gripped.
NUTS = {"square_nut": ((0.23, 0.1), 0.065), "round_nut": ((0.23, -0.1), 0.071)}
ABOVE_PEG, ON_PEG = 0.985, 0.9  # heights of a nut
LEAST_YAW = -1.6  # radians; the wrist's limit is near
HANDLE_LENGTH = 0.125  # from the axis of the door's latch to the point that is observed


class PandaScript(HandScript):
    """Turns the hand's target pose into the motion that robosuite's controller takes."""

    rate, grip_seconds = 20, 0.5

    def _script(self) -> Actions:
        self.targets, self.openings = {"hand": self.pose("hand")}, {"hand": 1.0}
        yield from self.rest(0.4)  # the objects fall onto the table
        yield from self._do_task()

    def _do_task(self) -> Actions:
        raise NotImplementedError

    def _command(self) -> np.ndarray:
        hand, target = self.pose("hand"), self.targets["hand"]
        motion = (target.position - hand.position) / STRIDE
        turning = (target.rotation * hand.rotation.inv()).as_rotvec() / TURN
        action = [*GAIN * motion, *GAIN * turning, 1 - 2 * self.openings["hand"]]
        return np.clip(action, -1, 1).astype(np.float32)

    def _pick_up(self, position: np.ndarray, yaw: float, seconds: float = 1.2, lift: float = 0.1) -> Actions:
        """Reach over `position` in `seconds`, grip there from above, and rise by `lift`."""
        grip = Pose(position, turn("z", yaw) * DOWN)
        yield from self.move(seconds, hand=grip.shifted(0.09 * UP))
        yield from self.move(0.7, hand=grip.shifted(0.025 * UP))  # the hand swerves in a fast descent
        yield from self.move(0.5, hand=grip)
        yield from self.rest(0.2)
        yield from self.grip("hand")
        yield from self.move(0.9, hand=grip.shifted(lift * UP))
        yield from self.rest(0.2)

    def _pick_up_cube(self, name: str) -> Actions:
        cube = self.pose(name)
        yield from self._pick_up(cube.position, nearest_angle(cube.heading, np.pi / 2))

    def _carry(self, seconds: float, name: str, goal: Pose) -> Actions:
        yield from self.move(seconds, hand=self.carrying("hand", name, goal))
        yield from self.rest(0.3)

    def _let_go(self) -> Actions:
        yield from self.set_fingers(1.0, "hand")
        yield from self.move(0.7, hand=self.targets["hand"].shifted(0.1 * UP))


class Lifter(PandaScript):
    """Lifts the cube."""

    def _do_task(self) -> Actions:
        yield from self._pick_up_cube("cube")


class Stacker(PandaScript):
    """Sets the red cube on the green one."""

    def _do_task(self) -> Actions:
        yield from self._pick_up_cube("red_cube")
        on_top = Pose(self.pose("green_cube").position + 0.047 * UP, self.pose("red_cube").rotation)
        yield from self._carry(1.0, "red_cube", on_top.shifted(0.04 * UP))
        yield from self._carry(0.6, "red_cube", on_top)
        yield from self._let_go()


class CanMover(PandaScript):
    """Carries the can to its compartment of the other bin."""

    def _do_task(self) -> Actions:
        yield from self._pick_up(self.pose("can").position + 0.02 * UP, 0.0, seconds=1.8, lift=0.14)
        goal = Pose(BIN, self.pose("can").rotation)
        yield from self._carry(2.8, "can", goal.shifted(0.1 * UP))
        yield from self._carry(0.7, "can", goal)
        yield from self._let_go()


class NutFitter(PandaScript):
    """Takes each nut by its handle, turns the handle towards the robot, and lowers the nut over its peg."""

    def _do_task(self) -> Actions:
        for name in NUTS:
            if name in self.scene:
                yield from self._fit(name)

    def _fit(self, name: str) -> Actions:
        nut, (peg, handle) = self.pose(name), NUTS[name]
        yaw, last_yaw = nearest_angle(nut.heading - np.pi, 2 * np.pi), 0.0
        if yaw < LEAST_YAW:
            yaw, last_yaw = yaw + np.pi, np.pi
        grip = nut.position + nut.rotation.apply([handle, 0, 0])
        yield from self._pick_up(grip, yaw, seconds=2.0, lift=0.17)
        above = Pose(np.array([*peg, ABOVE_PEG]), turn("z", np.pi))
        yield from self._carry(2.2, name, above)
        yield from self._carry(0.4, name, above)
        yield from self._carry(0.9, name, above.shifted((ON_PEG - ABOVE_PEG) * UP))
        yield from self._let_go()
        # The wrist unwinds, or the shortest turn to the next nut could pass its limit.
        yield from self.move(1.2, hand=Pose(np.array([0.05, 0.0, 1.0]), turn("z", 0.4 * last_yaw) * DOWN))


class DoorOpener(PandaScript):
    """Grips the handle from the front, presses it down, and pulls."""

    def _do_task(self) -> Actions:
        handle = self.pose("handle")  # its x axis runs along the bar, and its y axis into the door
        outward = handle.rotation.apply([0, -1, 0])
        axis = handle.position - handle.rotation.apply([HANDLE_LENGTH, 0, 0])

        def grip(angle: float) -> Pose:
            latch = handle.rotation * turn("y", angle)
            facing_door = turn("z", np.pi) * turn("x", -np.pi / 2) * DOWN
            return Pose(axis + latch.apply([0.1, 0, 0]), latch * facing_door)

        yield from self.move(2.0, hand=grip(0).shifted(0.08 * outward))
        yield from self.move(0.8, hand=grip(0))
        yield from self.rest(0.2)
        yield from self.grip("hand")
        for angle in (0.5, 1.0, 1.5):
            yield from self.move(0.5, hand=grip(angle))
        yield from self.rest(0.3)
        pressed = grip(1.5).shifted(0.23 * outward)
        yield from self.move(2.0, hand=Pose(pressed.position, turn("z", 0.35) * pressed.rotation))
