"""The suite `mujoco`. It lies here as the arms' extras bring the simulator."""

import pytest

from pidm_agents import run_suite

pytest.importorskip("mujoco")


def test_pidm_hops_as_far_as_the_expert_from_one_episode(data_dir, tmp_path):
    results = run_suite(
        "mujoco", tmp_path, envs=["Hopper"], agents=["pidm"], demos=[1], seeds=1, rollouts=3, workers=1
    )
    assert results.table.score.item() > 0.9 * results.run["envs"]["Hopper-v4"]["demonstrator"] > 3000
