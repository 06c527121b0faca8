"""Running jobs: in local worker processes, or on a Dask cluster. Both yield outcomes as they arrive."""

import pickle
import secrets
import threading
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from pidm_agents.experiments.trial import Job, failure
from pidm_agents.experiments.worker import Request, Worker
from pidm_envs.extras import require

Jobs = Mapping[str, Callable[[], Job]]  # made when needed, since each holds demonstrations
Outcomes = Generator[tuple[str, dict[str, Any]], None, None]


class WorkerPool:
    """The worker processes of one run on one machine: one for each thread that calls `run` at a time."""

    def __init__(self) -> None:
        self._idle: list[Worker] = []
        self._closed = threading.Event()

    def run(self, request: Request) -> dict[str, Any]:
        """The trial's outcome. A process that dies or passes a limit fails its trial, and is replaced."""
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = Worker(self._closed)
        outcome = worker.run(request)
        if worker.alive:
            self._idle.append(worker)
        if self._closed.is_set():
            self.kill_idle()
        return outcome

    def kill_idle(self) -> None:
        """End the processes that have no trial."""
        with suppress(IndexError):
            while True:
                self._idle.pop().kill()

    def close(self) -> None:
        """End every process. The busy ones are killed by their own threads."""
        self._closed.set()
        self.kill_idle()


def run_locally(jobs: Jobs, count: int) -> Outcomes:
    """Run `jobs` on `count` processes of this machine."""
    with ThreadPoolExecutor(count) as threads, closing(WorkerPool()) as pool:
        yield from _run_all(jobs, lambda request: threads.submit(pool.run, request), lambda: count)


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
        return executor.submit(
            _run_on_dask_worker, run, pickle.dumps(replace(request, pickles=[*request.pickles]))
        )

    with client:
        try:
            yield from _run_all(jobs, submit, lambda: 2 * sum(client.nthreads().values()) + 2)
        except CancelledError as error:
            raise ConnectionError(
                f"lost the scheduler at {address}; run the command again to resume"
            ) from error
        finally:
            with suppress(Exception):  # the cluster may be gone
                client.sync(client.run, _close_on_dask_worker, run, on_error="ignore", callback_timeout=20)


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


_pools: dict[str, WorkerPool] = {}  # in a Dask worker, by run


def _run_on_dask_worker(run: str, request: bytes) -> dict[str, Any]:
    for other in _pools.keys() - {run}:  # a run that was killed never closes its pool
        _pools[other].kill_idle()
    return _pools.setdefault(run, WorkerPool()).run(pickle.loads(request))


def _close_on_dask_worker(run: str) -> None:
    _pools.setdefault(run, WorkerPool()).close()
