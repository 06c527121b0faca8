"""Points and angles in the shared pipeline."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from tabletop import POINTS, Carry, carried, carrier

from pidm_agents import PIDM, Agent, NearestNeighbor, collect, export_onnx, load_agent, load_onnx
from pidm_agents.core.policy import Policy
from pidm_agents.preprocess.geometry import Geometry
from pidm_agents.scene.syntax import Layout

FRAMED = ("0:2", "2:4 angle=4")


class Orbit(gym.Env):
    """A hand follows absolute targets. The observation is the hand, and a block with its angle."""

    observation_space = spaces.Box(-np.inf, np.inf, (5,))
    action_space = spaces.Box(-50, 50, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = self.np_random.uniform([-9, -9, -9, -9, 0], [9, 9, 9, 9, 6]), 0
        return self.state.astype(np.float32), {}

    def step(self, action):
        self.state[:2] += 0.5 * (action - self.state[:2])
        self.steps += 1
        return self.state.astype(np.float32), 0.0, False, self.steps == 12, {}


def turn(angle):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def to_the_blocks_side(seen):
    gap = seen[2:4] + turn(seen[4]) @ [2, 0] - seen[:2]
    return (seen[:2] + 2 * gap / max(np.linalg.norm(gap), 2)).astype(np.float32)


class Reshaped(gym.ObservationWrapper):
    """`Carry` as a Dict, with or without a camera."""

    def __init__(self, camera):
        super().__init__(Carry())
        parts = {
            "arm": spaces.Box(-9, 9, (4,)),
            "cube": spaces.Box(-9, 9, (3,)),
            "goal": spaces.Box(-9, 9, (3,)),
        }
        self.observation_space = spaces.Dict(
            parts | {"camera": spaces.Box(0, 255, (16, 16, 3), np.uint8)} if camera else parts
        )

    def observation(self, seen):
        frame = np.zeros((16, 16, 3), np.uint8)
        frame[: int(10 * seen[2]), : int(8 + 10 * seen[1])] = 200
        parts = {"arm": seen[:4], "cube": seen[4:7], "goal": seen[7:], "camera": frame}
        return {key: parts[key] for key in self.observation_space.spaces}


@pytest.fixture(scope="module")
def tasks():
    orbits = collect(Orbit(), to_the_blocks_side, 8, seed=0)
    return {
        "carry": (Carry(), carried(), POINTS, carrier),
        "orbit": (Orbit(), orbits, FRAMED, to_the_blocks_side),
    }


def played(policy, observations):
    state, actions = None, []
    for seen in observations:
        action, state = policy.predict(seen, state)
        actions.append(action)
    return np.array(actions)


def check_stored_forms(agent, observations, folder):
    expected = played(agent, observations)
    agent.save(folder / "a.pidm")
    loaded = load_agent(folder / "a.pidm")
    assert loaded.settings == agent.settings
    np.testing.assert_array_equal(played(loaded, observations), expected)
    pytest.importorskip("onnxruntime")
    export_onnx(loaded, folder / "a.onnx")
    np.testing.assert_allclose(played(load_onnx(folder / "a.onnx"), observations), expected, atol=1e-3)


def geometry_of(points, angles=(), width=12):
    layout = Layout(spaces.Box(-9, 9, (width,)))
    return Geometry(layout.points(points), layout.angles(angles), width)


def test_the_new_columns_are_offsets_and_directions():
    row = torch.tensor([[1.0, 2, 4, 7, 0, 10, 90]])
    new = geometry_of(["0:2", "2:4", "4:6"], {6: 360}, 7)(row)[0, 7:]
    np.testing.assert_allclose(new, [3, 5, -1, 8, -4, 3, 0, 1], atol=1e-6)


def test_many_points_are_related_to_the_hand_alone():
    row = torch.arange(16.0)[None]
    new = geometry_of([f"{i}:{i + 2}" for i in range(0, 16, 2)], width=16)(row)[0, 16:]
    assert new.tolist() == np.repeat(range(2, 16, 2), 2).tolist()


def test_an_orientations_columns_do_not_jump_with_its_sign():
    geometry, row = geometry_of([], ["xyzw=0:4"], 4), torch.tensor([[0.1, 0.5, -0.3, 0.8]])
    np.testing.assert_allclose(geometry(row)[:, 4:], geometry(-row)[:, 4:], atol=1e-6)


def test_a_frames_columns_give_the_observation_back():
    geometry = geometry_of(["0:3", "3:6 rotvec=6:9", "9:12"])
    geometry.keep(home=np.ones(3))
    rows = torch.randn(20, 12, generator=torch.Generator().manual_seed(0))
    extended = geometry(rows)
    extended[:, [*range(6), 9, 10, 11]] = 0
    np.testing.assert_allclose(geometry.restore(extended), rows, atol=1e-5)


def test_the_nearest_state_is_found_across_a_wrap(tasks):
    env, demos, *_ = tasks["orbit"]
    agent, first = NearestNeighbor(env, demos, points=[], angles=[4]).learn(), demos[0]
    wrapped = first.observations[:-1] - np.float32([0, 0, 0, 0, 2 * np.pi])
    np.testing.assert_allclose(agent.predict(wrapped)[0], first.actions, atol=1e-3)


def test_targets_are_learned_as_steps_along_the_frames_axes(tasks):
    env, demos, *_ = tasks["orbit"]
    agent, first = NearestNeighbor(env, demos, points=FRAMED).learn(), demos[0]
    steps = (first.actions - first.observations[:-1, :2]) @ turn(first.observations[0, 4])
    np.testing.assert_allclose(agent.dataset.actions[: len(first)], steps, atol=1e-4)
    np.testing.assert_allclose(agent.predict(first.observations[:-1])[0], first.actions, atol=1e-3)


def test_an_action_moves_and_turns_with_the_frame_but_keeps_to_its_bounds(tasks):
    env, demos, *_ = tasks["orbit"]
    agent, seen = (
        NearestNeighbor(env, demos[:1], points=FRAMED, standardize=False, max_change=999).learn(),
        demos[0].observations[2],
    )
    moved = np.append(seen[:4].reshape(2, 2) @ turn(1).T + 5, seen[4] + 1)
    np.testing.assert_allclose(agent.predict(moved)[0], turn(1) @ demos[0].actions[2] + 5, atol=1e-3)
    with agent.trusting_readings():
        assert agent.predict(np.append(seen[:4] + 500, seen[4]))[0].tolist() == [50, 50]


@pytest.mark.parametrize(
    ("task", "name", "settings"),
    [
        *(
            (task, name, {})
            for task in ("carry", "orbit")
            for name in ("bc", "nearest", "darp", "diffusion", "dagger", "gail")
        ),
        *(
            ("orbit", "pidm", {"design": it})
            for it in ("displacement", "tracking", "learned", "joint", "paper")
        ),
        ("carry", "pidm", {"design": "nearest"}),
        ("carry", "pidm", {"design": "tracking", "history": 2}),
        ("orbit", "bc", {"history": "all"}),
        ("orbit", "bc", {"squash": True}),
        ("orbit", "nearest", {"history": 3}),
    ],
)
def test_every_agent_learns_from_them_and_is_stored_with_them(build, tasks, tmp_path, task, name, settings):
    env, demos, points, expert = tasks[task]
    asking = {"expert": expert} if name == "dagger" else {}
    agent = build(name, env, demos, points=points, **settings, **asking).learn()
    assert agent.settings.points == points
    assert agent.pipeline.features.source.max() >= env.observation_space.shape[0]
    check_stored_forms(agent, demos[0].observations[:4], tmp_path)


@pytest.mark.parametrize("camera", [False, True])
@pytest.mark.parametrize("name", ["nearest", "pidm"])
def test_points_are_the_keys_of_a_dict_with_or_without_images(build, tmp_path, name, camera):
    env = Reshaped(camera)
    demos = collect(
        env, lambda seen: carrier(np.hstack([seen["arm"], seen["cube"], seen["goal"]])), 2, seed=0
    )
    agent = build(name, env, demos, points=["arm[1:]", "cube", "goal"], components=4).learn()
    assert agent.settings.points == (("1:4", "8:11", "11:14") if camera else POINTS)
    steps = [{key: part[i] for key, part in demos[0].observations.items()} for i in range(3)]
    np.testing.assert_allclose(played(agent, steps)[0], demos[0].actions[0], atol=0.1)
    check_stored_forms(agent, steps, tmp_path)


@pytest.mark.parametrize("history", [1, 2])
@pytest.mark.parametrize("task", ["carry", "orbit"])
def test_the_predicted_future_is_an_observation(tasks, task, history):
    env, demos, points, _ = tasks[task]
    agent = PIDM(env, demos, points=points, design="tracking", history=history, k=1, updates=2).learn()
    starts, after = (np.array([seen[step] for seen in demos.observations]) for step in (0, 1))
    np.testing.assert_allclose(agent.predict_future(starts), after, atol=0.01)


def test_the_inverse_action_is_in_the_environments_terms(tasks):
    env, demos, *_ = tasks["orbit"]
    agent, first = PIDM(env, demos, points=FRAMED, design="displacement", k=1, updates=150).learn(), demos[0]
    actions = agent.inverse_action(first.observations[:-1], first.observations[1:])
    assert np.abs(actions - first.actions).mean() < 0.5


def test_an_own_predictor_gets_and_gives_plain_observations(tasks):
    env, demos, *_ = tasks["orbit"]
    step = np.float32([0.1, -0.2, 0, 0, 0])
    agent = PIDM(
        env, demos, points=FRAMED, predictor=lambda seen, k: seen + step, limit_future=False, updates=2
    )
    seen = demos[0].observations
    np.testing.assert_allclose(agent.learn().predict_future(seen), seen + step, atol=1e-3)


def test_a_policy_of_another_kind_learns_from_plain_observations(tasks, tmp_path):
    class Linear(Policy):
        def step(self, observation, state):
            return observation @ self.weights, state

    class LeastSquares(Agent):
        def build_policy(self, features, actions):
            return Linear("weights")

        def fit(self, dataset, monitor):
            rows = dataset.acted
            self.policy.keep(weights=np.linalg.pinv(dataset.observations[rows]) @ dataset.actions[rows])

    env, demos, *_ = tasks["orbit"]
    LeastSquares(env, demos, points=FRAMED).learn().save(tmp_path / "a.pidm")
    loaded, seen = LeastSquares.load(tmp_path / "a.pidm"), demos[0].observations
    assert loaded.settings.points == FRAMED
    np.testing.assert_array_equal(
        played(loaded, seen), played(LeastSquares(env, demos, points=[]).learn(), seen)
    )


def test_a_declared_angle_may_be_an_orientation_but_no_position(tasks):
    env, demos, *_ = tasks["orbit"]
    assert (
        NearestNeighbor(env, demos, points=FRAMED, angles={4: 360}).settings.points[1].endswith("period=360")
    )
    with pytest.raises(ValueError, match="the point '0:2' and the angle 'angle=1' overlap"):
        NearestNeighbor(env, demos, points=FRAMED, angles=[1])
