import numpy as np
import pytest
from toys import to_origin

from pidm_agents import collect
from pidm_agents.data.tasks import make_env
from pidm_agents.preprocess.preparation import PushT, Rearranged


def test_converted_recordings_replay_in_the_wrapped_environment():
    pytest.importorskip("gym_pusht")
    options = {"obs_type": "state", "max_episode_steps": 25}
    plain = collect(make_env("gym_pusht/PushT-v0", **options), lambda seen: seen[2:4].astype(np.float32))
    (converted,) = PushT.convert(plain)
    actions = iter(converted.actions)
    (replayed,) = collect(PushT.wrap(make_env("gym_pusht/PushT-v0", **options)), lambda seen: next(actions))
    assert np.ptp(plain[0].observations[:, 2]) > 5  # the block was pushed
    np.testing.assert_allclose(replayed.observations, converted.observations, atol=0.05)


def test_rearranged_recordings_are_what_the_wrapped_environment_gives():
    preparation = Rearranged([[2, 4, 1], [0, 2, 1000]])
    plain = collect(make_env("Cursor-v0", momentum=True), to_origin)
    actions = iter(plain[0].actions)
    (seen,) = collect(preparation.wrap(make_env("Cursor-v0", momentum=True)), lambda seen: next(actions))
    np.testing.assert_array_equal(seen.observations, preparation.convert(plain)[0].observations)
    np.testing.assert_allclose(
        seen.observations, plain[0].observations[:, [2, 3, 0, 1]] * [1, 1, 1e3, 1e3], 1e-6
    )
