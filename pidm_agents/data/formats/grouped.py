"""HDF5 files with a group an episode: robomimic's ``data/demo_N``, ManiSkill's ``traj_N`` and the like."""

import json
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.formats import h5, names, origin, padding
from pidm_agents.data.formats.arrays import ACTIONS, OBSERVATIONS, join_columns, joined_names
from pidm_agents.data.formats.encoded import Decoder
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import Choice, choose, choose_one, listed
from pidm_agents.data.trees import Tree


@dataclass(frozen=True)
class _Plan:
    """What to read of one episode. `steps` is set where it has more rows than were recorded."""

    group: Any
    name: str
    observations: dict[str, str]  # each part's name and its path in the group
    actions: list[str]
    reward: str | None
    flags: list[str]
    pads: list[str]
    steps: int | None


def robomimic_groups(file: Any) -> list[str]:
    """The paths of the episodes, if the file has robomimic's layout."""
    data = file.get("data")
    return [f"data/{key}" for key in data if key.startswith("demo")] if isinstance(data, Mapping) else []


def numbered_groups(file: Any, named: list[str]) -> list[str]:
    """Groups whose names differ only in their numbers, where one holds the usual or the `named` keys."""
    heads = {name.split("/")[0] for name in named}

    def is_episode(node: Any) -> bool:
        return isinstance(node, Mapping) and any(
            key in heads or re.fullmatch(f"{OBSERVATIONS}|{ACTIONS}", names.plain(key)) for key in node
        )

    def within(parent: Any) -> list[str]:
        families: dict[str, list[str]] = {}
        for key in filter(re.compile(r"\d").search, parent):
            families.setdefault(re.sub(r"\d+", "#", key), []).append(key)
        return [key for f in families.values() if any(is_episode(parent.get(k)) for k in f) for key in f]

    if found := within(file):
        return found
    nested = {key: keys for key, node in file.items() if isinstance(node, Mapping) and (keys := within(node))}
    return [f"{parent}/{key}" for parent, keys in nested.items() for key in keys] if len(nested) == 1 else []


def read_groups(
    file: Any,
    groups: list[str],
    path: Path,
    budget: Budget,
    decode: Decoder,
    *,
    mask: str | None = None,
    sparse: bool = False,
    observations: Choice = None,
    actions: Choice = None,
    rewards: Choice = None,
    done: Choice = None,
    **unused: Any,
) -> Demonstrations:
    """Each of `groups` is one episode, whatever its flags say. `mask` names a list of some of them."""
    if unused:
        raise ValueError(f"{path} has a group for each episode; drop {', '.join(unused)}")
    folder = groups[0].rpartition("/")[0]
    parent, robomimic = file[folder or "/"], groups[0].startswith("data/demo")
    members = [group.rpartition("/")[2] for group in groups]
    if mask is not None:
        masks = file.get("mask", {})
        listing = masks[names.select(list(masks), mask, "mask", path)[0]]
        h5.claim(listing, path, budget)
        members = list(listing.asstr()[()])
        if absent := [member for member in members if member not in parent]:
            raise ValueError(f"{path}: mask {mask!r} lists {listed(absent)}, missing from the file")
    budget.take_episodes(len(members), path)
    plans: list[_Plan] = []
    for member in sorted(members, key=names.natural_key):  # every size is counted before anything is read
        plan = _plan(parent[member], f"{path}, {member}", robomimic, observations, actions, rewards, done)
        for key in filter(None, [*plan.observations.values(), *plan.actions, plan.reward, *plan.flags]):
            h5.claim(
                plan.group[key], path, budget, rows=_rows(plan, key), sparse=sparse, flags=key in plan.flags
            )
        for key in plan.pads:
            h5.claim(plan.group[key], path, budget, sparse=True)
        plans.append(plan)
    acted = next((plan for plan in plans if plan.actions), plans[0])
    for plan in plans:
        if len(plan.actions) > 1 and plan.actions != acted.actions:
            raise ValueError(
                f"{plan.name} has the actions {listed(plan.actions)}, but {acted.name} has "
                f"{listed(acted.actions)}; name those that all have with actions="
            )
    episodes = [episode for plan in plans for episode in _read_episodes(plan, path, budget, decode, sparse)]
    rows = sum(
        plan.steps or len(plan.group[[*plan.actions, *plan.observations.values()][0]]) for plan in plans
    )
    note = parent.attrs.get(origin.KEY)
    if not sparse and note is None:
        episodes = padding.without_unwritten_rows(episodes)
    action_names = joined_names({key: acted.group[key].shape for key in acted.actions})
    if mask is None:
        _warn_of_missing(parent, members, rows, path)
    return origin.restore(Demonstrations(episodes, action_names=action_names), note, path)


def _plan(
    group: Any,
    where: str,
    robomimic: bool,
    observations: Choice,
    actions: Choice,
    rewards: Choice,
    done: Choice,
) -> _Plan:
    found = h5.datasets(group)
    keys = list(found)
    observation_keys = _observation_keys(keys, observations, robomimic, where)
    action_keys = _action_keys(keys, actions, where)
    by_step = [key for key in keys if found[key].ndim]
    reward = choose_one(by_step, rewards, "rewards" if "rewards" in keys else names.REWARD, "rewards", where)
    flags = choose(keys, done, "dones" if "dones" in keys else names.TERMINATED, "done", where)
    others = [key for key in by_step if key not in (*observation_keys.values(), *action_keys, reward, *flags)]
    pads = [key for key in choose(others, None, padding.MARKS, "", where) if found[key].ndim <= 2]
    unused = {*others} - {*pads, *choose(others, None, names.END_FLAGS, "", where)}
    if unused and actions is None and not action_keys and not robomimic:
        raise ValueError(
            f"{where} has no usual key for actions, but has {listed(sorted(unused))}; "
            "name it with actions=KEY, or pass actions=false to read observations alone"
        )
    return _Plan(
        group,
        where,
        observation_keys,
        action_keys,
        reward,
        flags,
        pads,
        _steps(group, found, observation_keys, action_keys, where),
    )


def _observation_keys(keys: list[str], wanted: Choice, robomimic: bool, where: object) -> dict[str, str]:
    """Each part's name and path. Those in the ``obs`` group are named without it."""
    heads = list(dict.fromkeys(key.split("/")[0] for key in keys))
    # robomimic's states are those of the simulator, which no policy sees.
    usual = ["obs", "observations?", *([] if robomimic else ["states?"])]
    head = next((found[0] for regex in usual if (found := choose(heads, None, regex, "", where))), None)
    inner = {key.removeprefix(f"{head}/"): key for key in keys if key.split("/")[0] == head}
    if wanted is None:
        chosen = choose(list(inner), None, ".*", "observations", where)
    else:
        near = [*inner, *(key for key in keys if "/" not in key and key not in inner)]
        chosen = _select(near, keys, wanted, "observations", where)
    if not chosen:
        raise ValueError(
            f"{where} has no obs group, but {listed(keys)}; name one, as in "
            f"observations={next((head for head in heads if 'state' in head), 'KEY')}"
        )
    return {name: inner.get(name, name) for name in chosen}


def _action_keys(keys: list[str], wanted: Choice, where: object) -> list[str]:
    if wanted is not None:
        return _select(keys, keys, wanted, "actions", where)
    heads = list(dict.fromkeys(key.split("/")[0] for key in keys))
    head = "actions" if "actions" in heads else choose_one(heads, None, ACTIONS, "actions", where)
    return [] if head is None else _select(keys, keys, head, "actions", where)


def _select(near: list[str], keys: list[str], wanted: Choice, option: str, where: object) -> list[str]:
    """A name is looked for in `near`, then among all the paths. That of a group stands for all in it."""
    if wanted is False:
        return []
    assert wanted is not None
    chosen = []
    for name in [wanted] if isinstance(wanted, str) and wanted in near else names.split_names(wanted):
        tries = [(among, pattern) for among in (near, keys) for pattern in (name, f"{name}/*")]
        among, pattern = next((pair for pair in tries if names.matching(*pair)), ([*{*near, *keys}], name))
        chosen += names.select(among, [pattern], option, where)
    return chosen


def _steps(
    group: Any, found: dict[str, Any], observation_keys: dict[str, str], action_keys: list[str], where: str
) -> int | None:
    """robomimic's ``num_samples``, where the arrays have room for more."""
    stated = group.attrs.get("num_samples")
    shapes = [found[key].shape for key in (*action_keys, *observation_keys.values())]
    if not isinstance(stated, np.integer) or stated < 1 or not all(shapes):
        return None
    if stated > (rows := max(shape[0] for shape in shapes)):
        raise ValueError(
            f"{where} says that it has {stated:,} steps (num_samples), but holds {rows:,}; "
            "the rest are missing, so save it again, or correct that attribute"
        )
    return int(stated) if stated < shapes[0][0] - (not action_keys) else None


def _rows(plan: _Plan, key: str) -> int | None:
    """How many rows of `key` were recorded, or `None` for all. Observations may have a final one."""
    if plan.steps is None or not plan.group[key].ndim:
        return None
    room = len(plan.group[plan.actions[0] if plan.actions else key])
    return plan.steps + (len(plan.group[key]) > room)


def _read_episodes(plan: _Plan, path: Path, budget: Budget, decode: Decoder, sparse: bool) -> list[Episode]:
    """A group's episode, or its pieces if padding interrupts it.

    One observation key gives a plain array, and several a dict. ``next_obs`` gives the final observation.
    """

    def read(key: str) -> np.ndarray:
        rows = _rows(plan, key)
        return np.atleast_1d(h5.values(plan.group[key], path, () if rows is None else slice(rows)))

    parts = {part: decode(read(key), f"{plan.name}, key {key!r},") for part, key in plan.observations.items()}
    actions = join_columns({key: read(key) for key in plan.actions}, plan.name)
    following = {part: plan.group.get(f"next_{key}") for part, key in plan.observations.items()}
    if all(
        len(parts[part]) == len(parts[part] if actions is None else actions) > 0
        and getattr(following[part], "shape", ())[:1] == plan.group[key].shape[:1] != ()
        and following[part].shape[2:] == plan.group[key].shape[2:]
        for part, key in plan.observations.items()
    ):
        for part, after in following.items():
            rows = len(parts[part])
            h5.check_written(after, path, rows, sparse)
            budget.take_bytes(parts[part][0].nbytes, plan.name)
            final = decode(h5.values(after, path, slice(rows - 1, rows)), f"{path}, key {after.name!r},")
            parts[part] = np.concatenate([parts[part], final.reshape(1, *parts[part].shape[1:])])
    observations: Tree = {}
    for part, values in parts.items():
        *parents, last = part.split("/")
        branch = observations
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[last] = values
    if len(parts) == 1:
        (observations,) = parts.values()
    rewards = None if plan.reward is None else read(plan.reward)
    recorded = [*parts.values(), *([] if actions is None else [actions])]
    steps = min(map(len, recorded))
    marks = {key: read(key) for key in plan.pads}
    padded = padding.padded_rows(marks, [array[:steps] for array in recorded], plan.name) if marks else None
    if padded is None or not padded.any():
        terminated = any(read(key).ravel()[-1:].any() for key in plan.flags)
        return [Episode(observations, actions, rewards, terminated, plan.name)]
    return [
        Episode(
            trees.take(observations, span),
            None if actions is None else actions[span],
            None if rewards is None else rewards[span],
            any(read(key).ravel()[: span.stop][-1:].any() for key in plan.flags),
            plan.name,
        )
        for span in padding.real_spans(slice(0, steps), padded)
    ]


def _warn_of_missing(parent: Any, members: list[str], rows: int, path: Path) -> None:
    """robomimic counts its steps in an attribute, and ManiSkill lists its episodes in a JSON file."""
    total, notes = parent.attrs.get("total"), path.with_suffix(".json")
    if isinstance(total, np.integer) and total > rows + len(members):
        warnings.warn(
            f"{path} says that it has {total:,} steps (total), but holds {rows:,}; some are missing",
            stacklevel=2,
        )
    absent: set[str] = set()
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):  # that list is optional
        if members[0].startswith("traj_"):
            episodes = json.loads(notes.read_bytes())["episodes"]
            absent = {f"traj_{episode['episode_id']}" for episode in episodes} - set(members)
    if absent:
        shown = listed(sorted(absent, key=names.natural_key))
        warnings.warn(f"{notes} lists {shown}, missing from {path.name}", stacklevel=2)
