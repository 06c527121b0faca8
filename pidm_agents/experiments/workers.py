"""Running jobs: in local worker processes, or on a Dask cluster. Both yield outcomes as they arrive.

Jobs are pickled only between processes of one run, never to or from a file.
"""

import os
import pickle
import re
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from itertools import islice
from multiprocessing import Pipe, connection, resource_tracker, set_start_method
from typing import Any

import cloudpickle
from loky import BrokenProcessPool, ProcessPoolExecutor

from pidm_agents.experiments.trial import Job, failure, run_trial
from pidm_envs.extras import require

Jobs = Mapping[str, Callable[[], Job]]  # made when needed, since each holds demonstrations
Outcomes = Generator[tuple[str, dict[str, Any]], None, None]
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_NO_RESTARTS = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}  # or a worker that has grown loses `_received`
_received: list[Any] = []  # in a local worker, the packets of its latest job, unpickled


def run_locally(jobs: Jobs, count: int) -> Outcomes:
    """On `count` processes. One that dies fails its trial and is replaced."""
    executors: dict[int, ProcessPoolExecutor] = {}  # one a thread, since a death breaks a whole executor
    lifeline, parents_end = Pipe(duplex=False)

    def run(key: str) -> dict[str, Any]:
        if (slot := threading.get_ident()) not in executors:
            executors[slot] = ProcessPoolExecutor(
                1, initializer=_start_worker, initargs=(lifeline, sys.path), env=ONE_THREAD | _NO_RESTARTS
            )
        job = jobs[key]()
        try:
            for index, packet in enumerate(_pack(job)):
                executors[slot].submit(_receive, index, packet).result()
            return executors[slot].submit(_run_received).result()
        except (TypeError, pickle.PicklingError) as error:
            return failure(f"the trial cannot be sent to a worker ({error}); define the agent in a module")
        except BrokenProcessPool as error:
            del executors[slot]
            code = "".join(re.findall(r"\((-?\d+)\)}", str(error))) or "unknown"  # from {SIGKILL(-9)}
            return failure(f"its worker process died (exit code {code}), perhaps out of memory")
        except BaseException as error:  # from the worker, such as an agent's module that exits
            return _not_run(error)

    with lifeline, parents_end:
        threads = ThreadPoolExecutor(count, initializer=_block_interrupts)
        try:
            keys = {threads.submit(run, key): key for key in jobs}
            yield from ((keys[future], future.result()) for future in as_completed(keys))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            for executor in list(executors.values()):
                executor.shutdown(kill_workers=True)


def run_on_dask(jobs: Jobs, address: str) -> Outcomes:
    """On the cluster of the scheduler at `address`. Dask runs again what a lost worker was running."""
    distributed = require("distributed", "dask", "--scheduler")
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(f"no Dask scheduler answers at {address} ({error})") from error
    with client:
        waiting, arrivals = iter(jobs), distributed.as_completed(loop=client.loop)
        keys: dict[Any, str] = {}
        while True:
            room = 2 * sum(client.nthreads().values()) + 2 - len(keys)
            for key in islice(waiting, max(room, 0)):
                future = client.submit(_run_packed, list(_pack(jobs[key]())), pure=False)
                keys[future] = key
                arrivals.add(future)
            if not keys:
                return
            future = next(arrivals)
            if future.cancelled():
                raise ConnectionError(f"lost the scheduler at {address}; run the command again to resume")
            try:
                outcome = future.result()
            except Exception as error:  # such as a trial that killed one worker after another
                outcome = _not_run(error)
            yield keys.pop(future), outcome


def _pack(job: Job) -> Iterator[bytes]:
    """The job with one episode, and then each further one, so that all their frames are never in memory."""
    yield cloudpickle.dumps(replace(job, demos=job.demos and job.demos[:1]))
    yield from map(pickle.dumps, list(job.demos or ())[1:])


def _run_packed(packets: Iterable[bytes]) -> dict[str, Any]:
    return _run_parts(*map(pickle.loads, packets))


def _run_parts(job: Job, *episodes: Any) -> dict[str, Any]:
    return run_trial(replace(job, demos=job.demos and replace(job.demos, episodes=[*job.demos, *episodes])))


def _not_run(error: BaseException) -> dict[str, Any]:
    return failure(f"the worker could not run the trial: {type(error).__name__}: {error}")


def _receive(index: int, packet: bytes) -> None:
    _received[index:] = [pickle.loads(packet)]


def _run_received() -> dict[str, Any]:
    return _run_parts(*_received)


def _block_interrupts() -> None:
    """Ctrl-C is for the parent. This thread's workers inherit the block, which covers their start."""
    if os.name == "posix":
        resource_tracker.ensure_running()  # loky would start it later, and that lifts the block
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])


def _start_worker(lifeline: Any, path: list[str]) -> None:
    """Keep off the parent's terminal and standard output, and end the moment that `lifeline` closes."""
    if os.name == "posix":
        os.setsid()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    os.dup2(2, 1)
    sys.stdout = sys.stderr  # which holds nothing back when the worker is killed
    sys.path[:] = path  # loky reads "" as the folder that the parent started in
    set_start_method(None, force=True)  # an agent's own processes start in the platform's way
    threading.Thread(target=lambda: connection.wait([lifeline]) and os._exit(0), daemon=True).start()
