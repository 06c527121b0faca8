"""Choosing PIDM's design from the demonstrations and the spaces alone.

The gap to the nearest demonstration is a future that the IDM can only deliver where actions move the
state. Asking for more is what makes a naive PIDM fail. `docs/agents.md` has the dataset of designs.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from pidm_agents.algorithms.pidm.control import fully_actuated
from pidm_agents.algorithms.pidm.demonstrator import describe_demonstrator
from pidm_agents.base.settings import fill_auto
from pidm_agents.data.dataset import Dataset
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.features import Features

if TYPE_CHECKING:
    from pidm_agents.algorithms.pidm import PIDMSettings

SAMPLE = 20_000  # the first transitions decide
CLOSE_COLUMNS = 3  # with more continuous columns, a few demonstrations leave no state nearby to steer to
TRACKED_COLUMNS = 12  # nor, past this many, do a few hundred leave one to follow


def choose_design(
    settings: "PIDMSettings", dataset: Dataset, features: Features, actions: ActionHead, shift_k: int | None
) -> "PIDMSettings":
    """Fill in each ``"auto"`` but the sizes that every agent shares. `dataset` is what the IDM learns from.

    `shift_k` is the horizon at which the shifts of its images show the actions, if they do.
    """
    if settings.idm_input == "shift" or shift_k:
        settings = fill_auto(settings, predictor="sequence", idm_input="shift", k=shift_k or 1, joint=False)
        settings = fill_auto(settings, steering="full", steering_gain=1.0, train_on="true", detours=False)
        residual = not (actions.discrete or settings.squash)
        return fill_auto(settings, residual=residual, hidden=(64, 64), updates=500, fourier_features=0)
    rows = np.flatnonzero(dataset.acted & dataset.has_future)[:SAMPLE]
    states, after = (
        features(torch.from_numpy(dataset.observations[r])).double().numpy() for r in (rows, rows + 1)
    )
    targets = actions.encode(torch.from_numpy(dataset.actions[rows])).double().numpy()
    columns = int(features.continuous.sum())
    # A column that is fixed within an episode, such as a goal, makes each demonstration a different task.
    one_task = bool((features.moving | features.matched).all())
    free = one_task and fully_actuated(
        targets, (after - states)[:, (features.moving & features.continuous).numpy()]
    )
    amounts, joint = not actions.discrete, settings.joint is True

    if settings.predictor == "auto":
        # A network blurs the sharp edge between two discrete actions, which nearby states keep.
        covered = one_task and not amounts and 0 < columns <= CLOSE_COLUMNS
        predictor = "nearest" if (free or covered) and not joint else "learned"
        if one_task and amounts and columns <= TRACKED_COLUMNS and not (free or joint):
            played = describe_demonstrator(rows, states, targets)
            if played.unexplained > 0.5 and played.persistence > 0.8:  # plans that a network would average
                predictor = "tracking"
        settings = fill_auto(settings, predictor=predictor)

    learned = settings.predictor == "learned"
    chosen: dict[str, Any] = {"k": 1, "detours": False, "residual": False, "train_on": "true"}
    chosen |= {"idm_input": "state+displacement", "steering_gain": 1.0, "fourier_features": 0, "joint": False}
    if free:
        chosen |= {"steering": "full", "idm_input": "displacement", "detours": True}
        chosen |= {} if learned else {"hidden": (64, 64), "updates": 300}
    elif learned:
        chosen["steering"] = "controllable" if amounts and columns <= CLOSE_COLUMNS else "none"
    else:
        chosen |= {"steering": "controllable" if amounts else "none", "steering_gain": 0.4}
        chosen |= {"residual": amounts and not settings.squash and settings.predictor != "own"}
        chosen |= {"hidden": (64, 64), "updates": 500}
    if learned:
        # Only true futures teach the IDM what a change of future means, and only steering asks that of it.
        steers = (chosen["steering"] if settings.steering == "auto" else settings.steering) != "none"
        chosen["train_on"] = "predicted" if not steers else "both" if joint else "true"
        chosen["joint"] = not steers and settings.train_on != "true"
    return fill_auto(settings, **chosen)
