"""Agents train and act as they did in release 0.1.0, and its files give the same actions."""

import json

import numpy as np
import pytest
import released
from released import CASES, FOLDER

from pidm_agents import load_agent
from pidm_agents.algorithms.replay import Replay
from pidm_agents.core import registry

RECORDED = json.loads((FOLDER / "recorded.json").read_text())


def assert_as_recorded(agent, case, tolerance):
    found = {
        "actions": released.actions(agent, case),
        "sampled": released.actions(agent, case, deterministic=False),
        "scores": released.scores(agent, case),
    }
    for key, values in found.items():
        close = np.isclose(values, RECORDED[case][key], rtol=tolerance, atol=tolerance)
        assert close.mean() >= released.share_alike(case), key


@pytest.mark.parametrize("case", CASES)
def test_a_version_1_checkpoint_gives_its_actions_and_scores(case):
    load = Replay.load if case == "replay" else load_agent
    assert_as_recorded(load(FOLDER / f"{case}.pidm", **released.own_parts(case)), case, 1e-3)


# Version 1 scaled a whole episode's running means wrongly; see `History.spread`.
@pytest.mark.parametrize("case", [case for case in CASES if case != "bc-episode"])
def test_training_from_the_same_seed_gives_the_same_agent(case):
    if reason := registry.unavailable(CASES[case][0]):
        pytest.skip(reason)
    assert RECORDED[case]["settings"].items() <= released.default_settings(case).items()
    assert_as_recorded(released.untrained(case).learn(), case, 5e-3)
