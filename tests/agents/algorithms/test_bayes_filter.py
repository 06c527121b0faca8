import gymnasium as gym
import numpy as np
import pytest

from pidm_agents import evaluate, load_agent, make_agent

BANDIT = "PIDM-CausalBandit-v0"


def pull(arm, feedback):
    return np.append(np.eye(5)[arm], feedback)


@pytest.mark.parametrize(("name", "odds"), [("bayes-on-policy", 1), ("bayes-off-policy", 0.8 / 0.05)])
def test_the_posterior_is_bayes_rule(name, odds):
    agent, state = make_agent(name, BANDIT).learn(), None
    for observation in (np.zeros(6), pull(1, 1), pull(1, 1), pull(3, -1)):
        arm, state = agent.predict(observation, state)
    expected = np.array([1, (odds * 7 / 3) ** 2, 1, odds * 3 / 7, 1])
    np.testing.assert_allclose(np.exp(state[0][0]), expected / expected.max())
    assert arm == 1
    assert not agent.predict(np.zeros(6), state, np.array([True]))[1][0].any()


@pytest.mark.parametrize(("acting", "belief"), [("mixture", 7 / 19), ("most-probable", 1)])
def test_the_experts_noise_is_added_once(acting, belief):
    arms, _ = make_agent("bayes-on-policy", BANDIT, acting=acting).predict(
        np.tile(pull(2, 1), (20_000, 1)), deterministic=False
    )
    assert (arms == 2).mean() == pytest.approx(0.8 * belief + 0.05 * (1 - belief), abs=0.012)


@pytest.mark.parametrize(("name", "chance"), [("bayes-on-policy", 0.8), ("bayes-off-policy", 0.23)])
def test_only_the_off_policy_filter_latches(name, chance):
    result = evaluate(
        make_agent(name, BANDIT), BANDIT, 500, deterministic=False, env_options={"horizon": 300}
    )
    assert result.mean_rewards[-50:].mean() == pytest.approx(chance, abs=0.05)


def test_certain_evidence_gives_no_nan_and_a_file_keeps_the_noise(tmp_path):
    agent = make_agent("bayes-off-policy", gym.make(BANDIT, eps_obs=0, eps_exp=0))
    assert np.isfinite(agent.predict(pull(0, -1))[1][0]).all()
    agent.save(tmp_path / "f.pidm")
    loaded = load_agent(tmp_path / "f.pidm")
    assert (type(loaded), loaded.settings) == (type(agent), agent.settings)
    with pytest.raises(ValueError, match="needs a bandit"):
        make_agent("bayes-on-policy", "CartPole-v1")
