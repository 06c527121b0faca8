import runpy
from pathlib import Path

import pytest


def test_the_gap_stays_near_1_and_the_papers_sum_overshoots():
    cliff = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "cliff.py"))
    for horizon in (3, 1000):
        assert cliff["simulated_gap"](horizon) == pytest.approx(cliff["exact_gap"](horizon), abs=0.004)
    assert (cliff["exact_gap"](1000), cliff["equation_43"](1000)) == pytest.approx((0.99, 5.49), abs=0.005)
