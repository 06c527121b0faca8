"""A page on where an agent's failed episodes leave its demonstrations, and so what to record next."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pidm_agents.base.messages import counted, unknown
from pidm_agents.core.evaluation import MEASURES
from pidm_agents.core.rollout import Rollout, no_success_reported, play
from pidm_agents.data import trees
from pidm_agents.data.files import FileKind, StrPath, atomic_write, check_target
from pidm_agents.data.tasks import make_env, opened
from pidm_agents.io.observations import has_images
from pidm_agents.io.ranges import Explanation
from pidm_agents.reports.blocks import COLOURS, Block, Heading, Picture, Table, Text, number
from pidm_agents.reports.markup import html_page, render_images

LASTING = 3  # steps in a row above 1, so that one odd state does not count as leaving
NAMED = 4  # columns that are shown for a departure
TITLE = "Where the agent leaves its demonstrations"
PAGE = FileKind("a report on failures", lambda path: f"<title>{TITLE} ".encode() in path.read_bytes())


@dataclass(frozen=True, eq=False)
class Outcome:
    """One played episode. If it left the demonstrations, `step` says when and `departure` how."""

    score: float
    failed: bool
    novelty: np.ndarray  # of each observation
    step: int | None
    departure: Explanation | None


def report_failures(
    policy: Any,
    env: Any,
    path: StrPath,
    episodes: int = 50,
    seed: int = 0,
    *,
    deterministic: bool = True,
    measure: str = "task",
    pass_mark: float | None = None,
    env_options: Mapping[str, Any] | None = None,
) -> list[Outcome]:
    """Play the episodes that `evaluate` would, and write a self-contained HTML page on them to `path`.

    `policy` is an agent or an exported one. An episode fails if it scores below `pass_mark`. By default it
    fails if the environment reports no success, or else if its score is nearer the worst than the best.
    """
    check_target(path, PAGE)
    if not hasattr(policy, "novelty"):
        raise ValueError(f"a report on failures needs an agent with novelty(), not a {type(policy).__name__}")
    if measure not in MEASURES:
        raise ValueError(unknown("measure", measure, MEASURES))
    if env_options and not isinstance(env, str):
        raise ValueError("env_options go with an environment's id; this environment is already made")
    source = partial(make_env, env, **env_options or {}) if isinstance(env, str) else env
    with opened(source) as made:
        if has_images(made.observation_space):  # one episode's frames at a time
            source = made
        played = play(policy, source, episodes, seed, "evaluate", deterministic=deterministic, record=True)
        scores, successes, refused, *traces = zip(
            *(_trace(policy, rollout, measure) for rollout in played), strict=True
        )
    reported = any(flag is not None for flag in successes)
    if measure == "success" and not reported:
        raise no_success_reported("the measure 'success'")
    if pass_mark is None and reported:
        failed, rule = [not flag for flag in successes], "the environment reports no success"
    else:
        mark = (min(scores) + max(scores)) / 2 if pass_mark is None else pass_mark
        failed, rule = [score < mark for score in scores], f"it scores below {number(mark)}"
        if pass_mark is None:
            rule += ", midway between the worst and the best" + " (all scored alike)" * (not any(failed))
    if any(refused):
        failed = [flag or stopped for flag, stopped in zip(failed, refused, strict=True)]
        rule += ", or if the agent refuses a reading as impossible"
    outcomes = [Outcome(*row) for row in zip(scores, failed, *traces, strict=True)]
    content = list(_blocks(outcomes, rule))
    with atomic_write(path, PAGE) as temporary:
        temporary.write_bytes(html_page(TITLE, content, render_images(content)).encode())
    return outcomes


def _trace(policy: Any, rollout: Rollout, measure: str) -> tuple[Any, ...]:
    """The score, the success, whether it was cut short, and the last three fields of an `Outcome`."""
    novelty = policy.novelty(trees.stack(rollout.observations))
    lost = np.pad(novelty > 1, (0, LASTING - 1), "edge")
    steps = np.flatnonzero(np.lib.stride_tricks.sliding_window_view(lost, LASTING).all(axis=1))
    step = int(steps[0]) if len(steps) else None
    departure = None if step is None else policy.novelty(rollout.observations[step], explain=True)
    return MEASURES[measure](rollout), rollout.success, bool(rollout.stop_reason), novelty, step, departure


def _blocks(outcomes: list[Outcome], rule: str) -> Iterator[Block]:
    failed = [outcome for outcome in outcomes if outcome.failed]
    left = [outcome.departure for outcome in failed if outcome.departure]
    others = sum(outcome.step is not None for outcome in outcomes) - len(left)
    yield Text(
        f"Of {counted(len(outcomes), 'episode')}, {len(failed)} failed. Of these, {len(left)} left the "
        f"demonstrations, and so did {others} of the other {len(outcomes) - len(failed)}. An episode fails "
        f"if {rule}. It leaves when its novelty stays above 1 for {LASTING} steps, or to its end."
    )
    yield Picture("novelty", _over_time(outcomes), "Each line is an episode, and a dot is where it left.")
    if failed:
        yield Heading("What to record next")
    if left:
        counts = Counter(column for departure in left for column in departure.columns[:NAMED])
        columns = ", ".join(f"{_label(column)} ({count})" for column, count in counts.most_common(NAMED))
        steps = [departure.step for departure in left if departure.step is not None]
        where = f" near steps {min(steps)} to {max(steps)} of the demonstrations" if steps else ""
        yield Text(
            f"The failures left{where}, most often by {columns}. Record episodes that begin in those states, "
            "or take over there, and teach them with add_demos."
        )
    if len(left) < len(failed):
        yield Text(
            f"{counted(len(failed) - len(left), 'failure')} stayed among familiar states, as when an agent "
            "stalls or is slow. Novelty does not show those: watch one, and correct it where it goes wrong.",
            warning=True,
        )
    listed = [(i, outcome) for i, outcome in enumerate(outcomes) if outcome.failed or outcome.departure]
    if listed:
        header = ["Episode", "Failed", "Score", "Steps", "Highest novelty", "Left at step"]
        yield Heading("Episodes that failed or left")
        yield Table(
            [*header, "Nearest demonstrated state", "Columns at fault"],
            [[str(i), *_cells(outcome)] for i, outcome in sorted(listed, key=lambda it: not it[1].failed)],
        )


def _cells(outcome: Outcome) -> list[str]:
    cells = ["yes" if outcome.failed else "no", number(outcome.score), str(len(outcome.novelty) - 1)]
    cells.append(f"{outcome.novelty.max():.3g}")
    if (departure := outcome.departure) is None:
        return [*cells, "never", "", ""]
    nearest = "not known" if departure.step is None else f"episode {departure.episode}, step {departure.step}"
    return [*cells, str(outcome.step), nearest, ", ".join(map(_label, departure.columns[:NAMED]))]


def _label(column: str | int) -> str:
    return column if isinstance(column, str) else f"column {column}"


def _over_time(outcomes: list[Outcome]) -> Figure:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    for plot, failed in zip(figure.subplots(1, 2, sharex=True, sharey=True), (True, False), strict=True):
        own, colour = [outcome for outcome in outcomes if outcome.failed == failed], COLOURS[failed]
        for outcome in own:
            plot.plot(outcome.novelty, color=colour, alpha=0.5, linewidth=0.8)
            if outcome.step is not None:
                plot.plot(outcome.step, outcome.novelty[outcome.step], "o", color="black", markersize=3)
        plot.axhline(1, color="black", linestyle="--", linewidth=0.8)
        plot.set_yscale("symlog", linthresh=1)
        plot.yaxis.set_major_formatter("{x:g}")
        plot.set(title=f"{'Failed' if failed else 'Others'} ({len(own)})", xlabel="Step")
    figure.axes[0].set(ylabel="Novelty", ylim=(0, max(2, 1.2 * max(o.novelty.max() for o in outcomes))))
    return figure
