import json
import os
import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import released
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from pidm_agents import BC, PIDM, NearestNeighbor, collect, load_agent
from pidm_agents.data.tasks import Task
from pidm_agents.io.checkpoint import read_header

FIXTURES = Path(__file__).parent / "fixtures"
VERSION_2 = json.loads((FIXTURES / "version2" / "actions.json").read_text())


@pytest.fixture
def saved(cursor_demos, tmp_path):
    agent = PIDM("Cursor-v0", cursor_demos).learn(5)
    agent.save(tmp_path / "a.pidm")
    return agent, tmp_path / "a.pidm"


def rewrite(path, **fields):
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["pidm"])
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(tensors, path, {"pidm": json.dumps(header | fields)})


@pytest.mark.parametrize("name", ["nearest", "pidm-nearest", "pidm-tracking", "pidm-learned", "bc-history"])
def test_version_1_files_still_give_their_actions(name):
    recorded = json.loads((FIXTURES / "version1-actions.json").read_text())
    agent, state = load_agent(FIXTURES / f"version1-{name}.pidm"), None
    for observation, expected in zip(recorded["observations"], recorded[name], strict=True):
        action, state = agent.predict(np.array(observation), state)
        np.testing.assert_allclose(action, expected, atol=1e-4)


def test_a_version_1_file_that_reads_images_still_gives_its_actions():
    agent, state = load_agent(FIXTURES / "version1-pidm-shift.pidm"), None
    for step, expected in enumerate([0.49064, 0.43366, 0.33593]):
        stripes = (7 * np.indices((32, 32, 3)).sum(axis=0) + 40 * step).astype(np.uint8)
        action, state = agent.predict(stripes, state)
        assert action == pytest.approx([expected], abs=1e-4)


@pytest.mark.parametrize("case", VERSION_2)
def test_version_2_files_still_give_their_actions(case):
    path = FIXTURES / "version2" / f"{case}.pidm"
    assert read_header(path)["version"] == 2
    close = np.isclose(released.actions(load_agent(path), case), VERSION_2[case], atol=1e-3)
    assert close.mean() >= released.share_alike(case)


@pytest.mark.parametrize("case", ["pidm-maze", "pidm-force", "pidm-tracking", "pidm-paper", "pidm-shift"])
def test_a_version_1_file_gets_its_design_and_is_saved_as_version_2(case, tmp_path):
    old = load_agent(released.FOLDER / f"{case}.pidm")
    assert old.settings == released.untrained(case).settings
    old.save(tmp_path / "a.pidm")
    assert read_header(tmp_path / "a.pidm")["version"] == 2
    assert released.actions(load_agent(tmp_path / "a.pidm"), case) == released.actions(old, case)


def test_a_whole_file_is_not_blamed_for_other_faults(saved, monkeypatch):
    for device in ("abacus", None):
        with pytest.raises(ValueError, match=f"^device '{device}' is not available"):
            load_agent(saved[1], device=device)
    monkeypatch.setattr(PIDM, "build_policy", lambda self: None)
    with pytest.raises(ValueError, match=r"cannot build the 'pidm' agent.*TypeError.*positional argument"):
        load_agent(saved[1])


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.999])
def test_a_cut_off_file_is_named(saved, kept):
    _, path = saved
    content = path.read_bytes()
    path.write_bytes(content[: int(kept * len(content))])
    with pytest.raises(ValueError, match=r"a\.pidm.*cut off"):
        load_agent(path)


def test_a_pickle_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    (tmp_path / "a.pidm").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ValueError, match="not a pidm"):
        load_agent(tmp_path / "a.pidm")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"version": 99}, "upgrade"), ({"agent": "toys:Drifter"}, "register it"), ({"task": {}}, "damaged")],
)
def test_a_header_that_cannot_be_honoured(saved, fields, message):
    rewrite(saved[1], **fields)
    with pytest.raises(ValueError, match=message):
        load_agent(saved[1])


def test_a_failed_save_leaves_the_old_file_whole(saved, monkeypatch):
    agent, path = saved
    before = path.read_bytes()

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        agent.learn(5).save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_each_class_loads_only_its_own(saved):
    assert PIDM.load(saved[1]).num_timesteps == 5
    with pytest.raises(ValueError, match="holds a 'pidm' agent, not a BC"):
        BC.load(saved[1])
    with pytest.raises(ValueError, match="no demonstrations"):
        load_agent(saved[1]).learn()


def test_the_environments_options_are_kept(tmp_path):
    env = gym.make("PIDM-Zigzag-v0", noise=0.1, max_episode_steps=120, render_mode="rgb_array")
    NearestNeighbor(gym.wrappers.ClipAction(env), collect(env)).learn().save(tmp_path / "a.pidm")
    assert load_agent(tmp_path / "a.pidm").task.unrecorded == ("the wrapper ClipAction",)
    NearestNeighbor("Cursor-v0", collect("Cursor-v0", np.negative)).learn().save(tmp_path / "b.pidm")
    assert load_agent(tmp_path / "b.pidm").task.options == {}
    assert Task.of(gym.make("Cursor-v0", momentum=[0])).options == {"momentum": [0]}
    assert load_agent(tmp_path / "a.pidm").task.options == {"noise": 0.1, "max_episode_steps": 120}
