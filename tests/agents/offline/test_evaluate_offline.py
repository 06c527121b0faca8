from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

from pidm_agents import Demonstrations, NearestNeighbor, load_agent, load_demos
from pidm_agents.analysis.offline import log as logs
from pidm_agents.analysis.offline.evaluation import evaluate_offline, rank_offline
from pidm_agents.analysis.offline.log import find_targets
from pidm_agents.io.ranges import ImpossibleReading
from pidm_agents.reports.offline import plot_offline


class Scripted:
    """`rule(observations, step)` behind ``predict``."""

    def __init__(self, rule, **spaces):
        self.rule = rule
        vars(self).update(spaces)

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return self.rule(observation, state or 0), (state or 0) + 1


def record(rule, move, starts, steps=40, **given):
    states, actions = [np.array(starts, dtype=float)], []
    for step in range(steps):
        actions.append(rule(states[-1], step))
        states.append(move(states[-1], actions[-1]))
    return Demonstrations.from_arrays(np.stack(states, axis=1), np.stack(actions, axis=1), **given)


def swing(states, step):
    """Targets for an elbow and a wrist, which go out and come back."""
    angle = np.pi * min(step, 40) / 40
    return np.tile([np.sin(angle), 0.5 * np.sin(2 * angle)], (len(states), 1))


def servo(states, targets):
    return states + 0.4 * (targets - states)


def home(states, step):
    return np.clip(([3, 2] - states) / 2, -0.1, 0.1)


STARTS = np.random.default_rng(0).normal(0, 0.05, (6, 2))
ARM = record(swing, servo, STARTS, observation_names=["elbow", "wrist"])
CURSOR = record(home, np.add, np.zeros((5, 2)), observation_names=["x", "y"])


def test_errors_are_by_column_in_the_logs_units_and_names():
    error = evaluate_offline(Scripted(lambda s, t: swing(s, t) + np.array([0.25, 0])), ARM).action_error
    states, actions = np.array(ARM.observations)[:, :-1], np.array(ARM.actions)
    before = np.concatenate([states[:, :1], actions[:, :-1]], axis=1)
    assert error.names == ["elbow", "wrist"]
    assert error.agent == pytest.approx([0.25, 0], abs=1e-6)
    assert error.hold_still == pytest.approx(np.sqrt(((actions - states) ** 2).mean(axis=(0, 1))), rel=1e-4)
    assert error.repeat_last == pytest.approx(np.sqrt(((actions - before) ** 2).mean(axis=(0, 1))), rel=1e-4)


def test_a_velocity_holds_still_at_zero_and_is_named_by_what_it_moves():
    error = evaluate_offline(Scripted(lambda s, t: 0 * s), CURSOR).action_error
    assert error.agent == pytest.approx(error.hold_still) and error.relative == pytest.approx(1)
    assert error.names == ["action[0] (moves x)", "action[1] (moves y)"]


def test_targets_are_found_in_any_order_beside_other_columns():
    states = [np.column_stack([np.arange(41), s[:, 1], np.ones(41), s[:, 0]]) for s in ARM.observations]
    assert find_targets(states, ARM.actions).tolist() == [3, 1]
    to_origin = record(lambda s, t: -0.1 * s, np.add, 10 * STARTS)
    assert find_targets(to_origin.observations, to_origin.actions).tolist() == [-1, -1]
    stepped = record(lambda s, t: np.tile([1, -1], (6, 1)), servo, 10 * STARTS)
    assert find_targets(stepped.observations, stepped.actions).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("rule", "verdict"),
    [
        (swing, "finishes"),
        (lambda s, t: s, "freezes"),
        (lambda s, t: swing(s, min(t, 18)), "freezes"),
        (lambda s, t: s + 0.2, "runs away"),
        (lambda s, t: s * np.nan if t > 5 else s, "runs away"),
        (lambda s, t: 0.55 * swing(s, 2 * t % 40), "wanders"),
        (lambda s, t: swing(s, 10 - abs(t % 10)), "wanders"),
    ],
)
def test_the_verdict_says_what_the_arm_does(rule, verdict):
    result = evaluate_offline(Scripted(rule), ARM)
    assert result.verdict == verdict and (result.score > 0.7) == (verdict == "finishes")
    assert f"it {verdict}." in repr(result)


def test_blind_replay_has_no_action_error_but_ranks_below_a_policy_that_steers():
    blind = Scripted(lambda s, t: np.tile(CURSOR[0].actions[min(t, 39)], (len(s), 1)))
    ranking = rank_offline({"blind": blind, "steers": Scripted(lambda s, t: 1.1 * home(s, t))}, CURSOR)
    assert list(ranking) == ["steers", "blind"] and ranking["blind"].action_error.relative < 1e-6
    assert ranking["steers"].closed_loop.shares["finishes"] == 1
    assert ranking["blind"].closed_loop.shares["finishes"] < 0.6


def test_units_do_not_change_the_score():
    factors = np.array([1000, 0.01])
    scaled = record(lambda s, t: home(s / factors, t), lambda s, a: s + a * factors, np.zeros((5, 2)))
    slow = evaluate_offline(Scripted(lambda s, t: 0.4 * home(s, t)), CURSOR).score
    assert 0.1 < slow < 0.9
    other = evaluate_offline(Scripted(lambda s, t: 0.4 * home(s / factors, t)), scaled).score
    assert other == pytest.approx(slow, abs=0.01)


def test_an_angle_may_wrap():
    def turn(states, step):
        return np.clip(((300 - states + 2048) % 4096 - 2048) / 100, -1, 1)

    demos = record(turn, lambda s, a: (s + 25 * a) % 4096, [[3500], [3600], [3650], [3700]], steps=50)
    result = evaluate_offline(Scripted(turn), demos)
    assert result.verdict == "finishes" and result.closed_loop.trust.share < 0.05


def test_the_model_is_trusted_only_as_far_as_it_replays_unseen_episodes():
    assert evaluate_offline(Scripted(swing), ARM).closed_loop.trust.steps == 40
    rng = np.random.default_rng(0)
    shaken = record(swing, lambda s, a: servo(s, a) + rng.normal(0, 0.3, s.shape), STARTS)
    trust = evaluate_offline(Scripted(swing), shaken).closed_loop.trust
    assert trust.steps < 10 and "Do not rely" in str(trust)


def test_a_history_is_given_the_recorded_actions_and_another_state_is_left_alone():
    class Repeater:
        def predict(self, observation, state=None, episode_start=None, deterministic=True):
            action = observation if state is None else state[-1]
            return action, (action,)

    class Counter:
        def predict(self, observation, state=None, episode_start=None, deterministic=True):
            count = np.zeros_like(observation) if state is None else state[-1]
            return swing(observation, count[0, 0]), (count + 1,)

    error = evaluate_offline(Repeater(), ARM).action_error
    assert error.agent == pytest.approx(error.repeat_last, rel=1e-4)
    assert evaluate_offline(Counter(), ARM).action_error.agent.max() < 1e-6


def test_discrete_states_and_actions():
    cells = [0, 1, 2, 3, 4, 5, 6, 7]
    moves = np.array([2, 2, 2, 1, 2, 2, 2, 0])  # a door in cell 3 takes action 1
    demos = Demonstrations.from_arrays([np.array([*cells, 7])] * 3, [moves] * 3)
    given = {"observation_space": spaces.Discrete(8), "action_space": spaces.Discrete(3)}
    agents = {
        "pushes": Scripted(lambda s, t: 0 * s + 2, **given),
        "opens": Scripted(lambda s, t: moves[s], **given),
    }
    ranking = rank_offline(agents, demos)
    assert [(name, it.verdict) for name, it in ranking.items()] == [
        ("opens", "finishes"),
        ("pushes", "freezes"),
    ]
    error = ranking["pushes"].action_error
    assert (error.agent[0], error.hold_still[0], error.repeat_last[0]) == (2 / 8, 2 / 8, 3 / 8)
    assert "share of wrong" in str(error)


def test_a_dict_of_observations_reaches_the_policy_as_a_dict():
    parts = [{"wrist": s[:, 1:], "elbow": s[:, :1]} for s in ARM.observations]
    demos = Demonstrations.from_arrays(parts, ARM.actions)
    result = evaluate_offline(Scripted(lambda s, t: np.hstack([s["elbow"], s["wrist"]])), demos)
    assert result.verdict == "freezes" and result.action_error.relative == pytest.approx(1)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda e: replace(e, observations=np.zeros((41, 16, 16, 3), np.uint8)), "images"),
        (lambda e: replace(e, observations=e.observations[:3], actions=e.actions[:2]), "20 steps"),
        (lambda e: replace(e, observations=np.ones((41, 2))), "nothing in the observations moves"),
        (lambda e: replace(e, actions=e.observations[:-1]), "no effect"),
    ],
)
def test_without_a_model_it_says_why_and_ranks_by_action_error(change, reason, tmp_path):
    demos = Demonstrations([change(episode) for episode in ARM])
    ranking = rank_offline({"far": Scripted(lambda s, t: swing(s, t) + 3), "near": Scripted(swing)}, demos)
    assert list(ranking) == ["near", "far"] and ranking["near"].verdict is None
    assert reason in repr(ranking["near"]) and ranking["near"].to_json()["closed_loop"] is None
    plot_offline(ranking["near"], tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_model_that_is_worse_than_none_gives_no_verdict():
    # Every other episode is of a machine that is wired the other way round.
    wired = np.where(np.arange(6)[:, None] % 2, -0.8, 1)
    demos = record(lambda s, t: np.full(s.shape, np.sin(t + 1)), lambda s, a: s + wired * a, STARTS)
    result = evaluate_offline(Scripted(lambda s, t: 0 * s), demos)
    assert result.verdict is None and "worse than assuming that nothing moves" in repr(result)


def test_one_episode_is_judged_with_a_warning_and_a_long_one_is_cut(monkeypatch):
    result = evaluate_offline(Scripted(swing), ARM[:1])
    assert result.verdict == "finishes" and "Hold out 5 or more" in repr(result)
    monkeypatch.setattr(logs, "MAX_STEPS", 30)
    result = evaluate_offline(Scripted(swing), ARM)
    assert len(result.action_error.recorded) == 30 and "only the first 30 steps" in repr(result)


def test_episodes_that_were_learned_from_are_left_out(tmp_path):
    box = spaces.Box(-9, 9, (2,))
    NearestNeighbor(None, ARM[[1, 4]], observation_space=box, action_space=box).learn().save(
        tmp_path / "a.pidm"
    )
    agent = load_agent(tmp_path / "a.pidm")
    result = evaluate_offline(agent, ARM)
    assert [e.name[-1] for e in result.log.demos] == list("0235") and "left out 2 episodes" in repr(result)
    assert "NOT HELD OUT" in repr(evaluate_offline(agent, ARM[[4]]))
    assert "does not say what it learned from" in repr(evaluate_offline(Scripted(swing), ARM))


def test_a_logs_columns_are_lined_up_with_the_agents_by_name(tmp_path):
    box, log = spaces.Box(-9, 9, (2,)), replace(ARM, action_names=["to_elbow", "to_wrist"])
    swapped = log.aligned(["wrist", "elbow"], ["to_wrist", "to_elbow"])
    agent, other = (
        NearestNeighbor(None, d[:2], observation_space=box, action_space=box) for d in (log, swapped)
    )
    agent.learn().save(tmp_path / "a.pidm", demos=False)
    first, second = (evaluate_offline(load_agent(tmp_path / "a.pidm"), d[2:]) for d in (log, swapped))
    assert first.to_json() == second.to_json() and second.action_error.names == ["to_elbow", "to_wrist"]
    with pytest.raises(ValueError, match="another order"):
        rank_offline({"a": agent, "b": other.learn()}, log[2:])


def test_a_rollout_whose_reading_the_policy_refuses_runs_away():
    def wary(states, step):
        if (far := states[:, 0] > 1.2).any():
            error = ImpossibleReading("too far")
            error.rows = far
            raise error
        return states + 0.1

    assert evaluate_offline(Scripted(wary), ARM).closed_loop.shares["runs away"] == 1


def test_a_stopped_take_is_no_standard_to_finish_by():
    result = evaluate_offline(Scripted(swing), ARM + record(swing, servo, STARTS[:1] + 0.01, steps=8))
    assert len(result.log.demos) == len(ARM) and "left out 1 take" in repr(result)


def test_what_does_not_fit_is_refused():
    box = spaces.Box(-9, 9, (2,))
    agent = NearestNeighbor(None, ARM, observation_space=box, action_space=box).learn()
    wide = Demonstrations.from_arrays([np.zeros((5, 3))], [np.zeros((4, 2))])
    renamed = replace(ARM, observation_names=["wrist", "knee"])
    for policy, demos, message in [
        (agent, wide, r"episode 0 have shape \(3,\)"),
        (agent, ARM.without_actions(), "no actions"),
        (Scripted(lambda s, t: s[:, :1]), ARM, "2 numbers an action"),
        (Scripted(swing, get_demos=lambda: ARM), renamed, "lack 'elbow'"),
    ]:
        with pytest.raises(ValueError, match=message):
            evaluate_offline(policy, demos)
    with pytest.raises(TypeError, match="predict"):
        evaluate_offline("agent.pidm", ARM)


def test_verdicts_on_the_real_humanoid(data_dir):
    pytest.importorskip("pyarrow")
    demos = load_demos(data_dir / "public/g1_lerobot")
    shown, targets = demos[3].observations, demos[3].actions

    def follow(states, step):
        step = min(step, len(targets) - 1)
        return targets[step] + 0.5 * (shown[step] - states)

    rules = {"freezes": lambda s, t: s, "runs away": lambda s, t: s + 0.02, "finishes": follow}
    ranking = rank_offline({name: Scripted(rule) for name, rule in rules.items()}, demos[10:20])
    assert [result.verdict for result in ranking.values()] == list(ranking)
    assert next(iter(ranking)) == "finishes"
    error = ranking["freezes"].action_error
    assert error.names == list(demos.observation_names) and error.agent == pytest.approx(error.hold_still)
