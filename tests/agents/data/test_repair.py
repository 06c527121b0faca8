import numpy as np
import pytest

from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.load import load_demos
from pidm_agents.data.repair import end_at, idle_steps, shift_actions, trim_idle


@pytest.mark.parametrize(
    ("count", "by", "seen", "taken"),
    [(4, 1, [0, 1, 2, 3], [1, 2, 3]), (5, 2, [0, 1, 2], [2, 3]), (4, -1, [1, 2, 3], [0, 1, 2])],
)
def test_shift(count, by, seen, taken):
    demos = Demonstrations([Episode({"x": np.arange(count)}, np.arange(4), np.arange(4))], task="T")
    (episode,) = shifted = shift_actions(demos, by)
    assert episode.observations["x"].tolist() == seen and shifted.task == "T"
    assert episode.actions.tolist() == episode.rewards.tolist() == taken
    with pytest.raises(ValueError, match="too few to shift"):
        shift_actions(demos, 4)


def walk(idle, jitter=0.0):
    """Stand for `idle` steps, then go round a circle."""
    angles = np.linspace(0, 5, 60)
    actions = np.vstack([np.zeros((idle, 2)), np.c_[np.cos(angles), np.sin(angles)]])
    moves = actions + np.random.default_rng(0).normal(0, jitter, actions.shape)
    return np.vstack([[0, 0], np.cumsum(moves, axis=0)]), actions


@pytest.mark.parametrize("idle", [0, 5, 40, 2000])
def test_idle_start_beside_a_clock_a_noisy_sensor_and_a_constant(idle):
    places, actions = walk(idle)
    count = len(places)
    rows = np.c_[places, np.arange(count) / 30, np.random.default_rng(1).normal(size=count), np.ones(count)]
    assert idle_steps(Episode(rows, actions)) == idle_steps(Episode(rows)) == idle


def test_idle_start_in_a_noisy_task():
    assert 17 <= idle_steps(Episode(*walk(20, jitter=0.15))) <= 20


def test_what_is_not_idle():
    time = np.arange(50.0)
    assert idle_steps(Episode(time**3, np.ones(50))) == 0  # a slow start
    assert idle_steps(Episode(np.ones((9, 2)), np.ones(9))) == 0
    assert idle_steps(Episode([[1.0]], [0])) == 0
    assert idle_steps(Episode(np.maximum(time - 20, 0), time % 2)) == 0  # busy against a wall


def test_trim_as_a_function_and_as_an_option(tmp_path):
    demos = Demonstrations([Episode(*walk(12)), Episode(*walk(0))])
    trimmed = trim_idle(demos)
    assert trimmed[:1].digest() == trimmed[1:].digest() == demos[1:].digest()
    demos.save(tmp_path / "a.npz")
    assert load_demos(tmp_path / "a.npz", trim_idle=True).digest() == trimmed.digest()


def test_end_at():
    demos = Demonstrations([Episode(x, np.zeros(4)) for x in ([0, 1, 2, 3], [5, 4, 1, 0], [0, 0, 1, 1])])
    cut = end_at(demos, 0, 2)
    assert [(len(e), e.observations[-1], e.terminated) for e in cut] == [
        (2, 2, True),
        (2, 1, True),
        (4, 1, False),
    ]
    with pytest.raises(ValueError, match="columns 0 to 0"):
        end_at(demos, 1, 2)
