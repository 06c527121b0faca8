"""The follower's constants. ``PIDM(..., follower={"lost": 0.2})`` changes one; a checkpoint stores all."""

from dataclasses import dataclass

from pidm_agents.base.settings import Checked, positive

Window = tuple[float, float]


@dataclass(frozen=True)
class FollowerSettings(Checked):
    """Distances are shares of the *reach*, the diagonal of the box around a hand's path, or joints' ranges.

    A *rate* is the share of a gap that closes in a step. A *window* is a part of a segment's way, 0 to 1.
    """

    episodes: int = positive(200)  # that are kept
    # The rigid warp.
    approach: Window = (0.0, 0.45)  # in which a path moves over to its object
    carry: Window = (0.15, 0.6)  # the same on the way to a goal
    straight: Window = (0.0, 0.85)  # and where that way is a straight line, or must shrink
    rise: Window = (0.0, 0.35)  # the same for the height of a lifted path, if it must be higher
    descent: Window = (0.75, 0.97)  # and if it must be lower
    aloft: float = positive(0.15)  # the height from which a lifted path moves sideways freely
    follow: float = 0.3  # the rate at which an anchor's own motion is followed after its window
    slip: float = 0.15  # the rate at which an object's slip in the hand is made up for
    touch: float = 0.08  # nearer than this to an object, following it would chase what the fingers nudge
    jump: float = positive(3.0)  # times a hand's top speed: a faster point is followed by degrees
    swing: float = 0.12  # how much of the path around a grip from above turns with the hand
    centred: float = 0.09  # an object that is gripped this near to its middle may be gripped either way round
    aligned: float = 0.14  # radians: fingers that are further off an object's axes hold a round one
    tilts: Window = (
        0.08,
        0.55,
    )  # radians that are followed: less is noise, and more is another side
    turning: float = positive(2.0)  # radians that a hand may turn in the time that it takes to go its reach
    home: float = 0.5  # a hand that goes this far after its last object goes to a fixed place
    fumbling: float = 0.3  # taking twice the usual time costs a course as much as being warped this far
    # A push that is aimed at its goal.
    aiming: float = 0.45  # of a steady push's length: how far its goal must lie aside for it to be aimed
    stand_off: float = 0.04  # how much further behind its object than was shown the hand comes down
    behind: float = positive(0.2)  # the rate at which the hand gets back behind the object
    steering: float = 0.4  # the rate at which it turns towards the goal
    slowing: float = 0.2  # its step, at most, as a share of the way that is left
    coasting: float = 2.0  # steps: that way is from where the object will then be
    astray: float = 0.5  # it is tried again once the cosine between the object's motion and that way is lower
    pushed: float = 0.015  # it ends this near to where the demonstrated one did
    # Inverse kinematics: the distances that count as much as a radian of each of the first three.
    orientation: float = 0.15  # of the hand
    damping: float = positive(0.02)  # of a joint's step
    posture: float = 0.005  # between a joint and its demonstrated angle
    margin: float = 0.07  # radians to keep from a joint's limits, as its zero may be off
    # The regression.
    useful: float = 0.8  # the most that it may leave of a held-out path's squared difference from the mean
    near: float = positive(0.1)  # closer than this, one row is as good as another
    # Progress. Taking up a row costs the log of its squared distance, and the first four.
    late: float = 1.5  # for beginning anywhere but at an episode's start
    unusual: float = 0.25  # times the log of how far its episode strays from the others
    away: float = 0.03  # for each stage between it and the present one
    flag: float = 10.0  # for each flag that differs
    soon: int = 8  # steps by which a flag that changed in motion, as on a contact, may come sooner or later
    close: float = positive(0.02)  # the gap from which a hand slows before a grip; at twice that it creeps
    widening: float = 0.25  # what that grows by, as a share of the way left to the grip
    loose: float = positive(0.05)  # the same elsewhere
    careful: float = positive(0.012)  # and where the demonstrator all but stood still
    askew: float = positive(0.12)  # radians: the same for a hand's orientation, beside a gap of `loose`
    trailing: float = positive(0.12)  # the same for joints without a hand
    creep: float = 0.2  # rows a step: a contact may keep a hand from ever closing a gap
    stall: float = 0.3  # the gap at which a hand does not even creep
    patience: int = positive(20)  # steps to wait on a gap that does not close, or before judging the outcome
    lost: float = 0.13  # an object this much too far from the hand, or from its goal, calls for another try
    short: float = 0.03  # the same for one that was slid to its goal
    retreat: float = 0.25  # another try starts this far from the object
    easing: float = 0.12  # of an episode: how long joints without a hand take to ease onto their course
    # The response.
    gain: float = 0.6  # the rate at which a hand's velocity closes a gap
    gain_per_inertia: float = 0.45  # what it is lower by, times the hand's inertia
    joint_gain: float = 0.15  # the same for a joint's velocity, low enough for a delayed robot
    braking: float = 0.33  # the share of a hand's inertia that is cancelled
    trust: float = 0.05  # the share of a surprise that is taken for a disturbance; twice for a target
    trust_per_inertia: float = 0.3  # what it is higher by, times the inertia
    disturbance: float = 0.6  # at most, as a share of the largest command

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, it in vars(self).items():
            if isinstance(it, tuple) and not it[0] < it[1] <= 1:
                raise ValueError(f"{name} is a window, which starts before it ends, by 1 at most; not {it}")
