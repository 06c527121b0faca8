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
from pidm_agents.scene.contacts import MOVED, NEAR, Carry, Contacts, lengths, reach_of
from pidm_agents.scene.glitches import repaired
from pidm_agents.scene.hand import MAX_ACTIONS, Hand, Responses
from pidm_agents.scene.joints import ARM, TINY, Joints, are_delayed
from pidm_agents.scene.syntax import MAX_POINTS, Angle, Columns, Layout, Point

MAX_COLUMNS = 256
EPISODES = 8  # the first ones decide
EXPLAINED, MOSTLY = 0.45, 0.6  # of a hand's motion, by the actions
TOUCHED, HELD = 0.7, 0.275  # of the reach: the furthest that an object is from what moves it, or holds it
ARRIVED = 0.25  # of its way: the furthest that an empty hand in a plane ends from its goal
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
    responses = Responses(dataset)
    recorded, episodes = (
        [table.observations[first : dataset.last[first] + 1].astype(float) for first in firsts]
        for table in (dataset, repaired(dataset, firsts.max(initial=0) + 1))
    )
    reason = "no two or three neighbouring columns follow the actions as a hand does"
    targets = joints.columns[joints.is_target]
    arm = {*targets.tolist()} if len(targets) >= ARM else set()
    # A plane with stages is a course through rooms, whose walls a moved path would meet.
    widths = [w for w in ((3,) if phases else (3, 2)) if episodes and w <= dataset.actions.shape[1]]
    for width in widths:
        runs = list(_runs(layout, width, _derived(episodes, recorded)))
        hands, scenes = _likeliest_hands(responses, episodes, runs), []
        for hand, model in hands.items():
            if not any(_is_carried(episodes[0], hand, other) for other in hands):
                # What the other actions drive is no object. A gripper's alone may match one by chance.
                driven = arm - {*joints.columns[np.isin(joints.actions, model.actions)].tolist()}
                things = [run for run in runs if len(driven) < 2 or driven.isdisjoint(run)]
                scenes.append([hand, *objects_and_goals(episodes, hand, things)])
        # Three of an arm's joints are a position only if something goes along with them, step for step.
        scenes = [scene for scene in scenes if arm.isdisjoint(scene[0]) or _is_cartesian(episodes, scene)]
        # The likeliest hand that explains an object and a goal, or else that explains anything.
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


def _likeliest_hands(
    responses: Responses, episodes: list[np.ndarray], runs: list[Columns]
) -> dict[Columns, Hand]:
    """The few `runs` that follow the actions best, each with its model, and the best first."""
    fits = {run: hand for run in runs if (hand := responses.hand(run)) and hand.explained > EXPLAINED}
    # One column that follows an action, beside others that do not, may be a walker's speed.
    fits = {run: fit for run, fit in fits.items() if fit.evenly > EXPLAINED or fit.explained > MOSTLY}
    # A hand's velocity trails the same actions as if they were its targets.
    driving = {(*fit.actions,) for fit in fits.values() if not fit.absolute and fit.evenly > 0.7}
    hands = [
        (run, fit)
        for run, fit in fits.items()
        if not (fit.absolute and (*fit.actions,) in driving) and not _oscillates(episodes, run)
    ]
    return dict(sorted(hands, key=lambda pair: -_hand_score(pair[1]))[:4])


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


def _steps(episodes: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """(columns, steps) values, before and after each step."""
    return np.vstack([each[:-1] for each in episodes]).T, np.vstack([each[1:] for each in episodes]).T


def _repeats(episodes: list[np.ndarray]) -> np.ndarray:
    """Columns that move, and repeat an earlier one or hold another's last value."""
    before, after = _steps([episode[len(episode) > 2 :] for episode in episodes])  # the first may be stale
    keys = [column.tobytes() for column in after]
    copies = np.array([key in keys[:i] for i, key in enumerate(keys)]) & (before != after).any(axis=1)
    return copies | are_delayed(before.T, after.T)


def _quaternions(values: np.ndarray) -> np.ndarray:
    """Which rows of (columns, steps) `values` are among four neighbours that have a length of 1."""
    found = np.zeros(len(values), bool)
    for start in range(len(values) - 3):
        squares = np.square(values[start : start + 4])
        excess = squares.sum(axis=0) - 1
        if np.quantile(abs(excess), 0.9) < 1e-3:
            # A small coordinate beside a quaternion only spoils that length.
            spoils = abs(excess).mean() > 2 * abs(excess - squares).mean(axis=1) + 1e-6
            found[start : start + 4] |= squares.any(axis=1) & ~spoils
    return found


def _derived(episodes: list[np.ndarray], recorded: list[np.ndarray]) -> np.ndarray:
    """Columns that repeat another, hold its velocity, or describe a rotation.

    `episodes` are repaired, and `recorded` are not: a repair may differ between a column and its copy.
    """
    before, after = _steps(episodes)
    left_out = _repeats(episodes) | (_repeats(recorded) & (before != after).any(axis=1)) | _quaternions(after)
    rate_of, as_recorded = (_rates(*steps) & ~left_out for steps in ((before, after), _steps(recorded)))
    pairs = (rate_of[:-1, :-1] & rate_of[1:, 1:]).any(axis=1)  # one column alone may match by chance
    is_rate, either = np.pad(pairs, (0, 1)) | np.pad(pairs, (1, 0)), rate_of | as_recorded
    for start in np.flatnonzero((either[:-2, :-2] & either[1:-1, 1:-1] & either[2:, 2:]).any(axis=0)):
        is_rate[start : start + 3] = False  # three that have a velocity are a position
    return left_out | is_rate | _joints(before, after)


def _rates(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """(columns, columns): whether the first is proportional to the second's steps, not just of their sign."""
    rate_of = ~np.eye(len(after), dtype=bool)
    for centred in (0, 1):
        values, moves = (x - centred * x.mean(axis=1, keepdims=True) for x in (after, after - before))
        rate_of &= values @ moves.T > 0.8 * np.outer(lengths(values), lengths(moves)) + TINY
    return rate_of


def _joints(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Columns that hold an angle's sine and cosine, wherever they stand, or that angle's speed."""
    found, spans = np.zeros(len(after), bool), np.ptp(after, axis=1)
    turned = np.hypot(spans, spans[:, None]) > 0.1  # a column near 0 and one near 1 lie on the circle too
    for i, j in np.argwhere(turned & (cdist(after**2, 1 - after**2, "chebyshev") < 1e-3)):
        turns = before[i] * after[j] - before[j] * after[i]
        found |= after @ turns > 0.9 * lengths(after) * lengths(turns)
        found[i] = True
    return found


def objects_and_goals(episodes: list[np.ndarray], hand: Columns, runs: list[Columns]) -> list[Columns]:
    """Of `runs`, the objects that `hand` moves, and then their goals. An episode is (steps, columns)."""
    reach, found = reach_of([episode[:, hand] for episode in episodes]), [hand]

    def contacts(*more: Columns) -> list[Contacts]:
        return [Contacts(episode[:, [*found, *more]], reach) for episode in episodes]

    runs = [
        run
        for run in runs
        if np.median([_starts_at_rest(e[:, hand], e[:, run], reach) for e in episodes]) > 0.5
    ]
    for measure in (_object_distance, _goal_distance):
        while len(found) < MAX_POINTS:
            gaps = {run: measure(contacts(run)) for run in runs if {*run}.isdisjoint(np.ravel(found))}
            if min(gaps.values(), default=math.inf) == math.inf:
                break
            found.append(min(gaps, key=gaps.__getitem__))
    if len(hand) == 2 and not any(demo.carries for demo in contacts()) and not _is_reach(contacts()):
        return []
    return found[1:]


def _is_reach(demos: list[Contacts]) -> bool:
    """Whether the last point is an empty hand's goal, and not one more fixed place in a plane.

    Several episodes show that it varies. In one, the hand must go straight to it, and end there.
    """
    if len(demos) > 1:
        return bool(np.ptp([demo.paths[0, -1] for demo in demos], axis=0).any())
    (demo,) = demos
    gaps = lengths(demo.hand - demo.paths[:, -1])
    way = demo.hand[: np.argmax(gaps < ARRIVED * gaps[0]) + 1]
    straight = lengths(np.diff(way, axis=0)).sum() < 1.5 * gaps[0]
    return bool(gaps[-1] < ARRIVED * gaps[0] and straight and np.ptp(way, axis=0).all())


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
    return waits and _contact_distance(Contacts(episode[:, [hand, run]], reach)) < HELD * reach


def _oscillates(episodes: list[np.ndarray], run: Columns) -> bool:
    """Whether these columns go to and fro, as a leg's joints do."""
    paths = [episode[:, run] for episode in episodes]
    return bool(np.mean([lengths(np.diff(path, axis=0)).sum() for path in paths]) > 20 * reach_of(paths))


def _departure_step(path: np.ndarray) -> int:
    """The step at which `path` is a fifth as far from its start as it ever gets."""
    return int(np.argmax(lengths(path - path[0]) > 0.2 * lengths(path - path[0]).max()))


def _starts_at_rest(hand: np.ndarray, path: np.ndarray, reach: float) -> bool:
    """Whether `path` starts away from zero, and rests while the hand sets out, or drops to a rest."""
    early = _departure_step(hand)
    half = early // 2  # until then, an object may settle
    rests = lengths(path[early] - path[half]) < 0.5 * lengths(hand[early] - hand[half])
    ways = np.sort(np.ptp(path[: len(path) // 4 + 1], axis=0))
    drops = ways[-2] < ways[-1] / 5 and lengths(path[len(path) // 4] - path[len(path) // 5]) < ways[-1] / 10
    return bool((rests or drops) and lengths(path[half]) > 0.02 * reach)


def _object_distance(demos: list[Contacts]) -> float:
    """How far the last point is from what moves it; infinite unless most episodes show it as an object."""
    gap = float(np.median([_contact_distance(demo) for demo in demos]))
    return gap if gap < TOUCHED * demos[0].reach else math.inf


def _contact_distance(demo: Contacts) -> float:
    """How far the last point is from what moves it, if it is an object that no other point stands for."""
    last, paths = demo.paths.shape[1] - 1, demo.paths
    steps = [step for c in demo.carries if c.point == last for step in range(c.start, c.stop)]
    gaps = lengths(paths[:, :last] - paths[:, last:])
    if not steps or min(gaps[0, 0], gaps.max(axis=0).min()) < 0.1 * demo.reach:
        return math.inf
    own, hands = (np.diff(paths[:, point], axis=0)[steps] for point in (last, 0))
    nearest = gaps[steps].min(axis=1)
    close = nearest < np.quantile(nearest, 0.1) + 0.1 * demo.reach  # at other times it may slide on by itself
    along = (own * hands)[close].sum() / ((lengths(own) * lengths(hands))[close].sum() + TINY)
    # A lever or a dial gives way aslant, and a handle may spring back. Only nearness then tells it.
    follows = along > (0.15 if nearest.min() < HELD * demo.reach else 0.45)
    calm = (
        lengths(paths[steps[0], last] - paths[0, last]) < demo.reach and lengths(own).sum() < 4 * demo.reach
    )
    return float(nearest.min()) if follows and calm else math.inf


def _goal_distance(demos: list[Contacts]) -> float:
    """How near something is brought to the last point; infinite unless that is a goal that was missing."""
    gap = float(np.median([_arrival(demo) for demo in demos]))
    if gap < math.inf or len(demos) < 3 or not all(map(_lacks_goal, demos)):
        return gap
    # However far off it lies, it is the goal of an object that ends at one offset from it in each episode.
    starts, ends, goals = np.array(
        [(*demo.paths[[0, -1], demo.deliveries[-1].point], demo.paths[-1, -1]) for demo in demos]
    ).swapaxes(0, 1)
    spread, own, way = (float(np.var(each, axis=0).sum()) for each in (ends - goals, ends, ends - starts))
    return float(lengths(ends - goals).mean()) if spread < 0.1 * min(own, way) else math.inf


def _lacks_goal(demo: Contacts) -> bool:
    """Whether the last point rests, and no other that does is near to where the last object is brought."""
    *others, last = demo.resting or [0]
    far = all(demo.arrival(demo.deliveries[-1], other)[1] > NEAR * demo.reach for other in others)
    return bool(demo.carries) and last == demo.paths.shape[1] - 1 and far


def _arrival(demo: Contacts) -> float:
    """How near something is brought to the last point, if that rests and is a goal that was missing."""
    last, gaps = demo.paths.shape[1] - 1, [math.inf]
    # A goal that is given, unlike a thing that is tracked, is exactly constant. Less evidence will do for it.
    drift = lengths(np.ptp(demo.paths[:, last], axis=0))
    given = bool(demo.carries) and not drift
    for carry in demo.deliveries if last in demo.resting and drift < NEAR * demo.reach else list[Carry]():
        (step, gap), path = demo.arrival(carry, last), demo.paths[:, carry.point]
        start, way = (
            lengths(path[carry.start] - demo.paths[carry.start, last]),
            lengths(path[step] - path[carry.start]),
        )
        near = gap < NEAR * demo.reach
        beside = near and start - gap > max(
            0.1 * way, MOVED * demo.reach
        )  # another part of the object meets it
        ahead = gap < 2 * NEAR * demo.reach and start - gap > max(
            0.9 * way, MOVED * demo.reach
        )  # it stopped short
        others = [demo.arrival(carry, other)[1] for other in demo.resting if other != last]
        missing = min(others, default=math.inf) > (NEAR * demo.reach if near else 2 * NEAR * demo.reach)
        if missing and ((near and gap < 0.7 * start) or (given and (beside or ahead))):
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
