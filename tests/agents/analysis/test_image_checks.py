import re
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from toys import Pan, Panner

from pidm_agents import Demonstrations, collect
from pidm_agents.analysis.action_fans import action_fans
from pidm_agents.analysis.action_variance import action_variance
from pidm_agents.analysis.faults import check_demos, find_faults
from pidm_agents.analysis.transitions import Transitions
from pidm_agents.data.repair import end_at, shift_actions, trim_idle

PAN = Pan().observation_space, Pan.action_space
FORMS = {
    "channels first": lambda frames: frames.transpose(0, 3, 1, 2),
    "grey": lambda frames: frames[..., 0],
    "floats": lambda frames: frames / 255,
    "large floats to 255": lambda frames: frames.repeat(2, 1).repeat(2, 2).astype(np.float32),
    "two cameras": lambda frames: (frames, frames[:, ::-1]),
    "with a state": lambda frames: {"view": frames, "clock": np.arange(len(frames))},
}


@pytest.fixture(scope="module")
def pan():
    return collect("Pan-v0", Panner(), 10, seed=0)


@pytest.fixture(scope="module")
def maze():
    env = gym.make("PIDM-Maze-v0", observation="pixels")
    return collect(env, "noisy", 2, seed=0), (env.observation_space, env.action_space)


def found(demos, *task):
    return [(fault.kind, fault.episodes) for fault in find_faults(demos, *task)]


def shown(demos, form, numbers=None):
    """`demos` with `form` applied to the observations of the episodes with these numbers, or of all."""
    episodes = [
        replace(e, observations=form(e.observations)) if numbers is None or i in numbers else e
        for i, e in enumerate(demos)
    ]
    return Demonstrations(episodes)


def frozen(start, stop):
    return lambda frames: frames[[start if start <= t < stop else t for t in range(len(frames))]]


@pytest.mark.parametrize("episodes", [[1], [9], range(10)])
def test_a_moving_camera_has_no_faults_and_pidm_steers_by_it(pan, episodes):
    checkup = check_demos(pan[episodes], *PAN)
    assert (checkup.faults, checkup.notes) == ([], [])
    assert (checkup.policy.design, checkup.policy.reacts_to) == ("view-shift", ("the camera",))


def test_a_fixed_camera_has_no_faults(maze):
    demos, task = maze
    checkup = check_demos(demos, *task)
    assert checkup.faults == [] and checkup.policy.design != "view-shift"


def test_a_stream_with_latency_and_repeated_frames_has_no_faults():
    pytest.importorskip("pybullet")
    with gym.make("PIDM-Tour-v0", image_size=32) as env:
        demos = collect(env, episodes=1, seed=0)
    assert found(demos, env.observation_space, env.action_space) == []
    assert found(shown(demos, frozen(300, 330))) == [("frozen", (0,))]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_frames_of_any_form_are_recognised_without_an_environment(pan, form):
    demos = shown(pan[:2], form)
    checkup = check_demos(demos)
    assert (checkup.faults, checkup.policy.design) == ([], "view-shift")
    assert "shift_actions=2," in find_faults(shift_actions(demos, -2))[0].fix


@pytest.mark.parametrize("late", [-2, 1, 3])
def test_a_shift_is_found_from_a_moving_or_a_fixed_camera(pan, maze, late):
    for demos in (pan[:1], maze[0][:1]):
        (fault,) = find_faults(shift_actions(demos, -late))
        assert f"shift_actions={late}," in fault.fix


@pytest.mark.parametrize(("start", "stop"), [(20, 40), (30, 151), (0, 151)])
def test_frozen_frames_are_found(pan, start, stop):
    faults = check_demos(shown(pan[:3], frozen(start, stop), [1])).faults
    assert [(fault.kind, fault.episodes) for fault in faults] == [("frozen", (1,))]
    assert f"from step {start} to step {stop - 1}" in faults[0].problem


def test_a_dead_camera_is_named_and_a_picture_of_the_goal_is_no_fault(pan):
    (fault,) = check_demos(shown(pan[:2], lambda frames: {"head": frames, "wrist": 0 * frames})).faults
    assert (fault.kind, fault.episodes) == ("frozen", (0, 1))
    assert "observations['wrist']" in fault.problem
    assert found(shown(pan[:2], np.zeros_like)) == [("frozen", (0, 1))]
    assert found(shown(pan[:4], lambda frames: {"head": frames, "goal": frozen(0, 151)(frames)})) == []


@pytest.mark.parametrize(
    ("wrong", "white"), [(lambda f: f / 255, 255), (lambda f: f, 1), (lambda f: f / 127.5 - 1, 1)]
)
def test_pixels_on_another_scale_than_the_space_are_a_fault(pan, wrong, white):
    demos = shown(shown(pan[:3], wrong, [2]), lambda frames: frames / 255 * white, [0, 1])
    checkup = check_demos(demos, spaces.Box(0, white, (32, 32, 3)), Pan.action_space)
    (fault,) = checkup.faults
    assert (fault.kind, fault.episodes) == ("out-of-range", (2,))
    assert fault.problem.endswith(f"not 0 to {white}.")


def test_normalised_frames_are_a_fault_without_an_environment(maze):
    assert found(shown(maze[0], lambda frames: (frames - 120.0) / 60)) == [("out-of-range", (0, 1))]


def test_an_idle_start_is_found_through_a_cameras_noise(pan):
    e, rng = pan[0], np.random.default_rng(0)
    frames = np.r_[e.observations[[0] * 20], e.observations]
    noisy = np.clip(frames + rng.normal(0, 1, frames.shape), 0, 255).astype(np.uint8)
    demos = Demonstrations.from_arrays([noisy], [np.r_[np.zeros((20, 1)), e.actions]])
    assert found(demos) == [("idle", (0,))]
    assert len(trim_idle(demos)[0]) == len(e)


def test_copies_and_mirrored_actions_are_found(pan):
    assert found(pan[[0, 1, 0]]) == [("duplicate", (2,))]
    assert found(pan[:9] + Demonstrations([replace(pan[9], actions=-pan[9].actions)])) == [("outlier", (9,))]


def test_faults_of_a_state_beside_an_image_name_its_key(pan):
    def with_state(frames):
        depth = np.minimum(np.arange(151) / 100 + frames[0].mean() / 1000, 1.3)
        return {"camera": frames, "state": np.column_stack([np.sin(np.arange(151) / 9), depth])}

    demos = shown(pan[:4], with_state)
    (fault,) = check_demos(demos).faults
    assert "column 1 of ['state'] stuck at 1.3" in fault.problem
    column, value = re.search(r"end_at=\[(\d+),(.*?)]", fault.fix).groups()
    ended = end_at(demos, int(column), float(value))
    assert [(e.observations["state"][:, 1] == 1.3).sum() for e in ended] == [1] * 4

    space = spaces.Dict(camera=PAN[0], state=spaces.Box(0, 2, (2,)))
    (fault,) = check_demos(ended, space, Pan.action_space).faults
    assert "column 0 of ['state'], which takes 0 to 2" in fault.problem


def test_images_without_actions_or_in_few_steps_have_no_faults(pan):
    frames, actions = pan[0].observations, pan[0].actions
    short = [Demonstrations.from_arrays([frames[:n]], [actions[:n]]) for n in (1, 3)]
    for demos in (pan[:2].without_actions(), *short):
        assert check_demos(demos).faults == []


@pytest.mark.parametrize(
    ("space", "match_on", "message"),
    [
        (spaces.Box(0, 255, (64, 64, 3), np.uint8), None, r"shape \(32, 32, 3\) a step"),
        (spaces.Box(0, 1, (4,)), None, r"shape \(32, 32, 3\) a step"),
        (spaces.Dict(camera=PAN[0]), None, "must be a dict"),
        (None, [3], "principal component 3 of the image"),
    ],
)
def test_a_space_or_a_phase_that_does_not_fit_is_refused(pan, space, match_on, message):
    with pytest.raises(ValueError, match=message):
        check_demos(pan[:1], space, None, match_on)


def test_delta_is_of_what_the_next_frame_shows():
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (600, 1))
    lefts = np.clip(100 + 3 * np.r_[0, actions.cumsum()], 0, 280).round().astype(int)
    frames = np.array([Pan.WALL[:, left : left + 32] for left in lefts])
    shares = [
        action_variance(Transitions.of(Demonstrations.from_arrays([frames], [taken])), 20).share
        for taken in (actions, rng.permutation(actions))
    ]
    assert shares[0] > 0.5
    assert abs(shares[1]) < 0.1


def test_fans_have_no_arrows_in_the_plane_of_two_components(maze):
    data = Transitions.of(shown(maze[0], lambda frames: {"at": frames[:, 40, :2, 0], "camera": frames}))
    agent = SimpleNamespace(inverse_action=lambda states, futures: (futures - states)[:, :2])
    fans = [action_fans(agent, data, action_variance(data, 5), plane, 5) for plane in ((0, 1), (2, 3))]
    assert [each.planar for each in fans] == [True, False]


def test_memory_stays_far_below_the_size_of_the_frames(pan):
    demos = shown(pan[:2], lambda frames: frames.repeat(16, 1).repeat(16, 2))
    tracemalloc.start()
    faults = found(demos)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert faults == []
    assert peak < 0.25 * sum(frames.nbytes for frames in demos.observations)
