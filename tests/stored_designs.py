"""An agent of every design as release 0.2.0 stored it, and some as version 3, with a rollout of each.

``python stored_designs.py FOLDER [DESIGN ...]`` writes such fixtures with the pidm that is on the path.
"""

import sys
from pathlib import Path

import numpy as np
import released
import robots
import tabletop

from pidm_agents import PIDM, export_onnx

FOLDER = Path(__file__).parent / "agents/fixtures/version2/designs"
VERSION_3 = FOLDER.parents[1] / "version3"
TASKS = {
    "kernel": "force",
    "view-shift": "pan",
    "displacement": "cursor",
    "tracking": "force",
    "nearest": "car",
    "learned": "pendulum",
    "joint": "force",
    "paper": "cursor",
}
DESIGNS = ("relative", "servo", *TASKS)
EXPORTED = ("relative", "servo", "kernel")


def trained(design):
    if design == "relative":
        return PIDM(tabletop.Carry(), tabletop.carried(), design=design).learn()
    if design == "servo":
        return robots.taught(robots.fetching(np.random.default_rng(0), 2), design=design)
    task = TASKS[design]
    settings = ({} if design == "kernel" else released.TINY) | (released.SEEING if task == "pan" else {})
    return PIDM(released.make_env(task), released.demonstrations(task), design=design, **settings).learn()


def rollout(agent, design):
    """The observations and actions of one episode."""
    if design == "servo":
        seen, sent = robots.drive(agent, (0, 0, 0), robots.servo(0.4), 200)
        return seen[:-1], sent
    env = tabletop.Carry() if design == "relative" else released.make_env(TASKS[design])
    seen, sent, state, ended = [env.reset(seed=7)[0]], [], None, False
    while not ended and len(sent) < 60:
        action, state = agent.predict(seen[-1], state)
        observation, _, terminated, truncated, _ = env.step(action)
        seen, sent, ended = [*seen, observation], [*sent, action], terminated or truncated
    return np.array(seen[:-1]), np.array(sent)


if __name__ == "__main__":
    arrays, folder = {}, Path(sys.argv[1])
    for design in sys.argv[2:] or DESIGNS:
        agent = trained(design)
        agent.save(folder / f"{design}.pidm")
        if design == "servo":
            agent.save(folder / "servo-no-demos.pidm", demos=False)
        seen, sent = rollout(agent, design)
        arrays |= {f"{design}/observations": seen, f"{design}/actions": sent}
        arrays[f"{design}/novelty"] = agent.novelty(seen)
        if design in EXPORTED:
            export_onnx(agent, folder / f"{design}.onnx")
    np.savez_compressed(folder / "rollouts.npz", **arrays)
