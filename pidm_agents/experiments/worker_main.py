"""The main loop of a worker process, which answers each `worker.Request` with a line of JSON."""

import json
import os
import pickle
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import psutil
import torch

from pidm_agents.experiments.sources import differing
from pidm_agents.experiments.trial import failure, run_trial
from pidm_agents.experiments.worker import POLL_SECONDS, kill_family


def serve(parent: int, reply_descriptor: int) -> None:
    """Run trials until killed. The first request holds the local modules that may be imported."""
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(reply_descriptor, "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # so that no agent reads the requests
    torch.optim.Adam([torch.zeros(1)])  # the first one imports for seconds, which is no trial's training time
    next_packet = partial(pickle.load, requests)
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):  # the parent has gone
        (modules,) = map(pickle.loads, iter(next_packet, None))
        with modules.importable():
            outcome: dict[str, Any] = {}
            while True:
                print(json.dumps(outcome, default=repr), file=replies, flush=True)
                outcome = _run(packets := iter(next_packet, None))
                deque(packets, maxlen=0)  # those that a failure left unread
    _end()


def _run(packets: Iterator[bytes]) -> dict[str, Any]:
    sources = pickle.loads(next(packets))
    try:
        if not differing(sources):
            job, *episodes = map(pickle.loads, packets)
            demos = job.demos and replace(job.demos, episodes=[*job.demos, *episodes])
            outcome = run_trial(replace(job, demos=demos))
        if changed := ", ".join(differing(sources)):
            return failure(
                f"the worker's source of {changed} is not that with which this run began; "
                "put the same code everywhere, and run the command again"
            )
    except BaseException as error:  # such as a module that exits when it is imported
        return failure(f"the worker could not run the trial: {type(error).__name__}: {error}")
    return outcome


def _end_with(parent: int) -> None:
    """End this process once `parent` has ended, even if that was killed."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(POLL_SECONDS)
    _end()


def _end() -> None:
    kill_family(os.getpid(), psutil.Process().children(recursive=True))
    os._exit(0)
