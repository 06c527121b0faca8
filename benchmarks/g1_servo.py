"""Does an agent move as the person did? Five real G1 recordings, played on stand-in servos.

    python benchmarks/g1_servo.py

A servo closes a share of the gap to its target each step, some steps late. Each rollout starts as a held-out
episode did, and lasts as long. No robot is involved, and nothing is grasped.
"""

import argparse
import itertools
import warnings

import numpy as np
from gymnasium import spaces
from measuring import print_header, print_row
from scipy.spatial.distance import cdist

from pidm_agents import Demonstrations, load_published, make_agent, register_agent
from pidm_agents.algorithms.replay import Replay

SERVOS = np.array(list(itertools.product((0.1, 0.3, 0.6), (0, 1, 3))))  # the share, and the delay
PUSH, SETTLE, HOLD = 0.3, 60, 400  # radians on every joint, either way; and steps
AGENTS = {
    "PIDM": ("pidm", {}),
    "BC": ("bc", {"action_range": "demonstrated"}),  # without which it runs away without bound
    "BC of the target's lead": ("bc", {"action_range": "demonstrated"}),
    "NearestNeighbor": ("nearest", {}),
    "Blind replay": ("replay", {}),
}
register_agent("replay", Replay)


class Leading:
    """An agent that learned how far each target leads its joint."""

    def __init__(self, agent):
        self.agent = agent

    def predict(self, poses, state):
        with self.agent.trusting_readings():  # it runs far out of range, which is what its row shows
            leads, state = self.agent.predict(poses, state)
        return poses + leads, state


def train(label, training, seed):
    (name, settings), poses = AGENTS[label], training.observations
    box, leading = spaces.Box(-np.inf, np.inf, poses[0].shape[1:]), label.endswith("lead")
    if leading:
        training = Demonstrations.from_arrays(poses, [e.actions - e.observations for e in training])
    agent = make_agent(name, None, training, seed=seed, observation_space=box, action_space=box, **settings)
    return Leading(agent.learn()) if leading else agent.learn()


def play(agent, starts, servos, steps, disturb=None):
    """Return (rollouts, steps + 1, joints) poses. `disturb(step, before, after)` may replace each pose."""
    poses, sent, state = [starts], [starts] * 3, None
    for step in range(steps):
        action, state = agent.predict(poses[-1], state)
        sent = [action, *sent[:3]]
        due = np.array(sent)[servos[:, 1].astype(int), np.arange(len(starts))]
        pose = poses[-1] + servos[:, :1] * (due - poses[-1])
        poses.append(np.float32(disturb(step, poses[-1], pose) if disturb else pose))
    return np.stack(poses, axis=1)


def span(path):
    return np.linalg.norm(np.ptp(path, axis=0))


def jerk(path):
    return np.sqrt(np.square(np.diff(path, 3, axis=0)).sum(axis=1).mean())


def measure(agent, training, held_out, rng):
    """A row of figures for each servo and held-out episode."""
    episodes = [episode.observations for episode in held_out for _ in SERVOS]
    starts, servos = np.array([episode[0] for episode in episodes]), np.tile(SERVOS, (len(held_out), 1))
    middle, push = int(np.mean([len(e) for e in training])) // 2, PUSH * rng.choice([-1, 1], starts.shape)
    free = play(agent, starts, servos, max(map(len, episodes)))
    pushed = play(agent, starts, servos, middle + SETTLE, lambda t, _, pose: pose + push * (t == middle))
    steps = HOLD + max(map(len, episodes))
    held = play(agent, starts, servos, steps, lambda t, before, pose: before if t < HOLD else pose)
    usual = np.mean([jerk(episode.observations) for episode in training])
    return [
        (
            span(path[: len(episode)]) / span(episode),
            jerk(path[: len(episode)]) / usual,
            cdist(after[-1:], path).min() / np.linalg.norm(push[0]),
            span(blocked[HOLD : HOLD + len(episode)]) / span(episode),
        )
        for episode, path, after, blocked in zip(episodes, free, pushed, held, strict=True)
    ]


def quantiles(values, *levels):
    return ", ".join(f"{value:.2f}" for value in np.quantile(values, levels))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="each draws the episodes")
    parser.add_argument("--agents", nargs="+", default=list(AGENTS))
    arguments = parser.parse_args()
    demos = load_published("g1")
    print_header(
        "Agent",
        "Range covered: least, median, most",
        "Rollouts within 0.7 to 1.4",
        "Jerk: median, most",
        f"Left of a push after {SETTLE} steps: median, most",
        "Range covered after being held: median",
    )
    for label in arguments.agents:
        figures = []
        for seed in arguments.seeds:
            rng = np.random.default_rng(seed)
            drawn = [demos[i] for i in rng.permutation(len(demos))[:25].tolist()]
            training = Demonstrations(drawn[:5])
            figures += measure(train(label, training, seed), training, drawn[5:], rng)
        covered, jerks, left, later = np.transpose(figures)
        within = np.mean((covered > 0.7) & (covered < 1.4))
        cells = [quantiles(covered, 0, 0.5, 1), f"{within:.1%} of {len(covered)}", quantiles(jerks, 0.5, 1)]
        print_row(label, *cells, quantiles(left, 0.5, 1), quantiles(later, 0.5))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
