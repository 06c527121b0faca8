"""Running a suite from start to report, as ``pidm bench`` does."""

from collections.abc import Mapping, Sequence
from typing import Any

from pidm_agents.base.local_modules import named_in
from pidm_agents.data.files import StrPath
from pidm_agents.experiments.plan import make_plan
from pidm_agents.experiments.spec import Suite, load_suite
from pidm_agents.experiments.store import Results, Store
from pidm_agents.experiments.sweep import sweep
from pidm_agents.reports.page import write_report


def run_suite(
    suite: StrPath | Suite,
    out: StrPath,
    *,
    envs: Sequence[str] | None = None,
    agents: Sequence[str] | None = None,
    demos: Sequence[int] | None = None,
    seeds: int | None = None,
    rollouts: int | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress_bar: bool = False,
    trial_seconds: float | None = None,
    trial_gigabytes: float | None = None,
) -> Results:
    """Run the trials of a built-in suite or a TOML file that `out` does not hold yet, and write the report.

    `envs` to `rollouts` and a trial's limits replace the suite's own, and `settings` go to every agent.
    Trials run on `workers` local processes, by default one a core, or on the Dask cluster of `scheduler`.
    """
    if workers is not None and (workers < 1 or scheduler):
        raise ValueError("workers counts local processes: give 1 or more, and not together with a scheduler")
    loaded = suite if isinstance(suite, Suite) else load_suite(suite)
    loaded = loaded.adjusted(envs, agents, demos, seeds, rollouts, settings, trial_seconds, trial_gigabytes)
    with named_in(map(repr, [*loaded.envs.values(), *loaded.agents.values()]), loaded.folder).importable():
        plan, store = make_plan(loaded), Store(out)
        with store.locked():
            sweep(plan, store, workers, scheduler, progress_bar)
            results = store.read()
            write_report(results, store.folder)
    return results


def rebuild_report(folder: StrPath) -> Results:
    """Write the report again from what `folder` holds. A run may still be under way there."""
    store = Store(folder)
    results = store.read()
    write_report(results, store.folder)
    return results
