import pytest
import six_joint_arm as arm

from pidm_agents import PIDM

SHOWN = {"cube0": (0.3, -0.12, 0.2), "goal0": (0.36, 0.12, 0)}


@pytest.fixture(scope="session")
def urdf(tmp_path_factory):
    pytest.importorskip("mujoco")
    return arm.write(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def teach(urdf):
    """An agent for a `SixJointArm`, by default from its URDF and one demonstration."""

    def teach(env, demos=None, **settings):
        demos = demos or arm.demonstrate(env, options=SHOWN if len(env.cubes) == 1 else None)
        return PIDM(env, demos, **{"robot": urdf} | settings).learn()

    return teach


@pytest.fixture(scope="session")
def placer(teach):
    return teach(arm.SixJointArm())
