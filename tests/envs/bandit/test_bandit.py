import gymnasium as gym
import numpy as np
import pytest

import pidm_envs

ID = "PIDM-CausalBandit-v0"


def play(env, arms, **reset):
    env.reset(**reset)
    return [env.step(arm) for arm in arms]


def test_an_observation_is_the_last_arm_and_its_feedback():
    env = gym.make(ID, arms=3, eps_obs=0.0, horizon=3)
    observation, info = env.reset(seed=0, options={"context": 2})
    assert observation.tolist() == [0, 0, 0, 0]
    assert info == {"privileged": 2, "score": 0.0}
    steps = [env.step(arm) for arm in (0, np.int64(2), np.array(2))]
    observations, rewards, terminated, truncated, infos = zip(*steps, strict=True)
    assert np.array(observations).tolist() == [[1, 0, 0, -1], [0, 0, 1, 1], [0, 0, 1, 1]]
    assert rewards == (0, 1, 1)
    assert terminated == (False, False, False)
    assert truncated == (False, False, True)
    assert infos == tuple({"privileged": 2, "score": score} for score in (0, 1 / 2, 2 / 3))


def test_the_defaults_are_the_papers():
    env = gym.make(ID)
    assert env.action_space == gym.spaces.Discrete(5)
    assert [step[3] for step in play(env, [0] * 2000, seed=0)] == [False] * 1999 + [True]


@pytest.mark.parametrize("eps_obs", [0.1, 0.7, 1.0])
@pytest.mark.parametrize("arm", [1, 3])
def test_feedback_is_flipped_at_the_given_rate_and_the_reward_never(eps_obs, arm):
    steps = play(gym.make(ID, eps_obs=eps_obs), [arm] * 2000, seed=1, options={"context": 1})
    truthful = 1 if arm == 1 else -1
    assert np.mean([step[0][-1] != truthful for step in steps]) == pytest.approx(eps_obs, abs=0.035)
    assert {step[1] for step in steps} == {float(arm == 1)}


def test_the_correct_arm_is_uniform():
    env = gym.make(ID)
    env.reset(seed=0)
    counts = np.bincount([env.reset()[1]["privileged"] for _ in range(2000)])
    assert counts / 2000 == pytest.approx([0.2] * 5, abs=0.03)


def test_only_the_feedback_of_a_pulled_arm_tells_contexts_apart():
    env = gym.make(ID)
    pulls = [0, 1, 2] * 20 + [3]
    first, second = (
        np.array([step[0] for step in play(env, pulls, seed=4, options={"context": arm})]) for arm in (3, 4)
    )
    assert np.argwhere(first != second).tolist() == [[60, 5]]


def test_a_seed_replays_and_another_differs():
    env = gym.make(ID)
    first, again, other = ([step[0][-1] for step in play(env, [0] * 50, seed=seed)] for seed in (1, 1, 2))
    assert first == again != other


def test_the_expert_slips_evenly_to_the_other_arms_unless_deterministic():
    env = gym.make(ID, eps_exp=0.4)
    expert = env.unwrapped.experts["expert"]()
    assert isinstance(expert, pidm_envs.Expert)
    observation, info = env.reset(seed=0, options={"context": 3})

    def pulls(**how):
        expert.reset(np.random.default_rng(0))
        return [expert.act(observation, info, **how) for _ in range(3000)]

    assert np.bincount(pulls()) / 3000 == pytest.approx([0.1, 0.1, 0.1, 0.6, 0.1], abs=0.025)
    assert pulls() == pulls()
    assert set(pulls(deterministic=True)) == {3}


@pytest.mark.parametrize(
    "options",
    [
        {"arms": 1},
        {"arms": 2.5},
        {"eps_obs": 30},
        {"eps_exp": float("nan")},
        {"eps_exp": "0.2"},
        {"horizon": 0},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        gym.make(ID, **options)


@pytest.mark.parametrize("arm", [-1, 5, 1.5, True, "2", [1, 2]])
def test_what_is_not_an_arm_is_refused(arm):
    env = gym.make(ID).unwrapped
    env.reset(seed=0)
    with pytest.raises(ValueError, match="action must"):
        env.step(arm)
    with pytest.raises(ValueError, match="context must"):
        env.reset(options={"context": arm})


def test_a_misspelt_reset_option_is_refused():
    with pytest.raises(ValueError, match=r"'contxt'.*'context'"):
        gym.make(ID).reset(options={"contxt": 1})


def test_stable_baselines_can_vectorise_it_though_it_asks_for_frames():
    from stable_baselines3.common.env_util import make_vec_env

    with pytest.warns(UserWarning, match="render_mode"):
        assert make_vec_env(ID, 2, seed=0).reset().shape == (2, 6)
