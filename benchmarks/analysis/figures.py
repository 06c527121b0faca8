"""Figures 5 to 7 of Schäfer et al. (2026) from the published human data, and their correlations.

    PIDM_DATA_DIR=path/to/data python benchmarks/analysis/figures.py

It writes delta.png, fans.png, correlation.png (all of seed 0) and correlations.csv beside itself.
"""

from pathlib import Path

import pandas as pd
from PIL import Image

from pidm_agents.analysis.action_fans import action_fans, train_idm
from pidm_agents.analysis.action_variance import action_variance
from pidm_agents.analysis.transitions import Transitions
from pidm_agents.cli.studying import read_study
from pidm_agents.reports.analysis_figures import Panel, save_figures

FANS = {"FourRoom": 50, "Zigzag": 50, "Maze": 75, "Multiroom": 75}  # as in the paper
SEEDS = range(3)


def main() -> None:
    folder, panels, rows = Path(__file__).parent, [], []
    for task, count in FANS.items():
        study = read_study("human", None, f"PIDM-{task}-v0", None, None)
        assert study.position_columns is not None
        data = Transitions.of(study.demos, study.observation_space, study.action_space, study.match_on)
        for seed in SEEDS:
            variance = action_variance(data, 500, seed)
            agent = train_idm(study.demos, data, seed)
            fans = action_fans(agent, data, variance, study.position_columns, count, seed)
            measured = {"delta": variance.delta, "variance_given_state": variance.given_state_mean}
            rows.append({"task": task, "seed": seed, **measured, **fans.correlations()})
            if seed == 0:
                panels.append(Panel(task, study.position_columns, variance, fans, study.picture))
    for path in save_figures(panels, folder):
        Image.open(path).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(path, optimize=True)
    table = pd.DataFrame(rows).round(3)
    table.to_csv(folder / "correlations.csv", index=False)
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
