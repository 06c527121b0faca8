import re
from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces
from tabletop import carried

from pidm_agents.analysis.faults import check_demos, find_faults
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.load import load_demos
from pidm_agents.data.published import PUBLISHED, load_published
from pidm_agents.data.repair import shift_actions, trim_idle


def found(demos, *task):
    return [(fault.kind, fault.episodes) for fault in find_faults(demos, *task)]


def with_episode(demos, number, **fields):
    return Demonstrations([replace(e, **fields) if i == number else e for i, e in enumerate(demos)])


@pytest.mark.parametrize("seed", range(6))
def test_clean_demonstrations_have_no_faults(cursor, seed):
    assert found(cursor(episodes=1 + 4 * seed, seed=seed)) == []


def test_feedback_on_a_noisy_state_is_not_a_shift(cursor):
    assert found(cursor(wobble=0)) == []


@pytest.mark.parametrize("late", [-3, -1, 1, 2])
@pytest.mark.parametrize("episodes", [1, 12])
def test_a_shift_is_found_and_its_option_repairs_it(cursor, episodes, late):
    shifted = shift_actions(cursor(episodes), -late)
    (fault,) = find_faults(shifted)
    assert ("late" if late > 0 else "early") in fault.problem
    assert found(shift_actions(shifted, int(re.search(r"shift_actions=(-?\d)", fault.fix)[1]))) == []


def test_idle_starts_are_found_and_trimming_repairs_them(cursor):
    demos = cursor()
    for number in (2, 5):
        e = demos[number]
        waiting = np.r_[e.observations[[0] * 15], e.observations], np.r_[np.zeros((15, 2)), e.actions]
        demos = with_episode(demos, number, observations=waiting[0], actions=waiting[1], rewards=None)
    assert found(demos) == [("idle", (2, 5))]
    assert found(trim_idle(demos)) == []


def test_values_outside_the_bounds_are_counted(cursor):
    demos, wide = cursor(), spaces.Box(-50, 50, (2,))
    assert found(demos, wide, wide) == []
    outside = sum(int((np.abs(actions) > 1).any(axis=1).sum()) for actions in demos.actions)
    (fault,) = check_demos(demos, wide, spaces.Box(-1, 1, (2,))).faults
    assert f"actions of {outside} steps" in fault.problem
    assert "clip_actions=true" in fault.fix
    (fault,) = check_demos(demos, spaces.Box(0, 50, (2,)), wide).faults
    assert fault.problem.startswith("The observations")


def test_an_id_that_the_space_lacks_is_a_fault_and_not_an_error():
    actions = np.random.default_rng(0).integers(2, size=60)
    states = np.r_[0, np.cumsum(2 * actions - 1)][:, None]
    demos = Demonstrations.from_arrays([states], [actions + 1])
    (fault,) = check_demos(demos, spaces.Box(-99, 99, (1,)), spaces.Discrete(2)).faults
    assert "ids from 0 to 1" in fault.problem


def test_a_sensor_glitch_is_found_without_an_environment(cursor):
    demos = cursor()
    states = demos[3].observations.copy()
    states[40, 1] = -9999
    (fault,) = check_demos(with_episode(demos, 3, observations=states)).faults
    assert (fault.kind, fault.episodes) == ("spike", (3,))
    assert "step 40" in fault.problem


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (
            lambda e: {"observations": e.observations[:16], "actions": e.actions[:15], "rewards": None},
            "shorter",
        ),
        (lambda e: {"rewards": 0.1 * e.rewards}, "lower return"),
        (lambda e: {"observations": e.observations + 40}, "States far"),
        (lambda e: {"actions": e.actions * [1, -1]}, "another effect"),
    ],
)
def test_an_outlying_episode_is_named(cursor, change, reason):
    demos = cursor(16)
    (fault,) = check_demos(with_episode(demos, 7, **change(demos[7]))).faults
    assert (fault.kind, fault.episodes) == ("outlier", (7,))
    assert reason in fault.problem


def test_a_long_episode_and_copies(cursor):
    assert found(cursor() + cursor(1, 170, seed=1)) == [("outlier", (12,))]
    assert found(cursor() + cursor()[3:5]) == [("duplicate", (12, 13))]


def test_the_check_names_the_episodes_that_learning_skips():
    whole = carried(3)
    stopped = Episode(whole[2].observations[:16], whole[2].actions[:15])
    checkup = check_demos(Demonstrations([whole[0], stopped, whole[1], whole[0]]))
    assert [(fault.kind, fault.repair.drop) for fault in checkup.faults] == [
        ("duplicate", (3,)),
        ("stopped", (1,)),
    ]
    assert checkup.policy.skipped_episodes == (1, 3)


def test_map_coordinates_give_the_faults_of_local_ones(cursor):
    for late, faults in ((0, []), (1, [("shifted", ())])):
        demos = shift_actions(cursor(), -late)
        far = [replace(e, observations=0.1 * e.observations + [5e6, 4e5]) for e in demos]
        assert found(Demonstrations(far)) == faults


def test_what_cannot_be_judged_is_a_note(cursor):
    tiny = Demonstrations([Episode(np.zeros((1, 2)), np.zeros((1, 2)))])
    for demos in (cursor().without_actions(), tiny):
        checkup = check_demos(demos)
        assert (checkup.faults, checkup.policy) == ([], None)
        assert checkup.notes[-1].startswith("PIDM cannot learn")
    assert check_demos(cursor(1, 3)).faults == []


@pytest.mark.parametrize("name", PUBLISHED)
def test_no_false_alarm_on_a_published_set(data_dir, name):
    assert found(load_published(name)) == []


def test_the_raw_mountain_car_recording(data_dir):
    path = data_dir / "public" / "mountaincar_human.npy"
    shifted, overrun = check_demos(load_demos(path, actions=-1)).faults
    assert "shift_actions=1," in shifted.fix
    assert "end_at=[0,0.6]" in overrun.fix
    assert found(load_demos(path, actions=-1, shift_actions=1, end_at=[0, 0.6])) == []
