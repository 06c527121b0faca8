import numpy as np
import pytest

from pidm_agents import collect
from pidm_agents.data.tasks import make_env
from pidm_agents.preprocess.preparation import PushT


def test_converted_recordings_replay_in_the_wrapped_environment():
    pytest.importorskip("gym_pusht")
    options = {"obs_type": "state", "max_episode_steps": 25}
    plain = collect(make_env("gym_pusht/PushT-v0", **options), lambda seen: seen[2:4].astype(np.float32))
    (converted,) = PushT.convert(plain)
    actions = iter(converted.actions)
    (replayed,) = collect(PushT.wrap(make_env("gym_pusht/PushT-v0", **options)), lambda seen: next(actions))
    assert np.ptp(plain[0].observations[:, 2]) > 5  # the block was pushed
    np.testing.assert_allclose(replayed.observations, converted.observations, atol=0.05)
