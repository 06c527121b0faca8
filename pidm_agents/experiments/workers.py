"""Running jobs: in local worker processes, or on a Dask cluster. Both yield outcomes as they arrive."""

import pickle
import secrets
import threading
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import replace
from queue import SimpleQueue
from typing import Any

from pidm_agents.experiments.trial import Job, failure
from pidm_agents.experiments.worker import Parcel, Worker, not_run, unsendable
from pidm_envs.extras import require

Jobs = Mapping[str, Callable[[], Job]]  # made when needed, since each holds demonstrations
Outcomes = Generator[tuple[str, dict[str, Any]], None, None]
# In a Dask worker, which outlives many runs:
_latest: dict[int, tuple[str, Worker]] = {}  # each thread's run, and its process for that
_ended: set[str] = set()
_changing = threading.Lock()


def run_locally(jobs: Jobs, count: int) -> Outcomes:
    """On `count` processes. One that dies or passes a limit fails its trial and is replaced."""
    workers, idle = [Worker() for _ in range(min(count, len(jobs)))], SimpleQueue[Worker]()
    for worker in workers:
        idle.put(worker)

    def run(key: str) -> dict[str, Any]:
        parcel, worker = Parcel.of(jobs[key]()), idle.get()
        try:
            return worker.run(parcel)
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(len(workers))
    try:
        keys = {threads.submit(run, key): key for key in jobs}
        yield from ((keys[future], future.result()) for future in as_completed(keys))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in workers:  # first, so that all end even if a second Ctrl-C cuts this short
            worker.closed = True
        for worker in workers:
            worker.close()


def run_on_dask(jobs: Jobs, address: str) -> Outcomes:
    """On the cluster of the scheduler at `address`. Dask runs again what a lost worker was running.

    Each Dask thread starts a process for this run, which so imports the code as it is now.
    """
    distributed = require("distributed", "dask", "--scheduler")
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(f"no Dask scheduler answers at {address} ({error})") from error
    run, waiting, arrivals = secrets.token_hex(8), iter(jobs), distributed.as_completed(loop=client.loop)
    keys: dict[Any, str] = {}
    with client:
        try:
            while True:
                room = 2 * sum(client.nthreads().values()) + 2
                while len(keys) < room and (key := next(waiting, None)) is not None:
                    parcel = Parcel.of(jobs[key]())
                    try:
                        packed = pickle.dumps(replace(parcel, packets=list(parcel.packets)))
                    except (TypeError, pickle.PicklingError) as error:
                        yield key, unsendable(error)
                        continue
                    keys[future := client.submit(_run_for_dask, run, packed, pure=False)] = key
                    arrivals.add(future)
                if not keys:
                    return
                future = next(arrivals)
                if future.cancelled():
                    raise ConnectionError(f"lost the scheduler at {address}; run the command again to resume")
                try:
                    outcome = future.result()
                except Exception as error:  # such as a Dask worker with another release of pidm
                    outcome = not_run(error)
                yield keys.pop(future), outcome
        finally:
            with suppress(Exception):  # the cluster may be gone
                client.sync(client.run, _end_for_dask, run, on_error="ignore", callback_timeout=20)


def _run_for_dask(run: str, packed: bytes) -> dict[str, Any]:
    with _changing:
        if run in _ended:
            return failure("the run has ended")
        earlier, worker = _latest.get(thread := threading.get_ident(), (run, Worker()))
        if earlier != run:
            worker.close()
            worker = Worker()
        _latest[thread] = run, worker
    return worker.run(pickle.loads(packed))


def _end_for_dask(run: str) -> None:
    with _changing:
        _ended.add(run)
        for its_run, worker in _latest.values():
            if its_run == run:
                worker.close()
