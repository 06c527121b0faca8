import gymnasium as gym
import numpy as np
import pytest

from pidm_envs.bandit.vector import CausalBanditVectorEnv

ID = "PIDM-CausalBandit-v0"
NATIVE = "custom" if gym.__version__.startswith("0.") else "vector_entry_point"


@pytest.mark.parametrize(("horizon", "steps"), [(1, 5), (7, 25), (300, 620)])
@pytest.mark.parametrize("seed", [3, [9, 1, 9]])
def test_it_plays_as_a_vector_of_single_bandits_does_across_restarts(horizon, steps, seed):
    options = {"arms": 4, "eps_obs": 0.2, "horizon": horizon}
    native, plain = (gym.make_vec(ID, 3, mode, **options) for mode in (NATIVE, "sync"))
    assert isinstance(native, CausalBanditVectorEnv)
    assert (native.observation_space, native.action_space) == (plain.observation_space, plain.action_space)

    def assert_same(ours, theirs):
        assert [part.dtype for part in ours[:-1]] == [part.dtype for part in theirs[:-1]]
        np.testing.assert_equal(ours[:-1], theirs[:-1])
        np.testing.assert_equal(
            *({key: list(v) for key, v in info.items()} for info in (ours[-1], theirs[-1]))
        )

    assert_same(native.reset(seed=seed), plain.reset(seed=seed))
    for actions in np.random.default_rng(0).integers(4, size=(steps, 3)):
        assert_same(native.step(actions), plain.step(actions))


@pytest.mark.parametrize(("context", "expected"), [(2, [2, 2, 2]), ([4, 0, 1], [4, 0, 1])])
def test_the_context_is_set_for_all_slots_or_for_each(context, expected):
    envs = gym.make_vec(ID, 3, NATIVE)
    assert envs.reset(seed=0, options={"context": context})[1]["privileged"].tolist() == expected
    assert envs.step(expected)[1].tolist() == [1, 1, 1]


def test_a_time_limit_can_shorten_the_horizon():
    envs = CausalBanditVectorEnv(2, max_episode_steps=2)
    envs.reset(seed=0)
    assert [envs.step([0, 0])[3].tolist() for _ in range(2)] == [[False, False], [True, True]]


def test_bad_input_is_refused():
    envs = gym.make_vec(ID, 3, NATIVE)
    with pytest.raises(gym.error.ResetNeeded):
        envs.step([0, 0, 0])
    with pytest.raises(ValueError, match="seed must be one number or 3"):
        envs.reset(seed=[1, 2])
    envs.reset(seed=0)
    for actions in ([0, 1], [0, 1, 5], [0, -1, 2], [0.0, 0.5, 1.0]):
        with pytest.raises(ValueError, match="actions must"):
            envs.step(actions)
    with pytest.raises(ValueError, match="eps_obs must be"):
        gym.make_vec(ID, 3, NATIVE, eps_obs=2)
