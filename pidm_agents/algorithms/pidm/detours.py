"""Ways back from places where a phase of the task was never demonstrated.

The straight line to the nearest state of the phase may cross a wall. The paths of the other phases show
where the agent can move, and where actions move it freely it can walk them in either direction.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import cKDTree

from pidm_agents.data.dataset import whole_episodes

MAX_ROWS = 2500  # the first rows of the demonstrations make the map
MAX_PHASES = 64
CLEARANCE = 2  # usual steps: nearer to a phase's own states than this, the straight line will do


def detours(states: np.ndarray, last: np.ndarray, matched: np.ndarray, free: np.ndarray) -> np.ndarray:
    """(count, 2, features): a state, and the next on the shortest known way to its phase's demonstrations.

    `last` is each row's episode's last row. `matched` marks a phase's features, `free` a position's.
    """
    rows = np.flatnonzero(np.arange(len(states)) < last)
    phases, phase_of = np.unique(states[rows][:, matched], axis=0, return_inverse=True)
    positions, walked = states[: MAX_ROWS + 1, free].astype(float), rows[rows < MAX_ROWS]
    lengths = np.linalg.norm(positions[walked + 1] - positions[walked], axis=1)
    if not 1 < len(phases) <= MAX_PHASES or not lengths.any():
        return np.empty((0, 2, states.shape[1]))
    step = np.median(lengths[lengths > 0])
    clear = CLEARANCE * step
    edges = np.vstack(
        [np.c_[walked, walked + 1], cKDTree(positions).query_pairs(step, output_type="ndarray")]
    )
    edges = np.unique(edges, axis=0).astype(np.int32)
    weights = np.linalg.norm(positions[edges[:, 0]] - positions[edges[:, 1]], axis=1) + 0.1 * step
    graph = coo_array((weights, edges.T), shape=(len(positions),) * 2).tocsr()

    found = [np.empty((0, 2, states.shape[1]))]
    for number, phase in enumerate(phases):
        own = states[rows[phase_of.ravel() == number]]
        away, nearest = cKDTree(own[:, free], balanced_tree=False).query(
            positions, distance_upper_bound=clear
        )
        if not (arrived := np.flatnonzero(away < clear)).size:
            continue
        towards = dijkstra(graph, directed=False, indices=arrived, min_only=True, return_predecessors=True)[1]
        starts = np.flatnonzero(towards >= 0)
        pairs = np.stack([states[starts], states[towards[starts]]], axis=1)
        joins = away[towards[starts]] < clear
        pairs[joins, 1] = own[nearest[towards[starts[joins]]]]
        pairs[:, :, matched] = phase
        found.append(pairs)
    return np.concatenate(found)


def dead_ends(states: np.ndarray, last: np.ndarray, matched: np.ndarray, free: np.ndarray) -> np.ndarray:
    """A mask of the rows to pass over: those of a piece of the task, such as a correction, that stops short.

    Its end would hold the agent for ever. A piece is kept up to where it last meets a whole demonstration in
    the same phase, or a piece that does. In a phase that no whole demonstration has, all of it is kept.
    """
    episodes, dead = np.split(np.arange(len(states)), np.unique(last)[:-1] + 1), np.ones(len(states), bool)
    dead[np.concatenate(whole_episodes(episodes))] = False
    if not dead.any():
        return dead
    moves = np.linalg.norm(np.diff(states[:, free], axis=0), axis=1)[last[:-1] == last[1:]]
    clear = np.median(moves[moves > 0]) if moves.any() else 0.0
    places = np.c_[states[:, free], states[:, matched] * (1 + 1e3 * clear)]
    if matched.any():
        dead &= cKDTree(states[~dead][:, matched]).query(states[:, matched])[0] == 0
    meets = np.zeros_like(dead)
    while (unmet := np.flatnonzero(dead & ~meets)).size:
        if not (found := unmet[cKDTree(places[~dead]).query(places[unmet])[0] <= clear]).size:
            break
        meets[found] = True
        for row in found:
            dead[:row] &= last[:row] != last[row]
    return dead
