"""Intervals keep within a score's bounds, text stays text, and figures replace only figures."""

import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image

from pidm_agents import NearestNeighbor, report_failures
from pidm_agents.base.intervals import NON_NEGATIVE, SHARE, UNBOUNDED, difference_bounds, seed_interval
from pidm_agents.experiments.spec import Section
from pidm_agents.experiments.store import COLUMNS, Results
from pidm_agents.reports import leaderboard, overview, page, scaled, tasks
from pidm_agents.reports.blocks import Picture, Table, Text
from pidm_agents.reports.figure_files import SAVE_OPTIONS, save_figure
from pidm_agents.reports.markup import html_page, markdown_page


@pytest.mark.parametrize(
    ("values", "bounds", "interval"),
    [
        ([0.59, 0.79], None, (0, 1)),
        ([0.9, 0.95, 1.0], None, (0.826, 1)),
        ([59, 79], None, (-58.062, 196.062)),
        ([0.59, 0.79], UNBOUNDED, (-0.581, 1.961)),
        ([0.59, 0.79], NON_NEGATIVE, (0, 1.961)),
        ([0.59, 0.79], difference_bounds(SHARE), (-0.581, 1)),
    ],
)
def test_an_interval_is_cut_at_the_bounds_of_its_quantity(values, bounds, interval):
    assert seed_interval(values, bounds) == pytest.approx(interval, abs=1e-3)


def shares(names=("pidm", "bc")):
    """Two seeds that disagree, on two tasks."""
    scores = {(names[0], n): (0.4, 0.95) for n in (1, 5)} | {(names[1], n): (0.1, 0.3) for n in (1, 5)}
    rows = [
        {"env": env, "agent": agent, "demos": size, "seed": seed, "score": score * ease, "status": "ok"}
        for env, ease in (("e", 1), ("f", 0.5))
        for (agent, size), own in (scores | {("random", 0): (0, 0)}).items()
        for seed, score in enumerate(own)
    ]
    run = {"suite": "s", "description": "", "skipped": {}, "data": [], "sections": []}
    run["envs"] = {env: {"demonstrator": 1, "measure": "task"} for env in "ef"}
    run["agents"] = {name: {"agent": name} for name in (*names, "random")}
    return Results(run, pd.DataFrame(rows, columns=COLUMNS))


def ends(cells):
    return [float(end) for cell in cells for pair in re.findall(r"\((\S+) to (\S+)\)", cell) for end in pair]


def test_no_table_or_band_of_shares_leaves_zero_to_one():
    content = [
        *overview.opening(shares()),
        *overview.scores(shares()),
        *tasks.tasks(shares(), Section("tasks")),
    ]
    printed = ends(c for block in content if isinstance(block, Table) for row in block.rows for c in row)
    plots = [plot for block in content if isinstance(block, Picture) for plot in block.figure.axes]
    drawn = np.concatenate([band.get_paths()[0].vertices[:, 1] for p in plots for band in p.collections])
    assert (min(printed), max(printed)) == (drawn.min(), drawn.max()) == (0, 1)


def test_episodes_that_ended_at_an_impossible_reading_are_a_warning():
    results = shares()
    assert overview.warnings(results) == []
    results.table.loc[:1, "stopped"] = 3
    assert overview.warnings(results)[0].startswith("pidm on e: 6 episodes ended early")


def test_a_margin_between_shares_may_still_be_negative():
    (table,) = (block for block in scaled.scaled(shares(), Section("scaled")) if isinstance(block, Table))
    assert ends(table.rows[0]) == [0, 1, 0, 1, -1, 1]


@pytest.mark.parametrize("name", ["=cmd|' /C calc'!A0", "'quoted", " +1", "@x", "NA", "a\r=1"])
def test_a_name_is_no_formula_in_a_table_and_reads_back(tmp_path, name):
    (tmp_path / leaderboard.FILE).write_bytes(page._csv(leaderboard.entries(shares((name, "bc")))))
    cells = pd.read_csv(tmp_path / leaderboard.FILE, keep_default_na=False).agent
    assert not cells.str.match(r"\s*[=+\-@]").any()
    assert set(leaderboard.read_entries(tmp_path).agent) == {name.replace("\r", " "), "bc", "random"}


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        ("<img src=x onerror=f()>", r"\<img src=x onerror=f()\>"),
        ("- ~~old~~", r"\- \~\~old\~\~"),
        ("1. first {: onclick=f() }", r"1\. first \{: onclick=f() \}"),
        ("2.5 s\n# run_1", r"2.5 s \# run_1"),
    ],
)
def test_text_is_no_markup(text, escaped):
    assert markdown_page("t", [Text(text)]) == f"# t\n\n{escaped}\n"
    assert "<img" not in html_page(text, [Text(text), Table([text], [[text]])], {})


@pytest.mark.parametrize("suffix", SAVE_OPTIONS)
def test_a_figure_replaces_a_figure_and_nothing_else(tmp_path, suffix):
    save_figure(Figure((1, 1)), path := tmp_path / f"figure{suffix}")
    first = path.read_bytes()
    save_figure(Figure((2, 1)), path)
    assert path.read_bytes() != first

    Image.new("RGB", (8, 8)).save(path, "JPEG" if "jp" in suffix else "PDF" if "pdf" in suffix else "PNG")
    photo = path.read_bytes()
    with pytest.raises(FileExistsError, match="not a figure"):
        save_figure(Figure((1, 1)), path)
    assert path.read_bytes() == photo


def test_a_report_on_failures_replaces_only_its_like(tmp_path, cursor_demos):
    agent, path = NearestNeighbor("Cursor-v0", cursor_demos).learn(), tmp_path / "index.html"
    for episodes in (1, 2):
        report_failures(agent, "Cursor-v0", path, episodes)
    assert "Of 2 episodes" in path.read_text("utf-8")
    path.write_text("<!doctype html><title>Home</title>")
    with pytest.raises(FileExistsError, match="not a report"):
        report_failures(agent, "Cursor-v0", path, 1)


def test_a_task_has_its_worst_seed_and_only_a_grid_has_a_mean():
    results = shares()
    results.table["env"] = results.table.env.replace({"f": "tuned task=f"})
    results.table.drop(results.table.query("agent == 'pidm' and demos == 5").index, inplace=True)
    means, by_task = (block for block in tasks.tasks(results, Section("tasks")) if isinstance(block, Table))
    assert means.header == ["Agent", "Demos", "all (2 tasks)", "tuned (1 task)"]
    assert by_task.header == ["Task", "pidm from 1", "bc from 1 / 5", "random"]
    assert by_task.rows == [
        ["e", "0.675 (0.400)", "0.200 (0.100) / 0.200 (0.100)", "0.000"],
        ["f (tuned)", "0.338 (0.200)", "0.100 (0.050) / 0.100 (0.050)", "0.000"],
    ]
