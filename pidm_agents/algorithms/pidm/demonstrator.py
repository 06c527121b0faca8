"""How much of a demonstrator's action the state explains, and what the rest is like."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from pidm_agents.data.dataset import spread_out

FITTED, ASKED = 1500, 1500  # transitions, at most
BLOCK = 8  # successive steps that are held out together, since neighbours in time give each other away


@dataclass(frozen=True)
class Demonstrator:
    unexplained: float
    """The share of the action's variance that a smooth function of the state misses on held-out steps."""
    persistence: float
    """The correlation of that miss from one step to the next: near 0 for noise, and high for a plan."""


def describe_demonstrator(rows: np.ndarray, states: np.ndarray, actions: np.ndarray) -> Demonstrator:
    """Measure it on (N, width) transitions in order of time. `rows` are their numbers in the dataset."""
    held = rows // BLOCK % 3 == 1
    known = spread_out(np.flatnonzero(~held), FITTED)
    asked = spread_out(np.flatnonzero(held[1:] & held[:-1] & (np.diff(rows) == 1)), ASKED)
    if min(len(known), len(asked)) < BLOCK or not actions.var(axis=0).any():
        return Demonstrator(1.0, 1.0)  # too little to tell, and so too little for a network
    # Kernel regression. Minus the distance, as a kernel, has no length scale to choose.
    among = cdist(states[known], states[known])
    top = among.max() + 1e-9
    weights = np.linalg.solve(top - among + 0.02 * top * np.eye(len(known)), actions[known])
    miss, after = ((top - cdist(states[i], states[known])) @ weights - actions[i] for i in (asked, asked + 1))
    size = (np.square(miss).mean() + np.square(after).mean()) / 2 + 1e-12
    return Demonstrator(float(size / actions.var(axis=0).mean()), float((miss * after).mean() / size))
