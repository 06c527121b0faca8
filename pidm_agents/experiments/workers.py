"""Running jobs: in local worker processes, or on a Dask cluster. Both yield outcomes as they arrive."""

import pickle
import secrets
import threading
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pidm_agents.experiments.trial import Job, failure
from pidm_agents.experiments.worker import Request, Worker
from pidm_envs.extras import require

Jobs = Mapping[str, Callable[[], Job]]  # made when needed, since each holds demonstrations
Outcomes = Generator[tuple[str, dict[str, Any]], None, None]

_workers: dict[int, tuple[str, Worker]] = {}  # by the thread that sends it trials, with the id of its run
_ended_runs: set[str] = set()
_lock = threading.Lock()


def run_locally(jobs: Jobs, count: int) -> Outcomes:
    """Run `jobs` on `count` processes of this machine."""
    work = partial(_run_on_own_worker, run := secrets.token_hex(8))
    with ThreadPoolExecutor(count) as threads:
        try:
            yield from _run_all(jobs, lambda request: threads.submit(work, request), lambda: count)
        finally:
            _end_run(run)


def run_on_dask(jobs: Jobs, address: str) -> Outcomes:
    """Run `jobs` on the cluster of the scheduler at `address`. Dask repeats the trials of a lost worker.

    Each Dask thread starts a process for this run, which therefore imports the code as it is now.
    """
    distributed = require("distributed", "dask", "--scheduler")
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(f"no Dask scheduler answers at {address} ({error})") from error
    run, executor = secrets.token_hex(8), client.get_executor(pure=False)

    def submit(request: Request) -> Future[dict[str, Any]]:
        whole = replace(request, pickles=[*request.pickles])
        return executor.submit(partial(_run_on_own_worker, run, whole))  # Dask would unpack an argument

    with client:
        try:
            yield from _run_all(jobs, submit, lambda: 2 * sum(client.nthreads().values()) + 2)
        except CancelledError as error:
            raise ConnectionError(
                f"lost the scheduler at {address}; run the command again to resume"
            ) from error
        finally:
            with suppress(Exception):  # the cluster may be gone
                client.sync(client.run, _end_run, run, on_error="ignore", callback_timeout=20)


def _run_all(jobs: Jobs, submit: Callable[[Request], Future[Any]], capacity: Callable[[], int]) -> Outcomes:
    """Keep as many jobs under way as `capacity` says."""
    waiting, running = iter(jobs), dict[Future[Any], str]()
    while True:
        room = capacity()
        while len(running) < room and (key := next(waiting, None)) is not None:
            try:
                running[submit(Request.of(jobs[key]()))] = key
            except (TypeError, pickle.PicklingError) as error:
                yield (
                    key,
                    failure(f"the trial cannot be sent to a worker ({error}); define the agent in a module"),
                )
        if not running:
            return
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            raised = future.exception()  # such as by a Dask worker with another release of pidm
            outcome = failure(f"no worker could run the trial: {raised!r}") if raised else future.result()
            yield running.pop(future), outcome


def _run_on_own_worker(run: str, request: Request) -> dict[str, Any]:
    """The trial's outcome from this thread's process, which is replaced if it is dead or another run's."""
    with _lock:
        if run in _ended_runs:
            return failure("the run has ended")
        owner, worker = _workers.get(thread := threading.get_ident(), (run, None))
        if worker is not None and owner != run:
            worker.kill()
        if worker is None or not worker.alive:
            _workers[thread] = run, (worker := Worker())
    return worker.run(request)


def _end_run(run: str) -> None:
    """Kill the run's processes on this machine, busy or not."""
    with _lock:
        _ended_runs.add(run)
        for thread in [thread for thread, (owner, _) in _workers.items() if owner == run]:
            _workers.pop(thread)[1].kill()
