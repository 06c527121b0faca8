"""A handover between two arms, from one demonstration."""

import pytest
import six_joint_arm as arm
import two_arms
from guarded import exported
from two_arms import TwoArms

from pidm_agents import PIDM, evaluate

pytest.importorskip("mujoco")


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    model = arm.write(tmp_path_factory.mktemp("pair"), two_arms.urdf())
    return PIDM(TwoArms(), two_arms.demonstrate(), robot=model).learn()


@pytest.mark.parametrize("follow", [(0.4, 0.4), (0.12, 0.5), (0.5, 0.12)])
def test_the_cube_is_handed_over_whichever_arm_is_slower(agent, follow):
    assert evaluate(agent, lambda: TwoArms(follow), 3, seed=1).success_rate == 1


def test_its_onnx_file_does_too(agent, tmp_path):
    assert evaluate(exported(agent, tmp_path), TwoArms, 2, seed=1).success_rate == 1
