"""Knowing when an agent is lost."""

import numpy as np
import pytest
import released
import tabletop
from guarded import NAMES, exported, in_every_form, learned, tank
from gymnasium import spaces
from toys import Cursor, Panner, to_origin

from pidm_agents import PIDM, Demonstrations, NearestNeighbor, collect, evaluate, load_agent, load_onnx
from pidm_agents.core.novelty import MAX_STATES
from pidm_agents.io.checkpoint import read_checkpoint, write_checkpoint
from pidm_agents.io.ranges import ImpossibleReading
from pidm_agents.reports.failures import report_failures


@pytest.mark.parametrize("episodes", [5, 40])
def test_held_out_states_are_familiar_and_novelty_grows_with_distance(episodes):
    agent, held_out = learned(tank(episodes)), np.vstack(tank(50, seed=1).observations)
    assert (agent.novelty(held_out) <= 1).mean() >= 0.99
    away = agent.novelty([[level, 1.5, 1, 0] for level in (60, 100, 160, 400, 4000)])
    assert (np.diff(away) > 0).all() and away[0] < 1 < away[2]


def test_one_episode_tells_its_like_from_another_place(maze_demos):
    agent = NearestNeighbor("PIDM-Maze-v0", maze_demos[:1]).learn()
    assert (agent.novelty(np.vstack(maze_demos[1:].observations)) <= 1).mean() >= 0.99
    seen = maze_demos[0].observations
    assert agent.novelty(np.append(seen[0, :2] + 0.8 * np.ptp(seen[:, :2], axis=0), seen[0, 2:])) > 1


@pytest.mark.parametrize("episodes", [1, 4])
@pytest.mark.parametrize(
    ("kept", "decimals"), [(slice(None), 2), (slice(7, -12), 9), (slice(20, None), 1)], ids=str
)
def test_rounded_or_trimmed_copies_do_not_narrow_what_is_familiar(episodes, kept, decimals):
    rng = np.random.default_rng(0)
    takes = [np.cos(np.linspace(0, 4, 150)[:, None] + range(5)) + rng.normal(0, 0.2, 5) for _ in range(8)]
    shown, held_out = takes[:episodes], np.vstack(takes[4:])
    copies = [take[kept].round(decimals) for take in shown]
    alone, doubled = (
        learned(Demonstrations.from_arrays(seen, seen), points=[], angles=[]).novelty(held_out)
        for seen in (shown, shown + copies)
    )
    assert np.median(doubled / alone) == pytest.approx(1, abs=0.15)


def test_a_correction_becomes_familiar_and_does_not_blunt_the_rest():
    agent, piece = learned(tank(3)), np.array([[150.0, 1.5, 1, 0], [149, 1.5, 1, 0]])
    assert (agent.novelty([piece[0], [115, 1.5, 1, 0]]) > 1).all()
    agent.add_demos(Demonstrations.from_arrays([piece], [np.zeros((2, 1))])).learn()
    assert agent.novelty(piece[0]) < 1 < agent.novelty([250, 1.5, 1, 0])


def test_a_failed_sensor_is_named_in_any_column(tmp_path):
    agent = learned(tank(6))
    assert agent.settings.ignore == (3,)
    good = tank(6)[2].observations[7]
    for policy in in_every_form(agent, tmp_path):
        for column, name in enumerate(NAMES):
            bad = np.where(np.arange(4) == column, -9999, good)
            explained = policy.novelty(bad, explain=True)
            assert explained.columns == [name] and explained.novelty == policy.novelty(bad) > 10
            with pytest.raises(ImpossibleReading, match=f"'{name}' has read -9999"):
                policy.predict(bad)
        fine, both = policy.novelty([good, [-9999, 1.5, -9999, 0]], explain=True)
        assert fine.columns == [] and set(both.columns) == {"level", "valve"}
        assert len(policy.predict(np.tile([150.0, 4, 0, 5], (50, 1)))[0]) == 50  # far, but possible
    assert agent.novelty(good, explain=True)[2:] == (2, 7)


def test_familiar_values_in_a_new_combination_are_novel():
    turn = np.linspace(0, 6, 80)
    rings = [radius * np.column_stack([np.cos(turn), np.sin(turn)]) for radius in (0.95, 1, 1.05)]
    agent = learned(Demonstrations.from_arrays(rings, rings), angles=[], points=[])
    assert agent.novelty([0.0, 1.02]) < 1 < agent.novelty([0.0, 0.0])


def test_an_angle_wraps_but_not_without_end(tmp_path):
    swings = [(np.linspace(-20, 20, 40)[:, None] + shift) % 360 for shift in (0, 1, 2)]
    agent = learned(Demonstrations.from_arrays(swings, [0 * s for s in swings]), angles={0: 360})
    for policy in in_every_form(agent, tmp_path):
        assert (policy.novelty([[359.9], [0.1], [-5.0], [365.0]]) <= 1).all()
        assert (policy.novelty([[180.0], [-10080.0]]) > 1).all()  # the last is a whole number of turns


def test_an_unseen_id_is_novel():
    ids = [np.array([0, 1, 3, 3])] * 3
    agent = learned(Demonstrations.from_arrays(ids, ids), seen=spaces.Discrete(4), taken=spaces.Discrete(4))
    assert agent.novelty(3) == 0 and agent.novelty(2, explain=True).columns == [0]


@pytest.mark.parametrize("episodes", [1, 4])
def test_a_relative_agent_minds_a_lost_object_and_not_where_it_lay(episodes, tmp_path):
    demos = tabletop.carried(episodes)
    agent = PIDM(tabletop.Carry(), demos, points=tabletop.POINTS).learn()
    plain = NearestNeighbor(tabletop.Carry(), demos, points=tabletop.POINTS).learn()
    others = np.vstack(collect(tabletop.Carry(), tabletop.carrier, 10, seed=5).observations)
    moved, dropped = others + np.append(0, [0.5, -0.6, 0] * 3), demos[0].observations[-1].copy()
    dropped[4:7] = demos[0].observations[0, 4:7]
    assert (plain.novelty(moved) > 1).all()
    for policy in in_every_form(agent, tmp_path):
        assert (policy.novelty(moved) <= 1).mean() >= 0.99 and policy.novelty(dropped) > 1


def test_images_are_judged_by_their_components(tmp_path):
    demos = collect("Pan-v0", Panner(), 4, seed=0)
    for policy in in_every_form(NearestNeighbor("Pan-v0", demos[:3], components=8).learn(), tmp_path):
        assert (policy.novelty(demos[3].observations) <= 1).mean() >= 0.99
        assert policy.novelty(np.zeros((32, 32, 3), np.uint8), explain=True).columns == ["image"]


def test_many_demonstrations_keep_a_bounded_search():
    agent = learned(tank(200))
    assert len(agent.guard.novelty.states) == MAX_STATES < len(agent.dataset)
    assert (agent.novelty(np.vstack(tank(20, seed=1).observations)) <= 1).mean() >= 0.99


def test_version_1_judges_each_column_alone_or_says_that_it_cannot(tmp_path):
    agent, seen = (
        load_agent(released.FOLDER / "pidm-force.pidm"),
        released.demonstrations("force")[0].observations,
    )
    assert (agent.novelty(seen) <= 1).all()
    assert agent.novelty([0, 0, -9999, 0], explain=True)[1:] == ([2], None, None)
    header, tensors = read_checkpoint(released.FOLDER / "pidm-force.pidm")
    write_checkpoint(
        tmp_path / "a.pidm", header | {"settings": header["settings"] | {"standardize": False}}, tensors
    )
    with pytest.raises(ValueError, match="knows no range"):
        load_agent(tmp_path / "a.pidm").novelty(seen)
    pytest.importorskip("onnxruntime")
    with pytest.raises(ValueError, match="version 1"):
        load_onnx(released.FOLDER / "pidm-force.onnx").novelty(seen)


def test_the_report_says_where_failures_leave(tmp_path):
    class Windy(Cursor):
        """Blows some episodes away from their tenth step."""

        def reset(self, **arguments):
            started, self.steps_taken = super().reset(**arguments), 0
            self.wind = self.state[0] > 0
            return started

        def step(self, action):
            self.state[1] += 3 * self.wind * (self.steps_taken >= 9)
            return *super().step(action)[:3], self.steps_taken == 20, {"success": not self.wind}

    played = collect("Cursor-v0", to_origin, 20)
    named = Demonstrations.from_arrays(played.observations, played.actions, observation_names=["x", "<y>"])
    agent = NearestNeighbor(Windy(), named).learn()
    for policy in (agent, exported(agent, tmp_path)):
        outcomes = report_failures(policy, Windy, tmp_path / "a.html", 8)
        assert [not o.failed for o in outcomes] == evaluate(policy, Windy, 8).successes.tolist()
        assert {(o.failed, o.step) for o in outcomes} == {(True, 10), (False, None)}
        page = (tmp_path / "a.html").read_text()
        assert "&lt;y&gt;" in page and "<y>" not in page and "data:image/png" in page
    (tmp_path / "log.csv").write_text("mine")
    with pytest.raises(FileExistsError, match="not a report on failures"):
        report_failures(agent, Windy, tmp_path / "log.csv")
    by_score = report_failures(agent, "Cursor-v0", tmp_path / "a.html", 4, pass_mark=0)
    assert all(o.failed for o in by_score) and "familiar states" in (tmp_path / "a.html").read_text()
