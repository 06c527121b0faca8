import pytest

SUITE = """
data = "cursor.npz"
demos = [1, 3]
seeds = 3
rollouts = 2

[envs.cursor]
id = "toys:Cursor-v0"

[agents.drifter]
agent = "toys:Drifter"
"""


@pytest.fixture
def suite(tmp_path, cursor_demos):
    """Writes a small suite file, with `more` lines at its end."""
    cursor_demos.save(tmp_path / "cursor.npz")

    def write(more="", **replaced):
        text = SUITE + more
        for old, new in replaced.items():
            text = text.replace(old, new)
        (tmp_path / "suite.toml").write_text(text, encoding="utf-8")
        return tmp_path / "suite.toml"

    return write


@pytest.fixture
def in_process(monkeypatch):
    """Runs trials here, which saves starting a worker. Gives the list of the keys that were run."""
    from pidm_agents.experiments import sweep, trial

    ran = []

    def run_here(jobs, count):
        for key, job in jobs.items():
            ran.append(key)
            yield key, trial.run_trial(job())

    monkeypatch.setattr(sweep, "run_locally", run_here)
    return ran
