"""Simulated demonstrators for ALOHA. Lengths are metres, and a hand's x axis runs along its fingers."""

import numpy as np
from scipy.spatial.transform import Rotation

from pidm_envs.arms.aloha_model import ARM_JOINTS, SIDES, from_model, load_model, to_model
from pidm_envs.arms.hand_scripts import UP, Actions, HandScript, Pose, turn

RIGHTWARD = np.array([1.0, 0.0, 0.0])  # from the left arm to the right one
FACING = {"left": turn("z", 0), "right": turn("z", np.pi)}  # level hands that point at each other
PITCH = np.radians(60)  # below the level, of a hand that takes something from the table
MEETING = np.array([0.0, 0.5, 0.22])
LEVEL = Rotation.identity()
FINGER_SECONDS = 0.3  # for the fingers' target to go from closed to open
IK_ITERATIONS = 2
# The weights of the errors in position, orientation and the forearm's roll. Without the last, the forearm
# would spin where the wrist passes through straight.
IK_WEIGHTS = np.array([10, 10, 10, 1, 1, 1, 0.15])
ROLL = ARM_JOINTS.index("forearm_roll")


class AlohaScript(HandScript):
    """Turns the poses of the points between the fingertips into joint targets."""

    rate, grip_seconds = 50, 0.5
    task: str

    def __init__(self) -> None:
        import mujoco

        super().__init__()
        self._model = load_model(self.task)
        self._data = mujoco.MjData(self._model)

    def _begin(self) -> None:
        self._data.qpos[:16] = to_model(self.scene["joints"])
        self._fingers = self.scene["joints"][6::7].astype(float)
        self.targets = {side: self._hand(side) for side in SIDES}
        self.openings = dict.fromkeys(SIDES, 1.0)

    def _pick_up(self, **objects: str) -> Actions:
        """Each named hand takes its object from the table, and lifts it."""
        grips = {
            side: Pose(self.pose(name).position * (1 - UP) + 0.016 * UP, FACING[side] * turn("y", PITCH))
            for side, name in objects.items()
        }
        yield from self.move(1.4, **{side: grip.shifted(0.08 * UP) for side, grip in grips.items()})
        yield from self.rest(0.3)  # the wrists' weak motors catch up
        yield from self.move(0.8, **grips)
        yield from self.rest(0.2)
        yield from self.grip(*objects)
        yield from self.move(0.5, **{side: grip.shifted(0.06 * UP) for side, grip in grips.items()})

    def _command(self) -> np.ndarray:
        for side in SIDES * IK_ITERATIONS:
            self._approach(side)
        most = 1 / (FINGER_SECONDS * self.rate)
        self._fingers += np.clip([self.openings[side] for side in SIDES] - self._fingers, -most, most)
        action = from_model(self._data.qpos)
        action[6::7] = self._fingers
        return action

    def _hand(self, side: str) -> Pose:
        import mujoco

        mujoco.mj_kinematics(self._model, self._data)
        site = self._data.site(f"cali_{side}_site1")
        return Pose(site.xpos.copy(), Rotation.from_matrix(site.xmat.reshape(3, 3)))

    def _approach(self, side: str) -> None:
        """One step of weighted least squares towards the hand's target, within the joints' limits."""
        import mujoco

        hand, target, arm = self._hand(side), self.targets[side], 8 * SIDES.index(side) + np.arange(6)
        turning = (target.rotation * hand.rotation.inv()).as_rotvec()
        error = [*(target.position - hand.position), *turning, -self._data.qpos[arm[ROLL]]]
        jacobian, site = np.zeros((7, self._model.nv)), self._model.site(f"cali_{side}_site1").id
        mujoco.mj_comPos(self._model, self._data)
        mujoco.mj_jacSite(self._model, self._data, jacobian[:3], jacobian[3:6], site)
        jacobian[6, arm[ROLL]] = 1
        change = np.linalg.lstsq(IK_WEIGHTS[:, None] * jacobian[:, arm], IK_WEIGHTS * error, rcond=None)[0]
        self._data.qpos[arm] = np.clip(self._data.qpos[arm] + change, *self._model.jnt_range[arm].T)


class Handover(AlohaScript):
    """The right hand lifts the cube, and the left one takes it with its fingers above and below."""

    task = "transfer-cube"

    def _script(self) -> Actions:
        self._begin()
        yield from self._pick_up(right="cube")
        taking = Pose(MEETING, FACING["left"] * turn("x", np.pi / 2))
        offering = self.carrying("right", "cube", Pose(MEETING, LEVEL))
        yield from self.move(1.3, right=offering, left=taking.shifted(-0.09 * RIGHTWARD))
        yield from self.rest(0.2)
        taking = Pose(self.pose("cube").position - 0.012 * RIGHTWARD, taking.rotation)
        yield from self.move(0.7, left=taking)
        yield from self.set_fingers(0.0, "left")
        yield from self.set_fingers(1.0, "right")
        yield from self.move(0.8, right=offering.shifted(0.1 * RIGHTWARD + 0.05 * UP))


class Inserter(AlohaScript):
    """The left hand lifts the socket and the right one the peg. They line up, and the peg is pushed in."""

    task = "insertion"

    def _script(self) -> Actions:
        self._begin()
        yield from self._pick_up(left="socket", right="peg")
        for seconds, gap in [(1.1, 0.16), (0.4, 0.14), (0.9, 0.095)]:  # between the two centres
            socket, peg = (Pose(MEETING + sign * gap / 2 * RIGHTWARD, LEVEL) for sign in (-1, 1))
            left, right = self.carrying("left", "socket", socket), self.carrying("right", "peg", peg)
            yield from self.move(seconds, left=left, right=right)
            yield from self.rest(0.2)
