"""Suites over a family of tasks: disturbed evaluation, preparations with options, and the report."""

from dataclasses import replace

import numpy as np
import pytest

from pidm_agents.experiments.plan import make_plan
from pidm_agents.experiments.spec import grid_parts, load_suite
from pidm_agents.reports.bench import run_suite

FAMILY = """
data = "cursor.npz"
demos = [1, 3]
seeds = 2
rollouts = 2
agents = ["nearest", "constant"]
envs.mild = { id = "toys:Cursor-v0", grid.reward_scale = [1, 2] }
envs.harsh = { id = "toys:Cursor-v0", grid.reward_scale = [3, 4] }
report = [{ kind = "tasks" }]
"""
REARRANGED = 'prepare = "pidm_agents.preprocess.preparation:Rearranged"'


def test_eval_options_change_the_score_and_the_key_but_not_the_data(suite, tmp_path, in_process):
    def run(line):
        path = suite(**{'-v0"': f'-v0"\n{line}'})
        return run_suite(path, tmp_path / "out", agents=["nearest"], demos=[1], seeds=1).table.iloc[0]

    clean, disturbed = run(""), run("eval_options.reward_scale = 3")
    assert disturbed.score == pytest.approx(3 * clean.score)
    assert disturbed.data_hash == clean.data_hash and len(in_process) == 2
    assert "scored with reward_scale=3" in (tmp_path / "out/summary.md").read_text()
    with pytest.raises(ValueError, match="cannot make"):
        run("eval_options.wind = 3")


def test_a_preparation_takes_options(suite, tmp_path, in_process):
    def run(blocks):
        lines = f"{REARRANGED}\nprepare_options.blocks = {blocks}" if blocks else ""
        path = suite(**{'-v0"': f'-v0"\n{lines}'})
        return run_suite(path, tmp_path / "out", agents=["nearest"], demos=[3], seeds=1).table.iloc[0]

    plain, changed = run(None), run([[1, 2, 1000], [0, 1, 1000]])
    assert changed.score == pytest.approx(plain.score, rel=1e-3) and changed.data_hash != plain.data_hash
    with pytest.raises(ValueError, match="each column of a flat observation once"):
        run([[0, 1, 1]])
    with pytest.raises(ValueError, match=r"a block is \[start, stop, factor\]"):
        run([[0, 2]])
    with pytest.raises(ValueError, match=r"cannot be made from prepare_options.*blocks"):
        make_plan(load_suite(suite(**{'-v0"': f'-v0"\n{REARRANGED}'})))


def test_the_report_gives_means_over_tasks_and_grids(suite, tmp_path, in_process):
    (path := suite()).write_text(FAMILY)
    results = run_suite(path, tmp_path / "out")
    lines = (tmp_path / "out/summary.md").read_text().splitlines()
    assert "| Agent | Demos | all (4 tasks) | mild (2 tasks) | harsh (2 tasks) |" in lines
    (row,) = [line.split(" | ")[2:] for line in lines if line.startswith("| nearest | 3 |")]
    unit = results.table.query(
        "agent == 'nearest' and demos == 3 and env == 'mild reward_scale=1'"
    ).score.mean()
    np.testing.assert_allclose(
        [float(cell.split()[0]) for cell in row], unit * np.array([2.5, 1.5, 3.5]), atol=0.06
    )
    assert "| Task | nearest from 1 / 3 | constant |" in lines and "## Scores" not in lines
    assert (tmp_path / "out/figures/tasks.png").is_file()


def test_a_grid_is_narrowed_by_its_name_or_a_value():
    suite = load_suite("metaworld")
    assert list(suite.adjusted(envs=["push-v3"]).envs) == ["tuned task=push-v3"]
    assert len(suite.adjusted(envs=["held-out"]).envs) == 25


def test_the_halves_alternate_in_the_sorted_names():
    halves = {task: half for half, task in map(grid_parts, load_suite("metaworld").envs)}
    assert [halves[task] for task in sorted(halves)] == ["tuned", "held-out"] * 25


@pytest.mark.parametrize(("row", "count"), [("noise", 50), ("moved", 21), ("rearranged", 50)])
def test_a_robustness_suite_differs_from_the_plain_one_only_in_its_disturbance(row, count):
    plain, suite = load_suite("metaworld"), load_suite(f"metaworld-{row}")
    assert len(suite.envs) == count and suite.agents.items() <= plain.agents.items()
    for name, entry in suite.envs.items():
        undone = replace(entry, eval_options={}, prepare=None, prepare_options={})
        assert entry != undone == replace(plain.envs[name], demos=(1,))
