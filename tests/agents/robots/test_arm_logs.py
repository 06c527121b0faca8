"""What is read of a LeRobot set whose arm is known, and in which units its joints are."""

import json
from dataclasses import replace

import lerobot_sets
import numpy as np
import pytest
from lerobot_sets import CAMERA, STATE

from pidm_agents import PIDM, Episode, Robot
from pidm_agents.algorithms.pidm import arm_log
from pidm_agents.scene.joint_units import possible_units


def read(folder, robot_type, settings=None, **options):
    info = lerobot_sets.write(folder, 3, videos=True) / "meta/info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"robot_type": robot_type}))
    return arm_log.read_arm_log(folder, PIDM.configure(**settings or {}), **options)


@pytest.mark.parametrize("robot_type", ["so101_follower", "so100_follower", "so_follower"])
def test_a_known_arms_cameras_are_read_and_shrunk(tmp_path, robot_type):
    found = read(tmp_path, robot_type, largest=16)
    assert found.settings == {"encoder": "objects"} and list(found.demos[0].observations) == [STATE, CAMERA]
    assert found.demos[0].observations[CAMERA].shape[1:] == (16, 24, 3)


@pytest.mark.parametrize(
    ("robot_type", "settings", "options", "blind"),
    [
        ("koch", {}, {}, True),
        ("so101", {"robot": None}, {}, False),
        ("so101", {}, {"observations": STATE}, False),
    ],
)
def test_cameras_are_left_out_for_an_unknown_arm_with_a_note_or_on_request(
    tmp_path, robot_type, settings, options, blind
):
    found = read(tmp_path, robot_type, settings, **options)
    assert found.demos[0].observations.shape == (6, 2) and not found.settings
    assert ("'koch', is no built-in arm" in "".join(found.notes)) == bool(found.blind) == blind


def test_a_long_sets_first_episodes_are_read_unless_others_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(arm_log, "FRAMES", 15)
    monkeypatch.setattr(lerobot_sets, "TASKS", ["Move", "Move"])
    monkeypatch.setattr(arm_log.Metadata, "tasks", {0: "Move"})
    found = read(tmp_path, "so101")
    assert len(found.demos) == 2 and "first 2 episodes of 3" in found.notes[0]
    assert [len(it.actions) for it in read(tmp_path, "so101", episodes=[2]).demos] == [7]


def test_long_rests_at_either_end_are_cut():
    actions = np.r_[np.zeros(200), np.linspace(0, 1, 20), np.ones(300)][:, None]
    kept = arm_log._without_rests(Episode(actions, actions)).actions
    assert len(kept) <= 20 + 2 * arm_log.MARGIN and (kept[0], kept[-1]) == (0, 1)


@pytest.mark.parametrize("stretch", [0.9, 1, 1.15])
def test_an_encoders_steps_give_the_units_and_an_arms_own_ranges(stretch):
    robot = replace(Robot("so101"), joints=tuple(range(5)))
    degrees = np.random.default_rng(0).integers(-600, 600, (400, 5)) * 360 / 4095
    (found,) = possible_units(robot, degrees.astype(np.float32))
    assert found.units == "degrees"
    per_unit = stretch * replace(robot, units="normalized").conversion()[0]
    (found,) = possible_units(robot, (np.radians(degrees) / per_unit).astype(np.float32))
    assert found.conversion()[0] == pytest.approx(per_unit, rel=1e-3)
