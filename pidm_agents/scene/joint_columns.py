"""Matching a model's joints to a log's columns and actions: by name, or else by order."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple
from os.path import commonprefix
from typing import cast

import numpy as np

from pidm_agents.base.messages import counted, unknown
from pidm_agents.data.dataset import Dataset
from pidm_agents.scene.chain import Model
from pidm_agents.scene.joints import Joints
from pidm_agents.scene.robot import Robot
from pidm_agents.scene.syntax import Columns, Layout

FINGERS = 2  # the most columns that a hand's gripper takes among the joints
ALIKE = 3  # the most that the gains of an arm's velocities differ, as a factor
NO_POSITION = re.compile(r"vel|speed|effort|torque|current|load|target|cmd|command|goal|sin|cos", re.I)
JOINTS = re.compile(r"joint|qpos|arm|state|agent_pos|^q(\W|_|\d|$)", re.I)  # names a part that holds them


def joint_orders(
    robot: Robot,
    layout: Layout,
    joints: Joints,
    action_names: Sequence[str],
    width: int,
    posed: Collection[int],
) -> list[Columns]:
    """The columns that may be the model's joints, the likeliest first.

    `width` is an action's. The `posed` columns hold poses.
    """
    model = cast(Model, robot.model)
    if robot.joints != "auto":
        return _declared(model, robot.joints, layout)
    if named := by_name(model, layout.labels):
        return [named]
    driven = _columns_of_actions(joints, width, layout)
    if (actions := by_name(model, action_names)) and all(action in driven for action in actions):
        return [tuple(driven[action] for action in actions)]
    parts = [
        part for name, part in layout.names.items() if JOINTS.search(name) and not NO_POSITION.search(name)
    ]
    parts = [part for part in [*parts, *layout.parts.values()] if not layout.ids[list(part)].any()]
    in_order = [driven[action] for action in sorted(driven)]
    blocks = [in_order, sorted(in_order), *parts]
    orders = [order for block in blocks for order in _without_grippers(model, block)]
    return [order for order in dict.fromkeys(orders) if not {*order} & {*posed}]


def by_name(model: Model, labels: Sequence[str]) -> Columns | None:
    """The place of each joint's position among `labels`, if all have one."""
    names = [joint.name for joint in model.joints]
    prefix = re.sub(r"[^\W_]*$", "", commonprefix(names))  # such as "panda_"
    wanted, known = [_words(name.removeprefix(prefix)) for name in names], [_words(label) for label in labels]
    from_zero = {re.sub(r"\d+", "0", words) for words in wanted} - {*wanted}
    if not all(re.search("[a-z]", words) for words in wanted) or any(
        z in k for z in from_zero for k in known
    ):
        return None  # numbers alone say little, and nothing if the two count from different ones
    found = []
    for words in wanted:
        hits = [i for i, label in enumerate(known) if words in label]
        hits = [i for i in hits if not NO_POSITION.search(known[i].replace(words, " "))] or hits
        shortest = [i for i in hits if len(known[i]) == min(len(known[hit]) for hit in hits)]
        if not shortest:
            return None
        found.append(shortest[0])
    return tuple(found) if len({*found}) == len(found) else None


def with_chain(
    model: Model, columns: Columns, joints: Joints, dataset: Dataset, action_names: Sequence[str]
) -> Joints | None:
    """`joints` with an action for each of the chain's `columns`, or `None` unless the actions drive those."""
    pairs = {int(row[1]): row for row in zip(*astuple(joints), strict=True) if row[1] in columns}
    width, spans = dataset.actions.shape[1], np.ptp(dataset.observations[:, columns], axis=0)
    moving = np.sum(spans > 0.1 * spans.max())
    guesses = [by_name(model, action_names), *_without_grippers(model, range(width))]

    def agreement(actions: Columns) -> int:
        return sum(
            column in pairs and pairs[column][0] == a for column, a in zip(columns, actions, strict=True)
        )

    guess = max(filter(None, guesses), key=agreement, default=())
    ordered = bool(guess) and 2 * agreement(guess) > max(len(pairs), moving)
    targets, gains = sum(row[4] for row in pairs.values()), [abs(row[2]) for row in pairs.values()]
    # Joints go with a hand's velocities by chance, but not in order, nor nearly all with one gain.
    alike = len(pairs) >= max(len(columns) - 1, 1) and max(gains) < ALIKE * min(gains)
    if width < len(columns) or not (ordered or alike or 2 * targets > moving):
        return None
    is_target, gain = 2 * targets > len(pairs), np.median(gains)
    actions, poses = (
        np.median(dataset.actions[dataset.acted], axis=0),
        np.median(dataset.observations, axis=0),
    )
    for place, column in enumerate(columns):
        if column not in pairs:
            unused = [action for action in range(width) if action not in [row[0] for row in pairs.values()]]
            nearest = unused[np.abs(gain * actions[unused] - is_target * poses[column]).argmin()]
            action = guess[place] if ordered and guess[place] in unused else nearest
            bias = (poses[column] - gain * actions[action]) * (is_target and gain != 1)
            pairs[column] = (action, column, gain, bias, is_target, 0.0, False)
    own = {row[0]: row for row in pairs.values()}
    rows = {row[0]: row for row in zip(*astuple(joints), strict=True) if row[1] not in columns} | own
    return Joints(*map(np.array, zip(*(rows[action] for action in sorted(rows)), strict=True)))


def _declared(
    model: Model, given: Sequence[int | str] | Mapping[str, int | str], layout: Layout
) -> list[Columns]:
    names = [joint.name for joint in model.joints]
    if isinstance(given, Mapping):
        for name in (name for name in names if name not in given):
            raise ValueError(f"the robot's joints lack a column for one: {unknown('joint', name, given)}")
        given = [given[name] for name in names]
    columns = [column for item in given for column in layout.columns(item, f"the robot's joints {item!r}")]
    if len({*columns}) < len(columns):
        raise ValueError(f"the robot's joints {given} use a column twice")
    if not (orders := _without_grippers(model, columns)):
        raise ValueError(
            f"the robot's joints are {counted(len(columns), 'column')}, but {model.name} has {names}"
        )
    return orders


def _without_grippers(model: Model, block: Sequence[int]) -> list[Columns]:
    """The arms' joints in `block`, where grippers follow each arm, follow all arms, or come first."""
    counts, total = [len(arm.joints) for arm in model.arms], len(model.joints)
    fingers, odd = divmod(len(block) - total, len(counts))
    if odd or not 0 <= fingers <= FINGERS:
        return []
    between = np.arange(total) + fingers * np.repeat(range(len(counts)), counts)
    return list(
        dict.fromkeys(tuple(block[i] for i in own) for own in (between, range(total), between + fingers))
    )


def _columns_of_actions(joints: Joints, width: int, layout: Layout) -> dict[int, int]:
    """The column that each action drives. Those that hardly moved take their places in the others' order."""
    driven = dict(zip(joints.actions.tolist(), joints.columns.tolist(), strict=True))
    lines = Counter((step, c - step * a) for a, c in driven.items() for step in (1, 2, 3, -1))
    for (step, offset), count in lines.most_common(1):
        for action in range(width) if count > max(1, len(driven) / 2) else ():
            if 0 <= (column := step * action + offset) < layout.width and column not in driven.values():
                driven.setdefault(action, column)
    return driven


def _words(name: str) -> str:
    """As in " wrist 1 joint ", for "Wrist1_joint"."""
    return f" {' '.join(re.findall(r'[A-Z]?[a-z]+|[A-Z]+|[0-9]+', name)).lower()} "
