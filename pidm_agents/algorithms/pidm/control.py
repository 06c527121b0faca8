"""What one action can do to the state, estimated from the demonstrations with linear fits."""

import numpy as np


def action_effect(states: np.ndarray, actions: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """(actions, features): how each action changes the move.

    Each argument has one row a transition; `moves` is the next state minus the state.
    """
    actions = actions - actions.mean(axis=0)
    design = np.hstack([actions, states - states.mean(axis=0)])
    # A slight ridge: where the action is a linear function of the state, the two share the effect.
    gram = design.T @ design / len(design) + 1e-5 * np.eye(design.shape[1])
    return np.linalg.solve(gram, design.T @ moves / len(design))[: actions.shape[1]]


def controlled_directions(states: np.ndarray, actions: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """The (features, features) orthogonal projector onto the directions in which actions move the state."""
    _, strength, directions = np.linalg.svd(action_effect(states, actions, moves), full_matrices=False)
    kept = directions[strength > 0.02 * strength.max()]
    return kept.T @ kept


def fully_actuated(actions: np.ndarray, moves: np.ndarray) -> bool:
    """Whether the action alone explains much of the movement in every direction in which there is any.

    Then any nearby state can be reached in a step or two, as with a cursor, and unlike with a pendulum.
    """
    if moves.shape[1] > actions.shape[1] or len(moves) < 2 * (actions.shape[1] + 2):
        return False
    bases = []
    for values in (actions, moves):
        left, strength, _ = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
        bases.append(left[:, strength > 1e-4 * strength.max(initial=0)])
    if not 0 < bases[1].shape[1] <= bases[0].shape[1]:
        return False
    correlations = np.linalg.svd(bases[0].T @ bases[1], compute_uv=False)  # canonical correlations
    return bool(correlations.min() ** 2 > 0.4)
