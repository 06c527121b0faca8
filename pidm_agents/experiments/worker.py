"""A worker process, seen from its parent: sending it a trial, and enforcing the trial's limits.

The process leads a session of its own. Ctrl-C therefore reaches only the parent, and one signal ends the
worker together with what it has started. Jobs are pickled only between processes of one run.
"""

import json
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import cloudpickle
import psutil

from pidm_agents.base.local_modules import in_use
from pidm_agents.experiments.trial import Job, failure

ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}
POLL_SECONDS = 0.25
# Before any import, this replaces the import path and sends whatever is printed to standard error.
START = """
import os, sys
parent, *sys.path[:] = sys.argv[1:]
replies = os.dup(1)
os.dup2(2, 1)
sys.stdout = sys.stderr
from pidm_agents.experiments.worker_main import serve
serve(int(parent), replies)
"""


@dataclass(frozen=True)
class Request:
    """A job as pickles, so that only the worker process imports the code that it names."""

    pickles: Iterable[bytes]
    seconds: float = math.inf
    gigabytes: float = math.inf

    @classmethod
    def of(cls, job: Job) -> "Request":
        """The hashes of its source, the job with one episode, and then each further episode.

        Episodes are pickled as they are sent, so that not all their frames are in memory at once.
        """
        first = cloudpickle.dumps(replace(job, demos=job.demos and job.demos[:1]))
        others = map(pickle.dumps, list(job.demos or ())[1:])
        pickles = chain([pickle.dumps(job.sources), first], others)
        return cls(pickles, job.env.trial_seconds, job.env.trial_gigabytes)


class _TrialFailed(Exception):
    """The process died or passed a limit."""


class Worker:
    """Runs one trial after another, until one dies or passes a limit. Any thread may `kill` it."""

    def __init__(self) -> None:
        path = [entry for entry in sys.path if isinstance(entry, str)]
        self._process: Any = subprocess.Popen(
            [sys.executable, "-c", START, str(os.getpid()), *path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | ONE_THREAD,
            start_new_session=True,
        )
        self._root = psutil.Process(self._process.pid)
        self._family = {self._root}  # with every running process that it has been seen to start
        self._gigabytes_at_start, self.alive = 0.0, True

    def run(self, request: Request) -> dict[str, Any]:
        """The trial's outcome, whatever happens to it."""
        try:
            if not self._gigabytes_at_start:  # the imports do not count against the first trial's time
                self._ask(Request([pickle.dumps(in_use())]))
                self._gigabytes_at_start = self._gigabytes()
            outcome = self._ask(request)
        except _TrialFailed as error:
            self.kill()
            return failure(str(error))
        if self._gigabytes() > (request.gigabytes + self._gigabytes_at_start) / 2:
            self.kill()  # what a trial leaves behind must not count against the next
        return outcome

    def kill(self) -> None:
        """End the process and all that it has started."""
        if self.alive:
            self._update_family()
            kill_family(self._root.pid, self._family)
            self._process.wait()
            self.alive = False
            threading.Thread(target=self._close_pipes, daemon=True).start()

    def _close_pipes(self) -> None:
        """This waits for `_exchange`, which a descendant that escaped the kill can keep blocked."""
        with suppress(OSError), self._process.stdout:
            self._process.stdin.close()

    def _ask(self, request: Request) -> dict[str, Any]:
        reply: Future[dict[str, Any]] = Future()
        threading.Thread(target=self._exchange, args=(request, reply), daemon=True).start()
        deadline = time.monotonic() + request.seconds
        while not wait([reply], POLL_SECONDS).done:
            self._update_family()
            if (code := self._process.poll()) is not None:
                raise _TrialFailed(_describe_death(code))
            if time.monotonic() > deadline:
                raise _TrialFailed(_past_limit("time", f"{request.seconds:g} seconds", "seconds"))
            if self._gigabytes() > request.gigabytes and self._gigabytes(exact=True) > request.gigabytes:
                raise _TrialFailed(_past_limit("memory", f"{request.gigabytes:g} GB", "gigabytes"))
        return reply.result()

    def _exchange(self, request: Request, reply: Future[dict[str, Any]]) -> None:
        try:
            for packet in chain(request.pickles, [None]):
                pickle.dump(packet, self._process.stdin)
            self._process.stdin.flush()
            if line := self._process.stdout.readline():
                reply.set_result(json.loads(line))
        except BrokenPipeError:
            pass  # the process has died, which `_ask` reports
        except Exception as error:
            reply.set_exception(_TrialFailed(f"the exchange with its worker process failed: {error!r}"))

    def _update_family(self) -> None:
        self._family = {process for process in self._family if process.is_running()}
        with suppress(psutil.Error):
            self._family = self._family.union(self._root.children(recursive=True))

    def _gigabytes(self, exact: bool = False) -> float:
        """The family's memory. Unless `exact`, which is slow, memory that they share counts for each."""
        total = 0
        for process in self._family:
            with suppress(psutil.Error):
                info: Any = process.memory_full_info() if exact else process.memory_info()
                total += getattr(info, "pss", getattr(info, "uss", info.rss))
        return total / 1e9


def kill_family(leader: int, processes: Iterable[psutil.Process]) -> None:
    """Kill `processes`, and the process group of `leader`, which also holds its orphaned descendants."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    if os.name == "posix":
        with suppress(OSError):
            os.killpg(leader, signal.SIGKILL)


def _past_limit(kind: str, limit: str, unit: str) -> str:
    return f"it passed the {kind} limit of {limit}; raise trial_{unit} in the suite, or give --trial-{unit}"


def _describe_death(code: int) -> str:
    text = f"its worker process died (exit code {code})"
    if code >= 0:
        return text
    if code == -signal.SIGKILL:
        return f"{text}: it was killed, which the system does when it is out of memory"
    return f"{text}: {str(signal.strsignal(-code)).lower()}"
