"""The design "relative", on a table without physics, in other column orders, units and kinds of action."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from scipy.spatial.transform import Rotation
from tabletop import POINTS, Carry, carried, carrier

from pidm_agents import PIDM, Demonstrations, collect, evaluate, export_onnx, load_agent, load_onnx

FIXTURES = Path(__file__).parents[1] / "fixtures/version2"


def success(agent, env=Carry, episodes=10):
    return evaluate(agent, env, episodes, seed=5, measure="success").mean


def taught(env, expert, episodes=1, **settings):
    return PIDM(env(), collect(env(), expert, episodes, seed=0), **settings).learn()


@pytest.fixture(scope="module")
def agent():
    return PIDM(Carry(), carried(1)).learn()


def test_the_default_finds_the_points_and_carries_from_one_demonstration(agent):
    assert (agent.settings.design, agent.settings.points) == ("relative", POINTS)
    assert success(agent) == 1
    assert success(PIDM(Carry(), carried(1), points=[], design="tracking").learn()) < 0.3


class Changed(Carry):
    """At step `at`, something happens to the state."""

    def __init__(self, at, change):
        self.at, self.change = at, change

    def step(self, action):
        if self.steps == self.at:
            self.change(self.state, action)
        seen, reward, done, _, info = super().step(action)
        return seen, reward, done, self.steps == 160, info


def move_cube(state, action):
    state[4:6] += 0.06


def move_goal(state, action):
    state[7:10] -= 0.06


def drop_cube(state, action):
    state[6] -= 0.2


@pytest.mark.parametrize(("at", "change"), [(8, move_cube), (35, move_goal), (36, drop_cube)])
def test_it_follows_what_is_moved_and_tries_again_after_a_drop(agent, at, change):
    assert success(agent, lambda: Changed(at, change)) == 1


def test_it_brings_the_cube_and_not_the_hand_to_the_goal(agent):
    def slip(state, action):
        state[4] = state[1] + 0.02  # twice the goal's size

    assert success(agent, lambda: Changed(36, slip)) == 1


def test_a_point_that_is_lost_from_sight_stays_where_it_was_seen(agent):
    def blinking():
        env = Carry()
        return gym.wrappers.TransformObservation(
            env,
            lambda seen: seen * np.float32((np.arange(10) < 7) | (env.steps % 10 < 5)),
            *[env.observation_space][: gym.__version__ >= "1"],
        )

    assert success(agent, blinking) == 1


class Foreign(gym.Wrapper):
    """Millimetres, the goal first and the hand last, and the actions in another order, sign and unit."""

    order = np.array([7, 8, 9, 4, 5, 6, 0, 1, 2, 3])
    units = np.where(order == 0, 1, 1000).astype(np.float32)

    def __init__(self, absolute):
        super().__init__(Carry())
        self.absolute, self.action_space = absolute, spaces.Box(-2000, 2000, (4,))

    def reset(self, **arguments):
        seen, info = self.env.reset(**arguments)
        return seen[self.order] * self.units, info

    def step(self, action):
        move = (
            action[[3, 1, 2]] / 1000 - self.unwrapped.state[1:4]
            if self.absolute
            else action[[3, 1, 2]] / -1000
        )
        seen, *outcome = self.env.step(
            np.append(np.clip(move / 0.03 / (1 + self.absolute), -1, 1), action[0])
        )
        return seen[self.order] * self.units, *outcome

    def expert(self, seen):
        plain = (seen / self.units)[np.argsort(self.order)]
        *move, grip = carrier(plain)
        x, y, z = 1000 * (plain[1:4] + 0.06 * np.array(move)) if self.absolute else -30 * np.array(move)
        return np.float32([grip, y, z, x])


@pytest.mark.parametrize("absolute", [False, True])
def test_no_order_unit_or_kind_of_action_is_assumed(absolute):
    agent = taught(lambda: Foreign(absolute), Foreign(absolute).expert)
    assert agent.settings.points == ("7:10", "3:6", "0:3")
    assert agent.pipeline.hand.absolute == absolute
    assert success(agent, lambda: Foreign(absolute)) == 1


class Drawer(gym.Env):
    """A drawer in a plane, turned by up to `turn`. A hand with a wrist must face its handle and pull it out.

    The columns are the hand, its angle, the handle, its angle, and that angle as a quaternion (x, y, z, w).
    """

    observation_space = spaces.Box(-np.inf, np.inf, (12,))
    action_space = spaces.Box(-1, 1, (4,))

    def __init__(self, turn=0.0):
        self.turn = turn

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.wrist, self.pulled, self.steps = np.array([1.0, 1.0]), 0.0, 0.0, 0
        self.shut, self.angle = (
            1.6 + self.np_random.uniform(-0.1, 0.1, 2),
            0.8 + self.np_random.uniform(-1, 1) * self.turn,
        )
        self.out = -np.array([np.cos(self.angle), np.sin(self.angle)])
        return self.seen(), {}

    def seen(self):
        quaternion = Rotation.from_euler("z", self.angle).as_quat()
        return np.float32(
            [*self.hand, 0, self.wrist, *self.shut + self.pulled * self.out, 0, self.angle, *quaternion]
        )

    def step(self, action):
        move, self.steps = 0.04 * action[:2], self.steps + 1
        at_handle = np.linalg.norm(self.shut + self.pulled * self.out - self.hand) < 0.04
        self.pulled += move @ self.out * (at_handle and action[3] > 0 and abs(self.wrist - self.angle) < 0.1)
        self.hand, self.wrist = self.hand + move, self.wrist + 0.2 * action[2]
        return self.seen(), 0.0, self.pulled > 0.4, self.steps == 120, {"success": self.pulled > 0.3}


def opener(seen):
    gap, angle = seen[4:6] - seen[:2], seen[7]
    near = np.linalg.norm(gap) < 0.01
    move = (
        -0.6 * np.array([np.cos(angle), np.sin(angle)])
        if near
        else 0.7 * gap / max(np.linalg.norm(gap), 0.06)
    )
    return np.float32([*move, np.clip(2 * (angle - seen[3]), -1, 1), 1 if near else -1])


@pytest.mark.parametrize(
    ("points", "score"),
    [(["0:2 angle=3", "4:6 angle=7"], 1), (["0:3 angle=3", "4:7 xyzw=8:12"], 1), (["0:2", "4:6"], 0)],
)
def test_the_path_and_the_wrist_turn_with_a_turned_object(points, score):
    agent = taught(Drawer, opener, points=points)
    assert success(agent, lambda: Drawer(2.0)) == pytest.approx(score, abs=0.15 * (1 - score))


class Push(gym.Env):
    """A round hand pushes a disc to a goal that lies in any direction from it."""

    observation_space = spaces.Box(-np.inf, np.inf, (6,))
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, turn=0.0):
        self.turn = turn

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        angle, disc = self.np_random.uniform(-1, 1) * self.turn, 1 + self.np_random.uniform(-0.05, 0.05, 2)
        goal = disc + self.np_random.uniform(0.3, 0.6) * np.array([np.cos(angle), np.sin(angle)])
        self.state, self.steps = np.array([0.4, 1.2, *disc, *goal]), 0
        return self.state.astype(np.float32), {}

    def step(self, action):
        (hand, disc, goal), self.steps = self.state.reshape(3, 2), self.steps + 1
        hand += 0.03 * action
        disc += (disc - hand) * max(0.1 / np.linalg.norm(disc - hand) - 1, 0)
        miss = np.linalg.norm(disc - goal)
        return self.state.astype(np.float32), 0.0, miss < 0.015, self.steps == 200, {"success": miss < 0.05}


def pusher(seen):
    hand, disc, goal = seen.reshape(3, 2)
    ahead = (goal - disc) / np.linalg.norm(goal - disc)
    aside = hand - disc - (hand - disc) @ ahead * ahead
    gap = 0.015 * ahead - aside if np.linalg.norm(aside) < 0.01 else disc - 0.15 * ahead - hand
    return np.float32(gap / max(np.linalg.norm(gap), 0.03))


def test_a_push_is_aimed_at_a_goal_in_another_direction():
    agent = taught(Push, pusher)
    assert agent.settings.points == ("0:2", "2:4", "4:6")
    assert success(agent, lambda: Push(3.0), 20) >= 0.9


class FixedBin(Carry):
    """The cube always goes to one place. The point that looks like a goal is near it, and means nothing."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.decoy, self.state[7:] = self.state[7:].copy(), [-0.3, 0.9, 0.3]
        return np.float32([*self.state[:7], *self.decoy]), {}

    def step(self, action):
        seen, *outcome = super().step(action)
        return np.float32([*seen[:7], *self.decoy]), *outcome


def test_several_demonstrations_show_which_point_matters():
    def expert(seen):
        return carrier(np.float32([*seen[:7], -0.3, 0.9, 0.3]))

    one, five = (success(taught(FixedBin, expert, count, points=POINTS), FixedBin) for count in (1, 5))
    assert one < 0.5
    assert five == 1


@pytest.mark.parametrize(
    ("env", "expert", "points"),
    [(Carry, carrier, "auto"), (Push, pusher, "auto"), (Drawer, opener, ["0:3 angle=3", "4:7 xyzw=8:12"])],
)
def test_it_is_saved_batched_and_exported(tmp_path, env, expert, points):
    agent = taught(env, expert, 3, points=points)
    agent.save(tmp_path / "agent.pidm")
    policies = [load_agent(tmp_path / "agent.pidm")]
    alone = evaluate(agent, env(), 4, seed=1)
    assert alone.success_rate == 1
    assert evaluate(policies[0], env, 4, seed=1).lengths.tolist() == alone.lengths.tolist()
    pytest.importorskip("onnxruntime")
    export_onnx(policies[0], tmp_path / "agent.onnx")
    assert evaluate(load_onnx(tmp_path / "agent.onnx"), env, 4, seed=1).lengths == pytest.approx(
        alone.lengths, abs=1
    )


def test_the_future_is_where_its_action_takes_the_hand(agent):
    seen, _ = (env := Carry()).reset(seed=3)
    action, future = agent.predict(seen)[0], agent.predict_future(seen)
    assert future == pytest.approx(env.step(action)[0], abs=1e-3)
    assert agent.inverse_action(seen, future) == pytest.approx(action, abs=0.05)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"points": []}, "needs points"),
        ({"points": ["7:10", "4:7"]}, "move the first point, 7:10"),
        ({"history": 3}, "history=3 does not go with"),
        ({"predictor": "nearest"}, "predictor='nearest' does not go with"),
    ],
)
def test_what_the_design_cannot_do_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        PIDM(Carry(), carried(1), design="relative", **settings)


def test_any_short_or_still_demonstration_gives_finite_actions():
    rng, whole = np.random.default_rng(0), carried(1)[0]
    for _ in range(40):
        start = rng.integers(len(whole) - 1)
        part = slice(start, start + rng.choice([2, 3, 5, 12, 40]))
        seen = whole.observations[part] + rng.choice([0, 0.002, 0.02]) * rng.normal(
            size=whole.observations[part].shape
        )
        demos = Demonstrations.from_arrays(
            observations=[seen], actions=[whole.actions[part][: len(seen) - 1]]
        )
        agent = PIDM(Carry(), demos, points=[POINTS, "auto"][rng.integers(2)]).learn(1)
        assert np.isfinite(evaluate(agent, Carry(), 1).mean)
        assert np.isfinite(agent.predict(np.zeros(10, np.float32))[0]).all()


@pytest.mark.parametrize(
    ("name", "env"),
    [("carry", Carry), ("push", lambda: Push(3.0)), ("drawer", lambda: Drawer(2.0))],
)
def test_a_version_2_checkpoint_does_its_task(name, env, tmp_path):
    stored = load_agent(FIXTURES / f"relative-{name}.pidm")
    assert success(stored, env) == 1
    stored.save(tmp_path / "again.pidm", demos=False)
    assert success(load_agent(tmp_path / "again.pidm"), env, 3) == 1


def test_a_version_2_checkpoint_in_an_objects_frame_gives_its_actions():
    agent, state, actions = load_agent(FIXTURES / "frame.pidm"), None, []
    for seen in collect(Drawer(), opener, 1, seed=8)[0].observations:
        action, state = agent.predict(seen, state)
        actions.append(action)
    with np.load(FIXTURES / "points-actions.npz") as recorded:
        assert np.array(actions) == pytest.approx(recorded["frame"], abs=2e-3)
