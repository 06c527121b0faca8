"""What is wrong with a set of demonstrations, and what repairs it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces
from scipy.ndimage import median_filter

from pidm_agents.analysis.action_timing import likely_shift
from pidm_agents.analysis.forecast import Forecast, forecast
from pidm_agents.analysis.outliers import outlying_episodes
from pidm_agents.analysis.transitions import TooLittleDataError, Transitions, tabulate
from pidm_agents.base.messages import counted
from pidm_agents.data.columns import Columns
from pidm_agents.data.dataset import Dataset, bounds
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.repair import idle_steps, shift_actions
from pidm_agents.data.spaces import categories, parts, to_rows


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong. `episodes` are the numbers of those affected; empty means all."""

    kind: str  # shifted, idle, overrun, out-of-range, spike, outlier or duplicate
    problem: str
    fix: str
    episodes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Checkup:
    """The faults and the forecast. `notes` say what could not be judged, and why."""

    faults: list[Fault]
    forecast: Forecast | None
    notes: list[str]


def check_demos(
    demos: Demonstrations,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
    match_on: Sequence[int] | None = None,
) -> Checkup:
    """Look for faults, and forecast whether PIDM will pay. Ranges are checked against the spaces given."""
    faults, notes = [], []
    if observation_space is None or action_space is None:
        notes.append("Without an environment, values were not checked against its bounds.")
    for field, space in (("observations", observation_space), ("actions", action_space)):
        faults += [] if space is None else list(_out_of_range(demos, field, space))
    if faults:  # an id that its space lacks cannot be encoded by it
        observation_space, action_space = (
            None if space is None or categories(space)[1].any() else space
            for space in (observation_space, action_space)
        )
    task = observation_space, action_space, match_on
    dataset, known_space, _ = tabulate(demos, observation_space, action_space)
    faults += [*_spikes(dataset), *_overruns(dataset, known_space), *_idle_starts(demos), *_duplicates(demos)]

    data, aligned = None, demos
    with suppress(TooLittleDataError):  # the forecast reports it
        data = Transitions.of(demos, *task, keep_noise=True)  # a shifted action's effect looks like noise
    if data is not None and (shift := likely_shift(data)):
        faults.insert(0, _shifted(shift))
        aligned = shift_actions(demos[[i for i, e in enumerate(demos) if len(e) > abs(shift)]], shift)
        notes.append("The forecast is for the actions once shifted.")
    for reason, numbers in outlying_episodes(demos, data).items():
        problem = f"{reason.capitalize()}: {_named(demos, numbers)}."
        faults.append(
            Fault("outlier", problem, f"If they are mistakes, {_leave_out(numbers)}", tuple(numbers))
        )
    try:
        return Checkup(faults, forecast(aligned, *task), notes)
    except TooLittleDataError as error:
        return Checkup(faults, None, [*notes, f"There is no forecast: {error}."])


def _shifted(shift: int) -> Fault:
    rows = counted(abs(shift), "row")
    problem = f"Actions are logged {rows} " + (
        "late: each goes with a step that had already happened."
        if shift > 0
        else "early, or take that long to have an effect."
    )
    fix = f"Read with --read shift_actions={shift}, added to any shift that you already apply."
    return Fault("shifted", problem, fix + " If the delay is the machine's own, leave it." * (shift < 0))


def _idle_starts(demos: Demonstrations) -> Iterator[Fault]:
    """A rare hesitation is outvoted by the other episodes, so it is let pass."""
    idle = np.array([idle_steps(episode) for episode in demos])
    numbers = np.flatnonzero(idle > 2).tolist()
    if len(numbers) >= 0.1 * len(demos) or idle[numbers].sum() > 0.01 * demos.steps:
        problem = (
            f"{len(numbers)} of {len(demos)} episodes start idle, for up to {idle.max()} steps, "
            "which teaches an agent to wait for ever."
        )
        yield Fault("idle", problem, "Read with --read trim_idle=true.", tuple(numbers))


def _overruns(dataset: Dataset, space: spaces.Space) -> Iterator[Fault]:
    """A smoothly moving column that ends most episodes pinned at its extreme, and is not there otherwise."""
    firsts, lasts = np.unique(dataset.first), np.unique(dataset.last)
    tails = np.maximum(lasts[:, None] - np.arange(5), firsts[:, None])
    for column in np.flatnonzero(Columns.of(dataset, categories(space)[1] > 0).continuous):
        values = dataset.observations[:, column]
        for extreme in (values.min(), values.max()):
            pinned = values == extreme
            ended = pinned[tails].all(axis=1) & ~pinned[firsts]
            released = (pinned[:-1] & ~pinned[1:] & dataset.has_future[:-1]).any()
            if ended.mean() > 0.5 and not released and len(np.unique(values)) > 0.5 * (~pinned).sum() > 20:
                problem = (
                    f"{ended.sum()} of {len(ended)} episodes end with observation column {column} stuck at "
                    f"{extreme!s}, as when a recording runs on past its goal."
                )
                fix = (
                    f"If so, read with --read 'end_at=[{column},{extreme!s}]', or with the goal's own value."
                )
                yield Fault("overrun", problem, fix, tuple(np.flatnonzero(ended).tolist()))


def _out_of_range(demos: Demonstrations, field: str, space: spaces.Space) -> Iterator[Fault]:
    first, count = categories(space)
    limits = [
        bounds(p) if isinstance(p, spaces.Box) else np.zeros((2, int(np.prod(p.shape)))) for p in parts(space)
    ]
    low, high = np.where(count > 0, [first, first + count - 1], np.hstack(limits))
    steps, numbers, example = 0, [], ""
    for number, episode in enumerate(demos):
        if (values := getattr(episode, field)) is None:
            continue
        rows = to_rows(space, values, f"the {field} of {episode.name}")
        wrong = (rows < low) | (rows > high) | ((count > 0) & (rows != rows.round()))
        if wrong.any():
            step, column = np.argwhere(wrong)[0]
            example = example or (
                f"{rows[step, column]:g} in {episode.name}, step {step}, column {column}, which takes "
                f"{'ids from ' * bool(count[column])}{low[column]:g} to {high[column]:g}"
            )
            steps += int(wrong.any(axis=1).sum())
            numbers.append(number)
    if numbers:
        fix = "Check the units and the order of the columns"
        if field == "actions" and isinstance(space, spaces.Box):
            fix += "; if the environment clipped them, train with the setting clip_actions=true."
        else:
            fix += f", which --read {field}=... names."
        problem = f"The {field} of {counted(steps, 'step')} are out of range, such as {example}."
        yield Fault("out-of-range", problem, fix, tuple(numbers))


def _spikes(dataset: Dataset) -> Iterator[Fault]:
    """Readings of a step or two that leave their column's usual range by ten times its width."""
    starts = np.unique(dataset.first)
    for column, values in enumerate(dataset.observations.T):
        steady = median_filter(values, 5, mode="mirror")
        width = np.ptp(steady)
        if width and len(rows := np.flatnonzero(np.abs(values - steady) > 10 * width)):
            numbers = np.unique(starts.searchsorted(dataset.first[rows])).tolist()
            problem = (
                f"Observation column {column} jumps far outside its usual {steady.min():g} to "
                f"{steady.max():g}, first to {values[rows[0]]:g} in episode number {numbers[0]}, "
                f"step {rows[0] - dataset.first[rows[0]]}."
            )
            yield Fault("spike", problem, f"Correct the readings, or {_leave_out(numbers)}", tuple(numbers))


def _duplicates(demos: Demonstrations) -> Iterator[Fault]:
    originals: dict[str, int] = {}
    digests = (Demonstrations([episode]).digest() for episode in demos)
    if copies := [i for i, digest in enumerate(digests) if originals.setdefault(digest, i) != i]:
        problem = f"Exact copies of earlier episodes: {_named(demos, copies)}."
        yield Fault("duplicate", problem, f"To count each once, {_leave_out(copies)}", tuple(copies))


def _named(demos: Demonstrations, numbers: list[int]) -> str:
    more = f" and {len(numbers) - 3} more" if len(numbers) > 3 else ""
    return ", ".join(demos[number].name for number in numbers[:3]) + more


def _leave_out(numbers: list[int]) -> str:
    return f"leave out the episodes numbered {', '.join(map(str, numbers))}, counting from 0."
