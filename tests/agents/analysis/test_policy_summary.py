"""What `pidm check` says of the policy holds for the agent that `pidm train` makes of the same log."""

import json
from dataclasses import replace

import numpy as np
import pytest
from robots import as_demos, fetching
from tabletop import NAMES, carried
from toys import Panner

from pidm_agents import Demonstrations, collect, load_agent
from pidm_agents.analysis.faults import check_demos
from pidm_agents.analysis.policy_summary import PolicySummary
from pidm_agents.cli.main import main
from pidm_agents.data import trees


def with_columns(demos, names, **columns):
    """`demos` with these `names`, and more columns, each a function of an episode's observations."""
    episodes = [
        replace(
            e, observations=np.column_stack([e.observations, *(f(e.observations) for f in columns.values())])
        )
        for e in demos
    ]
    return replace(demos, episodes=episodes, observation_names=[*names, *columns])


def volts(rows):
    return np.full(len(rows), 12.0)


def arm(rng):
    demos = as_demos(fetching(rng, 1))
    return with_columns(
        demos, ["pan", "lift", "grip"], volts=volts, speed=lambda rows: np.gradient(rows[:, 0])
    )


def arm_with_goal(rng):
    episodes = []
    for (poses, targets), reach in zip(fetching(rng, 8), np.linspace(0.6, 1.4, 8), strict=True):
        scale = [reach, 1, 1]
        episodes.append((np.c_[poses * scale, np.full(len(poses), reach)], targets * scale))
    return with_columns(as_demos(episodes), ["pan", "lift", "grip", "goal"], volts=volts)


def table(rng):
    return with_columns(carried(3), NAMES, volts=volts)


def maze(rng):
    demos = collect("PIDM-Zigzag-v0", "noisy", 2, seed=0)
    names = [f"c{i}" for i in range(demos[0].observations.shape[1])]
    return with_columns(replace(demos, env_id=None, task=None), names, hiss=lambda r: rng.normal(size=len(r)))


def actions_on(agent, observations):
    actions, state = [], None
    for step in range(trees.length(observations)):
        action, state = agent.predict(trees.take(observations, step), state)
        actions.append(action)
    return np.array(actions)


@pytest.fixture
def checked_and_trained(tmp_path, capsys):
    def run(demos, *options):
        demos.save(log := tmp_path / "log.npz")
        assert main(["check", str(log), "--json", *options]) == 0
        said = json.loads(capsys.readouterr().out)["policy"]
        assert main(["train", "--demos", str(log), "--out", str(tmp_path / "agent.pidm"), *options]) == 0
        return said, load_agent(tmp_path / "agent.pidm")

    return run


@pytest.mark.parametrize(
    ("make", "design", "used", "ignored"),
    [
        (arm, "servo", {"pan", "lift"}, {"volts", "speed"}),
        (arm_with_goal, "servo", {"pan", "goal"}, {"volts"}),
        (table, "relative", set(NAMES[1:]), {"volts"}),
        (maze, "displacement", {"c0", "c1"}, {"c2", "hiss"}),
    ],
)
def test_the_trained_agent_reacts_to_the_listed_columns_alone(
    checked_and_trained, make, design, used, ignored
):
    demos = make(np.random.default_rng(0))
    said, agent = checked_and_trained(demos)
    assert said["design"] == agent.settings.design == design
    assert used <= {*said["reacts_to"]} and ignored <= {*said["ignores"]}
    assert sorted(said["reacts_to"] + said["ignores"]) == sorted(demos.observation_names)

    rows = demos[0].observations
    rows, ranges = rows[:: 1 + len(rows) // 200], np.ptp(np.vstack(demos.observations), axis=0)
    usual = actions_on(agent, rows)
    for name, shift in zip(demos.observation_names, np.diag(ranges + 0.01), strict=True):
        reacted = any(
            not np.allclose(actions_on(agent, rows + by), usual, atol=1e-6) for by in (-shift, shift)
        )
        assert reacted == (name in said["reacts_to"]), name


def test_the_design_is_the_one_for_the_environment(checked_and_trained, maze_demos):
    said, agent = checked_and_trained(maze_demos, "--env", "PIDM-Maze-v0")
    assert said["design"] == agent.settings.design and "column 0" in said["reacts_to"]


def test_a_camera_that_the_policy_does_not_read_is_named(checked_and_trained):
    ((poses, targets),) = fetching(np.random.default_rng(0), 1)
    poses, targets = (np.c_[rows, rows[:, :2] @ [[1, 0.5], [-2, 1]]] for rows in (poses, targets))
    frames = np.full((len(poses), 32, 32, 3), 100, np.uint8)
    frames[:, :8] = 100 + 60 * poses[:, 0, None, None, None]  # a patch that brightens as the arm turns
    said, agent = checked_and_trained(Demonstrations.from_arrays([{"arm": poses, "top": frames}], [targets]))
    assert (said["design"], said["ignores"]) == ("servo", ["the camera top"])
    seen, dark = ({"arm": poses, "top": view} for view in (frames, 0 * frames))
    assert np.array_equal(actions_on(agent, seen), actions_on(agent, dark))


def test_a_camera_that_it_steers_by_is_named():
    assert check_demos(collect("Pan-v0", Panner(), 1, seed=0)).policy.reacts_to == ("the camera",)


def test_runs_of_columns_are_shortened():
    summary = PolicySummary("kernel", ("arm[0]", "arm[1]", "arm[2]", "arm[4]", "grip"), ())
    assert "react to: arm[0] to arm[2], arm[4], grip.\n  It will ignore: nothing." in str(summary)
