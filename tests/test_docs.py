import re
import shlex
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from pidm_agents import BC, GAIL, PIDM, DAgger, NearestNeighbor
from pidm_agents.cli.main import main
from pidm_agents.experiments.spec import AgentEntry, EnvEntry

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_the_tutorial_runs_and_does_what_it_says(capsys):
    for module in ("imitation", "onnxruntime"):
        pytest.importorskip(module)
    printed = []
    for language, code in blocks("docs/tutorial.md"):
        if language == "python":
            exec(code, {})
        else:
            assert [main(shlex.split(line)[1:]) for line in code.splitlines()] == [0] * code.count("\n")
        printed.append(capsys.readouterr().out)
    assert "1 row late" in printed[1] and "Faults found: none" in printed[2]
    assert printed[-1] == "upright\n"


def test_the_readmes_example_runs(capsys):
    (code,) = [code for language, code in blocks("README.md") if language == "python"]
    exec(code, {})
    assert float(capsys.readouterr().out.split()[1]) >= 0.95


@pytest.mark.parametrize(
    ("page", "kinds"),
    [
        ("agents.md", [agent.settings_class for agent in (PIDM, BC, DAgger, GAIL, NearestNeighbor)]),
        ("benchmark.md", [EnvEntry, AgentEntry]),
    ],
)
def test_every_setting_is_documented(page, kinds):
    text = (ROOT / "docs" / page).read_text("utf-8")
    assert not [item.name for kind in kinds for item in fields(kind) if f"`{item.name}" not in text]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
