"""A process that runs one trial after another, and the watch on its time, its memory and its children.

Jobs are pickled only between processes of one run, never to or from a file.
"""

import os
import pickle
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from multiprocessing import Pipe, connection, current_process, resource_tracker, set_start_method
from typing import Any

import cloudpickle
import psutil
from loky import BrokenProcessPool, ProcessPoolExecutor

from pidm_agents.base.local_modules import LocalModules, in_use, starting_python
from pidm_agents.experiments.sources import OURS, Sources
from pidm_agents.experiments.trial import Job, failure, run_trial

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
LOOK = 0.25  # seconds between two looks at a trial
_NO_RESTARTS = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}  # or a worker that has grown loses `_received`
_starting = threading.Lock()
# In a worker:
_received: list[Any] = []  # the packets of its latest job, unpickled
_sources, _for_life = Sources(), ExitStack()


@dataclass(frozen=True)
class Parcel:
    """A job as bytes, so that only the worker process imports the code that it names."""

    packets: Iterable[bytes]
    sources: dict[str, str]
    seconds: float
    gigabytes: float

    @classmethod
    def of(cls, job: Job) -> "Parcel":
        """The job with one episode, and then each further one, so that not all their frames are in memory."""

        def packets() -> Iterator[bytes]:
            yield cloudpickle.dumps(replace(job, demos=job.demos and job.demos[:1]))
            yield from map(pickle.dumps, list(job.demos or ())[1:])

        return cls(packets(), dict(job.sources), job.env.trial_seconds, job.env.trial_gigabytes)


class _Stopped(Exception):
    """A trial has passed a limit, or its run has ended."""


class Worker:
    """Its process starts with the first trial, and again after a trial that died or passed a limit."""

    def __init__(self) -> None:
        self._lock, self.closed, self._at_start = threading.Lock(), False, 0.0
        self._executor: ProcessPoolExecutor | None = None
        self._family: list[psutil.Process] = []  # the process, and all that it has been seen to start

    def run(self, parcel: Parcel) -> dict[str, Any]:
        """The trial's outcome, whatever happens to it."""
        try:
            if self._executor is None:
                self._start()
            deadline = time.monotonic() + parcel.seconds
            for index, packet in enumerate(parcel.packets):
                self._watch(self._submit(_receive, index, packet, parcel.sources), parcel, deadline)
            outcome = self._watch(self._submit(_run_received, parcel.sources), parcel, deadline)
            # What a trial leaves behind must not count against the next.
            if self._gigabytes() > (parcel.gigabytes + self._at_start) / 2:
                self._stop()
            return outcome
        except (TypeError, pickle.PicklingError) as error:
            return unsendable(error)
        except (BrokenProcessPool, _Stopped) as error:
            self._stop()
            return failure(str(error) if isinstance(error, _Stopped) else _death(error))
        except BaseException as error:  # from the worker, such as an agent's module that exits
            return not_run(error)

    def close(self) -> None:
        """End the process and its children for good. Any thread may call this."""
        self.closed = True
        self._stop()

    def _start(self) -> None:
        with self._lock, _starting, starting_python(), ExitStack() as stack:
            if self.closed:
                raise _Stopped("the run has ended")
            if os.name == "posix":  # Ctrl-C is for the parent. The process inherits this block as it starts.
                resource_tracker.ensure_running()  # loky would start it later, and that lifts the block
                before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
            stack.callback(setattr, current_process(), "daemon", current_process().daemon)
            current_process().daemon = False  # which a Dask worker is, and a daemon may have no children
            self._lifeline = Pipe(duplex=False)
            given = self._lifeline[0], sys.path, in_use()
            self._executor = ProcessPoolExecutor(
                1, initializer=_prepare, initargs=given, env=ONE_THREAD | _NO_RESTARTS
            )
            started = self._executor.submit(os.getpid)
        self._family = [psutil.Process(started.result())]
        self._at_start = self._gigabytes()

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        with self._lock:
            if self._executor is None:
                raise _Stopped("the run has ended")
            return self._executor.submit(function, *arguments)

    def _watch(self, future: Future[Any], parcel: Parcel, deadline: float) -> Any:
        while not wait([future], LOOK).done:
            if self.closed:
                raise _Stopped("the run has ended")
            if not self._look():  # its children hold the pipe by which loky would notice
                self._kill()
            elif time.monotonic() > deadline:
                raise _Stopped(_past("time", f"{parcel.seconds:g} seconds", "seconds"))
            elif self._gigabytes() > parcel.gigabytes and self._gigabytes(exact=True) > parcel.gigabytes:
                raise _Stopped(_past("memory", f"{parcel.gigabytes:g} GB", "gigabytes"))
        return future.result()

    def _look(self) -> bool:
        """Note the process's children, and say whether it lives."""
        with suppress(psutil.Error, ValueError):
            process, *known = self._family
            known = [child for child in known if child.is_running()]
            self._family = list(dict.fromkeys([process, *known, *process.children(recursive=True)]))
            return process.status() != psutil.STATUS_ZOMBIE
        return False

    def _gigabytes(self, exact: bool = False) -> float:
        """The family's memory. Unless `exact`, which is slow, what they share counts for each."""
        total = 0
        for process in self._family:
            with suppress(psutil.Error):
                info: Any = process.memory_full_info() if exact else process.memory_info()
                total += getattr(info, "pss", getattr(info, "uss", info.rss))
        return total / 1e9

    def _kill(self) -> None:
        self._look()
        for process in (family := self._family):
            with suppress(psutil.Error):
                process.kill()
        if family and os.name == "posix":  # and those that were orphaned between two looks
            with suppress(OSError):
                os.killpg(family[0].pid, signal.SIGKILL)

    def _stop(self) -> None:
        with self._lock:
            if self._executor is not None:
                self._kill()
                self._executor.shutdown(kill_workers=True)
                for end in self._lifeline:
                    end.close()
            self._executor, self._family = None, []


def unsendable(error: Exception) -> dict[str, Any]:
    """The outcome of a trial that cannot be pickled."""
    return failure(f"the trial cannot be sent to a worker ({error}); define the agent in a module")


def not_run(error: BaseException) -> dict[str, Any]:
    """The outcome of a trial that a worker could not take up."""
    return failure(f"the worker could not run the trial: {type(error).__name__}: {error}")


def _past(kind: str, limit: str, unit: str) -> str:
    return f"it passed the {kind} limit of {limit}; raise trial_{unit} in the suite, or give --trial-{unit}"


def _death(error: Exception) -> str:
    found = re.findall(r"\((-?\d+)\)}", str(error))  # from {SIGKILL(-9)}
    text = f"its worker process died (exit code {found[0] if found else 'unknown'})"
    if not found or (code := int(found[0])) >= 0:
        return text
    if code == -signal.SIGKILL:
        return f"{text}: it was killed, which the system does when it is out of memory"
    return f"{text}: {str(signal.strsignal(-code)).lower()}"


def _prepare(lifeline: Any, path: list[str], modules: LocalModules) -> None:
    """Keep off the parent's terminal and standard output, and end the moment that `lifeline` closes."""

    def end_with_the_parent() -> None:
        connection.wait([lifeline])
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
        if os.name == "posix":
            os.killpg(0, signal.SIGKILL)
        os._exit(0)

    if os.name == "posix":
        os.setsid()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    os.dup2(2, 1)
    sys.stdout = sys.stderr  # which holds nothing back when the worker is killed
    sys.path[:] = path  # loky reads "" as the folder that the parent started in
    _for_life.enter_context(modules.importable())
    os.environ.pop("PYTHONSAFEPATH", None)
    set_start_method(None, force=True)  # an agent's own processes start in the platform's way
    _sources.differing(dict.fromkeys(OURS, ""))  # now, while the files are those that it has imported
    threading.Thread(target=end_with_the_parent, daemon=True).start()


def _receive(index: int, packet: bytes, sources: dict[str, str]) -> None:
    if index == 0:
        _received.clear()
    if _received or not _sources.differing(sources):
        _received.append(pickle.loads(packet))


def _run_received(sources: dict[str, str]) -> dict[str, Any]:
    if _received:
        job, *episodes = _received
        demos = job.demos and replace(job.demos, episodes=[*job.demos, *episodes])
        outcome = run_trial(replace(job, demos=demos))
    if other := ", ".join(_sources.differing(sources)):
        return failure(
            f"the worker's source of {other} is not that with which this run began; "
            "put the same code everywhere, and run the command again"
        )
    return outcome
