"""Laying out the demonstrations of hands as the courses of a reference."""

import numpy as np
import torch

from pidm_agents.algorithms.pidm.follower.recordings import Recordings
from pidm_agents.algorithms.pidm.follower.reference import Courses
from pidm_agents.algorithms.pidm.follower.segments import FREE, Planner, Shown
from pidm_agents.algorithms.pidm.follower.tuning import FollowerSettings
from pidm_agents.scene.contacts import Contacts, lengths, reach_of, with_every_carry
from pidm_agents.scene.goals import WORLD, find_goals
from pidm_agents.scene.handling import Handling, sensor_delay, upright
from pidm_agents.scene.inverse_kinematics import wrist_room
from pidm_agents.scene.poses import Poses


def lay_out(
    recordings: Recordings, reader: Poses, tuning: FollowerSettings
) -> tuple[Courses, dict[str, np.ndarray]]:
    """The courses, and the buffers of a `RigidWarp`. It also turns the `reader` upright.

    Each demonstration is a course. One that pushes something to a goal is a second, which aims the push.
    """
    data, joints, hands, episodes = recordings.dataset, recordings.joints, reader.hands, recordings.episodes
    seen = data.observations[:, : len(recordings.cues)]
    poses = (reader.basis.T @ reader(torch.from_numpy(seen).to(reader.basis))).double().numpy(force=True)
    reach = max(1e-9, *(reach_of([poses[rows, hand, :, 3] for rows in episodes]) for hand in range(hands)))
    delay = sensor_delay([Contacts(poses[rows, :, :, 3], reach, hands) for rows in episodes])
    poses[:, hands:] = poses[data.ahead(np.arange(len(data)), delay), hands:]
    fingers = np.delete(recordings.actions, joints.actions[joints.in_hand], axis=1)
    fingers = 2 * fingers / (np.ptp(fingers, axis=0) + 1e-30)
    basis = upright(Contacts(poses[episodes[0], :, :, 3], reach, hands))
    reader.basis.copy_(torch.from_numpy(basis))
    tries = [Handling(basis @ poses[rows], fingers[rows], reach, hands) for rows in episodes]
    episodes = [episodes[i][tries[i].last_attempt() :] for i in with_every_carry(tries)]
    demos = [Handling(basis @ poses[rows], fingers[rows], reach, hands) for rows in episodes]
    room = np.tile(FREE, (len(data), hands, 1))
    room = wrist_room(reader.kinematics, seen, basis, 2 * tuning.margin) if reader.kinematics else room
    size = max(reader.kinematics.lengths) / 3 if reader.kinematics else reach

    taken, plans, lasts, firsts, costs, warp_costs = list[np.ndarray](), [], [], [], [], []
    for rows, demo, goals in zip(episodes, demos, find_goals(demos), strict=True):
        shown = Shown(demo, goals, room[rows], size, reader.oriented, len(recordings.models) != 1)
        pushes = {
            c: push for c, goal in goals.items() if goal not in (None, WORLD) and (push := demo.push(c))
        }
        for aimed in [{}, pushes][: 1 + bool(pushes)]:
            planners = [Planner(shown, hand, aimed, tuning) for hand in range(hands)]
            first = sum(map(len, taken))
            own = np.concatenate(
                [demo.rotations, (demo.paths + sum(p.moved for p in planners))[..., None]], axis=3
            )
            linked = [
                p.plan._replace(back=p.plan.back + first, onward=p.plan.onward + first) for p in planners
            ]
            plans.append(np.hstack([part.reshape(len(rows), -1) for part in sum(linked, (own,))]))
            lasts.append(first + np.min([planner.last for planner in planners], axis=0))
            slow = tuning.fumbling * reach * max(len(rows) / np.median([*map(len, episodes)]) - 1, 0)
            costs.append(slow**2 + sum(planner.cost for planner in planners))
            warp_costs.append(sum(planner.warp_cost for planner in planners))
            firsts.append(demo.paths[0])
            taken.append(rows)

    rows, course = np.concatenate(taken), np.repeat(np.arange(len(taken)), [*map(len, taken)])
    smooth = np.r_[
        np.ones(own[0].size),
        np.concatenate([np.full(p[0].size, p is plan.levers) for plan in linked for p in plan]),
    ]
    # A hand starts at a course's start and keeps to that course. It waits for a flag as the demonstrator did.
    starts, signals = np.diff(course, prepend=-1) > 0, recordings.signals[0].cumsum(0)
    flags = seen[:, recordings.cues]
    required = (signals > signals[data.first]) & (flags == flags.round()).all(axis=0)
    marks = np.arange(len(rows)) + 1000 * course, np.outer([1e3, 0], ~starts), starts & False, required[rows]
    steps = (
        lengths(np.diff(demo.paths[:, :hands], axis=0, prepend=demo.paths[:1, :hands])) for demo in demos
    )
    speed = max(1e-3 * reach, *(np.quantile(step.max(axis=1), 0.98) for step in steps))
    speeds = speed * np.repeat([1, tuning.turning / reach, 1], 3)
    kept = {"speed": speeds, "reach": [reach], "delay": [float(delay)], "course": course, "first": firsts}
    kept |= {"warp_cost": warp_costs, "cost": costs}
    courses = Courses(
        rows, np.concatenate(lasts), np.vstack(plans), smooth, *marks, speeds, joints.columns, 1
    )
    return courses, {name: np.array(values) for name, values in kept.items()}
