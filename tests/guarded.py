"""Small logs of machines that have no environment, for the tests of novelty and of limits."""

import numpy as np
from gymnasium import spaces

from pidm_agents import Demonstrations, NearestNeighbor

NAMES = ["level", "inflow", "valve", "hum"]


def tank(episodes, seed=0):
    """A pump holds a level. The valve never moves, and the hum is noise."""
    rng, seen, taken = np.random.default_rng(seed), [], []
    for _ in range(episodes):
        level = 60 + rng.uniform(-25, 25) * 0.95 ** np.arange(60)
        inflow = rng.uniform(1, 2) + 0.2 * np.sin(np.arange(60) / 9)
        seen.append(np.column_stack([level, inflow, np.ones(60), rng.normal(size=60)]))
        taken.append(0.5 + (60 - level[:, None]) / 100 + rng.normal(0, 0.002, (60, 1)))
    return Demonstrations.from_arrays(seen, taken, observation_names=NAMES)


def servo(episodes, rate=0.3, seed=0):
    """Three joints follow their targets, of which the last is never moved. Column 0 is a clock."""
    rng, seen, taken = np.random.default_rng(seed), [], []
    for _ in range(episodes):
        targets = np.repeat(rng.uniform(1, 2, (4, 3)), 15, axis=0) * [1, -1, 0] + [0, 0, 0.7]
        poses = [np.array([1.5, -1.5, 0.7])]
        for target in targets:
            poses.append(poses[-1] + rate * (target - [0, 0, 0.01] - poses[-1]))
        seen.append(np.column_stack([np.arange(61), poses]))
        taken.append(targets)
    return Demonstrations.from_arrays(seen, taken)


def learned(demos, kind=NearestNeighbor, seen=None, taken=None, **settings):
    seen = seen or spaces.Box(-np.inf, np.inf, demos[0].observations.shape[1:])
    taken = taken or spaces.Box(-10, 10, demos[0].actions.shape[1:])
    return kind(None, demos, observation_space=seen, action_space=taken, **settings).learn()


def exported(agent, folder):
    import pytest

    from pidm_agents import export_onnx, load_onnx

    pytest.importorskip("onnxruntime")
    export_onnx(agent, folder / "a.onnx")
    return load_onnx(folder / "a.onnx")


def in_every_form(agent, folder):
    """The agent, its checkpoint, and its ONNX file."""
    yield agent
    agent.save(folder / "a.pidm")
    yield type(agent).load(folder / "a.pidm")
    yield exported(agent, folder)
