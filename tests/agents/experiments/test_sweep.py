import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import plugins
import processes
import psutil
import pytest
import toys
from gymnasium.envs.registration import EnvSpec

from pidm_agents import Demonstrations, load_demos, run_suite
from pidm_agents.algorithms.pidm.predictors import PREDICTORS, NearestPredictor
from pidm_agents.cli.main import main
from pidm_agents.core import registry
from pidm_agents.data.formats.registry import FORMATS
from pidm_agents.experiments.store import load_results
from pidm_agents.reports.bench import rebuild_report
from pidm_agents.reports.blocks import number

TESTS = Path(toys.__file__).parent


@contextmanager
def started(*words, path=()):
    path = filter(None, [TESTS, *path, os.environ.get("PYTHONPATH")])
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    process = subprocess.Popen([sys.executable, "-m", *map(str, words)], env=env, stdout=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def lines(path):
    return path.read_text().split() if path.exists() else []


def table(folder):
    return (folder / "results.csv").read_text()


def test_workers_change_nothing_and_failures_stop_nothing(suite, tmp_path, monkeypatch):
    class Local(toys.Drifter):
        """Known only to this process."""

    monkeypatch.setitem(registry.AGENTS.registered, "local", Local)
    more = "".join(
        f'[agents.{how}]\nagent = "toys:Drifter"\nsettings.mischief = "{how}"\ndemos = [1]\n'
        for how in ("raise", "die")
    )
    path = suite(more + "[agents.local]\n[agents.pidm]\nsettings.updates = 20")
    results = run_suite(path, tmp_path / "two", workers=2)
    errors = dict(zip(results.failed.agent, results.failed.error, strict=True))
    assert len(results.failed) == 2 and len(results.scored) == 22
    assert errors["raise"] == "RuntimeError: <b>no luck</b>" and "exit code 7" in errors["die"]
    alone = run_suite(path, tmp_path / "one", workers=1, agents=["drifter", "local", "pidm"]).table
    both = alone.merge(results.table, on=["agent", "demos", "seed"])
    assert len(both) == 18 and both.score_x.tolist() == both.score_y.tolist() and both.score_x.nunique() > 6


def test_registered_predictors_and_formats_reach_the_workers(suite, tmp_path, monkeypatch):
    class Local(NearestPredictor):
        """Known only to this process."""

    class Reading(toys.Drifter):
        def learn(self):
            self.action = load_demos(tmp_path / "suite.toml", format="zeros")[0].observations[0]

    lock = threading.Lock()  # which cannot be pickled
    monkeypatch.setattr(PREDICTORS, "registered", {"local": Local, "stuck": lambda seen, k: lock and seen})
    monkeypatch.setattr(
        FORMATS, "registered", {"zeros": lambda _: Demonstrations.from_arrays([[[0.0, 0]] * 2])}
    )
    monkeypatch.setitem(registry.AGENTS.registered, "reading", Reading)
    more = "".join(
        f'[agents.{name}]\nagent = "pidm"\nsettings = {{ predictor = "{name}", updates = 5 }}\n'
        for name in ("local", "stuck")
    )
    results = run_suite(suite(more + "[agents.reading]"), tmp_path / "out", workers=1, demos=[1], seeds=1)
    assert results.scored.agent.tolist() == ["drifter", "local", "reading"]
    assert "the predictor 'stuck' cannot be sent to a worker" in results.failed.error.item()


def test_a_killed_run_resumes_and_a_second_run_waits(suite, tmp_path, request):
    log, out = tmp_path / "log", tmp_path / "out"
    path = suite(f"settings = {{ pause = 0.3, log = '{log}' }}")
    command = ["pidm_agents", "bench", path, "--out", out, "--workers", 1]
    with started(*command):
        wait_for(lambda: len(lines(log)) >= 3 and len(list(out.glob("trials/[!.]*"))) >= 2)
    worker = Path("/proc", lines(log)[0], "cmdline")
    wait_for(lambda: not (worker.exists() and worker.read_bytes()))  # no orphan is left
    finished, begun = len(list(out.glob("trials/[!.]*"))), len(lines(log))
    assert 2 <= finished < 6 and "have not run" in str(
        rebuild_report(out) and (out / "report.html").read_text()
    )
    with started(*command) as first, started(*command) as second:
        assert first.wait(240) == second.wait(240) == 0
    assert len(lines(log)) - begun == 6 - finished
    request.getfixturevalue("in_process")
    run_suite(path, tmp_path / "whole")
    assert table(out) == table(tmp_path / "whole")


def test_a_full_disk_and_a_damaged_result_cost_only_their_trials(suite, tmp_path, in_process, monkeypatch):
    path, out, fsync = suite(), tmp_path / "out", os.fsync
    run_suite(path, tmp_path / "whole")
    in_process.clear()

    def filling(descriptor):
        if len(in_process) > 3:
            raise OSError(28, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space left.*same command"):
        patch.setattr(os, "fsync", filling)
        run_suite(path, out)
    (out / "trials" / f"{in_process[0]}.json").write_text('{"format": "pidm-tr')
    in_process.clear()
    run_suite(path, out)
    assert len(in_process) == 4 and table(out) == table(tmp_path / "whole")


@pytest.mark.parametrize("name", ["results.csv", "leaderboard.csv", "run.json", "figures/scores.png"])
def test_another_programs_results_are_not_overwritten(suite, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    (tmp_path / "trials").mkdir()
    with pytest.raises(FileExistsError, match="another folder"):
        run_suite(suite(), tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_results_are_not_written_among_their_demonstrations(suite, tmp_path, cursor_demos):
    cursor_demos.save(tmp_path / "logs" / "first.npz")
    with pytest.raises(ValueError, match="part of its source"):
        run_suite(suite(**{"cursor.npz": "logs"}), tmp_path / "logs")
    assert [path.name for path in (tmp_path / "logs").glob("[!.]*")] == ["first.npz"]


def test_results_hold_no_path_or_password(suite, tmp_path, cursor_demos, in_process, monkeypatch):
    def make_arm(password, calibration, rig, reward_scale):
        return toys.Cursor(reward_scale=reward_scale)

    def learn(self):
        if self.mischief:
            raise ConnectionError("cannot log in with 'made-up-word' or read /srv/lab/cal.yaml")

    monkeypatch.setitem(gym.registry, "Rig-v0", EnvSpec("Rig-v0", make_arm, max_episode_steps=3))
    monkeypatch.setattr(toys.Drifter, "learn", learn)
    env = """"Rig-v0"
    options = { password = "made-up-word", calibration = "/srv/lab/cal.yaml", reward_scale = 2 }
    grid.rig = ["/srv/lab/left", "/srv/lab/right"]"""
    replaced = {'"toys:Cursor-v0"': env, '"cursor.npz"': f"'{tmp_path / 'cursor.npz'}'"}
    path = suite("settings = { mischief = 'raise', log = '/srv/lab/log' }", **replaced)
    replace(cursor_demos, env_id=None).save(tmp_path / "cursor.npz")
    results = run_suite(path, out := tmp_path / "out", demos=[1], seeds=2)
    assert results.scored.env.tolist() == ["cursor rig=#1", "cursor rig=#2"]
    assert set(results.failed.error) == {
        "ConnectionError: cannot log in with '(withheld)' or read (withheld)"
    }
    written = b"".join(file.read_bytes() for file in out.rglob("*") if file.is_file())
    assert b"reward_scale=2" in written and "Rig-v0" in (out / "summary.md").read_text()
    assert {entry["id"] for entry in results.run["envs"].values()} == {"Rig-v0"}
    for private in ("made-up-word", "/srv/lab", tmp_path, TESTS):
        assert str(private).encode() not in written


def test_dask_gives_the_same_table_though_a_worker_is_killed(suite, tmp_path, in_process):
    distributed = pytest.importorskip("distributed")
    log = tmp_path / "log"
    path = suite(f"settings = {{ pause = 0.5, log = '{log}' }}")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    with distributed.LocalCluster(n_workers=0, protocol="tcp", **local) as cluster, ExitStack() as stack:
        address = cluster.scheduler_address
        words = ["distributed.cli.dask_worker", address, "--nthreads", 1, "--no-nanny", "--no-dashboard"]
        words += [
            "--host",
            "127.0.0.1",
            "--dashboard-address",
            "127.0.0.1:0",
            "--preload",
            "pidm_agents.experiments.workers",
        ]
        workers = [stack.enter_context(started(*words)) for _ in range(2)]
        wait_for(lambda: len(cluster.scheduler.workers) == 2)
        with started(
            "pidm_agents", "bench", path, "--out", tmp_path / "out", "--scheduler", address
        ) as bench:
            children = psutil.Process(workers[0].pid).children
            wait_for(lambda: {str(child.pid) for child in children()} & set(lines(log)))
            workers[0].kill()
            assert bench.wait(240) == 0
    assert len(set(lines(log))) == 2
    wait_for(lambda: not any(map(processes.is_running, map(int, lines(log)))))
    run_suite(path, tmp_path / "here")
    assert table(tmp_path / "out") == table(tmp_path / "here")


def test_the_example_plug_in_reaches_the_report_beside_a_broken_one(suite, tmp_path):
    plugins.install("linear-agent", site := tmp_path / "site")
    plugins.declare(site, "[pidm.agents]\nbad = no_such_module:Agent\n")
    words = ["bench", suite(), "--out", tmp_path / "out", "--agents", "linear", "bad", "--demos", 3, 5]
    with started("pidm_agents", *words, "--workers", 1, path=[site]) as bench:
        assert bench.wait(240) == 1
    rows = pd.read_csv(tmp_path / "out" / "results.csv").set_index("agent")
    assert (rows.score["linear"] > -9).all() and rows.error["bad"].str.contains("no_such_module").all()
    assert "<td>linear</td>" in (tmp_path / "out" / "report.html").read_text()


def test_names_stay_text_and_the_page_needs_no_other_file(suite, tmp_path, in_process):
    class Tags(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)
            links.extend(value for name, value in attributes if name in ("src", "href"))

    name, tags, links = "=1+1 <script>x</script> $\\\\bad{$ | _b", set(), []
    path = suite(
        'settings.mischief = "raise"', **{"agents.drifter": f'agents."{name}"', "envs.cursor": 'envs."@<i>"'}
    )
    run_suite(path, tmp_path / "out")
    Tags().feed((tmp_path / "out" / "report.html").read_text())
    assert not tags & {"script", "i", "b"} and links and all(link.startswith("data:") for link in links)
    rows = pd.read_csv(tmp_path / "out" / "results.csv")
    assert set(rows.agent) == {"'" + name.replace("\\\\", "\\")} and set(rows.env) == {"'@<i>"}
    assert rows.score.dtype == float and "<script>" not in (tmp_path / "out" / "summary.md").read_text()


def test_an_error_that_is_not_utf8_reaches_the_report(suite, tmp_path, in_process, monkeypatch):
    def learn(self):
        raise OSError("no file " + os.fsdecode(b"caf\xe9.csv") + "\0" + "x" * 10**6)

    monkeypatch.setattr(toys.Drifter, "learn", learn)
    (error,) = run_suite(suite(), tmp_path / "out", demos=[1], seeds=1).failed.error
    assert error.startswith("OSError: no file caf\\udce9.csv") and len(error) < 5000
    (stored,) = (tmp_path / "out" / "trials").iterdir()
    stored.write_text(stored.read_text().replace("\\\\udce9", "\\udce9"))  # as release 0.1.0 wrote it
    rebuild_report(tmp_path / "out")
    assert "no file caf?.csv" in (tmp_path / "out" / "report.html").read_text()


def test_a_trial_counts_the_episodes_that_reach_an_impossible_reading(
    suite, tmp_path, in_process, monkeypatch
):
    def observe(self):
        return np.float32(self.state[:2] - 9999 * (self.state[2:].any()))

    path = suite("[agents.nearest]", rollouts="probes = ['reward-curve']\nrollouts")
    monkeypatch.setattr(toys.Cursor, "observe", observe)
    results = run_suite(path, tmp_path / "out", agents=["nearest"], demos=[3], seeds=1)
    assert results.scored.stopped.tolist() == [2]
    assert "impossible reading" in (tmp_path / "out" / "summary.md").read_text()


def test_checkpoints_are_scored_without_changing_the_last(suite, tmp_path, in_process):
    more = "[agents.pidm]\nsettings.updates = 40"
    narrowed = {"agents": ["pidm"], "demos": [3], "seeds": 1}
    plain = run_suite(suite(more), tmp_path / "a", **narrowed).table
    (scores,) = run_suite(
        suite(more, seeds="checkpoints = 4\nseeds"), tmp_path / "a", **narrowed
    ).table.checkpoints
    assert len(set(scores)) == 4 and scores[-1] == plain.score[0]


def test_the_terminal_shows_the_means_in_the_suites_order(suite, tmp_path, in_process, capsys):
    more = "[agents.constant]\n[agents.broken]\nagent = 'toys:Missing'"
    words = ["bench", str(suite(more)), "--out", str(tmp_path / "out"), "--seeds", "1"]
    assert main([*words, "--agents", "broken"]) == 1 and "mean score" not in capsys.readouterr().out
    assert main(words) == 1
    header, drifter, constant = capsys.readouterr().out.partition("mean score")[2].splitlines()[:3]
    one, three, zero = map(number, load_results(tmp_path / "out").scored.score)
    assert header.split() == ["demos:", "0", "1", "3"]
    assert drifter.split() == ["cursor", "drifter", one, three]
    assert constant.split() == ["cursor", "constant", zero] and drifter.index(one) > len(constant)


def test_a_version_1_folder_still_gives_its_table(tmp_path):
    folder = shutil.copytree(TESTS / "agents" / "fixtures" / "version1-results", tmp_path / "old")
    stored = table(folder)
    (folder / "results.csv").unlink()
    assert len(rebuild_report(folder).scored) == 2
    assert [
        line.rpartition(",")[0] for line in table(folder).splitlines()
    ] == stored.splitlines()  # less design
    assert load_results(folder).scored.score.tolist() == rebuild_report(folder).scored.score.tolist()


@pytest.mark.parametrize(
    "kind", ["efficiency", "scaled", "predictor-error", "bandit", "context", "milestones"]
)
def test_any_section_copes_with_results_that_it_has_no_use_for(suite, tmp_path, in_process, kind):
    path = suite(f"[agents.broken]\nagent = 'toys:Missing'\n[[report]]\nkind = '{kind}'")
    assert run_suite(path, tmp_path / "out", agents=["broken"], seeds=1).scored.empty
    assert len(run_suite(path, tmp_path / "out", seeds=1).scored) == 2
