"""Running jobs: in local worker processes, or on a Dask cluster. Both yield outcomes as they arrive.

Jobs are pickled only between processes of one run, never to or from a file.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import IO, Any, cast

import cloudpickle

from pidm_agents.experiments.trial import Job, failure, run_trial
from pidm_envs.extras import require

Jobs = Mapping[str, Callable[[], Job]]  # made when needed, since each holds demonstrations
Outcomes = Generator[tuple[str, dict[str, Any]], None, None]
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def run_locally(jobs: Jobs, count: int) -> Outcomes:
    """On `count` processes. One that dies fails its trial and is replaced."""
    workers = [_Worker() for _ in range(min(count, len(jobs)))]
    idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(key: str) -> tuple[str, dict[str, Any]]:
        worker = idle.get()
        try:
            return key, worker.run(jobs[key]())
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(len(workers))
    try:
        for future in as_completed([threads.submit(run, key) for key in jobs]):
            yield future.result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.stop()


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
                outcome = failure(f"{type(error).__name__}: {error}")
            yield keys.pop(future), outcome


def _pack(job: Job) -> Iterator[bytes]:
    """The job with one episode, and then each further one, so that all their frames are never in memory."""
    yield cloudpickle.dumps(replace(job, demos=job.demos and job.demos[:1]))
    yield from map(pickle.dumps, list(job.demos or ())[1:])


def _run_packed(packets: Iterable[bytes]) -> dict[str, Any]:
    try:
        job, *episodes = map(pickle.loads, packets)
        demos = job.demos and replace(job.demos, episodes=[*job.demos, *episodes])
        return run_trial(replace(job, demos=demos))
    except Exception as error:
        return failure(f"the worker could not take the trial: {type(error).__name__}: {error}")


class _Worker:
    """A fresh interpreter. Unlike multiprocessing's, it does not run the user's script again."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self.stopped = False

    def run(self, job: Job) -> dict[str, Any]:
        try:
            first = next(packets := _pack(job))
        except (TypeError, pickle.PicklingError) as error:
            return failure(f"the trial cannot be sent to a worker ({error}); define the agent in a module")
        if self.process is None and not self.stopped:
            self.process = subprocess.Popen(
                [sys.executable, "-c", f"import sys; sys.path[:] = sys.argv[1:]; {_SERVE}", *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | ONE_THREAD,
                start_new_session=True,  # Ctrl-C is for the parent, which then stops its workers
            )
        process = cast("subprocess.Popen[bytes]", self.process)
        try:
            for packet in chain([first], packets, [b""]):
                _send(packet, cast(IO[bytes], process.stdin))
            return pickle.load(cast(IO[bytes], process.stdout))
        except (EOFError, OSError, pickle.UnpicklingError):
            self._end()
            return failure(f"its worker process died (exit code {process.returncode}), perhaps out of memory")

    def stop(self) -> None:
        self.stopped = True
        self._end()

    def _end(self) -> None:
        if (process := self.process) is not None:
            self.process = None
            with suppress(BrokenPipeError), process:
                process.kill()


# The answers get the real standard output before anything that prints is imported.
_SERVE = (
    "import os; answers = os.dup(1); os.dup2(2, 1); "
    "from pidm_agents.experiments.workers import serve; serve(answers)"
)


def _send(message: Any, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def serve(descriptor: int) -> None:
    """A worker's life: run the jobs that arrive on standard input, and end the moment that it closes."""
    packets: queue.Queue[bytes] = queue.Queue(2)  # an empty one ends a job

    def listen() -> None:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                packets.put(pickle.load(sys.stdin.buffer))
        os._exit(0)  # the parent is gone

    threading.Thread(target=listen, daemon=True).start()
    with os.fdopen(descriptor, "wb") as answers:
        while True:
            job = iter(packets.get, b"")
            outcome = _run_packed(job)
            for _ in job:  # what is left of one that could not be taken
                pass
            _send(outcome, answers)
