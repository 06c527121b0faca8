"""A stored score is reused only for the code that made it."""

import os
import subprocess
import sys
from enum import Enum
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch
from processes import is_running

from pidm_agents import Demonstrations, Episode, evaluate, run_suite
from pidm_agents.experiments import sources
from pidm_agents.experiments.fingerprint import fingerprint
from pidm_agents.experiments.plan import make_plan
from pidm_agents.experiments.spec import load_suite
from pidm_agents.experiments.worker import START

FILES = {
    "own_agent.py": "import toys\nclass Mine(toys.Drifter):\n  def learn(self):\n    import own_helper\n",
    "own_helper.py": "",
    "own_envs/__init__.py": "import gymnasium\ngymnasium.register('Own-v0', 'own_arm:Arm')\n",
    "own_envs/sub/physics.py": "",
    "own_arm.py": "from toys import Cursor as Arm\n",
    "own_units.py": "class Same:\n    wrap = convert = staticmethod(lambda it: it)\n",
    "site-packages/installed_agent/__init__.py": "from toys import Drifter as Mine\n",
    "site-packages/installed_agent/loss.py": "",
    "unrelated.py": "",
}
HOLDER = """
import os, time, toys
class Holder(toys.Drifter):
    def learn(self):
        print(os.getpid(), file=open(self.log, "a"), flush=True)
        time.sleep(self.pause)
        self.action[:] = {}
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Its modules can be imported, and are forgotten afterwards."""
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    yield tmp_path
    gym.registry.pop("Own-v0", None)
    for name in [name for name in sys.modules if name.startswith(("own_", "installed_agent"))]:
        del sys.modules[name]


def keys(path):
    return {trial.agent: trial.key for trial in make_plan(load_suite(path)).trials}


def test_an_edit_changes_the_keys_of_the_trials_that_run_that_code(suite, folder):
    env = '"own_envs:Own-v0"\nprepare = "own_units:Same"'
    more = '[agents.installed]\nagent = "installed_agent:Mine"'
    path = suite(more, **{'"toys:Cursor-v0"': env, "toys:Drifter": "own_agent:Mine"})
    before = keys(path)
    for name in FILES:
        (folder / name).write_text(FILES[name] + "edited = True\n")
        now = keys(path)
        stale, before = {agent for agent in now if now[agent] != before[agent]}, now
        expected = {"own_agent": {"drifter"}, "own_helper": {"drifter"}, "site-packages": {"installed"}}
        expected["unrelated"] = set()
        assert stale == expected.get(Path(Path(name).parts[0]).stem, set(now)), name
    gym.spec("Own-v0").max_episode_steps = 3
    assert not set(keys(path).values()) & set(before.values())


@pytest.mark.parametrize(
    ("file", "counts"),
    [("rollout.py", True), ("arena.py", True), (".safetensors", True), ("page.py", False)],
)
def test_pidms_own_source_counts_whatever_its_version(suite, monkeypatch, file, counts):
    before, usual = keys(suite()), sources._hash
    monkeypatch.setattr(sources, "_hash", lambda path: usual(path) + "x" * path.name.endswith(file))
    assert (keys(suite()) != before) == counts


def test_code_from_a_notebook_goes_by_all_that_it_uses():
    def typed(gain=1, helper="x", base="pass"):
        text = f"GAIN = {gain}\ndef helper(x): return {helper}\nclass Base:\n {base}\n"
        text += "class Mine(Base):\n def _act(self, x): return [GAIN * helper(v) for v in x]"
        exec(text, found := {"__name__": "__main__"})
        return fingerprint(found["Mine"])

    found = [typed(), typed(gain=2), typed(helper="-x"), typed(base="_size = 2")]
    assert len(set(found)) == 4 and typed() == found[0]


def test_a_network_goes_by_every_weight():
    torch.manual_seed(0)
    network = torch.nn.Linear(100, 100)
    before = fingerprint(partial(print, network))
    assert fingerprint(partial(print, network)) == before
    network.weight.data[50, 50] += 1e-6
    assert fingerprint(partial(print, network)) != before


def test_a_script_gets_the_same_fingerprint_in_every_run(tmp_path):
    script = """
import dataclasses, functools, torch
from pidm_agents import NearestNeighbor
from pidm_agents.experiments.fingerprint import fingerprint

@dataclasses.dataclass
class Gains:
    names: set = dataclasses.field(default_factory=lambda: set("abcdef"))

class Mine(NearestNeighbor):
    weights, gains = torch.ones(3), Gains()
    def learn(self):
        return "a" in {"a", "b", "c"} and super().learn()

print(fingerprint(functools.partial(Mine, seed=1)))
"""
    found = set()
    for run in (1, 2):
        (tmp_path / "script.py").write_text("\n" * run + script)
        env = os.environ | {"PYTHONHASHSEED": str(run)}
        found.add(subprocess.check_output([sys.executable, tmp_path / "script.py"], env=env))
    assert len(found) == 1


def test_code_from_a_notebook_names_the_users_modules_that_it_imports(folder):
    text = "import own_arm\ndef act(x):\n    import json, own_helper\n    return own_arm.Arm"
    exec(text, found := {"__name__": "__main__"})
    fingerprint(found["act"], modules := set())
    assert sources.hash_sources(modules).keys() >= {"own_arm", "own_helper"}


def test_a_cached_function_goes_by_its_module(folder):
    (folder / "own_cached.py").write_text("import functools\n@functools.cache\ndef act(x): pass")
    fingerprint(__import__("own_cached").act, modules := set())
    assert "own_cached" in modules


def test_equal_values_share_a_fingerprint_and_others_do_not():
    def values():
        frames = np.zeros((100, 64, 64, 3), np.uint8)
        marked = frames.copy()
        marked[50, 9, 9] = 1
        demos = [Demonstrations([Episode(seen)]) for seen in (frames, marked)]
        return [*demos, *(Enum("Gain", {"LOW": low}) for low in (1, 2)), "1", b"1", {1}, [1], int, type(None)]

    found = list(map(fingerprint, values()))
    assert found == list(map(fingerprint, values())) and len(set(found)) == len(found)


def test_a_worker_goes_by_the_code_that_it_has_loaded(folder):
    sources._hash_as_loaded.cache_clear()
    expected = sources.hash_sources(["own_agent"])
    __import__("own_agent")
    assert "own_helper" in expected and sources.differing(expected) == []
    for name in ("own_agent.py", "own_helper.py"):
        (folder / name).write_text("edited = True")
    assert sources.differing(expected) == []
    __import__("own_helper")
    assert sources.differing(expected) == ["own_helper"]


def test_a_dask_worker_runs_the_runs_code_within_its_limits_or_fails(suite, tmp_path):
    distributed = pytest.importorskip("distributed")
    (theirs := tmp_path / "theirs").mkdir()
    log, out = tmp_path / "log", tmp_path / "out"
    more = f"settings.log = '{log}'\n[agents.slow]\nagent = 'holder:Holder'\n"
    more += f"settings = {{ log = '{log}', pause = 600 }}"
    path = suite(more, **{"toys:Drifter": "holder:Holder"})

    def run(here, there, agents=("drifter",), **limits):
        (tmp_path / "holder.py").write_text(HOLDER.format(here))
        (theirs / "holder.py").write_text(HOLDER.format(there))
        given = {"scheduler": cluster.scheduler_address, "demos": [1], "seeds": 1, **limits}
        return run_suite(path, out, agents=agents, **given).table

    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=1, **local) as cluster, distributed.Client(cluster) as client:
        client.run(lambda: __import__("sys").path.insert(0, str(theirs)))
        (theirs / "holder.py").write_text(HOLDER.format(0))
        client.run(lambda: __import__("holder").__name__)  # so its process holds the oldest code for good
        assert "source of holder" in run(here=1, there=0).error.item() and not log.exists()
        (pid,) = client.run(os.getpid).values()
        assert not [child for child in psutil.Process(pid).children() if START in child.cmdline()]
        held, slow = run(1.0, 1.0, ["drifter", "slow"], trial_seconds=3).itertuples()
    assert "time limit of 3 seconds" in slow.error
    assert not any(is_running(int(pid)) for pid in log.read_text().split())
    assert held.score == evaluate(lambda _: np.ones(2), "Cursor-v0", 2).mean
    sys.modules.pop("holder")
