"""What each carried point is brought to: another point, a fixed place, or nothing in particular."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pidm_agents.scene.contacts import MOVED, Carry, Contacts, lengths

WORLD = -1  # as a goal: the same place in every episode
ENOUGH = 3  # demonstrations, to show which offset varies least
Goals = dict[Carry, int | None]  # with `None`, a point moves as far as it did, from wherever it is


def find_goals(demos: Sequence[Contacts]) -> list[Goals]:
    """For each demonstration. One goes by what comes nearest, and several by the offset that varies least."""
    found = [{carry: _alone(demo, carry) for carry in demo.deliveries} for demo in demos]
    finals = defaultdict(list)  # by point: where each demonstration leaves it
    for demo, goals in zip(demos, found, strict=True):
        for point, carry in {carry.point: carry for carry in goals}.items():
            finals[point].append((demo, carry, goals))
    for point, cases in finals.items():
        if len(cases) < ENOUGH:
            continue
        ends = np.array([demo.paths[carry.stop] for demo, carry, _ in cases])
        starts = np.array([demo.paths[carry.start, point] for demo, carry, _ in cases])
        others = set.intersection(*({*demo.resting} for demo, *_ in cases))
        places: dict[int | None, np.ndarray] = {goal: ends[:, goal] for goal in others}
        places |= {WORLD: 0 * starts, None: starts}
        spread = {goal: lengths((ends[:, point] - place).std(axis=0)) for goal, place in places.items()}
        best, margin = min(spread, key=spread.__getitem__), MOVED * demos[0].reach
        for _, carry, goals in cases:
            if goals[carry] in spread and spread[goals[carry]] > 2 * spread[best] + margin:
                goals[carry] = best
    return found


def _alone(demo: Contacts, carry: Carry) -> int | None:
    """With no point near, what is set down or meets another hand goes to a fixed place, and a drawer not."""
    if (goal := demo.goal(carry)) is not None:
        return goal
    path = demo.paths[carry.start : carry.stop + 1, carry.point]
    hands = demo.paths[carry.stop :, : demo.hands]
    lifted = path[:, 2].max() > path[[0, -1], 2].max() + 0.05 * demo.reach
    set_down = lifted and lengths(path[-1] - path[0]) > 0.2 * demo.reach
    met = (lengths(hands - path[-1]).min(axis=0) < 0.5 * demo.reach).sum() > 1
    return WORLD if carry.point < demo.hands or set_down or met else None
