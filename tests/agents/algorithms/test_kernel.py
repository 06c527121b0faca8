"""The kernel regression, and PIDM's design on it."""

from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import to_origin

from pidm_agents import PIDM, Demonstrations, collect, evaluate, export_onnx, load_agent, load_onnx
from pidm_agents.nn import kernel
from pidm_agents.nn.training import seeded

FORCE = {"momentum": True}
FREE = {
    "observation_space": gym.spaces.Box(-np.inf, np.inf, (4,)),
    "action_space": gym.spaces.Box(-1, 1, (2,)),
}


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape))


def fitted(states, targets, sides=None, updates=50):
    metric, regression = kernel.Metric(states, targets, updates), kernel.KernelRegression()
    with seeded(0, states.device):
        for _ in range(updates):
            metric.update()
    known = torch.ones(len(states), dtype=torch.bool)
    regression.fit(metric, states, [(targets, known, 0 * targets if sides is None else sides)])
    return regression, metric


def test_the_metric_follows_the_gradient_of_the_marginal_likelihood():
    states, targets = normal(30, 3), normal(30, 2, seed=1)
    ours, theirs = (kernel.Metric(states, targets, 1) for _ in range(2))
    value, mapped = ours.update(), states @ theirs.matrix
    gram = kernel.similarity(mapped, mapped, theirs.trend) + theirs.noise * torch.eye(30)
    variances = (targets * torch.linalg.solve(gram, targets)).mean(dim=0)
    (loss := variances.log().mean() / 2 + gram.logdet() / 60).backward()
    assert value.item() == pytest.approx(loss.item())
    for name in ("mixing", "log_scale", "log_noise", "log_trend"):
        torch.testing.assert_close(getattr(ours, name).grad, getattr(theirs, name).grad)


@pytest.mark.parametrize("centres", [1500, 80])
def test_it_finds_the_one_direction_that_matters_among_eight(monkeypatch, centres):
    monkeypatch.setattr(kernel, "CENTRES", centres)
    states, direction = normal(400, 8), normal(8, 1, seed=1) / 2
    wanted = (states @ direction).sin()
    learned, plain = (fitted(states[:200], wanted[:200], updates=n)[0] for n in (50, 0))
    assert len(learned.centres) == min(centres, 200)
    errors = [(regression(states[200:]) - wanted[200:]).abs().mean() for regression in (learned, plain)]
    assert errors[0] < 0.02 < 0.1 < errors[1]


def test_it_averages_noise_away():
    states = normal(400, 1)
    regression = fitted(states, states.sin() + 0.3 * normal(400, 1, seed=1))[0]
    assert (regression(states) - states.sin()).abs().mean() < 0.07


def test_a_saturated_target_is_only_a_bound():
    states, asked = normal(60, 2), normal(500, 2, seed=1)
    targets = (4 * states[:, :1]).clamp(-1, 1)
    errors = [
        (fitted(states, targets, sides, 0)[0](asked).clamp(-1, 1) - (4 * asked[:, :1]).clamp(-1, 1))
        .abs()
        .mean()
        for sides in (targets.trunc(), None)
    ]
    assert errors[0] < errors[1] / 2


@pytest.fixture(scope="module")
def agent(force_demos):
    return PIDM(gym.make("Cursor-v0", **FORCE), force_demos, points=[]).learn()


def test_it_is_the_default_for_a_body_with_momentum_and_matches_the_demonstrator(agent):
    ours, theirs = (evaluate(p, "Cursor-v0", 10, 1, env_options=FORCE).mean for p in (agent, to_origin))
    assert agent.settings.design == "kernel" and ours == pytest.approx(theirs, rel=0.02)


def test_it_predicts_the_next_state_and_the_action_for_it(agent):
    episode = collect(gym.make("Cursor-v0", **FORCE), to_origin, seed=9)[0]
    now, later = episode.observations[5:-1], episode.observations[6:]
    np.testing.assert_allclose(agent.predict_future(now), later, atol=0.02)
    np.testing.assert_allclose(
        agent.inverse_action(now, agent.predict_future(now)), agent.predict(now)[0], atol=1e-4
    )
    pushed = later[-1] + [0.003, 0, 0.03, 0]  # where a force of 0.1 more would lead
    more = agent.inverse_action(now[-1], pushed) - agent.inverse_action(now[-1], later[-1])
    np.testing.assert_allclose(more, [0.1, 0], atol=0.02)


def test_order_and_units_do_not_matter(agent, force_demos):
    def moved(rows):
        return rows[:, [3, 0, 2, 1]] * [1000, 1, 0.01, 5] + 1

    demos = Demonstrations.from_arrays([*map(moved, force_demos.observations)], force_demos.actions)
    seen = 0.9 * force_demos[0].observations
    other = PIDM(None, demos, points=[], **FREE).learn()
    np.testing.assert_allclose(other.predict(moved(seen))[0], agent.predict(seen)[0], atol=0.01)


def test_it_is_saved_and_exported(agent, force_demos, tmp_path):
    seen = 0.9 * force_demos[0].observations
    agent.save(tmp_path / "a.pidm")
    np.testing.assert_array_equal(load_agent(tmp_path / "a.pidm").predict(seen)[0], agent.predict(seen)[0])
    pytest.importorskip("onnxruntime")
    export_onnx(agent, tmp_path / "a.onnx")
    np.testing.assert_allclose(
        load_onnx(tmp_path / "a.onnx").predict(seen)[0], agent.predict(seen)[0], atol=1e-4
    )


def test_a_callback_hears_of_every_timestep_and_may_predict_and_stop(force_demos):
    heard, seen = [], force_demos[0].observations[-1]
    agent = PIDM(None, force_demos[:2], points=[], **FREE)
    agent.learn(5000, lambda it: heard.append(it.predict(seen)[0]) or len(heard) < 300)
    assert agent.num_timesteps == len(heard) == 300
    np.testing.assert_allclose([heard[0], agent.predict(seen)[0]], [to_origin(seen)] * 2, atol=0.02)


@pytest.mark.parametrize(
    "given", [{"hidden": (8,)}, {"learning_rate": 0.1}, {"k": 2}, {"history": 2}, {"updates": 9}]
)
def test_a_setting_of_the_networks_gets_networks(force_demos, given):
    assert PIDM(None, force_demos, points=[], **FREE, **given).settings.design == "joint"


def test_extra_data_gets_networks(force_demos):
    for name in ("predictor_demos", "idm_demos"):
        assert (
            PIDM(None, force_demos[:6], points=[], **FREE, **{name: force_demos[6:]}).settings.design
            != "kernel"
        )
    with pytest.raises(ValueError, match="would take idm_demos for the task"):
        PIDM(None, force_demos[:6], design="kernel", idm_demos=force_demos[6:], **FREE)


def by_quarter(seen):
    return 2 * (seen[:, 0] > seen[:, 1]) + (seen[:, 2] > 0) + 5


def choosing(taken, count=4, start=5):
    demos = Demonstrations.from_arrays([normal(len(taken), 4).numpy()], [taken])
    spaces = FREE | {"action_space": gym.spaces.Discrete(count, start=start)}
    return PIDM(None, demos, points=[], ignore=[], **spaces)


def test_it_finds_the_edges_between_discrete_actions_and_keeps_to_a_mask(tmp_path):
    agent, asked = choosing(by_quarter(normal(300, 4).numpy())).learn(), normal(500, 4, seed=1).numpy()
    chosen = agent.predict(asked)[0]
    assert agent.settings.design == "kernel" and (chosen == by_quarter(asked)).mean() > 0.93
    masks = np.arange(5, 9) != chosen[:, None]
    assert (agent.predict(asked, action_masks=masks)[0] != chosen).all()
    pytest.importorskip("onnxruntime")
    export_onnx(agent, tmp_path / "a.onnx")
    np.testing.assert_array_equal(load_onnx(tmp_path / "a.onnx").predict(asked)[0], chosen)


def test_it_draws_discrete_actions_as_often_as_the_demonstrator():
    chances = [0.7, 0.2, 0.1, 0]
    agent = choosing(5 + np.random.default_rng(1).choice(4, 800, p=chances)).learn()
    drawn = agent.predict(normal(2000, 4, seed=1).numpy(), deterministic=False)[0]
    np.testing.assert_allclose(np.bincount(drawn - 5, minlength=4) / 2000, chances, atol=0.05)


def test_many_discrete_actions_get_networks():
    assert [choosing(5 + np.arange(99) % n, n).settings.design for n in (32, 33)] == ["kernel", "joint"]


PATH = np.cumsum(np.random.default_rng(0).normal(size=(40, 3)), axis=0) / 9


def towards(goal):
    return np.c_[PATH, np.full(40, goal)]


def with_goals(effect, **settings):
    """An agent whose demonstrator adds `effect(goal)` to each action."""
    goals = (0, 0.4, 0.6, 1)
    taken = [0.2 * PATH[:, :2] + effect(goal) for goal in goals]
    demos = Demonstrations.from_arrays([*map(towards, goals)], taken)
    return PIDM(None, demos, design="kernel", points=[], **FREE, **settings).learn()


def unforeseeable(goal):
    return {0: -0.5, 0.4: 0.5, 0.6: -0.3, 1: 0.5}[goal]


@pytest.mark.parametrize(
    ("effect", "further"),
    [
        (lambda goal: 0.3 * goal, 0.3),
        (unforeseeable, 0),
        (lambda goal: 0.3 * goal + 0.3 * (goal == 1) * (np.arange(40)[:, None] < 2), 0),
    ],
    ids=["alike", "unlike", "unlike at one goal's start"],
)
def test_a_goal_outside_the_demonstrated_ones_counts_only_if_goals_foretell_each_other(effect, further):
    agent = with_goals(effect)
    edge, beyond = (agent.predict(towards(goal))[0] for goal in (1, 2))
    np.testing.assert_allclose(beyond, edge + further, atol=0.05)
    assert (agent.predict(towards(1))[1] is None) == bool(further)


@pytest.mark.parametrize("standardize", [True, False])
def test_an_unforeseeable_goal_is_eased_in_from_the_middle_over_a_tenth_of_an_episode(standardize, tmp_path):
    agent = with_goals(unforeseeable, standardize=standardize)
    agent.save(tmp_path / "a.pidm")
    policies = [agent, load_agent(tmp_path / "a.pidm")]
    if find_spec("onnxruntime"):
        export_onnx(agent, tmp_path / "a.onnx")
        policies.append(load_onnx(tmp_path / "a.onnx"))
    for policy in policies:
        state = None
        for goal in (1, 0.625, 0.75, 0.875, 1, 1):
            actions, state = policy.predict(towards(1), state)
            np.testing.assert_allclose(actions, agent.predict(towards(goal))[0], atol=1e-3)
