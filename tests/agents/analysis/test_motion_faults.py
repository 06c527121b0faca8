"""The faults that show in how the state moves, and their harmless look-alikes."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

from pidm_agents.analysis.discontinuities import find_resets
from pidm_agents.analysis.faults import find_faults
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.load import load_demos
from pidm_agents.data.published import load_published
from pidm_agents.data.repair import downsample, shift_actions

# Joints, their units and their sensor's noise.
RIGS = [(1, 1.0, 0.0), (2, 1.0, 0.0), (3, 57.3, 0.001), (7, 1e-3, 0.002)]
rigs = pytest.mark.parametrize(("joints", "unit", "noise"), RIGS)


def servo(joints=2, unit=1.0, noise=0.0, goals=None, count=10, steps=70, haste=0.12, seed=0):
    """A simulated operator leads a servo to each episode's goal with position targets."""
    rng = np.random.default_rng(seed)
    goals = np.ones((count, 1)) * np.linspace(0.8, -1.5, joints) if goals is None else goals
    states, targets = [rng.normal(0, 0.03, goals.shape)], []
    for _ in range(steps):
        targets.append(states[-1] + haste * (goals - states[-1]) + rng.normal(0, 0.008, goals.shape))
        states.append(states[-1] + 0.5 * (targets[-1] - states[-1]))
    seen = np.swapaxes(states, 0, 1)
    seen = seen + rng.normal(0, noise, seen.shape)
    return Demonstrations.from_arrays(unit * seen, unit * np.swapaxes(targets, 0, 1))


def each(demos, change, numbers=None):
    chosen = range(len(demos)) if numbers is None else numbers
    return replace(demos, episodes=[change(e) if i in chosen else e for i, e in enumerate(demos)])


def rows(episode, kept):
    return Episode(episode.observations[: len(episode)][kept], episode.actions[kept])


def joined(*episodes):
    return Episode(
        np.concatenate([e.observations[: len(e)] for e in episodes]),
        np.concatenate([e.actions for e in episodes]),
    )


def found(demos):
    return [(fault.kind, fault.episodes) for fault in find_faults(demos)]


@rigs
@pytest.mark.parametrize("count", [1, 4, 10])
def test_targets_that_lead_the_state_are_fine(joints, unit, noise, count):
    assert found(servo(joints, unit, noise, count=count, seed=count)) == []


@rigs
def test_copies_in_another_order_and_unit_are_found_and_a_shift_repairs_them(joints, unit, noise):
    demos = each(servo(joints, unit, noise), lambda e: replace(e, actions=1000 * e.observations[:-1, ::-1]))
    (fault,) = find_faults(demos)
    assert (fault.kind, len(fault.episodes), fault.repair.shift_actions) == ("copied-state", 10, 1)
    assert found(shift_actions(demos, 1)) == []


def test_copies_that_are_noisy_late_or_in_some_episodes():
    rng, demos = np.random.default_rng(0), servo()
    noisy = each(demos, lambda e: replace(e, actions=e.observations[:-1] + rng.normal(0, 0.003, (70, 2))))
    assert found(noisy) == [("copied-state", tuple(range(10)))]
    late = each(demos, lambda e: Episode(e.observations[1:], e.observations[:-2]))
    assert find_faults(late)[0].repair.shift_actions == 2
    some = find_faults(each(demos, lambda e: replace(e, actions=e.observations[:-1]), [2, 7]))[0]
    assert (some.kind, some.repair.drop) == ("copied-state", (2, 7))


def test_a_linear_controller_and_a_logged_leader_arm_are_no_copies():
    demos = servo()
    linear = each(demos, lambda e: replace(e, actions=0.88 * e.observations[:-1] + [0.096, -0.18]))
    leader = each(demos, lambda e: Episode(np.c_[e.actions, e.observations[:-1]], e.actions))
    assert "copied-state" not in dict(found(linear) + found(leader))


@rigs
@pytest.mark.parametrize("failed", [(6,), (0, 2, 3, 9)])
def test_episodes_that_end_elsewhere_are_named(joints, unit, noise, failed):
    goals = np.ones((10, 1)) * np.linspace(0.8, -1.5, joints)
    goals[list(failed), 0] = np.linspace(0.4, -0.2, len(failed))
    faults = find_faults(servo(joints, unit, noise, goals))
    assert [fault.repair.drop for fault in faults] == [failed]


@pytest.mark.parametrize("seed", range(4))
def test_goals_that_differ_by_episode_are_fine(seed):
    rng = np.random.default_rng(seed)
    assert "ends-elsewhere" not in dict(found(servo(goals=rng.uniform(-1, 1, (10, 3)), seed=seed)))
    goals = np.where(np.arange(10)[:, None] < 7, [1.0, 0.5], [-0.5, 1.0])
    hidden = servo(goals=goals, seed=seed)
    shown = [
        np.c_[states, np.tile(goal, (71, 1))] for states, goal in zip(hidden.observations, goals, strict=True)
    ]
    assert found(hidden) == [("ends-elsewhere", (7, 8, 9))]
    assert found(Demonstrations.from_arrays(shown, hidden.actions)) == []


def test_a_circuit_has_no_end_state():
    angles = [np.arange(steps) * 0.2 for steps in [100] * 6 + [85, 110, 117]]
    rng = np.random.default_rng(0)
    circles = [np.c_[np.cos(a), np.sin(a)] + rng.normal(0, 0.003, (len(a), 2)) for a in angles]
    assert found(Demonstrations.from_arrays(circles)) == []


@rigs
def test_resets_are_found_at_their_steps(joints, unit, noise):
    a, b, c, d = servo(joints, unit, noise, count=4)
    demos = Demonstrations([a, joined(b, c, d)])
    assert found(demos) == [("reset", (1,))]
    assert find_resets(demos) == {1: [70, 140]}


@pytest.mark.parametrize("period", [2 * np.pi, 360, 4096, 1000])
@pytest.mark.parametrize("joints", [1, 3])
def test_a_wrapping_angle_is_no_reset(period, joints):
    def wrapped(e):
        turned = (0.6 + 0.9 * e.observations[:, :1]) % 1 * period
        return Episode(np.c_[turned, e.observations[:, 1:]], e.actions - e.observations[:-1])

    demos = each(servo(joints, count=6), wrapped)
    assert np.diff(demos[0].observations[:, 0]).min() < -0.9 * period
    assert found(demos) == []
    assert find_resets(Demonstrations([joined(*demos[:2]), *demos[2:]])) == {0: [70]}


def test_a_new_goal_and_a_quaternions_flip_are_no_resets():
    def with_more(e):
        goal = np.where(np.arange(71)[:, None] < 30, [1.0, 2, 3], [-1, 0, 1])
        half = np.linspace(1, 2, 71)[:, None] + e.observations[0, 0]
        turn = np.c_[np.cos(half), np.sin(half) * [0.6, 0.64, 0.48]]
        return replace(e, observations=np.c_[e.observations, goal, turn * np.sign(turn[:, :1])])

    assert found(each(servo(), with_more)) == []


@rigs
@pytest.mark.parametrize("factor", [2, 3])
def test_two_rates_are_found_with_the_factor_that_joins_them(joints, unit, noise, factor):
    demos = downsample(servo(joints, unit, noise), factor, [1, 2, 5, 6])
    (fault,) = find_faults(demos)
    assert (fault.kind, fault.episodes, fault.repair.factor) == ("mixed-rates", (1, 2, 5, 6), factor)
    assert found(downsample(demos, factor, fault.repair.downsample)) == []


def test_rates_that_no_whole_factor_joins_are_repaired_by_dropping():
    demos = downsample(downsample(servo(steps=150, haste=0.06), 2, range(6)), 3, range(6, 10))
    (fault,) = find_faults(demos)
    assert (fault.kind, fault.repair.drop, fault.repair.downsample) == ("mixed-rates", (6, 7, 8, 9), ())


def test_a_faster_operator_is_not_another_rate():
    assert found(servo(count=5) + servo(count=5, steps=36, haste=0.24, seed=1)) == []


@pytest.mark.parametrize("lost", [[8], [8, 9, 10, 11, 12]])
@rigs
def test_dropped_frames_are_found_and_are_no_reset(joints, unit, noise, lost):
    demos = each(servo(joints, unit, noise), lambda e: rows(e, np.delete(np.arange(70), lost)), [3])
    (fault,) = find_faults(demos)
    assert (fault.kind, fault.repair.drop) == ("dropped-frames", (3,))
    assert "step 8 of episode" in fault.problem


def gripping(count, commanded=True):
    """Beside the joints: a gripper's velocity, and with `commanded` its opening and its command."""
    rng = np.random.default_rng(0)

    def grips(e):
        closed = (np.arange(71) > rng.integers(20, 50)).astype(float)
        speed = 30 * np.diff(closed, prepend=0) + rng.normal(0, 0.01, 71)
        seen = np.c_[e.observations, speed, closed]
        return Episode(seen, np.c_[e.actions, closed[1:]]) if commanded else Episode(seen[:, :3], e.actions)

    return each(servo(count=count), grips)


@pytest.mark.parametrize(("count", "commanded"), [(1, True), (10, True), (10, False)])
def test_a_grippers_velocity_is_no_spike(count, commanded):
    assert found(gripping(count, commanded)) == []


def glitch(column):
    def spoil(e):
        states = e.observations.copy()
        states[60, column] = -9999
        return replace(e, observations=states)

    return spoil


def test_a_glitch_is_a_spike_among_pulses_and_never_costs_every_episode():
    assert found(each(gripping(10), glitch(2), [4])) == [("spike", (4,))]
    (fault,) = find_faults(each(gripping(10), glitch(0)))
    assert (fault.kind, len(fault.episodes), fault.repair.drop) == ("spike", 10, ())
    assert "leave out" not in fault.fix


@pytest.mark.parametrize("order", [None, ["arm", "base"], ["base", "arm"]])
def test_a_column_is_named_as_recorded_whatever_the_space(order):
    flat = each(servo(3), glitch(2), [4])
    parts = each(
        flat, lambda e: replace(e, observations={"base": e.observations[:, :1], "arm": e.observations[:, 1:]})
    )
    boxes = {"arm": spaces.Box(-1e5, 1e5, (2,)), "base": spaces.Box(-1e5, 1e5, (1,))}
    space = order and spaces.Dict([(key, boxes[key]) for key in order])
    assert "column 1 of ['arm'] jumps" in find_faults(parts, space)[0].problem
    labelled = replace(flat, observation_names=["x", "y", "wrist"])
    assert "column 2 ('wrist') jumps" in find_faults(labelled, space)[0].problem


@pytest.mark.parametrize("name", ["g1_lerobot", "pusht"])
def test_real_recordings_with_the_faults_put_in(data_dir, name):
    pytest.importorskip("pyarrow")
    demos = (load_published(name) if name == "pusht" else load_demos(data_dir / "public" / name))[60:66]
    gaps = np.add.outer(np.arange(10, 1000, 25), [0, 1]).ravel()
    faulty = {
        "copied-state": each(demos, lambda e: replace(e, actions=e.observations[:, : e.actions.shape[1]])),
        "reset": Demonstrations([joined(*demos[:2]), *demos[2:]]),
        "mixed-rates": downsample(demos, 2, [3, 4, 5]),
        "dropped-frames": each(demos, lambda e: rows(e, ~np.isin(np.arange(len(e)), gaps)), [0]),
    }
    assert not faulty.keys() & dict(found(demos))
    assert [kind for kind, spoiled in faulty.items() if kind not in dict(found(spoiled))] == []
