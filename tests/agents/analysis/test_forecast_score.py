import runpy
from pathlib import Path

import pandas as pd

script = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "forecast_score.py"))

SUITE = """
agents = ["pidm", "bc", "nearest"]
demos = [1, 2, 3, 4]
seeds = 3
pool = 4
[envs.Zigzag]
id = "PIDM-Zigzag-v0"
expert = "noisy"
"""


def test_forecasts_are_scored_against_paired_leads(tmp_path):
    (tmp_path / "small.toml").write_text(SUITE)
    bc = {1: [0.2, 0.3, 0.1], 2: [0.55, 0.6, 0.65], 3: [0.7, 0.9, 0.8], 4: [0.9, 0.9, 0]}
    rows = [
        ("Zigzag", agent, demos, seed, score, "ok" if score else "failed")
        for demos, scores in bc.items()
        for seed in range(3)
        for agent, score in {"pidm": 0.8, "bc": scores[seed], "nearest": 0.8}.items()
    ]
    (tmp_path / "small").mkdir()
    table = pd.DataFrame(rows, columns=["env", "agent", "demos", "seed", "score", "status"])
    table.to_csv(tmp_path / "small" / "results.csv", index=False)

    cells = pd.DataFrame(script["cells_of"](str(tmp_path / "small.toml"), tmp_path))
    assert cells.over_bc.tolist() == ["ahead", "ahead", "level", "behind"]
    assert cells.forecast.all()
    counts = script["tally"](cells).set_index("PIDM is")
    assert counts.loc["ahead of BC"].tolist() == [4, 2, 2]
    assert counts.loc["ahead of BC, where they are not level"].tolist() == [3, 2, 2]
    assert counts.loc["ahead of both BC and nearest"].tolist() == [4, 0, 4]
