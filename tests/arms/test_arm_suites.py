"""A slice of each arm suite on its real simulator, from demonstrations to the report."""

import pytest

from pidm_agents.experiments import sweep, trial
from pidm_agents.experiments.spec import grid_parts, load_suite
from pidm_agents.reports.bench import run_suite


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    def run_here(jobs, count):
        return ((key, trial.run_trial(job())) for key, job in jobs.items())

    monkeypatch.setattr(sweep, "run_locally", run_here)


@pytest.mark.parametrize(
    ("suite", "env", "module"),
    [
        ("metaworld", "reach-v3", "metaworld"),
        ("metaworld-noise", "drawer-close-v3", "metaworld"),
        ("metaworld-moved", "push-v3", "metaworld"),
        ("metaworld-rearranged", "reach-v3", "metaworld"),
        ("panda", "reach", "panda_gym"),
        ("door", "Door", "gymnasium_robotics"),
    ],
)
def test_a_slice_runs(request, tmp_path, suite, env, module):
    pytest.importorskip(module)
    if suite == "door":
        request.getfixturevalue("data_dir")
    scripted = suite not in ("door", "metaworld-rearranged")
    agents = ["nearest", "expert"] if scripted else ["nearest"]
    results = run_suite(suite, tmp_path, envs=[env], agents=agents, demos=[1], seeds=1, rollouts=2)
    assert results.scored.agent.tolist() == agents and results.scored.score.between(0, 1).all()
    assert not scripted or results.scored.score.iloc[-1] == 1
    assert "success, 2 rollouts" in (tmp_path / "summary.md").read_text()


def test_the_suite_has_every_task():
    metaworld = pytest.importorskip("metaworld")
    assert {grid_parts(name)[1] for name in load_suite("metaworld").envs} == set(
        metaworld.ALL_V3_ENVIRONMENTS
    )
