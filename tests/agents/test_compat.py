"""Programs written against release 0.1.0."""

import json
import pickle
from importlib import import_module

import numpy as np
import pytest
import released
import released_agent
from released_agent import Clock

import pidm_agents
from pidm_agents import PIDM, export_onnx, load_agent, load_onnx, make_agent
from pidm_agents.algorithms.bayes_filter import OnPolicyFilter
from pidm_agents.algorithms.replay import Replay
from pidm_agents.analysis.transitions import Transitions
from pidm_agents.compat.modules import MOVED, RENAMED
from pidm_agents.core.registry import AGENTS

CLOCK = json.loads((released.FOLDER / "clock.json").read_text())


@pytest.mark.parametrize("old", sorted(MOVED | RENAMED))
def test_an_old_module_has_its_names(old):
    module = import_module(f"pidm_agents.{old}")
    assert all(getattr(module, name) is not None for name in RENAMED.get(old, ()))
    for home in (import_module(f"pidm_agents.{new}") for new in MOVED.get(old, ())):
        assert {name for name in vars(home) if name[0] != "_"} <= set(dir(module))
    assert not hasattr(module, "no_such_name")


def test_the_old_registry_is_the_new_one():
    from pidm_agents.registry import GROUP, register_agent, registered_here

    register_agent("clock", Clock)
    try:
        assert (GROUP, registered_here("clock"), registered_here("pidm")) == ("pidm.agents", Clock, None)
    finally:
        del AGENTS.registered["clock"]
    assert pickle.loads(pickle.dumps(pidm_agents.policy.Policy)) is pidm_agents.agent.Policy


@pytest.mark.parametrize("case", CLOCK)
def test_another_packages_agent_learns_and_loads_as_it_did(case, tmp_path, monkeypatch):
    stored, agent = Clock.load(released_agent.path(case)), released_agent.trained(case)
    monkeypatch.setitem(AGENTS.registered, "clock", Clock)
    agent.save(tmp_path / "a.pidm")
    for policy in (stored, agent, load_agent(tmp_path / "a.pidm")):
        np.testing.assert_allclose(released.actions(policy, case), CLOCK[case], atol=1e-3)


@pytest.mark.parametrize("case", CLOCK)
def test_another_packages_agent_exports(case, tmp_path):
    pytest.importorskip("onnxruntime")
    assert "next_place" in export_onnx(Clock.load(released_agent.path(case)), tmp_path / "a.onnx").outputs
    np.testing.assert_allclose(released.actions(load_onnx(tmp_path / "a.onnx"), case), CLOCK[case], atol=1e-3)


@pytest.mark.parametrize("case", CLOCK)
def test_the_old_steps_of_predict_give_its_actions(case):
    agent, state = Clock.load(released_agent.path(case)), None
    for step, seen in enumerate(released.demonstrations(released.CASES[case][1])[0].observations[:6]):
        starts = np.array([step == 3])
        rows, single = agent.read(seen)
        with agent.inference():
            rows, places, kept = agent.recall(rows, state, starts)
            action = agent.as_actions(agent.policy(rows, places), single)
        expected, state = agent.predict(seen, state, starts)
        np.testing.assert_allclose(action, expected, atol=1e-6)
        np.testing.assert_equal(kept, state[: len(kept)])


@pytest.mark.parametrize("case", ["pidm-window", "pidm-sequence", "bc-episode", "nearest-maze", "replay"])
def test_recall_gives_the_next_state_of_our_agents(case):
    agent, state = (Replay.load if case == "replay" else load_agent)(released.FOLDER / f"{case}.pidm"), None
    for seen in released.demonstrations(released.CASES[case][1])[0].observations[:4]:
        kept = agent.recall(agent.read(seen)[0], state, None)[2]
        state = agent.predict(seen, state)[1]
        np.testing.assert_equal(kept, (state or ())[: -1 if agent.settings.history != 1 else None])


def test_an_agents_sight_still_gives_states_and_views():
    agent, frames = (
        load_agent(released.FOLDER / "pidm-shift.pidm"),
        released.demonstrations("pan")[0].observations,
    )
    np.testing.assert_allclose(agent.sight.states(frames), agent.as_rows(frames), atol=1e-5)
    assert agent.sight.views(frames).shape == (71, 1, 3, 16, 16) and agent.sight.pictured.all()


def test_the_old_paper_design_is_the_new_one(cursor_demos):
    from pidm_agents.algorithms.pidm import PAPER_DESIGN

    settings = PIDM("Cursor-v0", cursor_demos, design="paper").settings
    assert PAPER_DESIGN.items() <= vars(settings).items()


def test_a_dataset_is_still_a_table(cursor_demos):
    for owner in (PIDM("Cursor-v0", cursor_demos), Transitions.of(cursor_demos)):
        assert owner.table is owner.dataset


def test_a_filters_subclass_weighs_the_evidence_its_own_way():
    class Contrary(OnPolicyFilter):
        def evidence(self, feedback):
            return -super().evidence(feedback)

    env = released.make_env("bandit")
    rewarded = np.eye(env.action_space.n + 1)[[2, -1]].sum(axis=0)
    assert make_agent("bayes-on-policy", env).predict(rewarded)[0] == 2 != Contrary(env).predict(rewarded)[0]
