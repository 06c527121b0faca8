"""Choosing and merging episodes, and the command that `pidm check` prints."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pidm_agents.cli.main import main
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.load import load_demos
from pidm_agents.data.repair import downsample, shift_actions
from pidm_agents.data.save import save_demos


def counting(numbers, width=2, **fields):
    """Episodes of six steps whose rows hold the episode's number and the row's."""
    rows = np.arange(7.0)
    episodes = [Episode(np.c_[np.full((7, width - 1), n), rows], rows[:6], np.ones(6), True) for n in numbers]
    return Demonstrations(episodes, **fields)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    counting(range(4), observation_names=["n", "t"], env_id="A-v0").save("a.npz")
    counting(range(4, 7)).save("b.npz")


def converted(words):
    assert main(["convert", *shlex.split(words)]) == 0
    return load_demos("out.npz")


@pytest.mark.parametrize(
    ("words", "numbers"),
    [
        ("", [0, 1, 2, 3, 4, 5, 6]),
        ("--drop 1,4-5", [0, 2, 3, 6]),
        ("--drop '1, 4 - 5,' --drop 1", [0, 2, 3, 6]),
        ("--keep 3-", [3, 4, 5, 6]),
        ("--keep 0-4 --drop 2", [0, 1, 3, 4]),
    ],
)
def test_numbers_run_through_the_merged_sources(words, numbers):
    demos = converted(f"a.npz b.npz out.npz {words}")
    assert [e.observations[0, 0] for e in demos] == numbers
    assert (demos.observation_names, demos.env_id) == (("n", "t"), "A-v0")


def test_splitting_and_downsampling_go_by_the_sources_numbers():
    demos = converted("a.npz out.npz --drop 0 --split 1:2,6 --downsample 2:4")
    assert [e.observations[:, 1].tolist() for e in demos[:3]] == [[0, 1], [2, 3, 4, 5], [0, 4]]
    assert [e.actions.tolist() for e in demos[:3]] == [[0, 1], [2, 3, 4, 5], [0, 4]]
    assert [(e.rewards.sum(), e.terminated) for e in demos] == [(2, False), (4, True), (6, True), (6, True)]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a.npz out.npz --drop 4", "episode 4, but the episodes are numbered 0 to 3"),
        ("a.npz out.npz --keep 0-99999999999", "numbered 0 to 3"),
        ("a.npz out.npz --keep 3-1", "runs backwards"),
        ("a.npz out.npz --drop=-1", "as in 1,4-5"),
        ("a.npz out.npz --keep ''", "as in 1,4-5"),
        ("a.npz out.npz --drop 0-3", "leaves none"),
        ("a.npz out.npz --keep 1 --drop 1", "leaves none"),
        ("a.npz out.npz --split 1", "as in 3:60,120"),
        ("a.npz out.npz --split 1:7", "steps are numbered 0 to 6"),
        ("a.npz out.npz --split 1:0", "steps 1 to 6"),
        ("a.npz out.npz --downsample 1.5", "whole factor"),
        ("a.npz out.npz --downsample 2 --downsample 1:3", "two factors"),
        ("a.npz out.npz --downsample 7", "too few"),
        ("a.npz wide.npz out.npz", "shape (3,)"),
        ("a.npz renamed.npz out.npz", "lack 'n'"),
        ("a.npz other.npz out.npz", "is of B-v0"),
        ("a.npz b.npz b.npz --overwrite", "its source"),
        ("a.npz a.npz --drop 1 --overwrite", "its source"),
        ("a.npz b.npz", "--overwrite"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(capsys, words, message):
    counting([0], 3).save("wide.npz")
    counting([0], observation_names=["t", "m"]).save("renamed.npz")
    counting([0], env_id="B-v0").save("other.npz")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(["convert", *shlex.split(words)]) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def reaching(failed=()):
    """Ten episodes of a simulated, unsteady hand that steers a point to (2, -1), or elsewhere."""
    rng = np.random.default_rng(0)
    goals = np.array([[0.5, 1] if number in failed else [2, -1] for number in range(10)])
    states, speeds = [rng.normal(0, 0.05, (10, 2))], []
    for _ in range(60):
        speeds.append(goals - states[-1] + rng.normal(0, 0.1, (10, 2)))
        states.append(states[-1] + 0.08 * speeds[-1])
    return Demonstrations.from_arrays(np.swapaxes(states, 0, 1), np.swapaxes(speeds, 0, 1))


def in_pairs(demos):
    pairs = zip(demos[::2], demos[1::2], strict=True)
    return Demonstrations(
        [
            Episode(np.r_[a.observations[: len(a)], b.observations], np.r_[a.actions, b.actions])
            for a, b in pairs
        ]
    )


def checked(capsys, *words):
    capsys.readouterr()
    assert main(["check", *words, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("demos", "kinds", "episodes"),
    [
        (reaching([0, 3, 4]), ["ends-elsewhere"], 7),
        (Demonstrations([replace(e, actions=e.observations[:-1]) for e in reaching()]), ["copied-state"], 10),
        (downsample(reaching(), 2, range(5)), ["mixed-rates"], 10),
        (shift_actions(in_pairs(reaching()), -1), ["shifted", "reset"], 10),
        (reaching([2, 5, 6]) + reaching()[:1], ["duplicate", "ends-elsewhere"], 7),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, list) else "",
)
def test_the_printed_command_leaves_clean_data(capsys, demos, kinds, episodes):
    name = "Ann's $HOME; log.csv"
    save_demos(demos, name)
    read = "--read", "observations=obs_*", "--read", "shift_actions=0"
    result = checked(capsys, name, *read)
    assert [fault["kind"] for fault in result["faults"]] == kinds
    program, *words = shlex.split(result["command"])
    assert (program, main(words)) == ("pidm", 0)
    again = checked(capsys, words[2])
    assert (again["faults"], again["command"], again["episodes"]) == ([], None, episodes)


def test_the_command_adds_to_a_shift_and_takes_a_free_name(capsys):
    shift_actions(reaching(), -2).save("log.npz")
    Path("log_repaired.npz").touch()
    main(["check", "log.npz", "--read", "shift_actions=1"])
    assert "\n  pidm convert log.npz log_repaired2.npz --read shift_actions=2\n" in capsys.readouterr().out
