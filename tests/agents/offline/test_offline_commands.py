import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from pidm_agents import compare, load_agent, load_demos
from pidm_agents.cli.main import main
from pidm_agents.core import registry

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
LOG = "--demos log.csv --read observations=x,y --read actions=vx,vy"


@pytest.fixture
def pidm(tmp_path, monkeypatch, capsys):
    """Runs a command beside a log of nine episodes, and gives what it prints."""
    monkeypatch.chdir(tmp_path)
    rows, rng = [], np.random.default_rng(0)
    for episode in range(9):
        place = rng.normal(0, 0.3, 2)
        for _ in range(35):
            action = np.clip(([3, 2] - place) / 2, -0.12, 0.12) + rng.normal(0, 0.01, 2)
            rows.append([episode, *place, *action])
            place = place + action
    pd.DataFrame(rows, columns=["episode", "x", "y", "vx", "vy"]).to_csv("log.csv", index=False)

    def run(line, fails=False):
        code = main(line.split())
        out, err = capsys.readouterr()
        assert bool(code) == fails, err
        return err if fails else json.loads(out) if "--json" in line else out

    return run


@pytest.fixture
def idle(monkeypatch):
    """The agent "idle", which never moves, and the number of episodes that each one was given."""
    sizes = []

    class Idle:
        def __init__(self, env, demos, **settings):
            sizes.append(len(demos))

        def learn(self):
            return self

        def predict(self, observation, **_):
            return 0 * observation, None

    monkeypatch.setattr(registry.AGENTS, "registered", {**registry.AGENTS.registered, "idle": Idle})
    return sizes


def test_eval_judges_and_ranks_checkpoints_from_a_log(pidm):
    pidm(f"train nearest {LOG} --episodes 4")
    pidm(f"train nearest {LOG} --episodes 1 --set neighbors=35 --out mean.pidm")
    text = pidm(f"eval {LOG} --plot errors.png")
    assert "\nvx " in text and "hold still" in text and "it finishes" in text
    assert Image.open("errors.png").width >= 900
    result = pidm(f"eval mean.pidm agent.pidm {LOG} --json")
    assert result["ranking"] == ["agent.pidm", "mean.pidm"]
    assert [c["name"] for c in result["agents"]["mean.pidm"]["action_error"]["columns"]] == ["vx", "vy"]
    assert "\n2     mean.pidm" in pidm(f"eval mean.pidm agent.pidm {LOG}")


def test_an_exported_file_with_a_history_is_judged_as_its_checkpoint_is(pidm):
    pytest.importorskip("onnxruntime")
    pidm(f"train nearest {LOG} --episodes 3 --set history=2")
    pidm("export agent.pidm --out agent.onnx")
    one, other = pidm(f"eval agent.pidm agent.onnx {LOG} --json")["agents"].values()
    assert one["action_error"]["relative"] == pytest.approx(other["action_error"]["relative"], abs=0.01)
    assert one["score"] == pytest.approx(other["score"], abs=0.02)


def test_compare_needs_no_environment_and_the_winner_learns_from_all(pidm, idle):
    result = pidm(f"compare {LOG} --agents idle nearest --out best.pidm --json")
    assert result["ranking"] == ["nearest", "idle"] and result["agents"]["idle"]["verdict"] == "freezes"
    assert len(result["held_out"]) == 3 and idle == [6]
    demos = load_demos("log.csv", observations="x,y", actions="vx,vy")
    judged = demos[result["held_out"][0]]
    assert load_agent("best.pidm").predict(judged.observations[0])[0] == pytest.approx(
        judged.actions[0], abs=1e-6
    )
    assert compare(None, demos[:2], "idle").best == "idle" and idle == [6, 1, 2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"compare {LOG} --episodes 1", "needs 2 episodes"),
        (f"compare {LOG} --measure success", "--measure needs --env"),
        (f"compare {LOG} --plot log.csv", "a figure's name ends in"),
        (f"compare {LOG} --env CartPole-v1 --plot a.png", "without --env"),
        (f"eval {LOG} --env CartPole-v1", "--env needs a simulator"),
        ("eval a.pidm b.pidm", "needs --demos"),
        ("eval --plot a.png", "--plot needs --demos"),
    ],
)
def test_a_mistake_gets_one_line(pidm, line, message):
    assert message in pidm(line, fails=True)


def test_the_benchmark_counts_only_pairs_that_truly_differ(pidm, monkeypatch, tmp_path):
    monkeypatch.setattr(registry.AGENTS, "registered", dict(registry.AGENTS.registered))
    script = runpy.run_path(str(BENCHMARKS / "offline_ranking.py"))
    load_demos("log.csv", observations="x,y", actions="vx,vy").save("held-out.npz")
    true = {"nearest, 5": 1.0, "pidm, 1": 0.2, "bc, 1": 0.95}
    for label in true:
        pidm(f"train nearest {LOG} --episodes 2 --set neighbors={1 if label == 'nearest, 5' else 70}")
        Path("agent.pidm").rename(f"{label}.pidm")
    Path("true.json").write_text(json.dumps(true))
    pairs = pd.DataFrame(script["judge"](script["CASES"][0], tmp_path, 9)[0])
    assert pairs["offline score"].tolist() == [1, 0.5] and pairs["always PIDM"].tolist() == [0, 0]
