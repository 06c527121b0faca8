from pathlib import Path

import pandas as pd
import pytest

from pidm_agents import run_suite
from pidm_agents.cli.main import main
from pidm_agents.reports.page import leaderboard_page

OURS = (Path(__file__).parents[1] / "fixtures/version1-leaderboard.csv").read_text()
HEADER = OURS.splitlines(keepends=True)[0]


@pytest.fixture
def folder(tmp_path):
    def write(name, text, file="leaderboard.csv", encoding="utf-8"):
        (tmp_path / name).mkdir()
        (tmp_path / name / file).write_text(text, encoding)
        return tmp_path / name

    return write


def test_another_packages_run_adds_a_row_and_its_name_stays_text(folder):
    theirs = folder("theirs", HEADER + "A,'=my|<b>,1,0,0.9,30,0.0025,walk,True,1\n")
    assert leaderboard_page([folder("ours", OURS), theirs]).splitlines()[-4:] == [
        "| Agent | 1 demo (2 tasks) | Training, s | A step, ms |",
        "| --- | --- | --- | --- |",
        r"| =my\|\<b\> | 0.900 on only 1 task | 30.0 | 2.50 |",
        "| old | 0.450 (0.000 to 1.000) | 2.0 | 1.00 |",
    ]


def test_returns_without_a_scale_are_not_averaged_over_tasks(folder):
    page = leaderboard_page(
        [folder("run", "env,agent,demos,seed,score\nA,bc,5,0,900\nB,bc,5,0,-7\nB,x,5,0,\n", "results.csv")]
    )
    assert "## run" in page and "| bc | 900 | – | – |" in page and "| bc | -7.0 | – | – |" in page
    assert "| x |" not in page  # its trial failed


def test_a_file_that_a_spreadsheet_saved_gives_the_same_page(folder):
    saved = folder(
        "saved", OURS.replace("\n", "\r\n").replace("True", "TRUE") + ",,,,,,,,,\r\n", encoding="utf-8-sig"
    )
    assert leaderboard_page([saved]) == leaderboard_page([folder("clean", OURS)])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (OURS.replace(",", ";"), "not as `pidm bench` wrote it"),
        (OURS.replace("train_seconds", "Train seconds"), "train_seconds"),
        (OURS.replace("0.6", "high"), "not as `pidm bench` wrote it"),
        (OURS.replace("True,1", "True,2"), "upgrade pidm"),
        (OURS.replace("True", "False", 1), "add it to each"),
    ],
)
def test_a_table_that_cannot_be_used(folder, text, words):
    with pytest.raises(ValueError, match=words):
        leaderboard_page([folder("run", text)])


def test_from_a_run_to_the_page(tmp_path, cursor_demos, capsys):
    cursor_demos.save(tmp_path / "d.npz")
    (tmp_path / "s.toml").write_text(
        'agents = ["nearest", "random"]\ndemos = [3]\nseeds = 2\nrollouts = 2\n'
        'envs.c = { id = "toys:Cursor-v0", data = "d.npz", demonstrator = -1 }\n'
        'report = [{ kind = "scaled", published.c.3.nearest = -7.5 }]'
    )
    table = run_suite(tmp_path / "s.toml", tmp_path / "out", workers=1).table
    floor, ours = table.score[table.agent == "random"].mean(), table[table.agent == "nearest"]
    entries = pd.read_csv(tmp_path / "out/leaderboard.csv").query("agent == 'nearest'")
    assert entries.score.tolist() == pytest.approx(((ours.score - floor) / (-1 - floor)).tolist())
    assert (entries.step_seconds > 0).all() and "| -7.5 |" in (tmp_path / "out/summary.md").read_text()
    assert main(["leaderboard", str(tmp_path / "out")]) == 0
    assert f"| nearest | – | {entries.score.mean():.3f} (" in capsys.readouterr().out
    assert main(["leaderboard", str(tmp_path)]) == 1 and "has no leaderboard.csv" in capsys.readouterr().err
