from dataclasses import replace
from functools import partial
from importlib import import_module

import pytest

from pidm_agents import PIDM, NearestNeighbor
from pidm_agents.algorithms.pidm.predictors import PREDICTORS
from pidm_agents.core import registry
from pidm_agents.data import published
from pidm_agents.experiments.plan import make_plan
from pidm_agents.experiments.spec import list_suites, load_suite
from pidm_envs.extras import MissingExtraError


def keys(path, **changes):
    return {(t.agent, t.demos, t.seed): t.key for t in make_plan(load_suite(path).adjusted(**changes)).trials}


@pytest.mark.parametrize("name", list_suites())
def test_every_built_in_suite_can_be_planned(data_dir, name):
    for module in ("imitation", "gym_pusht", "pybullet", *["mujoco"] * (name == "mujoco")):
        pytest.importorskip(module)
    suite = load_suite(name).adjusted(demos=[1], seeds=1)
    envs = {label: replace(entry, pool=1) for label, entry in suite.envs.items()}
    try:
        trials = make_plan(replace(suite, envs=envs)).trials
    except MissingExtraError as error:
        pytest.skip(str(error))
    assert {t.agent for t in trials} == set(suite.agents) and {t.env for t in trials} == set(suite.envs)


def test_agents_share_nested_subsets(suite):
    trials = make_plan(load_suite(suite("[agents.nearest]"))).trials
    names = {(t.agent, t.demos, t.seed): [e.name for e in t.demonstrations()] for t in trials}
    assert names["nearest", 3, 1] == names["drifter", 3, 1] != names["nearest", 3, 2]
    assert names["nearest", 3, 1][:1] == names["nearest", 1, 1]


def test_a_key_changes_with_whatever_a_result_depends_on(suite, cursor_demos, tmp_path):
    path = suite("[agents.pidm]")
    usual = keys(path, agents=["pidm"])
    assert usual.items() <= keys(path, demos=[1, 2, 3], seeds=4).items()  # extending reuses
    assert keys(path, agents=["pidm"], settings={"batch_size": 256}) == usual  # the default, spelt out
    changed = [keys(path, agents=["pidm"], settings={"k": 2}), keys(path, agents=["pidm"], rollouts=3)]
    changed.append(keys(suite("[agents.pidm]", **{'-v0"': '-v0"\noptions.reward_scale = 2'})))
    path = suite("[agents.pidm]")
    cursor_demos[:5].without_actions().save(tmp_path / "cursor.npz")
    for other in [*changed, keys(path)]:
        assert not set(other.values()) & set(usual.values())


def test_all_that_an_agent_can_read_of_its_demonstrations_is_in_the_key(suite, cursor_demos, tmp_path):
    def changed(**values):
        return replace(cursor_demos, episodes=[replace(episode, **values) for episode in cursor_demos])

    path, found = suite(), []
    named = replace(cursor_demos, observation_names=["x", "y"])
    for demos in (cursor_demos, changed(rewards=[1.0] * 25), changed(terminated=True), named):
        assert demos.digest() == cursor_demos.digest()
        demos.save(tmp_path / "cursor.npz")
        found += keys(path).values()
    assert len(set(found)) == len(found)
    assert keys(path, trial_seconds=5, trial_gigabytes=1) == keys(path)


def test_editing_an_agents_file_changes_its_keys(suite, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    found = []
    for body in ("pass", "size = 2"):
        (tmp_path / "edited_agent.py").write_text(f"class Mine:\n    {body}\n")
        found.append(keys(suite(), agents=["edited_agent:Mine"]))
    assert not set(found[0].values()) & set(found[1].values())


def test_editing_a_predictors_file_changes_its_keys(suite, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(registry.AGENTS.registered, "bound", partial(PIDM, predictor="mine"))
    path, found = suite("[agents.bound]\n[agents.pidm]\nsettings.predictor = 'mine'"), []
    for body in ("pass", "size = 2"):
        source = f"from pidm_agents import Predictor\nclass Mine(Predictor):\n    {body}\n"
        (tmp_path / "edited_predictor.py").write_text(source)
        monkeypatch.setitem(PREDICTORS.registered, "mine", import_module("edited_predictor").Mine)
        found.append(keys(path))
    assert {cell[0] for cell, key in found[0].items() if found[1][cell] == key} == {"drifter"}


def test_a_simulated_player_stands_in_and_says_so(monkeypatch, tmp_path):
    monkeypatch.delenv("PIDM_DATA_DIR", raising=False)
    monkeypatch.setattr(published, "cache_dir", lambda: tmp_path)
    (trial,) = make_plan(load_suite("navigation").adjusted(["zigzag"], ["pidm"], [1], 1)).trials
    assert trial.env == "PIDM-Zigzag-v0" and "simulated (noisy); NOT the human data" in trial.pool.note


def test_a_suite_as_windows_saves_it(suite):
    path = suite()
    clean = keys(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert keys(path) == clean
    path.write_text(path.read_text(encoding="utf-8-sig"), encoding="utf-16")
    with pytest.raises(ValueError, match="save it as UTF-8"):
        keys(path)


@pytest.mark.parametrize(
    ("more", "replaced", "message"),
    [
        ("", {"seeds": "seds"}, "did you mean 'seeds'"),
        ("", {"= 3\n": "= 0\n"}, "seeds must be above 0"),
        ("", {"= 3\n": "= 1000000000\n"}, "the limit is 200,000"),
        ("", {"[1, 3]": "[100_000_000]"}, "demos is 100,000,000 and the limit is 100,000"),
        ("demos = [100_000_000]", {}, "demos is 100,000,000"),
        ("seeds = 100_000_000", {}, "the limit is 200,000"),
        ("", {"rollouts = 2": "rollouts = 100_000_000"}, "the limit is 1,000,000"),
        ("", {"rollouts = 2": "pool = 100_000_000"}, "the limit is 100,000"),
        ("", {"rollouts = 2": "checkpoints = 100_000_000"}, "the limit is 1,000"),
        ("", {"rollouts = 2": "trial_seconds = 0"}, "trial_seconds must be above 0"),
        ("[envs.x]\n" + "".join(f"grid.k{i} = [1, 2]\n" for i in range(40)), {}, "10,000 environments"),
        ("settings.x = " + "[" * 2000, {}, "suite.toml: "),
        ("", {"[1, 3]": "[1, 30]"}, "has 12 demonstrations, not 30"),
        ("", {"Cursor-v0": "Cursr-v0"}, "cannot make"),
        ("", {"seeds": "version = 2\nseeds"}, "upgrade pidm"),
        ("[agents.pdim]", {}, "did you mean 'pidm'"),
        ("[agents.pidm]\nsettings.updats = 1", {}, "did you mean 'updates'"),
        ("[agents.pidm]\nby_env.cursr = {}", {}, "did you mean 'cursor'"),
        ("[agents.pidm]\nsettings.seed = 1", {}, "the suite sets each trial's seed"),
        ("[[report]]\nkind = 'pie'", {}, "kind must be"),
        ("[agents", {}, r"suite\.toml: "),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named_before_anything_runs(suite, more, replaced, message):
    with pytest.raises(ValueError, match=message):
        keys(suite(more, **replaced))


def test_agents_made_in_code_get_keys_of_their_own(suite, monkeypatch):
    def typed(body):
        exec(f"class Mine:\n    {body}", found := {"__name__": "prompt"})
        return found["Mine"]

    def key(agent=PIDM, **settings):
        monkeypatch.setitem(registry.AGENTS.registered, "mine", agent)
        return keys(suite(), agents=["mine"], settings=settings)["mine", 1, 0]

    bodies = ["size = 1", "size = 2", "def learn(self, n=1): pass", "def learn(self, n=2): pass"]
    agents = [partial(PIDM, k=1), partial(PIDM, k=8), partial(NearestNeighbor), *map(typed, bodies)]
    found = [*map(key, agents), key(predictor=lambda seen, k: seen), key(predictor=lambda seen, k: -seen)]
    assert len(set(found)) == len(found)
    assert [key(partial(PIDM, k=1)), key(typed(bodies[0]))] == [found[0], found[3]]
