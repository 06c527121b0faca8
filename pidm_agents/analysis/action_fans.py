"""What a trained IDM does when shown eight different futures (Figures 6 and 7 of Schäfer et al.)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy import stats

from pidm_agents.algorithms.pidm import PIDM
from pidm_agents.analysis.action_variance import ActionVariance
from pidm_agents.analysis.clusters import cluster_states
from pidm_agents.analysis.transitions import LEADING_COMPONENTS, Transitions
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.repair import flatten
from pidm_agents.data.spaces import categories

_ANGLES = np.arange(8) * np.pi / 4
DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])

# An IDM that reads the displacement alone has the same fan everywhere, so this one reads both states.
FAN_SETTINGS: dict[str, Any] = {
    "idm_input": "state+future",
    "predictor": "nearest",
    "train_on": "true",
    "hidden": (128, 128),
    "fourier_features": 0,
    "updates": 2000,
}


@dataclass(frozen=True, eq=False)
class ActionFans:
    """The IDM's actions at C representative states."""

    positions: np.ndarray  # (C, 2)
    actions: np.ndarray  # (C, 8, action features) for a future in each of `DIRECTIONS`; ids are one-hot
    deltas: np.ndarray  # (C,) the mean Δ(s) of the states that each one represents
    planar: bool  # whether to draw arrows: the action is 2-D, and neither axis is an image's component

    @property
    def variances(self) -> np.ndarray:
        """(C,) the variance of the IDM's action over the eight futures, summed over its columns."""
        return self.actions.var(axis=1).sum(axis=1)

    def correlations(self) -> dict[str, float]:
        """Pearson's and Spearman's coefficients between Δ(s) and `variances`; NaN if either is constant."""
        pair = np.array([self.deltas, self.variances])[:, ~np.isnan(self.deltas)]
        if pair.shape[1] < 3 or (np.ptp(pair, axis=1) <= 1e-4 * np.abs(pair).max(axis=1)).any():
            return {"pearson": np.nan, "spearman": np.nan}
        return {"pearson": float(stats.pearsonr(*pair)[0]), "spearman": float(stats.spearmanr(*pair)[0])}

    def summary(self) -> str:
        """`correlations` in words."""
        text = ", ".join(f"{name.capitalize()} {value:.2f}" for name, value in self.correlations().items())
        return text.replace("nan", "undefined")


def train_idm(
    demos: Demonstrations, data: Transitions, seed: int = 0, settings: Mapping[str, Any] | None = None
) -> PIDM:
    """A PIDM with `FAN_SETTINGS` and then `settings`, trained on `demos`, the source of `data`."""
    chosen = {**FAN_SETTINGS, "match_on": data.match_on, **(settings or {})}
    if "k" in chosen:
        raise ValueError("the IDM takes its k from Δ; set it there, as with --k")
    PIDM.configure(**chosen)  # refuses a name that is an argument, such as seed, and not a setting
    if data.encoded.images:
        if chosen["idm_input"] == "shift" or chosen.keys() & {"encoder", "encoder_size", "components"}:
            raise ValueError("the IDM reads the same components as Δ, so it takes no encoder and no shifts")
        demos = data.encoded.demos  # so that a future can be moved along a component
        chosen.setdefault("ignore", data.encoded.components(LEADING_COMPONENTS))
    if isinstance(data.observation_space, spaces.Box) and not isinstance(demos[0].observations, np.ndarray):
        demos = flatten(demos)  # as it was for the guessed space
    task: dict[str, Any] = {"observation_space": data.observation_space, "action_space": data.action_space}
    return PIDM(None, demos, seed=seed, k=data.k, **task, **chosen).learn()


def action_fans(
    agent: PIDM,
    data: Transitions,
    variance: ActionVariance,
    columns: Sequence[int],
    clusters: int = 75,
    seed: int = 0,
) -> ActionFans:
    """Ask `agent` for futures one typical move away, in eight directions in the plane of two `columns`.

    The states are the most central demonstrated ones of k-means clusters, so none lies inside a wall.
    """
    check_plane(data, columns)
    members, plane = cluster_states(data, clusters, seed), list(columns)
    observations = data.observations
    moves = (
        data.dataset.observations[data.dataset.ahead(data.rows, data.k)][:, plane] - observations[:, plane]
    )
    # An ellipse, as the two columns may have different units. Equal moves in all directions lie on it.
    reach = np.sqrt(2 * np.square(moves).mean(axis=0))
    states = observations[[cluster[0] for cluster in members]].repeat(len(DIRECTIONS), axis=0)
    futures = states.copy()
    futures[:, plane] += np.tile(DIRECTIONS * reach, (len(members), 1))
    actions = data.encode(agent.inverse_action(states, futures).reshape(len(states), -1))
    deltas = variance.of_triples()
    return ActionFans(
        states[:: len(DIRECTIONS), plane],
        actions.reshape(len(members), len(DIRECTIONS), -1),
        np.array([deltas[cluster].mean() for cluster in members]),
        categories(data.action_space)[1].tolist() == [0, 0] and not {*plane} & {*data.encoded.components()},
    )


def check_plane(data: Transitions, columns: Sequence[int]) -> None:
    """Refuse anything but two different continuous observation columns."""
    is_id = categories(data.observation_space)[1] > 0
    if len(set(columns)) != 2 or len(columns) != 2 or not all(0 <= c < len(is_id) for c in columns):
        raise ValueError(
            f"name two different observation columns from 0 to {len(is_id) - 1}, not {columns}"
            + (f". {data.encoded.legend()}" if data.encoded.images else "")
        )
    if is_id[list(columns)].any():
        raise ValueError(f"the columns {columns} hold ids, which have no directions; name continuous ones")
