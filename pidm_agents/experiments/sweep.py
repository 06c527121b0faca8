"""Running the trials of a plan that have no result yet."""

import random
import sys
from contextlib import closing
from dataclasses import asdict
from typing import Any

from loky import cpu_count
from tqdm.auto import tqdm

from pidm_agents.data.files import check_not_source
from pidm_agents.experiments.plan import Plan, Trial
from pidm_agents.experiments.privacy import shareable, shareable_env, shareable_outcome
from pidm_agents.experiments.store import Store
from pidm_agents.experiments.workers import run_locally, run_on_dask


def sweep(plan: Plan, store: Store, workers: int | None, scheduler: str | None, progress_bar: bool) -> int:
    """Store the plan, run its unfinished and failed trials, and return how many those were."""
    check_not_source(store.folder / "run.json", {t.pool.path for t in plan.trials if t.pool and t.pool.path})
    store.write_run(_describe_run(plan))
    trials = {trial.key: trial for trial in plan.trials}
    todo = [key for key in trials if store.read_trial(key)["status"] != "ok"]
    if not todo:
        return 0
    random.Random(0).shuffle(todo)  # cheap and costly trials mixed, so that the time left is about right
    jobs = {key: trials[key].job for key in todo}
    outcomes = run_on_dask(jobs, scheduler) if scheduler else run_locally(jobs, workers or cpu_count())
    done, reported = len(trials) - len(todo), set()
    bar = tqdm(total=len(trials), initial=done, unit="trial", smoothing=0, disable=not progress_bar)
    with bar, closing(outcomes):
        for key, outcome in outcomes:
            trial = trials[key]
            try:
                store.write_trial(key, _describe_result(trial, outcome))
            except OSError as error:
                raise OSError(
                    f"cannot write to {store.folder} ({error.strerror or error}); finished trials are kept, "
                    "so make room and run the same command again"
                ) from error
            if progress_bar and outcome["status"] != "ok" and (trial.env, trial.agent) not in reported:
                reported.add((trial.env, trial.agent))
                bar.write(f"{trial.agent} failed on {trial.env}: {outcome['error']}", file=sys.stderr)
            bar.update()
    return len(todo)


def _describe_result(trial: Trial, outcome: dict[str, Any]) -> dict[str, Any]:
    identity = shareable(trial.identity) | {"env": shareable_env(trial.identity["env"])}
    return {"trial": identity, **shareable_outcome(outcome, vars(trial.entry))}


def _describe_run(plan: Plan) -> dict[str, Any]:
    """What the report needs to know beside the trials' outcomes."""
    suite = plan.suite
    envs = {name: shareable_env(vars(entry)) for name, entry in suite.envs.items()}
    data: dict[tuple[str, str], dict[str, Any]] = {}
    for trial in plan.trials:
        if (pool := trial.pool) is not None and (trial.env, trial.agent) not in data:
            data[trial.env, trial.agent] = {"note": pool.note, "stand_in": pool.stand_in_for is not None}
            if envs[trial.env]["demonstrator"] is None and trial.entry.measure in ("task", "return"):
                envs[trial.env]["demonstrator"] = pool.mean_return
    return {
        "suite": suite.name,
        "description": suite.description,
        "envs": envs,
        "agents": {name: shareable(vars(entry)) for name, entry in suite.agents.items()},
        "skipped": plan.skipped,
        "data": [{"env": env, "agent": agent, **about} for (env, agent), about in data.items()],
        "sections": [asdict(section) for section in suite.sections],
        "trials": [
            {"env": t.env, "agent": t.agent, "demos": t.demos, "seed": t.seed, "key": t.key}
            | {"data_hash": t.identity["data"]}
            for t in plan.trials
        ],
    }
