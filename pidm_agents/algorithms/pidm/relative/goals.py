"""What each carried point is brought to: another point, a fixed place, or nothing in particular."""

import numpy as np

from pidm_agents.scene.contacts import MOVED, Carry, Contacts, lengths

WORLD = -1  # as a goal: the same place in every episode
ENOUGH = 3  # demonstrations, to show which offset varies least
Goals = dict[int, int | None]  # by carried point. With `None` it moves as far as it did, from wherever it is


def find_goals(demos: list[Contacts]) -> list[Goals]:
    """For each demonstration. One goes by what comes nearest, and several by the offset that varies least."""
    found = [{carry.point: _alone(demo, carry) for carry in demo.deliveries} for demo in demos]
    for point in {point for goals in found for point in goals}:
        cases = [(demo, c) for demo in demos for c in demo.deliveries if c.point == point]
        if len(cases) < ENOUGH:
            continue
        ends = np.array([demo.paths[carry.stop] for demo, carry in cases])
        starts = np.array([demo.paths[carry.start, point] for demo, carry in cases])
        others = set.intersection(*({*demo.resting} for demo, _ in cases))
        places: dict[int | None, np.ndarray] = {goal: ends[:, goal] for goal in others}
        places |= {WORLD: 0 * starts, None: starts}
        spread = {goal: lengths((ends[:, point] - place).std(axis=0)) for goal, place in places.items()}
        best, margin = min(spread, key=spread.__getitem__), MOVED * demos[0].reach
        for goals in found:
            if goals.get(point, point) in spread and spread[goals[point]] > 2 * spread[best] + margin:
                goals[point] = best
    return found


def _alone(demo: Contacts, carry: Carry) -> int | None:
    """Where no point is near, what is lifted and set down goes to a fixed place, and a drawer does not."""
    if (goal := demo.goal(carry)) is not None:
        return goal
    path = demo.paths[carry.start : carry.stop + 1, carry.point]
    way = lengths(path[-1] - path[0])
    lifted = lengths(np.diff(path, axis=0)).sum() > 1.4 * way and way > 0.3 * demo.reach
    return WORLD if carry.point == 0 or lifted else None
