"""Stand-in robots, and logs of simulated operators who drive them."""

from itertools import pairwise

import gymnasium as gym
import numpy as np

from pidm_agents import PIDM, Demonstrations


def box(width):
    return gym.spaces.Box(-np.inf, np.inf, (width,), np.float32)


def legs(*stops):
    """Targets that go from each (pose, steps) to the next in that many steps."""
    return np.vstack([np.linspace(a, b, steps + 1)[1:] for (a, _), (b, steps) in pairwise(stops)])


def served(targets, start, share=0.4):
    """The poses of a servo that closes `share` of its gap a step."""
    poses = [np.array(start, dtype=float)]
    for target in targets:
        poses.append(poses[-1] + share * (target - poses[-1]))
    return np.array(poses)


def as_demos(episodes):
    return Demonstrations.from_arrays(*map(list, zip(*episodes, strict=True)))


def unlearned(episodes, kind=PIDM, **settings):
    observations, actions = episodes[0]
    spaces = {"observation_space": box(observations.shape[1]), "action_space": box(actions.shape[1])}
    return kind(None, as_demos(episodes), **spaces, **settings)


def taught(episodes, **settings):
    return unlearned(episodes, **settings).learn()


def drive(policy, start, move, steps, delay=0):
    """The observations and the actions of a rollout. `move(step, observation, action)` is the robot."""
    seen, sent, state = [np.float32(start)], [], None
    for step in range(steps):
        action, state = policy.predict(seen[-1], state)
        sent.append(action)
        seen.append(np.float32(move(step, seen[-1], sent[max(step - delay, 0)])))
    return np.array(seen), np.array(sent)


def servo(share):
    return lambda step, pose, target: pose + share * (target - pose)


def visits(path, places, within):
    """Whether `path` comes near to each of `places`, in order."""
    for place in places:
        near = np.flatnonzero(np.linalg.norm(path - place, axis=1) < within)
        if not len(near):
            return False
        path = path[near[0] :]
    return True


FETCH = [(0, 0, 0), (1, 0.6, 0), (1, 0.6, 1), (0, 0, 1), (-0.5, 0.8, 1), (-0.5, 0.8, 0)]


def fetching(rng, count=4):
    """Reach, wait, grip, come back the same way, turn aside, and let go: two joints and a gripper."""
    episodes = []
    for _ in range(count):
        home, there, *rest = np.array(FETCH) + rng.normal(0, 0.01, (len(FETCH), 3))
        wait = int(rng.integers(15, 40))
        stops = [(home, 0), (home, 10), (there, 25), (there, wait), *((pose, 25) for pose in rest)]
        targets = legs(*stops, (rest[-1], 10))
        episodes.append((served(targets, home), targets))
    return episodes
