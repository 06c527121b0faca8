"""Stopped takes, copies, large coordinates and other units in what an agent learns from."""

from dataclasses import replace

import numpy as np
import pytest
import released
import robots
import tabletop
from guarded import NAMES, in_every_form, learned, tank
from gymnasium import spaces

from pidm_agents import (
    PIDM,
    Demonstrations,
    Episode,
    NearestNeighbor,
    collect,
    evaluate,
    load_agent,
    load_published,
)
from pidm_agents.data.centring import find_origin
from pidm_agents.data.takes import LeftOutWarning, find_copies, find_stopped
from pidm_agents.io.checkpoint import read_checkpoint


def part(episode, start, stop):
    first, last = (int(share * len(episode)) for share in (start, stop))
    return Demonstrations([Episode(episode.observations[first : last + 1], episode.actions[first:last])])


@pytest.mark.parametrize(("share", "good"), [(0.1, 1), (0.3, 2), (0.5, 5)])
def test_a_stopped_take_is_left_out_and_named(share, good):
    demos = tabletop.carried(6)
    with pytest.warns(LeftOutWarning, match="leaves out episode 0, which is a take that stops"):
        agent = PIDM(tabletop.Carry(), part(demos[5], 0, share) + demos[:good]).learn()
    assert evaluate(agent, tabletop.Carry, 8, measure="success").mean == 1
    assert len(agent.get_demos()) == good + 1 and len(agent.demos) == good
    assert agent.novelty(demos[0].observations[9], explain=True)[2:] == (1, 9)


@pytest.mark.filterwarnings("ignore:learning leaves out")
@pytest.mark.parametrize("flagged", [True, False])
def test_stopped_takes_may_outnumber_the_whole_ones(flagged):
    demos = tabletop.carried(3)
    whole = Demonstrations([replace(demos[0], terminated=flagged)])
    agent = PIDM(tabletop.Carry(), whole + part(demos[1], 0, 0.3) + part(demos[2], 0, 0.4)).learn()
    assert evaluate(agent, tabletop.Carry, 8, measure="success").mean == 1


def test_stopped_and_idle_takes_are_told_from_corrections_and_whole_ones():
    fetches = robots.as_demos(robots.fetching(np.random.default_rng(0), 6))
    idle = Demonstrations.from_arrays([np.zeros((150, 3))], [np.zeros((149, 3))])
    assert find_stopped(fetches) == []
    assert find_stopped(fetches + part(fetches[0], 0, 0.7) + part(fetches[1], 0.3, 0.5) + idle) == [6, 8]


def test_a_short_stretch_of_a_gait_stays():
    gait = np.sin(np.arange(400)[:, None] / 7 + [0, 1, 2])
    assert find_stopped(Demonstrations.from_arrays(*[[gait, gait[1:], gait[:150]]] * 2)) == []


@pytest.mark.parametrize("name", ["maze_human", "pusht", "adroit_door_human", "g1", "imitation_pendulum"])
def test_no_published_episode_is_left_out(name, data_dir):
    if name == "g1":
        pytest.importorskip("pyarrow")
    demos = load_published(name)
    assert find_stopped(demos) == [] and find_copies(demos) == {}


def test_copies_are_left_out_but_chance_repeats_of_whole_numbers_are_not():
    demos, held_out = tank(4), tank(3, seed=1)[0].observations
    resaved = replace(
        demos, episodes=[replace(e, observations=np.float32(e.observations)) for e in demos[:2]]
    )
    with pytest.warns(LeftOutWarning, match="episodes 4, 5: each is a copy"):
        twice = learned(demos + resaved)
    np.testing.assert_array_equal(twice.novelty(held_out), learned(demos).novelty(held_out))
    assert find_copies(Demonstrations.from_arrays([np.eye(3)] * 2, [[0, 1, 1]] * 2)) == {}


def test_a_loaded_agent_goes_on_with_the_episodes_that_it_learned_from(tmp_path):
    with pytest.warns(LeftOutWarning):
        learned(tank(2) + tank(1), PIDM, **released.TINY).save(tmp_path / "a.pidm")
    assert len(load_agent(tmp_path / "a.pidm").learn(2).demos) == 2


class OnAMap(tabletop.Carry):
    """The same table, at map coordinates in metres."""

    observation_space = spaces.Box(-np.inf, np.inf, (10,), np.float64)
    PLACE = np.r_[0, [431_000.0, 5_412_000.0, 0] * 3]

    def reset(self, **arguments):
        return self.PLACE + super().reset(**arguments)[0], {}

    def step(self, action):
        seen, *rest = super().step(action)
        return self.PLACE + seen, *rest


def test_map_coordinates_are_learned_as_well_as_small_ones(tmp_path):
    demos = collect(OnAMap(), lambda seen: tabletop.carrier(seen - OnAMap.PLACE), 1, seed=0)
    agent, seen = PIDM(OnAMap(), demos).learn(), demos[0].observations
    assert agent.settings.points == tabletop.POINTS
    assert np.abs(agent.predict_future(seen[0]) - seen[1]).max() < 1e-3
    for policy in in_every_form(agent, tmp_path):
        assert evaluate(policy, OnAMap, 5, measure="success").mean == 1 and policy.novelty(seen).max() < 0.1
    assert policy.session.get_inputs()[0].type == "tensor(double)"


def test_latitudes_are_centred_and_a_resting_object_or_a_clock_is_not(rng):
    time = np.linspace(0, 1, 100)
    columns = [
        47.37 + 1e-4 * np.sin(3 * time),
        825 + rng.normal(0, 0.01, 100),
        1.7e9 + time,
        0.02 + 1e-6 * time,
    ]
    assert find_origin(np.column_stack(columns)) == pytest.approx([47.37, 0, 0, 0], abs=1e-3)


def test_numbers_that_an_agent_cannot_use_are_refused():
    path = np.linspace(0, 1, 20)[:, None] ** [1, 2]
    for seen, taken, bounds, message in [
        (path, 5e6 + path, (-np.inf, np.inf), "action column 0 varies too little"),
        (path, 20 + 70 * path, (-1, 1), "recorded actions lie far outside"),
        (20 + 70 * path, path, (-1, 1), "recorded observations lie far outside"),
    ]:
        space = spaces.Box(*bounds, (2,))
        with pytest.raises(ValueError, match=message):
            learned(Demonstrations.from_arrays([seen], [taken]), seen=space, taken=space)


def test_more_demonstrations_are_lined_up_by_name(tmp_path):
    learned(tank(2)).save(tmp_path / "a.pidm")
    more = tank(1, seed=5)
    turned = Demonstrations.from_arrays(
        [more[0].observations[:, ::-1]], more.actions, observation_names=NAMES[::-1]
    )
    agent = load_agent(tmp_path / "a.pidm").add_demos(turned)
    np.testing.assert_array_equal(agent.get_demos()[2].observations, more[0].observations)


def test_a_checkpoint_holds_camera_frames_only_on_request(tmp_path):
    demos, path = released.demonstrations("pan"), tmp_path / "a.pidm"
    agent = NearestNeighbor(released.make_env("pan"), demos, **released.SEEING).learn()
    assert "no camera frames" in agent.save(path) and load_agent(path).get_demos() is None
    assert "every camera frame" in agent.save(path, demos=True)
    load_agent(path).save(path)
    np.testing.assert_array_equal(load_agent(path).get_demos()[0].observations, demos[0].observations)


def test_a_checkpoint_without_demonstrations_stays_without_them(tmp_path):
    learned(tank(2)).save(path := tmp_path / "a.pidm", demos=False)
    load_agent(path).add_demos(tank(1, seed=3), old=tank(2)).learn().save(path)
    assert load_agent(path).get_demos() is None and not len(read_checkpoint(path)[1]["guard.novelty.states"])
