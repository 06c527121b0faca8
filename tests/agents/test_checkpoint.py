import json
import os
import pickle
import zipfile
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import released
from safetensors.numpy import save_file

from pidm_agents import BC, PIDM, NearestNeighbor, collect, load_agent
from pidm_agents.data.tasks import Task
from pidm_agents.experts import trained
from pidm_agents.io.checkpoint import CHECKPOINT, read_header

FIXTURES = Path(__file__).parent / "fixtures"
VERSION_2 = json.loads((FIXTURES / "version2" / "actions.json").read_text())


@pytest.fixture
def saved(cursor_demos, tmp_path):
    agent = PIDM("Cursor-v0", cursor_demos).learn(5)
    agent.save(tmp_path / "a.pidm")
    return agent, tmp_path / "a.pidm"


def rewrite(path, **fields):
    """Change the header, and give the file a checksum that fits."""
    header, tensors = CHECKPOINT.read(path)
    CHECKPOINT.write(path, header | fields, tensors)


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
def test_a_version_1_file_gets_its_design_and_is_saved_as_the_current_version(case, tmp_path):
    old = load_agent(released.FOLDER / f"{case}.pidm")
    assert replace(old.settings, encoder_processor=True) == released.untrained(case).settings
    old.save(tmp_path / "a.pidm")
    assert read_header(tmp_path / "a.pidm")["version"] == 3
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


@pytest.mark.parametrize("field", ["agent", "task", "settings", "seed", "updates", "own_parts", "asked"])
@pytest.mark.parametrize("value", [None, -1, [[]], {"a": 1}])
def test_a_malformed_field_is_blamed_on_the_file(saved, field, value):
    rewrite(saved[1], **{field: value})
    with pytest.raises(ValueError, match=r"a\.pidm"):
        load_agent(saved[1])


@pytest.mark.parametrize(
    "claim", [{"hidden": [10**6, 10**6]}, {"hidden": [1] * 20_000}, {"fourier_features": 10**12}], ids=len
)
def test_claimed_networks_are_refused_before_they_are_made(saved, claim):
    rewrite(saved[1], settings=read_header(saved[1])["settings"] | claim)
    with pytest.raises(ValueError, match="far larger networks than its tensors hold"):
        load_agent(saved[1])


def test_a_claimed_space_is_refused_before_it_is_made(saved):
    task = read_header(saved[1])["task"]
    task["observation_space"]["shape"] = [10**6, 10**6]
    rewrite(saved[1], task=task)
    with pytest.raises(ValueError, match="1,000,000,000,000 numbers is past the limit"):
        load_agent(saved[1])


@pytest.mark.parametrize("case", ["pidm-learned", "bayes-off-policy"])
def test_an_altered_file_gives_the_same_agent_or_an_error_that_names_it(case, tmp_path):
    rng, path, refused = np.random.default_rng(0), tmp_path / "a.pidm", 0
    (agent := released.untrained(case).learn()).save(path)
    whole, expected = path.read_bytes(), released.actions(agent, case)
    header = 8 + int.from_bytes(whole[:8], "little")
    for trial in range(400):
        content, place = bytearray(whole), rng.integers(header if trial % 2 else len(whole))
        match trial % 5:
            case 0:
                del content[place:]
            case 1:
                content[place:] = bytes(len(whole) - place)
            case 2:
                content[place] = rng.choice(list(b'0123456789-"e '))
            case _:
                content[place] ^= 1 << rng.integers(8)
        path.write_bytes(content)
        try:
            loaded = load_agent(path)
        except ValueError as error:
            assert "a.pidm" in str(error)
            refused += 1
        else:
            assert (released.actions(loaded, case), loaded.task) == (expected, agent.task)
    assert refused > 350


def test_only_version_1_may_lack_a_checksum(saved):
    header, tensors = CHECKPOINT.read(saved[1])
    save_file(tensors, saved[1], {"pidm": json.dumps(header)})
    with pytest.raises(ValueError, match="checksum"):
        load_agent(saved[1])


def test_an_experts_file_has_a_checksum(tmp_path):
    shipped = Path(trained.__file__).parent / "weights/ant.safetensors"
    trained.TrainedExpert.load(shipped).save(path := tmp_path / "ant.safetensors")
    assert trained.TrainedExpert.load(path).task == "ant"
    path.write_bytes(path.read_bytes()[:-64] + bytes(64))
    with pytest.raises(ValueError, match="checksum"):
        trained.TrainedExpert.load(path)


def test_a_zip_and_a_pointer_are_called_what_they_are(tmp_path):
    with zipfile.ZipFile(tmp_path / "ppo.zip", "w") as archive:
        archive.writestr("policy.pth", "")
    (tmp_path / "a.pidm").write_text("version https://git-lfs.github.com/spec/v1\n")
    for name, message in [("ppo.zip", "Stable-Baselines3"), ("a.pidm", "git lfs pull")]:
        with pytest.raises(ValueError, match=message):
            load_agent(tmp_path / name)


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


def test_the_environments_options_are_kept(tmp_path):
    env = gym.make("PIDM-Zigzag-v0", noise=0.1, max_episode_steps=120, render_mode="rgb_array")
    NearestNeighbor(gym.wrappers.ClipAction(env), collect(env)).learn().save(tmp_path / "a.pidm")
    assert load_agent(tmp_path / "a.pidm").task.unrecorded == ("the wrapper ClipAction",)
    NearestNeighbor("Cursor-v0", collect("Cursor-v0", np.negative)).learn().save(tmp_path / "b.pidm")
    assert load_agent(tmp_path / "b.pidm").task.options == {}
    assert Task.of(gym.make("Cursor-v0", momentum=[0])).options == {"momentum": [0]}
    assert load_agent(tmp_path / "a.pidm").task.options == {"noise": 0.1, "max_episode_steps": 120}
