"""Choosing PIDM's design from the demonstrations and the spaces alone."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from pidm_agents.algorithms.control import fully_actuated
from pidm_agents.data.table import Table, spread_out
from pidm_agents.nn.actions import ActionHead
from pidm_agents.nn.features import Features

if TYPE_CHECKING:
    from pidm_agents.algorithms.pidm import PIDMSettings


def choose_design(
    settings: "PIDMSettings", table: Table, both: Table, features: Features, actions: ActionHead
) -> "PIDMSettings":
    rows = spread_out(np.flatnonzero(both.acted & both.has_future), 5000)
    states, after = (
        features(torch.from_numpy(both.observations[r])).double().numpy() for r in (rows, rows + 1)
    )
    targets = actions.encode(torch.from_numpy(both.actions[rows])).double().numpy()
    free = (features.moving & features.continuous).numpy()
    chosen: dict[str, Any]
    if fully_actuated(targets, (after - states)[:, free]) and (features.moving | features.matched).all():
        chosen = dict(
            predictor="nearest",
            steering="full",
            idm_input="displacement",
            train_on="true",
            hidden=(64, 64),
            updates=300,
            fourier_features=0,
        )
    else:
        chosen = dict(
            predictor="learned",
            steering="none",
            idm_input="state+displacement",
            train_on="true",
            fourier_features=0,
        )
    return replace(settings, **{k: v for k, v in chosen.items() if getattr(settings, k) == "auto"})
