"""The values that benchmarks/theory.py measures, against numbers worked out from the closed forms."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from pytest import approx

theory = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "theory.py")))


@pytest.fixture(scope="module")
def cases():
    problems = {"clear": theory.Problem(0.5), "noisy": theory.Problem(2), "blind": theory.Problem(20)}
    return {name: (problem, theory.Simulation(problem)) for name, problem in problems.items()}


def agree(rows, expected, **tolerance):
    exact, measured = zip(*rows.values(), strict=True)
    assert exact == approx(expected, abs=1e-3)
    assert measured == approx(expected, **tolerance)


def test_theorem_1_the_gap_between_the_best_estimators_is_delta(cases):
    agree(theory.theorem_1(*cases["clear"]), [0.8], abs=0.003)
    agree(theory.theorem_1(*cases["noisy"]), [0.2], abs=0.003)


def test_corollary_1_the_gap_between_fitted_estimators_adds_variance_and_bias(cases):
    agree(theory.corollary_1(*cases["clear"], n=20, c=0.5), [0.030, -0.16, 0.670], abs=0.005)


def test_theorem_2_holds_for_one_unknown_and_overstates_for_two(cases):
    agree(theory.theorem_2_scalar(*cases["noisy"], slack=0.01, bias=0.18), [3.75], rel=0.2)
    agree(theory.theorem_2(*cases["noisy"], slack=0.01, bias=0.18), [1.270], rel=0.08)
    agree(theory.theorem_2(*cases["noisy"], slack=0.01, bias=0), [9.605], rel=0.08)


def test_theorem_3_pidm_stops_paying_near_delta_and_sooner_if_the_future_is_noisy(cases):
    agree(theory.theorem_3(*cases["clear"]), [1.010], abs=0.008)
    agree(theory.theorem_3(*cases["noisy"]), [0.866], abs=0.015)


def test_an_unbiased_idm_needs_more_samples_than_bc_if_the_future_says_almost_nothing(cases):
    agree(theory.theorem_2(*cases["blind"], slack=0.02, bias=0), [0.567], rel=0.08)


def test_a_future_that_is_predicted_from_the_state_adds_no_information(cases):
    agree(theory.predicted_futures(*cases["clear"]), [0.8, 0, -0.8], abs=0.01)


@pytest.mark.parametrize(("noise", "delta"), [(0.5, 0.8), (2, 0.2), (20, 0.0025)])
def test_the_estimator_finds_delta_where_the_plain_variance_between_groups_does_not(noise, delta):
    (_, ours), (_, plain) = theory.estimator(theory.Problem(noise), repeats=3).values()
    assert ours == approx(delta, abs=0.03)
    assert abs(plain - delta) > 0.1
