"""How often the forecast of `pidm check` is right, beside the best constant guess.

    PIDM_DATA_DIR=path/to/data python benchmarks/forecast_score.py [SUITE ...] [--results DIR]

It reads DIR/<suite>/results.csv, by default of three suites in benchmarks/results. A cell is an environment
and a number of demonstrations. PIDM paid in a cell if the 95% interval of its lead over the seeds lies above
zero. The cell's forecast is that of most seeds, each made from the subset that the seed trained on.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from pidm_agents.analysis.forecast import forecast
from pidm_agents.analysis.transitions import TooLittleDataError
from pidm_agents.base.intervals import seed_interval
from pidm_agents.data.tasks import Task
from pidm_agents.experiments.plan import make_plan
from pidm_agents.experiments.spec import load_suite
from pidm_agents.experiments.trial import make_prepared


def outcome(leads: pd.Series) -> str | None:
    """How PIDM fared, from its lead on each seed. One seed cannot tell."""
    low, high = seed_interval(leads.dropna())
    return None if np.isnan(low) else "ahead" if low > 0 else "behind" if high < 0 else "level"


def cells_of(name: str, results: Path) -> list[dict]:
    """The forecast and the outcomes of each cell in which both PIDM and BC ran."""
    table = pd.read_csv(results / Path(name).stem / "results.csv", dtype={"env": str, "agent": str})
    scores = table[table.status == "ok"].pivot(
        index=["env", "demos", "seed"], columns="agent", values="score"
    )
    scores = scores.reindex(columns=["pidm", "bc", "nearest"]).dropna(subset=["pidm", "bc"])
    if scores.empty:
        return []
    suite = load_suite(name)
    trials = {(t.env, t.demos, t.seed): t for t in make_plan(suite.adjusted(agents=["pidm"])).trials}
    if missing := [key for key in scores.index if key not in trials]:
        raise SystemExit(f"the suite {name} has no trial {missing[0]}; run it again as it now stands")
    cells = []
    for (env, demos), cell in scores.groupby(["env", "demos"]):
        with make_prepared(suite.envs[env]) as made:
            task = Task.of(made)
        subsets = [subset for key in cell.index if (subset := trials[key].demonstrations())]
        try:
            given = task.observation_space, task.action_space, task.match_on or None
            found = [forecast(subset, *given) for subset in subsets]
        except TooLittleDataError as error:
            print(f"No forecast for {env} from {demos}: {error}")
            continue
        cells.append(
            {
                "suite": suite.name,
                "env": env,
                "demos": demos,
                "delta": np.median([f.delta for f in found]),
                "bias": np.median([f.bias for f in found]),
                "forecast": np.mean([f.pays for f in found]) > 0.5,
                "lead": (cell.pidm - cell.bc).mean(),
                "over_bc": outcome(cell.pidm - cell.bc),
                "over_nearest": outcome(cell.pidm - cell.nearest),
            }
        )
    return [cell for cell in cells if cell["over_bc"]]


def tally(cells: pd.DataFrame) -> pd.DataFrame:
    """For each question: its cells, the forecast's right answers, and those of the best constant guess."""
    paid = cells.over_bc == "ahead"
    questions = {
        "ahead of BC": paid,
        **{f"ahead of BC, in {name}": paid[rows] for name, rows in cells.groupby("suite").groups.items()},
        "ahead of BC, where they are not level": paid[cells.over_bc != "level"],
        "ahead of both BC and nearest": (paid & (cells.over_nearest == "ahead"))[cells.over_nearest.notna()],
    }
    counts = [
        (question, len(truth), (cells.forecast[truth.index] == truth).sum(), max(truth.sum(), (~truth).sum()))
        for question, truth in questions.items()
    ]
    return pd.DataFrame(counts, columns=["PIDM is", "cells", "forecast right", "best constant guess right"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="a suite's name or TOML file")
    parser.add_argument("--results", type=Path, default=Path(__file__).parent / "results", metavar="DIR")
    given = parser.parse_args()
    names = given.suites or ["navigation", "navigation-hard", "public"]
    cells = pd.DataFrame([cell for name in names for cell in cells_of(name, given.results)])
    if cells.empty:
        raise SystemExit(f"{given.results} has no results of both pidm and bc on two seeds; run `pidm bench`")
    print(cells.round(3).to_string(index=False), tally(cells).to_string(index=False), sep="\n\n")


if __name__ == "__main__":
    main()
