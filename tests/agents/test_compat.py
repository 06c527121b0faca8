"""Programs written against release 0.1.0."""

import json
import pickle
from copy import deepcopy
from importlib import import_module

import numpy as np
import pytest
import released
import released_agent
import torch
from released_agent import Clock

import pidm_agents
from pidm_agents import PIDM, Demonstrations, NearestNeighbor, export_onnx, load_agent, load_onnx, make_agent
from pidm_agents.algorithms.bayes_filter import OnPolicyFilter
from pidm_agents.algorithms.nearest_neighbor import CopyingPolicy
from pidm_agents.algorithms.replay import Replay
from pidm_agents.analysis.transitions import Transitions
from pidm_agents.baselines.cloning import CloningPolicy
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


def nearest_with(policy_class, demos, **settings):
    class Own(NearestNeighbor):
        def build_policy(self, features, actions):
            return policy_class(features, actions, 1)

    return Own("Cursor-v0", demos, **settings).learn()


@pytest.mark.parametrize(
    "case",
    [
        *("pidm-window", "pidm-sequence", "pidm-tracking", "pidm-time", "pidm-average", "pidm-learned"),
        *("bc-episode", "gail", "nearest-vote", "replay"),
    ],
)
def test_our_policies_still_give_outputs_from_rows_and_places(case):
    agent, state = (Replay.load if case == "replay" else load_agent)(released.FOLDER / f"{case}.pidm"), None
    predictor = getattr(agent.settings, "predictor", None)
    assert agent.policy.timed == (case == "replay" or predictor in ("tracking", "sequence", "time"))
    assert isinstance(agent.policy, import_module("pidm_agents.policy").Policy)
    for seen in released.demonstrations(released.CASES[case][1])[0].observations[:4]:
        rows, single = agent.read(seen)
        with agent.inference():
            rows, places, _ = agent.recall(rows, state, None)
            action = agent.as_actions(agent.policy.actions(agent.policy.outputs(rows, places)), single)
        expected, state = agent.predict(seen, state)
        np.testing.assert_allclose(action, expected, atol=1e-6)


def test_a_subclass_of_our_policy_acts_by_its_own_outputs(cursor_demos):
    class Halved(CopyingPolicy):
        def outputs(self, rows, places):
            return super().outputs(rows, places) / 2

    class Fading(Halved):
        timed = True

        def outputs(self, rows, places):
            return super().outputs(rows, places) / (1 + places[:, None])

    seen = cursor_demos[0].observations[0]
    plain, halved, fading = (nearest_with(kind, cursor_demos) for kind in (CopyingPolicy, Halved, Fading))

    def outputs(agent, state=None):
        return plain.policy.actions.encode(torch.tensor(agent.predict(seen, state)[0][None])).numpy()

    np.testing.assert_allclose(outputs(halved), outputs(plain) / 2, atol=1e-6)
    np.testing.assert_allclose(outputs(fading, fading.predict(seen)[1]), outputs(plain) / 4, atol=1e-6)


def test_a_subclass_of_the_cloning_policy_acts_by_its_own_outputs(cursor_demos):
    class Idle(CloningPolicy):
        def outputs(self, rows, places):
            return 0 * super().outputs(rows, places)

    agent = NearestNeighbor("Cursor-v0", cursor_demos).learn()
    agent.policy = Idle(
        agent.pipeline.features, agent.pipeline.actions, PIDM("Cursor-v0", cursor_demos).settings
    )
    assert np.ptp(agent.predict(cursor_demos[0].observations)[0], axis=0).max() == 0


def test_a_released_policy_gets_no_further_columns_unasked():
    class Narrow(CopyingPolicy):
        def outputs(self, rows, places):
            return super().outputs(rows, places)

    turning = np.stack([np.arange(60) / 5 % (2 * np.pi), np.arange(60)], axis=1)
    demos = Demonstrations.from_arrays([turning], [np.sin(turning)])
    assert nearest_with(CopyingPolicy, demos).dataset.observations.shape[1] == 4
    assert nearest_with(Narrow, demos).dataset.observations.shape[1] == 2
    assert nearest_with(Narrow, demos, angles=[0]).dataset.observations.shape[1] == 4


@pytest.mark.parametrize("settings", [{}, {"angles": [0]}, {"history": 2}])
def test_predict_goes_through_a_subclasss_reading_and_actions(cursor_demos, tmp_path, settings):
    class Converting(NearestNeighbor):
        def read(self, observation):
            return super().read(np.asarray(observation) / 1000)

        def as_rows(self, batch):
            return super().as_rows(batch[:, ::-1].copy())

        def as_actions(self, rows, single):
            return -super().as_actions(rows, single)

    plain, own = (
        kind("Cursor-v0", cursor_demos, **settings).learn() for kind in (NearestNeighbor, Converting)
    )
    own.save(tmp_path / "a.pidm")
    seen = cursor_demos[0].observations[:5]
    for agent in (own, Converting.load(tmp_path / "a.pidm"), deepcopy(own)):
        np.testing.assert_allclose(agent.predict(1000 * seen[:, ::-1])[0], -plain.predict(seen)[0])
        np.testing.assert_allclose(agent.predict(1000 * seen[0, ::-1])[0], -plain.predict(seen[0])[0])


def test_an_override_that_nothing_calls_is_refused(cursor_demos):
    class Recalling(NearestNeighbor):
        def recall(self, rows, state, episode_start):
            return super().recall(rows, None, episode_start)

    class Reading(NearestNeighbor):
        def read(self, observation):
            return super().read(255 - observation)

    with pytest.raises(TypeError, match=r"Recalling overrides recall\(\), which is no longer called"):
        Recalling("Cursor-v0", cursor_demos)
    with pytest.raises(TypeError, match="with images, override predict"):
        Reading(released.make_env("pan"), released.demonstrations("pan"))
    with pytest.raises(TypeError, match="overrides resume"):
        type("Resuming", (CopyingPolicy,), {"resume": lambda *_: None})


def test_the_keyword_table_still_names_the_dataset(cursor_demos):
    class Spelled(NearestNeighbor):
        def prepare(self, table):
            return super().prepare(table=table)

        def choose_settings(self, table, features, actions):
            return super().choose_settings(table=table, features=features, actions=actions)

        def fit(self, table, monitor):
            self.count = len(self.policy.read(table=table)[0])
            super().fit(table=table, monitor=monitor)

    agent, first = Spelled("Cursor-v0", cursor_demos).learn(), cursor_demos[0]
    assert agent.count == len(agent.dataset)
    np.testing.assert_allclose(agent.predict(first.observations[0])[0], first.actions[0], atol=1e-6)


def test_the_old_table_of_formats_can_be_read_but_not_changed():
    from pidm_agents.data.formats.table import Table

    from pidm_agents.data.load import FORMATS, Format

    assert FORMATS["minari"] == Format((), ("observations",), ("data/metadata.json",)) and len(FORMATS) == 7
    with pytest.raises(TypeError, match="register_format"):
        FORMATS["log"] = Format((".log",), ())
    assert Table("log.csv", {}, [2, 3], "line").places == [2, 3]
