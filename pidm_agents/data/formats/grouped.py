"""HDF5 files with a group an episode: robomimic's ``data/demo_N``, ManiSkill's ``traj_N`` and the like."""

import json
import math
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.episode import take_steps
from pidm_agents.data.formats import h5, names, origin, padding, splitting
from pidm_agents.data.formats.arrays import ACTIONS, OBSERVATIONS, join_columns, joined_names
from pidm_agents.data.formats.encoded import Decoder
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import (
    Choice,
    Selection,
    choose,
    choose_one,
    listed,
    usual_names,
)
from pidm_agents.data.trees import Tree


def robomimic_groups(file: Any) -> list[str]:
    """The paths of the episodes, if the file has robomimic's layout."""
    data = file.get("data")
    return [f"data/{key}" for key in data if key.startswith("demo")] if isinstance(data, Mapping) else []


def numbered_groups(file: Any, named: list[str]) -> list[str]:
    """Groups whose names differ only in their numbers, where one holds the usual or the `named` keys."""
    top_names = {name.split("/")[0] for name in named}

    def is_episode(node: Any) -> bool:
        return isinstance(node, Mapping) and any(
            key in top_names or names.is_usual(key, f"{OBSERVATIONS}|{ACTIONS}") for key in node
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


class _Layout:
    """The role of each dataset in an episode's group. Nothing is read."""

    def __init__(self, group: Any, name: str, wanted: Selection, robomimic: bool) -> None:
        self.group, self.name = group, name
        found = h5.datasets(group)
        keys = list(found)
        by_step = [key for key in keys if found[key].ndim]
        self.observations = _observation_keys(keys, wanted.observations, robomimic, name)
        self.actions = _action_keys(keys, wanted.actions, name)
        usual = "rewards" if "rewards" in keys else names.REWARD
        self.reward = choose_one(by_step, wanted.rewards, usual, "rewards", name)
        self.flags = choose(keys, wanted.done, "dones" if "dones" in keys else names.TERMINATED, "done", name)
        self.used = list(filter(None, [*self.observations.values(), *self.actions, self.reward, *self.flags]))
        others = [key for key in by_step if key not in self.used]
        self.pads = [key for key in usual_names(others, padding.MARKS) if found[key].ndim <= 2]
        unused = {*others} - {*self.pads, *usual_names(others, names.END_FLAGS)}
        if unused and wanted.actions is None and not self.actions and not robomimic:
            raise names.no_actions(name, sorted(unused))
        self.shapes = [found[key].shape for key in (*self.actions, *self.observations.values())]
        self.steps = self._recorded_steps(group.attrs.get("num_samples"))

    def _recorded_steps(self, stated: object) -> int | None:
        """robomimic's ``num_samples``, where the arrays have room for more."""
        if not isinstance(stated, np.integer) or stated < 1 or not all(self.shapes):
            return None
        if stated > (rows := max(shape[0] for shape in self.shapes)):
            raise ValueError(
                f"{self.name} says that it has {stated:,} steps (num_samples), but holds {rows:,}; "
                "the rest are missing, so save it again, or correct that attribute"
            )
        return int(stated) if stated < self.shapes[0][0] - (not self.actions) else None

    def rows(self, key: str) -> int | None:
        """How many rows of `key` were recorded, or `None` for all. Observations may have a final one."""
        if self.steps is None or not self.group[key].ndim:
            return None
        return self.steps + bool(self.actions and len(self.group[key]) > self.shapes[0][0])


@dataclass(frozen=True)
class GroupReader:
    """Reads each group as one episode, whatever its flags say. `sparse` accepts unwritten rows."""

    path: Path
    budget: Budget
    decode: Decoder
    sparse: bool

    def read(self, file: Any, groups: list[str], mask: str | None, wanted: Selection) -> Demonstrations:
        """The episodes in `groups`, or in those that the list named `mask` has."""
        path = self.path
        parent, robomimic = file[groups[0].rpartition("/")[0] or "/"], groups[0].startswith("data/demo")
        members = [group.rpartition("/")[2] for group in groups]
        if mask is not None:
            masks = file.get("mask", {})
            listing = masks[names.select(list(masks), mask, "mask", path)[0]]
            h5.reserve(listing, path, self.budget)
            members = list(listing.asstr()[()])
            if absent := [member for member in members if member not in parent]:
                raise ValueError(f"{path}: mask {mask!r} lists {listed(absent)}, missing from the file")
        self.budget.take_episodes(len(members), path)
        layouts = []
        for member in sorted(members, key=names.natural_key):  # every size is counted before anything is read
            layouts.append(layout := _Layout(parent[member], f"{path}, {member}", wanted, robomimic))
            for key in [*layout.used, *layout.pads]:
                sparse, flags = self.sparse or key in layout.pads, key in layout.flags
                h5.reserve(layout.group[key], path, self.budget, layout.rows(key), sparse, flags)
        acted = next((layout for layout in layouts if layout.actions), layouts[0])
        for layout in layouts:
            if len(layout.actions) > 1 and layout.actions != acted.actions:
                raise ValueError(
                    f"{layout.name} has the actions {listed(layout.actions)}, but {acted.name} has "
                    f"{listed(acted.actions)}; name those that all have with actions="
                )
        episodes = [episode for layout in layouts for episode in self._episodes(layout)]
        note = parent.attrs.get(origin.KEY)
        if not self.sparse and note is None:
            episodes = padding.without_unwritten_rows(episodes)
        if mask is None:
            _warn_of_missing(
                parent, members, sum(each.steps or math.prod(each.shapes[0][:1]) for each in layouts), path
            )
        action_names = joined_names({key: acted.group[key].shape for key in acted.actions})
        return origin.restore(Demonstrations(episodes, action_names=action_names), note, path)

    def _episodes(self, layout: _Layout) -> list[Episode]:
        """A group's episode, or its pieces if padding interrupts it. Several observation keys give a dict."""

        def read(key: str) -> np.ndarray:
            rows = layout.rows(key)
            return np.atleast_1d(h5.values(layout.group[key], self.path, () if rows is None else slice(rows)))

        name = layout.name
        parts = {
            part: self.decode(read(key), f"{name}, key {key!r},") for part, key in layout.observations.items()
        }
        actions = join_columns({key: read(key) for key in layout.actions}, name)
        rewards = None if layout.reward is None else read(layout.reward)
        if actions is None or all(len(part) == len(actions) for part in parts.values()):
            parts = self._with_final(layout, parts)
        observations = _nested(parts)
        recorded = [*parts.values(), *([] if actions is None else [actions])]
        steps = min(map(len, recorded))
        marks = {key: read(key) for key in layout.pads}
        padded = padding.padded_rows(marks, [array[:steps] for array in recorded], name) if marks else None
        spans = [slice(None)]
        if padded is not None and padded.any():
            spans = splitting.spans(np.zeros(steps, bool), padded, Budget(), name)
        episodes = []
        for span in spans:
            terminated = any(read(key).ravel()[: span.stop][-1:].any() for key in layout.flags)
            episodes.append(Episode(*take_steps(observations, actions, rewards, span), terminated, name))
        return episodes

    def _with_final(self, layout: _Layout, parts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """`parts`, each with the last row of its ``next_obs`` after it, if all have one of their shape."""
        for part, key in layout.observations.items():
            own, after = layout.group[key].shape, getattr(layout.group.get(f"next_{key}"), "shape", None)
            if not (len(parts[part]) and after and after[:1] == own[:1] and after[2:] == own[2:]):
                return parts
        longer = {}
        for part, key in layout.observations.items():
            after, rows = layout.group[f"next_{key}"], len(parts[part])
            h5.check_written(after, self.path, rows, self.sparse)
            self.budget.take_bytes(parts[part][0].nbytes, layout.name)
            stored = h5.values(after, self.path, slice(rows - 1, rows))
            final = self.decode(stored, f"{self.path}, key {after.name!r},")
            longer[part] = np.concatenate([parts[part], final.reshape(1, *parts[part].shape[1:])])
        return longer


def _nested(parts: Mapping[str, np.ndarray]) -> Tree:
    """Arrays that are named by their paths, as nested dicts. A single one stays an array."""
    tree: Tree = {}
    for path, values in parts.items():
        *parents, last = path.split("/")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[last] = values
    return tree if len(parts) > 1 else next(iter(parts.values()))


def _observation_keys(keys: list[str], wanted: Choice, robomimic: bool, where: object) -> dict[str, str]:
    """Each part's name and path. Those in the ``obs`` group are named without it."""
    top_names = list(dict.fromkeys(key.split("/")[0] for key in keys))
    # robomimic's states are those of the simulator, which no policy sees.
    usual = ["obs", "observations?", *([] if robomimic else ["states?"])]
    head = next((found[0] for regex in usual if (found := usual_names(top_names, regex))), None)
    inner = {key.removeprefix(f"{head}/"): key for key in keys if key.split("/")[0] == head}
    if wanted is None:
        chosen = choose(list(inner), None, ".*", "observations", where)
    else:
        preferred = [*inner, *(key for key in keys if "/" not in key and key not in inner)]
        chosen = _select(preferred, keys, wanted, "observations", where)
    if not chosen:
        raise ValueError(
            f"{where} has no obs group, but {listed(keys)}; name one, as in "
            f"observations={next((head for head in top_names if 'state' in head), 'KEY')}"
        )
    return {name: inner.get(name, name) for name in chosen}


def _action_keys(keys: list[str], wanted: Choice, where: object) -> list[str]:
    """The paths of the datasets that are joined as actions."""
    if wanted is not None:
        return _select(keys, keys, wanted, "actions", where)
    top_names = list(dict.fromkeys(key.split("/")[0] for key in keys))
    head = "actions" if "actions" in top_names else choose_one(top_names, None, ACTIONS, "actions", where)
    return _select(keys, keys, head, "actions", where)


def _select(preferred: list[str], keys: list[str], wanted: Choice, option: str, where: object) -> list[str]:
    """A name is looked for in `preferred`, then among all the paths. That of a group stands for all in it."""
    chosen = []
    for name in [wanted] if isinstance(wanted, str) and wanted in preferred else names.split_names(wanted):
        tries = [(among, pattern) for among in (preferred, keys) for pattern in (name, f"{name}/*")]
        among, pattern = next(
            (pair for pair in tries if names.matching(*pair)), ([*{*preferred, *keys}], name)
        )
        chosen += names.select(among, [pattern], option, where)
    return chosen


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
