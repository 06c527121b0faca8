"""The contract that `predict` and the ONNX file rely on, for our agents and for another package's."""

import numpy as np
import pytest
import released
import torch

from pidm_agents import Agent, Policy, export_onnx, load_agent, load_onnx
from pidm_agents.algorithms.replay import Replay
from pidm_agents.core import registry

CASES = released.CASES | released.LATER


def test_every_agent_has_a_case():
    assert {name for name, *_ in CASES.values()} >= registry.BUILT_IN.keys()


@pytest.mark.parametrize("case", CASES)
def test_a_step_depends_on_its_arguments_alone_and_keeps_the_states_form(case):
    load = Replay.load if case == "replay" else load_agent
    folder = released.FOLDER.with_name("version2") if case in released.LATER else released.FOLDER
    agent = load(folder / f"{case}.pidm", **released.own_parts(case))
    policy, seen = agent.policy, released.demonstrations(CASES[case][1])[0].observations
    state, carried = policy.initial_state(3), None
    form = {name: (part.shape, part.dtype) for name, part in state.items()}
    assert all(len(part) == 3 for part in state.values())
    for step in range(3):
        batch = seen[step : step + 3]
        rows, before = torch.tensor(batch).flatten(1).float(), {k: v.clone() for k, v in state.items()}
        with torch.no_grad():
            first, second = policy.step(rows, state), policy.step(rows, state)
        torch.testing.assert_close((state, first), (before, second), rtol=0, atol=0)
        actions, state = first
        assert {name: (part.shape, part.dtype) for name, part in state.items()} == form
        predicted, carried = agent.predict(batch, carried)
        np.testing.assert_allclose(actions, predicted.reshape(3, -1), atol=1e-6)


class Smoothed(Policy):
    """A linear map of the raw observation, through a low-pass filter that starts at 1."""

    def __init__(self):
        super().__init__("weights")

    def initial_state(self, batch):
        return {"place": torch.ones(batch, 2)}

    def step(self, observation, state):
        actions = (state["place"] + observation @ self.weights) / 2
        return actions, {"place": actions}


class Smoother(Agent):
    def build_policy(self, features, actions):
        return Smoothed()

    def fit(self, dataset, monitor):
        rows = dataset.acted
        self.policy.keep(weights=np.linalg.lstsq(dataset.observations[rows], dataset.actions[rows], None)[0])


def test_two_methods_make_an_agent_that_restarts_loads_and_exports(force_demos, tmp_path):
    agent = Smoother(released.make_env("force"), force_demos).learn()
    first, state = agent.predict(np.zeros((2, 4)))
    second, _ = agent.predict(np.zeros((2, 4)), state, np.array([False, True]))
    assert first.tolist() == [[0.5, 0.5]] * 2 and second.tolist() == [[0.25, 0.25], [0.5, 0.5]]
    expected = released.actions(agent, "pidm-force")
    agent.save(tmp_path / "a.pidm")
    assert released.actions(Smoother.load(tmp_path / "a.pidm"), "pidm-force") == expected
    pytest.importorskip("onnxruntime")
    assert export_onnx(agent, tmp_path / "a.onnx").outputs == {"actions": (2,), "next_place": (2,)}
    np.testing.assert_allclose(
        released.actions(load_onnx(tmp_path / "a.onnx"), "pidm-force"), expected, atol=1e-5
    )


def test_a_plain_policy_takes_no_history(cursor_demos):
    with pytest.raises(ValueError, match="Smoother has no FeaturePolicy"):
        Smoother("Cursor-v0", cursor_demos, history=2)


def test_a_step_that_leaves_torch_is_not_exported(force_demos, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    agent, step = Smoother(released.make_env("force"), force_demos).learn(), Smoothed.step
    monkeypatch.setattr(
        Smoothed, "step", lambda self, seen, state: step(self, torch.tensor(seen.tolist()), state)
    )
    with pytest.raises(ValueError, match="ONNX cannot hold this agent"):
        export_onnx(agent, tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())
