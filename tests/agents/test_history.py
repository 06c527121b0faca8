import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import Oracle

from pidm_agents import Demonstrations, NearestNeighbor, collect, evaluate

HISTORIES = [{"history": 3}, {"history": 3, "history_stride": 2}, {"history": "all"}]


@pytest.fixture
def env():
    return gym.make("Cursor-v0", momentum=True)


@pytest.mark.parametrize("settings", HISTORIES, ids=str)
def test_training_and_predict_see_the_same_history(env, force_demos, settings):
    agent = NearestNeighbor(env, force_demos[:2], **settings).learn()
    episode, state = force_demos[1], agent.policy.initial_state(1)
    trained_on = agent.dataset.observations[-len(episode.observations) :]
    for observation, action, expected in zip(episode.observations, episode.actions, trained_on, strict=False):
        inputs, state = agent.policy.observe(torch.tensor(observation[None]), state)
        np.testing.assert_allclose(inputs.rows[0], expected, atol=1e-5)
        state["last_actions"] = torch.tensor(action[None])


def test_a_window_holds_n_observations_and_the_actions_between_them(env, force_demos):
    agent = NearestNeighbor(env, force_demos[:1], history=3).learn()
    policy, dataset = agent.policy, agent.dataset
    states = policy.features.present(torch.from_numpy(dataset.observations)).numpy()
    actions = policy.actions.encode(torch.from_numpy(dataset.actions)).numpy()
    windows = dataset.observations[:, 4:].reshape(-1, 3, 7)
    np.testing.assert_allclose(windows[9, :, :4], states[7:10], atol=1e-6)
    np.testing.assert_allclose(windows[9, :, 4:6], [[0, 0], actions[7], actions[8]], atol=1e-6)
    assert windows[:3, :, 6].tolist() == [[0, 0, 1], [0, 1, 1], [1, 1, 1]]  # the opening steps are trained on


@pytest.mark.parametrize("name", ["pidm", "bc"])
@pytest.mark.parametrize(
    "settings", [*HISTORIES, {"history": 4, "preset": "paper-context", "history_dropout": 0.5}], ids=str
)
def test_batched_and_single_predictions_agree_across_restarts(build, env, force_demos, name, settings):
    agent, rng = build(name, env, force_demos, **settings).learn(), np.random.default_rng(0)
    together, alone = None, [None] * 3
    for _ in range(15):
        seen, starts = rng.normal(0, 0.3, (3, 4)), rng.random(3) < 0.2
        actions, together = agent.predict(seen, together, starts)
        for i in range(3):
            action, alone[i] = agent.predict(seen[i], None if starts[i] else alone[i])
            np.testing.assert_allclose(actions[i], action, atol=1e-4)


@pytest.mark.parametrize("history_actions", [True, False])
def test_past_actions_count_only_when_asked_for(build, env, force_demos, history_actions):
    agent = build("pidm", env, force_demos, history=2, history_actions=history_actions).learn()
    seen = force_demos[0].observations
    _, state = agent.predict(seen[5])
    own, other = (agent.predict(seen[6], (*state[:-1], state[-1] + shift))[0] for shift in (0, 0.5))
    assert np.array_equal(own, other) != history_actions


@pytest.mark.parametrize("name", ["pidm", "bc", "nearest"])
def test_only_the_whole_episode_recalls_its_first_step(build, name):
    demos = collect("Cue-v0", Oracle(), 8)
    budget = {} if name == "nearest" else {"updates": 150, "batch_size": 64}
    scores = [
        evaluate(
            build(name, "Cue-v0", demos, history=h, history_actions=False, **budget).learn(), "Cue-v0", 30
        )
        for h in (3, "all")
    ]
    assert scores[0].mean < 10 and scores[1].mean == 12


def test_a_break_in_the_demonstrated_rhythm_keeps_the_running_means_in_range():
    swing = np.sin(np.arange(2000)[:, None])
    spaces = {name: gym.spaces.Box(-1, 1, (1,)) for name in ("observation_space", "action_space")}
    demos = Demonstrations.from_arrays([swing], [swing])
    policy = (
        NearestNeighbor(None, demos, history="all", history_actions=False, ignore=[], **spaces).learn().policy
    )
    state = policy.initial_state(1)
    for _ in range(200):  # stuck at the end of a swing
        inputs, remembered = policy.observe(torch.ones(1, 1), state)
        state |= remembered
    means = inputs.features[0, 1:-1].view(policy.history.shape)[:-1]
    torch.testing.assert_close(means, means[:1].expand_as(means), atol=0.05, rtol=0)
    assert means.abs().max() < 3
