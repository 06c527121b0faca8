"""Local workers, as a user's script meets them. Starting one takes seconds, so the tests share runs."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import toys
from processes import is_running

from pidm_agents import Demonstrations, Episode
from pidm_agents.data import frames
from pidm_agents.experiments.spec import EnvEntry
from pidm_agents.experiments.store import load_results
from pidm_agents.experiments.trial import Job
from pidm_agents.experiments.workers import run_locally

SCRIPT = """
import json, multiprocessing, os, signal, subprocess, sys, threading, time
from concurrent.futures import ProcessPoolExecutor
import toys, torch
from pidm_agents import collect, register_agent
from pidm_agents.cli.main import main

print("the script ran", file=sys.stderr)
collect("Cursor-v0", toys.to_origin, 2).save("cursor.npz")
sys.path[:0] = ["", os.path.abspath("added")]
os.chdir("later")
lock = threading.Lock()

def agent(learn):
    register_agent(learn.__name__, type("Agent", (toys.Drifter,), {"learn": learn}))

@agent
def prints(self):
    print("from Python")
    os.system("echo from a shell")

@agent
def reads(self):
    assert sys.stdin.read() == ""

@agent
def imports(self):
    import in_added, in_later

@agent
def threads(self):
    raise RuntimeError(os.environ["OMP_NUM_THREADS"], torch.get_num_threads())

@agent
def spawns(self):
    with ProcessPoolExecutor(1) as pool:
        assert pool.submit(abs, -2).result() == 2
    with subprocess.Popen(["sleep", "60"]) as child:
        child.send_signal(signal.SIGINT)
        raise RuntimeError(child.wait())

@agent
def unpicklable(self):
    lock.acquire()

@agent
def interrupts(self):
    raise KeyboardInterrupt

@agent
def killed(self):
    os.kill(os.getpid(), signal.SIGKILL)

@agent
def loads(self):
    assert sum(torch.utils.data.DataLoader(range(5), num_workers=2)) == 10
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map(abs, [-2]) == [2]

def with_a_child(work):
    (child := multiprocessing.get_context("fork").Process(target=work)).start()
    print(child.pid, file=open("../children", "a"), flush=True)

@agent
def crashes(self):
    with_a_child(lambda: time.sleep(600))
    __import__("faulthandler").disable()
    os.kill(os.getpid(), signal.SIGSEGV)

@agent
def dawdles(self):
    with_a_child(lambda: (os.setsid(), time.sleep(600)))
    time.sleep(600)

@agent
def swells(self):
    with_a_child(lambda: (b"x" * 10**9, time.sleep(600)))
    time.sleep(600)

main(["bench", "../suite.toml", "--out", "../out", "--workers", "1", "--trial-gigabytes", "1", "--json"])
"""
ONE_TRIAL = """
data = "cursor.npz"
demos = [2]
seeds = 1
rollouts = 1
envs.Cursor-v0 = {}
envs.hurried = { id = "Cursor-v0", trial_seconds = 2, agents = ["dawdles"] }
agents.dawdles.envs = ["hurried"]
"""


@contextmanager
def started(*words, cwd=None, path=()):
    """Python in a process group of its own, as a shell starts it, even if these tests ignore Ctrl-C."""
    path = [*path, Path(toys.__file__).parent, *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, path))), "OMP_NUM_THREADS": "2"}
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, *map(str, words)]
    fresh = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, cwd=cwd, env=env, **fresh, **piped) as process:
        try:
            yield process
        finally:
            process.kill()


def logged(path, count):
    """The process ids in `path`, once it has `count` of them."""
    deadline = time.monotonic() + 240
    while not path.exists() or len(ids := path.read_text().split()) < count:
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return list(map(int, ids))


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    """What a script without a `__main__` guard prints, and the error of each of its agents."""
    folder = tmp_path_factory.mktemp("script")
    for name in ("added", "later"):
        (folder / name).mkdir()
        (folder / name / f"in_{name}.py").touch()
    names = set(re.findall(r"@agent\ndef (\w+)", SCRIPT)) - {"dawdles"}
    (folder / "suite.toml").write_text(ONE_TRIAL + "".join(f"agents.{n} = {{}}\n" for n in sorted(names)))
    (folder / "script.py").write_text(SCRIPT)
    with started("script.py", cwd=folder) as process:
        out, err = process.communicate(timeout=240)
    assert process.returncode == 0, err
    assert not any(map(is_running, logged(folder / "children", 3)))
    return out, err, load_results(folder / "out").table.set_index("agent").error.fillna("")


def test_the_script_runs_once_and_what_its_agents_print_goes_to_standard_error(script):
    out, err, errors = script
    assert json.loads(out)["trials"] == 12 and not errors["prints"] and not errors["reads"]
    assert err.splitlines() == ["the script ran", "from Python", "from a shell"]  # and no warning of leaks


def test_a_worker_has_the_parents_path_and_one_thread(script):
    *_, errors = script
    assert not errors["imports"] and errors["threads"] == "RuntimeError: ('1', 1)"


def test_an_agent_starts_and_stops_processes_as_it_would_elsewhere(script):
    *_, errors = script
    assert errors["spawns"] == f"RuntimeError: {-signal.SIGINT}"
    assert not errors["loads"]


def test_a_trial_that_passes_a_limit_fails_alone(script):
    *_, errors = script
    assert "time limit of 2 seconds" in errors["dawdles"] and "--trial-seconds" in errors["dawdles"]
    assert "memory limit of 1 GB" in errors["swells"] and "--trial-gigabytes" in errors["swells"]


def test_a_trial_that_cannot_be_sent_or_finished_says_why(script):
    *_, errors = script
    assert "_thread.lock" in errors["unpicklable"] and "define the agent in a module" in errors["unpicklable"]
    assert "KeyboardInterrupt" in errors["interrupts"] and "(exit code -9)" in errors["killed"]
    assert "memory" in errors["killed"] and errors["crashes"].endswith("-11): segmentation fault")


def test_jobs_are_made_when_needed_and_their_frames_stay_out_of_memory():
    class Measures:
        def __init__(self, env, demos, seed):
            mapped = all(frames.kept(array) is array for array in demos.observations)
            raise RuntimeError(mapped, [int(array[-1].max()) for array in demos.observations])

    class Unloadable:
        def __reduce__(self):
            return int, ("no number",)

    def job(count, kind=Measures):
        made.append(count)
        episodes = [Episode(np.full((100, 64, 64, 3), count + i, np.uint8)) for i in range(count)]
        return Job(EnvEntry(id="PIDM-Maze-v0"), "own", {}, 0, Demonstrations(episodes), agent_class=kind)

    made = []
    jobs = {"three": lambda: job(3), "broken": lambda: job(1, Unloadable()), "two": lambda: job(2)}
    outcomes = run_locally(jobs | dict.fromkeys(map(str, range(1000)), lambda: job(1)), 1)
    errors = [next(outcomes)[1]["error"] for _ in jobs]
    outcomes.close()
    assert errors[::2] == ["RuntimeError: (True, [3, 4, 5])", "RuntimeError: (True, [2, 3])"]
    assert "could not run the trial: ValueError" in errors[1] and len(made) < 100


def test_ctrl_c_ends_a_busy_worker_and_keeps_finished_trials(suite, tmp_path):
    log, out = tmp_path / "log", tmp_path / "out"
    (tmp_path / "slow.py").write_text(
        "import multiprocessing, toys\n"
        "class Slow(toys.Drifter):\n"
        "    def learn(self):\n"
        "        if toys.Path(self.log).exists():\n"
        "            self.pause = 600\n"
        "            multiprocessing.Pool(1).apply(toys.Drifter.learn, [self])\n"
        "        return super().learn()\n"
    )
    path = suite(f"settings.log = '{log}'", **{"toys:Drifter": "slow:Slow"})
    with started("-m", "pidm_agents", "bench", path, "--out", out, "--workers", 1) as bench:
        family = logged(log, 2)
        while load_results(out).scored.empty:
            assert bench.poll() is None
        os.killpg(bench.pid, signal.SIGINT)
        _, err = bench.communicate(timeout=240)
    assert not any(map(is_running, family))
    assert len(load_results(out).scored) == 1 and load_results(out).failed.empty
    assert bench.returncode == 130 and "Traceback" not in err and "leaked" not in err


def test_ctrl_c_quietly_ends_a_worker_that_is_still_starting(suite, tmp_path):
    log = tmp_path / "log"
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys, time\n"
        "if '-c' in sys.orig_argv:\n"
        f"    print(os.getpid(), file=open({str(log)!r}, 'a'), flush=True)\n"
        "    time.sleep(600)\n"
    )
    words = ["-m", "pidm_agents", "bench", suite(), "--out", tmp_path / "out", "--workers", 2]
    with started(*words, path=[tmp_path]) as bench:
        workers = logged(log, 2)
        os.killpg(bench.pid, signal.SIGINT)
        _, err = bench.communicate(timeout=240)
    assert bench.returncode == 130 and "Traceback" not in err and "leaked" not in err
    assert not any(map(psutil.pid_exists, workers))
