"""The navigation targets: one demonstration for PIDM, and fifty for BC, on 20 seeds and 50 rollouts.

    python benchmarks/navigation_targets.py [--runs runs]

It needs the human data, and exits with 1 if a target is missed.
"""

import argparse
import sys
from pathlib import Path

import pandas as pd
from measuring import print_header, print_row, require

from pidm_agents import run_suite
from pidm_agents.reports.overview import warnings


def means(suite: str | Path, out: Path, agent: str, demos: int) -> pd.Series:
    """One agent's mean score on each of the suite's tasks."""
    results = run_suite(suite, out, agents=[agent], demos=[demos], progress_bar=True)
    if problems := warnings(results):
        sys.exit(problems[0])
    return results.scored.groupby("env", sort=False).score.mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where the trials are kept")
    out = parser.parse_args().runs / "navigation-targets"
    one, fifty = means("navigation", out, "pidm", 1), means("navigation", out, "bc", 50)
    own = means(Path(__file__).parent / "own-layout.toml", out, "pidm", 1)
    rows = [
        ("PIDM, one human demonstration: the worst task", one.min(), 0.95),
        ("PIDM, one human demonstration: the mean", one.mean(), 0.98),
        ("PIDM, one simulated demonstration of another layout", own.min(), 0.95),
        ("BC, 50 human demonstrations: the worst task", fifty.min(), 0.95),
    ]
    print_header("Share of goals reached", "Measured", "Target")
    for name, score, target in rows:
        print_row(name, f"{score:.3f}", target)
    require(all(score >= target for _, score, target in rows))


if __name__ == "__main__":
    main()
