"""Teaching an agent more."""

from dataclasses import replace

import numpy as np
import pytest
import released
import tabletop
from guarded import NAMES, learned, tank
from toys import to_origin

from pidm_agents import PIDM, Demonstrations, collect, load_agent
from pidm_agents.cli.main import main
from pidm_agents.io import stored_demos
from pidm_agents.io.checkpoint import read_checkpoint


@pytest.mark.parametrize("name", ["pidm", "bc", "nearest"])
def test_adding_gives_the_agent_that_had_all_from_the_start(name, build, force_demos, tmp_path):
    env, seen = released.make_env("force"), force_demos[5].observations
    whole, live = (build(name, env, force_demos[:n], seed=2, history=2).learn() for n in (4, 1))
    live.save(tmp_path / "a.pidm")
    for agent in (live, load_agent(tmp_path / "a.pidm")):
        agent.add_demos(force_demos[1:2]).add_demos(force_demos[2:4]).learn()
        np.testing.assert_array_equal(agent.predict(seen)[0], whole.predict(seen)[0])
        np.testing.assert_array_equal(agent.novelty(seen), whole.novelty(seen))


@pytest.mark.parametrize("case", ["pidm-shift", "pidm-own", "bc-encoder"])
def test_images_and_a_users_own_parts_are_taught_more(case, tmp_path):
    if case == "bc-encoder":
        pytest.importorskip("imitation")
    (live := released.untrained(case).learn()).save(tmp_path / "a.pidm")
    loaded, old = load_agent(tmp_path / "a.pidm", **released.own_parts(case)), live.get_demos()
    more = Demonstrations([replace(old[0], actions=0.9 * old[0].actions)])
    live.add_demos(more), loaded.add_demos(more, old=old)
    first, second = (released.actions(agent.learn(), case) for agent in (live, loaded))
    assert first == second and len(loaded.dataset) > more.steps * 2


def test_a_relative_agent_takes_a_short_correction(tmp_path):
    demos = tabletop.carried(3)
    PIDM(tabletop.Carry(), demos[:2], points=tabletop.POINTS).learn().save(tmp_path / "a.pidm")
    piece = Demonstrations.from_arrays([demos[2].observations[4:10]], [demos[2].actions[4:9]])
    agent = load_agent(tmp_path / "a.pidm").add_demos(piece).learn()
    assert agent.settings.design == "relative" and len(collect(tabletop.Carry(), agent)[0]) < 80


def test_auto_is_chosen_again_and_the_rest_stays(tmp_path):
    short = Demonstrations.from_arrays([tank(1)[0].observations[:8]], [tank(1)[0].actions[:8]])
    learned(short, neighbors=2).save(tmp_path / "a.pidm")
    agent = load_agent(tmp_path / "a.pidm")
    assert agent.settings.ignore == ()
    settings = agent.add_demos(tank(5), max_change=0.5).settings
    assert (settings.ignore, settings.neighbors, settings.max_change) == ((3,), 2, 0.5)


def test_a_loaded_agent_goes_on_from_its_weights(cursor_demos, tmp_path):
    live = PIDM("Cursor-v0", cursor_demos[:4], idm_demos=cursor_demos[4:], **released.TINY).learn()
    live.save(tmp_path / "a.pidm")
    loaded, seen = load_agent(tmp_path / "a.pidm"), cursor_demos[0].observations
    np.testing.assert_array_equal(loaded.learn(5).predict(seen)[0], live.learn(5).predict(seen)[0])
    assert loaded.num_timesteps == 25 and len(loaded.add_demos(cursor_demos[:1]).idm_demos) == 8


def test_a_failure_leaves_the_agent_as_it_was(cursor_demos):
    agent, seen = learned(tank(3)), tank(1, seed=4)[0].observations
    before = dict(vars(agent)), agent.predict(seen)[0], agent.novelty(seen)
    for more, settings, message in [
        (cursor_demos, {}, "shape"),
        (replace(tank(1), observation_names=["depth", *NAMES[1:]]), {}, "lack 'level'"),
        (tank(1), {"ignore": [9]}, "names column 9"),
        ("log.csv", {}, "must be Demonstrations"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            agent.add_demos(more, **settings)
        assert all(vars(agent)[name] is value for name, value in before[0].items())
    np.testing.assert_equal((agent.predict(seen)[0], agent.novelty(seen)), before[1:])


def test_a_checkpoint_may_leave_the_data_out(tmp_path, monkeypatch):
    agent, path = learned(tank(3), PIDM, design="joint", **released.TINY), tmp_path / "a.pidm"
    agent.save(path, demos=False)
    assert max(len(tensor) for tensor in read_checkpoint(path)[1].values() if tensor.ndim) < 60
    assert load_agent(path).novelty([-9999, 1, 1, 0], explain=True).columns == ["level"]
    monkeypatch.setattr(stored_demos, "MAX_MEGABYTES", 0)
    for demos, held in [(None, False), (True, True)]:
        agent.save(path, demos=demos)
        assert (load_agent(path).get_demos() is not None) == held


def test_version_1_needs_its_old_demonstrations():
    agent, old = load_agent(released.FOLDER / "pidm-force.pidm"), released.demonstrations("force")
    for attempt in (agent.learn, lambda: agent.add_demos(old[3:])):
        with pytest.raises(ValueError, match=r"no demonstrations: version 1.*old=demos"):
            attempt()
    agent.add_demos(old[3:], old=old[:3]).learn()
    assert released.actions(agent, "pidm-force") == released.actions(
        released.untrained("pidm-force").learn(), "pidm-force"
    )


def test_dagger_keeps_its_labels_and_asks_for_what_a_checkpoint_lacks(build, cursor_demos, tmp_path):
    agent = build("dagger", "Cursor-v0", cursor_demos[:1], expert=to_origin).learn()
    agent.save(tmp_path / "a.pidm")
    assert len(agent.add_demos(cursor_demos[1:2]).learn()._batches.states) == 25 * (2 + 2 * 4)
    loaded = load_agent(tmp_path / "a.pidm")
    for given, lacking in [({}, "env="), ({"env": "Cursor-v0"}, "expert=")]:
        with pytest.raises(ValueError, match=lacking):
            loaded.add_demos(cursor_demos[1:2], **given)
    loaded.add_demos(cursor_demos[1:2], env="Cursor-v0", expert=to_origin).learn()
    assert len(loaded._batches.states) == 25 * (2 + 4)


def test_the_command_widens_a_range_that_came_from_the_log(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tank(2).save("old.npz")
    Demonstrations.from_arrays([np.tile([5.0, 1, 1, 0], (3, 1))], [np.full((3, 1), 2.5)]).save("more.npz")
    assert main(["train", "nearest", "--demos", "old.npz", "--no-keep-demos"]) == 0
    words = ["train", "--from", "agent.pidm", "--demos", "more.npz", "--out", "agent.pidm"]
    assert main(words) == 1 and "--old-demos" in capsys.readouterr().err
    assert main([*words, "bc"]) == 1 and "holds a 'nearest' agent" in capsys.readouterr().err
    assert main([*words, "--old-demos", "old.npz"]) == 0 and load_agent("agent.pidm").get_demos() is None
    assert main([*words, "--old-demos", "old.npz", "--keep-demos"]) == 0
    agent = load_agent("agent.pidm")
    assert agent.action_space.high == 2.5 and len(agent.get_demos()) == 3


def test_a_callback_may_dump_the_logs(cursor_demos):
    callbacks = pytest.importorskip("stable_baselines3.common.callbacks")

    class Dumping(callbacks.BaseCallback):
        def _on_step(self):
            self.logger.record("mine", 1)
            self.model.dump_logs()
            return not self.logger.name_to_value

    assert PIDM("Cursor-v0", cursor_demos).learn(3, callback=Dumping()).num_timesteps == 3
