"""Arrays shaped (episodes, steps, width), where short episodes may be padded to the longest."""

import warnings

import numpy as np

from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Episode
from pidm_agents.data.formats import padding, splitting
from pidm_agents.data.formats.arrays import Recorded
from pidm_agents.data.formats.limits import Budget
from pidm_agents.data.formats.names import LENGTHS, TERMINATED, is_usual, listed, usual_names
from pidm_agents.data.trees import Tree


def has_episode_axis(recorded: Recorded) -> bool:
    """Whether a row is an episode, and not a step with stacked frames.

    The shapes are only a guess, so ids and end flags that the file gives for each row come first.
    """
    actions, rewards, ids, flags = recorded.actions, recorded.rewards, recorded.ids, recorded.flags
    if actions is None or actions.ndim < 2 or actions.shape[1] < 2:
        return False
    count, steps = actions.shape[:2]
    shapes = [leaf.shape for _, leaf in trees.leaves(recorded.observations)]
    if not all(len(s) >= 3 and s[0] == count and s[1] - steps in (0, 1) for s in shapes):
        return False
    if any(a is not None and a.size == count * steps for a in (rewards, ids, *flags.values())):
        return True
    if ids is not None and ids.size == count:
        return len(np.unique(ids)) == count
    vectors = actions.ndim == 2 and actions.dtype.kind == "f"  # else whole episodes, or chunks of actions
    by_row = {key: flag.ravel() != 0 for key, flag in flags.items() if flag.size == count}
    flagged = int(np.any(list(by_row.values()), axis=0).sum())
    if by_row and (recorded.named_flags or (vectors and flagged < count)):
        return False
    if 0 < flagged < count / 2:  # most episodes would have their outcome flagged
        warnings.warn(
            f"{recorded.path}: each row was read as a step, as {listed(by_row)} marks some of them as ends; "
            "pass done=false if each row is a whole episode",
            stacklevel=2,
        )
        return False
    has_step_rewards = vectors and rewards is not None and rewards.size == count
    if has_step_rewards or _are_stacked_frames(recorded.observations):
        return False
    if vectors and not by_row:
        warnings.warn(
            f"{recorded.path} was read as {count:,} episodes of {steps:,} steps, from its shapes alone; "
            "if each row is a step with stacked frames, mark the episodes or give episode_length=",
            stacklevel=2,
        )
    return True


def _are_stacked_frames(observations: Tree) -> bool:
    """Whether most rows repeat the row before, moved on by one frame."""
    _, leaf = next(trees.leaves(observations))
    before, after = leaf[:100][:-1], leaf[:100][1:]
    moved_on = [
        np.array_equal(a[1:], b[:-1]) and not np.array_equal(a, b) for a, b in zip(before, after, strict=True)
    ]
    return 2 * sum(moved_on) > len(moved_on)


def _padded(recorded: Recorded, actions: np.ndarray) -> np.ndarray:
    """Returns (episodes, steps) whether each step is padding, by the file's lengths, flags and masks."""
    count, steps = shape = actions.shape[:2]
    path = recorded.path
    for key, values in recorded.find(LENGTHS).items():
        if values.dtype.kind in "biuf" and values.size == count:
            if not np.isin(values, np.arange(1, steps + 2)).all():
                raise ValueError(f"{path}, key {key!r}, needs lengths from 1 to {steps:,}; save it again")
            return np.arange(steps) >= values.reshape(count, 1)
    found = recorded.find_readable(padding.MARKS)
    marks = {key: v.ravel() for key, v in found.items() if v.shape[:2] == shape and v.size == count * steps}
    if not marks:
        return np.zeros(shape, bool)
    for key in usual_names(marks, padding.MASKS):
        real = marks[key].reshape(shape) != 0
        if real[:, 0].all() and (real[:, 1:] <= real[:, :-1]).all():
            return ~real  # ones and then zeros in every row are a mask, whatever the filler is
    leaves = trees.leaves((recorded.observations, actions))
    by_step = [leaf[:, :steps].reshape(count * steps, -1) for _, leaf in leaves]
    return padding.padded_rows(marks, by_step, path).reshape(shape)


def from_episode_axis(recorded: Recorded, budget: Budget) -> list[Episode]:
    """A row holds several episodes where its flags say so, as a vector environment records them."""
    path, actions, rewards = recorded.path, recorded.actions, recorded.rewards
    assert actions is not None
    count, steps = actions.shape[:2]
    if rewards is not None and len(rewards) != count:
        raise ValueError(f"{path} has rewards for {len(rewards)} of its {count} episodes")
    last, terminal = np.zeros((2, count, steps), bool)
    for key, flag in recorded.flags.items():
        if flag.size in (count, count * steps):
            terminal |= (flag.reshape(count, -1) != 0) & is_usual(key, TERMINATED)
        if flag.size == count * steps:
            last |= flag.reshape(count, steps) != 0
    padded = _padded(recorded, actions)
    last &= ~padded
    for row, step in np.argwhere(last[:, :-1]):
        after = (trees.take(recorded.observations, np.s_[row, step + 2 :]), actions[row, step + 1 :])
        if not any(leaf.any() for _, leaf in trees.leaves(after)):  # zeros after an end flag are padding
            padded[row, step + 1 :] = True
    last[:, :-1] &= ~last[:, 1:] | padded[:, 1:]  # a run of flags ends one episode
    last[:, -1] = True
    episodes = []
    for number, span in enumerate(splitting.spans(last.ravel(), padded.ravel(), budget, path)):
        row, start = divmod(span.start, steps)
        stop = span.stop - row * steps
        has_final = trees.length(seen := trees.take(recorded.observations, row)) > steps
        observed = trees.take(seen, slice(start, stop + (has_final and padded[row, stop:].all())))
        own_rewards = None if rewards is None else rewards[row]
        if own_rewards is not None and own_rewards.ndim and stop - start < steps:
            own_rewards = own_rewards[start:stop]
        name = f"{path}, episode {number}"
        episodes.append(
            Episode(observed, actions[row, start:stop], own_rewards, terminal[row, stop - 1], name)
        )
    return episodes
