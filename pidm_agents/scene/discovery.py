"""Finding the points and the angles of an observation in the demonstrations alone.

A point's columns stand side by side. The hand is the one that the actions move. An object rests until the
hand comes near and then goes the hand's way, and a goal is where an object or the hand ends up.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from scipy.spatial.distance import cdist

from pidm_agents.data.dataset import Dataset
from pidm_agents.scene.contacts import MOVED, Carry, Contacts, lengths, reach_of
from pidm_agents.scene.hand import MAX_ACTIONS, Hand, Responses
from pidm_agents.scene.joints import ARM, Joints
from pidm_agents.scene.syntax import MAX_POINTS, Angle, Columns, Layout, Point

MAX_COLUMNS = 256
EPISODES = 8  # the first ones decide
EXPLAINED = 0.45  # of a hand's motion, by the actions
TOUCHED, REACHED = 0.7, 0.55  # of the reach: the furthest from what moves an object, and from a goal
SLIP = 0.08  # of its way: how far an object that is carried may move in the hand
GRASP = 0.4  # of the reach: how far from the hand it may be
PERIODS = (math.tau, 360.0, 4096.0)


class Found(NamedTuple):
    """The points, or why there are none."""

    points: tuple[Point, ...] = ()
    reason: str = ""


def find_points(
    dataset: Dataset, layout: Layout, action_space: spaces.Space, phases: bool, joints: Joints
) -> Found:
    """The hand, then the objects and their goals. `phases`: whether the task has flags for its stages."""
    if not is_continuous(action_space) or dataset.actions.shape[1] > MAX_ACTIONS:
        return Found(reason=f"the actions are discrete, or more than {MAX_ACTIONS}, so they move no one hand")
    if layout.width > MAX_COLUMNS:
        return Found(reason=f"points are not looked for among more than {MAX_COLUMNS} columns")
    firsts = np.unique(dataset.first[dataset.acted & dataset.has_future])[:EPISODES]
    episodes = [dataset.observations[first : dataset.last[first] + 1].astype(float) for first in firsts]
    reason = "no two or three neighbouring columns follow the actions as a hand does"
    targets = joints.columns[joints.is_target]
    arm = {*targets.tolist()} if len(targets) >= ARM else set()
    # A plane with stages is a course through rooms, whose walls a moved path would meet.
    widths = [w for w in ((3,) if phases else (3, 2)) if episodes and w <= dataset.actions.shape[1]]
    for width in widths:
        responses, runs = Responses(dataset), list(_runs(layout, width, _derived(episodes)))
        hands = [(hand, run) for run in runs if (hand := responses.hand(run)) and hand.explained > EXPLAINED]
        hands = [pair for pair in hands if not _oscillates(episodes, pair[1])]
        hands = sorted(hands, key=lambda pair: -_hand_score(pair[0]))[:4]
        runs_of_hands = [run for _, run in hands]
        free = [
            run for run in runs_of_hands if not any(_is_carried(episodes[0], run, h) for h in runs_of_hands)
        ]
        # The likeliest hand that explains an object and a goal, or else that explains anything.
        things = [run for run in runs if arm.isdisjoint(run)]  # what an action drives is no object
        scenes = [[hand, *_objects_and_goals(episodes, hand, things)] for hand in free]
        # Three of an arm's joints are a position only if something goes along with them, step for step.
        scenes = [scene for scene in scenes if arm.isdisjoint(scene[0]) or _is_cartesian(episodes, scene)]
        if len(scene := max(scenes, key=lambda scene: min(len(scene), 3), default=[])) > 1:
            return Found(tuple(map(Point, scene)))
        if scene:
            reason = "the actions move a hand, but it meets no object or goal among the other columns"
    if arm:
        reason = "the actions are the targets of joints, and no columns move with an object as a hand does"
    return Found(reason="the task has stages in a plane" if phases and not widths else reason)


def is_continuous(space: spaces.Space) -> bool:
    """Whether the actions of `space` could move a hand."""
    return isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)


def _hand_score(hand: Hand) -> float:
    """High for a point all of whose axes follow the actions, and by about as much."""
    gains = abs(hand.gains).sum(axis=0)
    return hand.explained + 2 * hand.evenly - 2 * float(gains.max() > 3 * gains.min())


def _runs(layout: Layout, width: int, left_out: np.ndarray) -> Iterator[Columns]:
    """Neighbouring columns that keep to a part of the space. Parts that are one point come first."""
    sizes = np.concatenate([np.full(len(part), len(part)) for part in layout.parts.values()])
    starts = {part[0] for part in layout.parts.values()}
    for start in sorted(range(layout.width - width + 1), key=lambda start: sizes[start] != width):
        run = list(range(start, start + width))
        whole = starts.isdisjoint(run[1:]) or (sizes[run] == 1).all()
        if whole and not (layout.ids | left_out)[run].any():
            yield tuple(run)


def _derived(episodes: list[np.ndarray]) -> np.ndarray:
    """Columns that repeat an earlier one, hold another's last value or velocity, or describe a rotation."""
    before, after = (np.vstack([episode[part] for episode in episodes]).T for part in (np.s_[:-1], np.s_[1:]))
    moving = np.any(
        [(e[1:] != e[1]).any(axis=0) for e in episodes], axis=0
    )  # an episode's first observation may be stale
    earlier, keys = {column.tobytes() for column in before[moving]}, [column.tobytes() for column in after]
    repeats = np.array([key in earlier or key in keys[:i] for i, key in enumerate(keys)])
    squares = np.pad(after**2, ((0, 3), (0, 0)), constant_values=9)
    unit = (abs(np.sum([squares[i : len(after) + i] for i in range(4)], axis=0) - 1) < 1e-3).all(axis=1)
    left_out = (moving & repeats) | (np.convolve(unit, np.ones(4))[: len(after)] * after.any(axis=1) > 0)
    rate_of = ~np.eye(len(keys), dtype=bool) & ~left_out
    for centred in (0, 1):  # proportional, and not merely of one sign
        values, moves = (x - centred * x.mean(axis=1, keepdims=True) for x in (after, after - before))
        rate_of &= values @ moves.T > 0.8 * np.outer(lengths(values), lengths(moves)) + 1e-300
    pairs = (rate_of[:-1, :-1] & rate_of[1:, 1:]).any(axis=1)  # one column alone may match by chance
    return left_out | np.pad(pairs, (0, 1)) | np.pad(pairs, (1, 0)) | _joints(before, after)


def _joints(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Columns that hold an angle's sine and cosine, wherever they stand, or that angle's speed."""
    found, spans = np.zeros(len(after), bool), np.ptp(after, axis=1)
    turned = np.hypot(spans, spans[:, None]) > 0.1  # a column near 0 and one near 1 lie on the circle too
    for i, j in np.argwhere(turned & (cdist(after**2, 1 - after**2, "chebyshev") < 1e-3)):
        turns = before[i] * after[j] - before[j] * after[i]
        found |= after @ turns > 0.9 * lengths(after) * lengths(turns)
        found[i] = True
    return found


def _objects_and_goals(episodes: list[np.ndarray], hand: Columns, runs: list[Columns]) -> list[Columns]:
    """The objects that `hand` moves, and then their goals."""
    reach, found = reach_of([episode[:, hand] for episode in episodes]), [hand]

    def contacts(*more: Columns) -> list[Contacts]:
        return [Contacts(episode[:, [*found, *more]], reach) for episode in episodes]

    def free() -> list[Columns]:
        return [run for run in runs if not {*run} & {*np.ravel(found)}]

    runs = [
        run
        for run in free()
        if np.median([_starts_at_rest(e[:, hand], e[:, run], reach) for e in episodes]) > 0.5
    ]
    for measure, limit in ((_contact_distance, TOUCHED), (_arrival, REACHED)):
        while len(found) < MAX_POINTS:
            gaps = {run: np.median([measure(demo) for demo in contacts(run)]) for run in free()}
            if (best := min(gaps, key=gaps.__getitem__, default=None)) is None or gaps[best] > limit * reach:
                break
            found.append(best)
    if len(hand) == 2 and not any(demo.carries for demo in contacts()):
        starts = np.array([episode[0, found[-1]] for episode in episodes])
        return found[1:] if np.ptp(starts, axis=0).any() else []  # else it is one more fixed place in a plane
    return found[1:]


def _is_cartesian(episodes: list[np.ndarray], scene: list[Columns]) -> bool:
    """Whether the first point carries another rigidly, or touches one or ends at it, in most episodes."""
    reach, verdicts = reach_of([episode[:, scene[0]] for episode in episodes]), []
    for demo in (Contacts(episode[:, scene], reach) for episode in episodes):
        rigid = False
        for carry in demo.carries:
            path = demo.paths[carry.start : carry.stop + 1]
            offsets, way = path[:, carry.point] - path[:, 0], lengths(np.ptp(path[:, carry.point], axis=0))
            grasp = np.median(offsets, axis=0)
            rigid |= bool(np.median(lengths(offsets - grasp)) < SLIP * way and lengths(grasp) < GRASP * reach)
        gaps = [lengths(demo.paths[step:, point] - demo.hand[step:]) for point, step in demo.visits]
        verdicts.append(rigid or any(min(4 * gap.min(), gap[-1]) < 2 * MOVED * reach for gap in gaps))
    return bool(np.mean(verdicts) >= 0.5)


def _is_carried(episode: np.ndarray, run: Columns, hand: Columns) -> bool:
    """An object follows the actions too, but only once the hand has come to it."""
    reach = reach_of([episode[:, hand]])
    later = _departure_step(episode[:, run]) > _departure_step(episode[:, hand])
    waits = later and {*run}.isdisjoint(hand) and _starts_at_rest(episode[:, hand], episode[:, run], reach)
    return waits and _contact_distance(Contacts(episode[:, [hand, run]], reach)) < REACHED / 2 * reach


def _oscillates(episodes: list[np.ndarray], run: Columns) -> bool:
    """Whether these columns go to and fro, as a leg's joints do."""
    paths = [episode[:, run] for episode in episodes]
    return bool(np.mean([lengths(np.diff(path, axis=0)).sum() for path in paths]) > 20 * reach_of(paths))


def _departure_step(path: np.ndarray) -> int:
    """The step at which `path` is a fifth as far from its start as it ever gets."""
    return int(np.argmax(lengths(path - path[0]) > 0.2 * lengths(path - path[0]).max()))


def _starts_at_rest(hand: np.ndarray, path: np.ndarray, reach: float) -> bool:
    """Whether `path` starts away from the hand and from zero, and rests while the hand sets out."""
    early = _departure_step(hand)
    half = early // 2  # until then, an object may settle
    rests = lengths(path[early] - path[half]) < 0.5 * lengths(hand[early] - hand[half])
    return bool(rests and min(5 * lengths(path[half]), lengths(path[half] - hand[0])) > 0.1 * reach)


def _contact_distance(demo: Contacts) -> float:
    """How far the last point is from what moves it, if it is an object that no other point stands for."""
    last, paths = demo.paths.shape[1] - 1, demo.paths
    carry = next((carry for carry in demo.carries if carry.point == last), None)
    gaps = lengths(paths[:, :last] - paths[:, last:])
    if carry is None or gaps.max(axis=0).min() < 0.1 * demo.reach:
        return math.inf
    span = slice(carry.start, carry.stop)
    own, hands = (np.diff(paths[:, point], axis=0)[span] for point in (last, 0))
    nearest = gaps[span].min(axis=1)
    close = nearest < nearest.min() + 0.1 * demo.reach  # at other times it may slide on by itself
    along = (own * hands)[close].sum() / ((lengths(own) * lengths(hands))[close].sum() + 1e-300)
    return float(nearest.min()) if along > 0.45 and lengths(own).sum() < 4 * demo.reach else math.inf


def _arrival(demo: Contacts) -> float:
    """How near something is brought to the last point, if that rests and is a goal that was missing."""
    last, gaps = demo.paths.shape[1] - 1, [math.inf]
    for carry in demo.deliveries if last in demo.resting else list[Carry]():
        gap, start = demo.arrival(carry, last)[1], demo.paths[carry.start]
        others = [demo.arrival(carry, other)[1] for other in demo.resting if other != last]
        if (
            gap < 0.7 * lengths(start[carry.point] - start[last])
            and min(others, default=math.inf) > REACHED * demo.reach
        ):
            gaps.append(gap)
    return min(gaps)


def find_angles(dataset: Dataset, layout: Layout) -> tuple[Angle, ...]:
    """Columns that move smoothly but for jumps of a whole period, and orientations that flip their sign."""
    rows = np.flatnonzero(dataset.has_future)[:50_000]
    if layout.width > MAX_COLUMNS or not len(rows):
        return ()
    before, after = dataset.observations[rows], dataset.observations[rows + 1]
    moves, found = np.abs(after - before), list[Angle]()
    largest, used = moves.max(axis=0), layout.ids.copy()
    for kind, width, length in (("wxyz", 4, 1.0), ("rotvec", 3, math.pi)):
        for start in range(layout.width - width + 1):
            run = slice(start, start + width)
            if used[run].any() or lengths(largest[run]) < 1.8 * length:
                continue
            sizes, steps = lengths(before[:, run]) / length, lengths(moves[:, run]) / length
            flips = lengths(before[:, run] + after[:, run])[steps > 0.5] / length
            unit = sizes.max() < 1.01 and (kind == "rotvec" or sizes.min() > 0.99)
            if unit and len(flips) and flips.max() < 0.2 and (largest[run] > 0).sum() > 1:
                found.append(Angle(tuple(range(start, start + width)), kind))
                used[run] = True
    for period in PERIODS:
        for column in np.flatnonzero(~used & (0.8 * period < largest) & (largest < 1.001 * period)).tolist():
            own = moves[:, column] / period
            if (np.minimum(own, 1 - own) < 0.2).all() and len(np.unique(before[:, column])) > 10:
                found.append(Angle((column,), period=period))
    return tuple(sorted(found, key=lambda angle: angle.columns))


def oriented(points: tuple[Point, ...], angles: tuple[Angle, ...]) -> tuple[Point, ...]:
    """A point in a plane takes the angle in the column after it as its orientation."""
    taken = {column for point in points for column in point.used}
    after = {
        angle.columns[0] - 1: angle
        for angle in angles
        if angle.kind == "angle" and angle.columns[0] not in taken
    }
    return tuple(
        Point(point.columns, after.get(point.columns[-1]))
        if len(point.columns) == 2 and not point.angle
        else point
        for point in points
    )
