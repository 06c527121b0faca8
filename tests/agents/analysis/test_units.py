from dataclasses import replace

import numpy as np
import pytest
from robots import as_demos, legs, served

from pidm_agents.analysis.faults import find_faults
from pidm_agents.data.published import load_published


def arm(count=10, seed=0):
    """Five joints that follow their targets out and back, in degrees."""
    rng = np.random.default_rng(seed)
    stops = np.array([[0, -40, 60, 10, 5], [50, 20, -10, 70, 40], [-30, 45, 20, -20, 90]])
    paths = [legs(*((pose, 30) for pose in stops + rng.normal(0, 3, stops.shape))) for _ in range(count)]
    return as_demos([(served(targets, targets[0]), targets) for targets in paths])


def converted(demos, numbers, observed, acted):
    episodes = [
        replace(e, observations=e.observations * observed, actions=e.actions * acted) if i in numbers else e
        for i, e in enumerate(demos)
    ]
    return replace(demos, episodes=episodes)


@pytest.mark.parametrize("numbers", [(6, 7, 8, 9), (0,), (1, 4), (5, 6, 7, 8, 9)])
@pytest.mark.parametrize(
    ("observed", "acted"),
    [
        (np.pi / 180, np.pi / 180),
        (1000, 1000),
        (1000, 1),
        (1, 0.01),
        (23, 23),
        ([1, 1, 1, 1, 0.01], [1, 1, 1, 1, 0.01]),
        ([10, 10, 1, 1, 1], 1),
        ([1000, 1000, 1, 57.3, 1], 1),
    ],
)
def test_episodes_in_other_units_are_named(numbers, observed, acted):
    (fault,) = find_faults(converted(arm(), numbers, observed, acted))
    assert (fault.kind, fault.episodes, fault.repair.drop) == ("mixed-units", numbers, numbers)


def test_one_of_two_episodes_and_the_columns_name():
    demos = replace(converted(arm(2), [1], 1000, 1000), observation_names=list("abcde"))
    (fault,) = find_faults(demos)
    assert fault.episodes == (1,) and "observation column 0 ('a') is about" in fault.problem


@pytest.mark.parametrize("count", [2, 3, 5, 10])
def test_goals_that_happen_to_lie_near_the_start_are_no_other_units(count):
    rng = np.random.default_rng(count)
    for _ in range(20):
        paths = [legs((np.zeros(3), 0), (rng.uniform(-1, 1, 3), 40)) for _ in range(count)]
        faults = find_faults(as_demos([(served(targets, np.zeros(3)), targets) for targets in paths]))
        assert "mixed-units" not in [fault.kind for fault in faults]


@pytest.mark.parametrize("name", ["pusht", "g1", "maze_human", "adroit_door_human"])
@pytest.mark.parametrize("numbers", [(3,), (0, 2, 5, 7)])
def test_real_recordings_with_some_episodes_in_other_units(data_dir, name, numbers):
    pytest.importorskip("pyarrow")
    demos = converted(load_published(name)[:10], numbers, np.pi / 180, np.pi / 180)
    assert [(fault.kind, fault.episodes) for fault in find_faults(demos)] == [("mixed-units", numbers)]
