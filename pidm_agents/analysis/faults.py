"""What is wrong with a set of demonstrations, and what repairs it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from pidm_agents.algorithms.pidm.agent import PIDM
from pidm_agents.analysis.action_timing import likely_shift, likely_shift_by_flow
from pidm_agents.analysis.bad_frames import freezes, wrong_ranges
from pidm_agents.analysis.copied_actions import copied_actions
from pidm_agents.analysis.discontinuities import discontinuities
from pidm_agents.analysis.encoded import Encoded, action_name
from pidm_agents.analysis.endings import other_endings
from pidm_agents.analysis.findings import Fault, Repair, named, to_leave_out
from pidm_agents.analysis.motion import Motion
from pidm_agents.analysis.optical_flow import optical_flow
from pidm_agents.analysis.outliers import outlying_episodes
from pidm_agents.analysis.policy_summary import Landmarks, PolicySummary, summarise_policy
from pidm_agents.analysis.rates import mixed_rates
from pidm_agents.analysis.spikes import spikes
from pidm_agents.analysis.transitions import TooLittleDataError, Transitions, tabulate
from pidm_agents.analysis.units import mixed_units
from pidm_agents.base.messages import counted
from pidm_agents.data import trees
from pidm_agents.data.columns import Columns
from pidm_agents.data.dataset import Dataset, bounds
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.inferred import observation_space_of
from pidm_agents.data.repair import idle_steps
from pidm_agents.data.spaces import categories, parts, to_rows
from pidm_agents.data.takes import find_copies, find_stopped

SKIPPED = "Learning skips them. To remove them from the file too,"
RUN_UP = 12  # steps that a machine and its operator may need to get going from rest


@dataclass(frozen=True)
class Checkup:
    """The result of `check_demos`. `notes` say what could not be judged, and why."""

    faults: list[Fault]
    notes: list[str]
    policy: PolicySummary | None = None  # `None` where PIDM cannot learn from the demonstrations
    landmarks: Landmarks = field(default_factory=Landmarks)


def check_demos(
    demos: Demonstrations,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
    match_on: Sequence[int] | None = None,
    *,
    points: Any = "auto",
    angles: Any = "auto",
    robot: Any = "auto",
    env: Any = None,
) -> Checkup:
    """Look for faults, and say which design PIDM takes and what its policy reacts to.

    Ranges are checked against the spaces given. `points`, `angles` and `robot` are the agent's settings.
    With an `env`, or an id or a function that makes one, the agent is built for that and not for the spaces.
    """
    faults, notes = _examine(demos, observation_space, action_space, match_on)
    settings = {"points": points, "angles": angles, "robot": robot}
    settings |= {"match_on": "auto" if match_on is None else match_on}
    PIDM.configure(**settings)  # a wrong setting is an error, and data that PIDM refuses only a note
    try:
        policy, landmarks = summarise_policy(demos, env, observation_space, action_space, **settings)
    except ValueError as error:
        if (points, angles, robot) != ("auto", "auto", "auto"):
            raise
        return Checkup(faults, [*notes, f"PIDM cannot learn from these demonstrations as they are: {error}"])
    return Checkup(faults, notes, policy, landmarks)


def find_faults(
    demos: Demonstrations,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
    match_on: Sequence[int] | None = None,
) -> list[Fault]:
    """The faults of `check_demos` alone, which is much quicker."""
    return _examine(demos, observation_space, action_space, match_on)[0]


def _examine(
    demos: Demonstrations,
    observation_space: spaces.Space | None,
    action_space: spaces.Space | None,
    match_on: Sequence[int] | None,
) -> tuple[list[Fault], list[str]]:
    """Returns the faults and the notes. It stops at a fault that would mislead the later checks."""
    faults, notes = list[Fault](), []
    if observation_space is None or action_space is None:
        notes.append("Without an environment, values were not checked against its bounds.")
    if action_space is not None:
        faults += _out_of_range(demos, "actions", action_space, partial(action_name, demos))
    space = observation_space_of(demos[0].observations) if observation_space is None else observation_space
    plain = [*_frozen(demos, space), *_idle_starts(demos), *_duplicates(demos)]
    if pixels := list(_wrong_pixels(demos, space)):
        return [*pixels, *faults, *plain], [*notes, "Most checks wait until the pixels are in range."]

    encoded = Encoded.of(demos, observation_space)
    if observation_space is not None and encoded.space is not None:
        faults[:0] = _out_of_range(encoded.demos, "observations", encoded.space, encoded.name)
    if faults:  # an id that its space lacks cannot be encoded by it
        state_space, action_space = (
            None if space is None or categories(space)[1].any() else space
            for space in (encoded.space, action_space)
        )
        encoded = replace(encoded, space=state_space)
    dataset, state_space, _ = tabulate(encoded.demos, encoded.space, action_space)
    if units := list(mixed_units(dataset, encoded)):
        return [*units, *faults, *plain], [*notes, "Most checks wait until all episodes share their units."]

    faults += [*spikes(dataset, encoded), *_overruns(dataset, state_space, encoded), *plain]
    endings = []
    if (motion := Motion.of(demos)) is not None:
        for find in (copied_actions, discontinuities, mixed_rates):
            faults += find(demos, motion)
        endings = list(other_endings(demos, motion))
    kinds = {fault.kind for fault in faults}
    if "overrun" in kinds:  # a column that is stuck spoils the model of a step
        faults = [fault for fault in faults if fault.kind != "dropped-frames"]

    data, flow = None, optical_flow(encoded) if encoded.images else None
    # Noise columns stay, since the effect of a shifted action looks like noise.
    transitions = partial(Transitions.of, encoded, None, action_space, match_on, keep_noise=True)
    with suppress(TooLittleDataError):
        data = transitions()
        # An image's components change too unevenly with a move to show its timing.
        shift = likely_shift(data if flow is None else transitions(components=0))
        if shift is None and flow is not None:
            shift = likely_shift_by_flow(data, flow)
        if shift and not kinds & {"copied-state", "mixed-rates"}:  # both distort the timing
            faults.insert(0, _shifted(shift))
    if kinds & {"reset", "mixed-rates"}:
        notes.append("Outliers are not looked for until each episode is one attempt, at one rate.")
        return [*faults, *endings], notes
    faults += _unusual_episodes(demos, outlying_episodes(demos, data, flow), endings)
    reported = {number for fault in faults for number in fault.repair.drop}
    distinct = sorted(set(range(len(demos))) - set(find_copies(demos)))
    if stopped := sorted({distinct[i] for i in find_stopped(demos[distinct])} - reported):
        problem = f"Takes that stop before the task is done: {named(demos, stopped)}."
        faults.append(to_leave_out("stopped", problem, SKIPPED, stopped, len(demos)))
    return faults, notes


def _unusual_episodes(
    demos: Demonstrations, outliers: dict[str, list[int]], endings: list[Fault]
) -> Iterator[Fault]:
    """The `outliers` and the `endings`, without a finding whose episodes the other kind already names."""
    failed = {number for fault in endings for number in fault.episodes}
    for reason, numbers in outliers.items():
        if not set(numbers) < failed:
            problem = f"{reason.capitalize()}: {named(demos, numbers)}."
            yield to_leave_out("outlier", problem, "If they are mistakes,", numbers, len(demos))
    yield from (fault for fault in endings if list(fault.episodes) not in outliers.values())


def _shifted(shift: int) -> Fault:
    rows = counted(abs(shift), "row")
    problem = f"Actions are logged {rows} " + (
        "late: each goes with a step that had already happened."
        if shift > 0
        else "early, or take that long to have an effect."
    )
    fix = f"Read with --read shift_actions={shift}, added to any shift that you already apply."
    fix += " If the delay is the machine's own, leave it." * (shift < 0)
    return Fault("shifted", problem, fix, repair=Repair(shift_actions=shift))


def _wrong_pixels(demos: Demonstrations, space: spaces.Space) -> Iterator[Fault]:
    if found := dict(sorted(wrong_ranges(demos, space))):
        problem = f"The pixels of {counted(len(found), 'episode')} are out of range: {found[min(found)]}."
        fix = "Rescale the frames to that range, and undo any normalising."
        yield Fault("out-of-range", problem, fix, tuple(found))


def _frozen(demos: Demonstrations, space: spaces.Space) -> Iterator[Fault]:
    if found := dict(sorted(freezes(demos, space))):
        problem = f"The camera seems to freeze in {counted(len(found), 'episode')}: {found[min(found)]}."
        yield to_leave_out("frozen", problem, "If it did,", found, len(demos))


def _idle_starts(demos: Demonstrations) -> Iterator[Fault]:
    """A rare hesitation is not reported, since the other episodes outvote it."""
    idle = np.array([idle_steps(episode) for episode in demos])
    numbers = [number for number, steps in enumerate(idle) if _waits(demos[number], steps)]
    if len(numbers) >= 0.1 * len(demos) or idle[numbers].sum() > 0.01 * demos.steps:
        problem = (
            f"{len(numbers)} of {len(demos)} episodes start idle, for up to {idle.max()} steps, "
            "which teaches an agent to wait for ever."
        )
        yield Fault(
            "idle", problem, "Read with --read trim_idle=true.", tuple(numbers), Repair(trim_idle=True)
        )


def _waits(episode: Episode, idle: int) -> bool:
    """Whether `idle` first steps are a wait and not a slow start: they are many, or exactly alike."""
    unmoved = all((leaf[:5] == leaf[0]).all() for _, leaf in trees.leaves(episode.observations))
    held = episode.actions is not None and (episode.actions[:idle] == episode.actions[0]).all()
    return idle > RUN_UP or (idle > 2 and unmoved) or (idle > RUN_UP / 2 and bool(held))


def _overruns(dataset: Dataset, space: spaces.Space, encoded: Encoded) -> Iterator[Fault]:
    """A smoothly moving column that ends most episodes pinned at its extreme, and is not there otherwise."""
    firsts, lasts = np.unique(dataset.first), np.unique(dataset.last)
    tails = np.maximum(lasts[:, None] - np.arange(5), firsts[:, None])
    continuous = Columns.of(dataset, categories(space)[1] > 0).continuous
    continuous[encoded.components()] = False
    for column in np.flatnonzero(continuous).tolist():
        values = dataset.observations[:, column]
        for extreme in (values.min(), values.max()):
            pinned = values == extreme
            ended = pinned[tails].all(axis=1) & ~pinned[firsts]
            released = (pinned[:-1] & ~pinned[1:] & dataset.has_future[:-1]).any()
            # An object that is put down also stays at its extreme, but not twice at one, nor at a round one.
            is_limit = ended.sum() > 1 or np.float32(f"{extreme:.3g}") == np.float32(extreme)
            is_smooth = len(np.unique(values)) > 0.5 * (~pinned).sum() > 20
            if ended.mean() > 0.5 and is_limit and is_smooth and not released:
                problem = (
                    f"{ended.sum()} of {len(ended)} episodes end with observation {encoded.name(column)} "
                    f"stuck at {extreme!s}, as when a recording runs on past its goal."
                )
                fix = (
                    f"If so, read with --read 'end_at=[{encoded.recorded_column(column)},{extreme!s}]', or "
                    "with the goal's own value."
                ) + " That option counts pixels among the columns." * bool(encoded.images)
                repair = Repair(end_at=(encoded.recorded_column(column), float(str(extreme))))
                yield Fault("overrun", problem, fix, tuple(np.flatnonzero(ended).tolist()), repair)


def _out_of_range(
    demos: Demonstrations, part: str, space: spaces.Space, name: Callable[[int], str]
) -> Iterator[Fault]:
    first, count = categories(space)
    limits = [
        bounds(p) if isinstance(p, spaces.Box) else np.zeros((2, int(np.prod(p.shape)))) for p in parts(space)
    ]
    low, high = np.where(count > 0, [first, first + count - 1], np.hstack(limits))
    steps, numbers, example = 0, [], ""
    for number, episode in enumerate(demos):
        if (values := getattr(episode, part)) is None:
            continue
        rows = to_rows(space, values, f"the {part} of {episode.name}")
        wrong = (rows < low) | (rows > high) | ((count > 0) & (rows != rows.round()))
        if wrong.any():
            step, column = np.argwhere(wrong)[0]
            example = example or (
                f"{rows[step, column]:g} in {episode.name}, step {step}, {name(column)}, which takes "
                f"{'ids from ' * bool(count[column])}{low[column]:g} to {high[column]:g}"
            )
            steps += int(wrong.any(axis=1).sum())
            numbers.append(number)
    if numbers:
        fix = "Check the units and the order of the columns"
        if part == "actions" and isinstance(space, spaces.Box):
            fix += "; if the environment clipped them, train with the setting clip_actions=true."
        else:
            fix += f", which --read {part}=... names."
        problem = f"The {part} of {counted(steps, 'step')} are out of range, such as {example}."
        yield Fault("out-of-range", problem, fix, tuple(numbers))


def _duplicates(demos: Demonstrations) -> Iterator[Fault]:
    if copies := list(find_copies(demos)):
        problem = f"Exact copies of earlier episodes: {named(demos, copies)}."
        yield to_leave_out("duplicate", problem, SKIPPED, copies, len(demos))
