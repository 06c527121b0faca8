"""The scripts and suites in benchmarks/ start, and each committed output has one that writes it."""

import runpy
import sys
from pathlib import Path

import pytest

from pidm_agents.core import registry
from pidm_agents.experiments.spec import list_suites, load_suite

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
SCRIPTS = sorted(path.relative_to(BENCHMARKS).as_posix() for path in BENCHMARKS.rglob("*.py"))
OUTPUTS = sorted(path.stem for path in BENCHMARKS.glob("results/*.md"))


@pytest.fixture(autouse=True)
def as_a_script(monkeypatch):
    """Put the scripts' folder on the path, as Python does, and forget the agents that they register."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.setattr(registry.AGENTS, "registered", dict(registry.AGENTS.registered))


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_imports_without_running(script, capsys):
    runpy.run_path(str(BENCHMARKS / script))
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("output", OUTPUTS)
def test_an_output_is_named_after_its_script_and_part(output, monkeypatch, capsys):
    script, _, part = output.partition("-")
    assert f"{script}.py" in SCRIPTS
    if part:
        monkeypatch.setattr(sys, "argv", [script, part, "--help"])
        with pytest.raises(SystemExit) as stopped:
            runpy.run_path(str(BENCHMARKS / f"{script}.py"), run_name="__main__")
        assert stopped.value.code == 0 and part in capsys.readouterr().out


def test_each_folder_of_results_is_that_of_a_suite_that_loads():
    own = {path.stem for path in BENCHMARKS.glob("*.toml") if load_suite(path).envs}
    titles = {path.read_text("utf-8").split()[1] for path in BENCHMARKS.glob("results/*/summary.md")}
    assert titles and titles <= own | set(list_suites())
    assert not [name for name in own | set(list_suites()) if f"{name.partition('-')[0]}.py" in SCRIPTS]


def test_a_missed_target_fails_the_script(monkeypatch, capsys):
    script = runpy.run_path(str(BENCHMARKS / "env_speed.py"))
    monkeypatch.setitem(script["compare"].__globals__, "timed", lambda play: (play(), 1.0))
    for steps, met in ((250, True), (249, False)):
        cases = {"base": (lambda: 100, None), "ours": (lambda steps=steps: steps, 2.5)}
        assert script["compare"]("base", cases, rounds=1) == met
    assert "| ours | 249 | 2.49 | 2.5 |" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="missed"):
        script["require"](False)
