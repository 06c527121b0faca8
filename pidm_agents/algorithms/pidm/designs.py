"""PIDM's designs and presets, as data.

A design names a predictor, a steering and an IDM, and the settings that suit them.
"""

from collections.abc import Mapping
from typing import Any

from pidm_agents.nn.settings import CONTEXT_NETWORK, PAPER_NETWORK, TOUR_NETWORK

DESIGNS: Mapping[str, Mapping[str, Any]] = {
    # A hand and objects that lie somewhere else each time. It has no network.
    "relative": {"predictor": "relative", "steering": "full", "idm_input": "linear"},
    # A robot's joints, each with an action of its own. It has no network either.
    "servo": {"predictor": "course", "steering": "full", "idm_input": "servo"},
    # A body that no action puts back in a step. It steers only where a linear IDM proves exact.
    "kernel": {"predictor": "regression", "steering": "none", "idm_input": "regression"}
    | {"steering_gain": 0.25, "updates": 50},
    # A camera that the actions move.
    "view-shift": {"predictor": "sequence", "steering": "full", "idm_input": "shift"}
    | {"residual": True, "hidden": (64, 64), "updates": 500},
    # Actions move the state freely, as with a cursor.
    "displacement": {"predictor": "nearest", "steering": "full", "idm_input": "displacement"}
    | {"detours": True, "hidden": (64, 64), "updates": 300},
    # A person's plans, which a network would average.
    "tracking": {"predictor": "tracking", "steering": "controllable", "idm_input": "state+displacement"}
    | {"steering_gain": 0.4, "residual": True, "hidden": (64, 64), "updates": 500},
    # A predictor that recalls, with discrete actions.
    "nearest": {"predictor": "nearest", "steering": "none", "idm_input": "state+displacement"}
    | {"steering_gain": 0.4, "hidden": (64, 64), "updates": 500},
    # These two are networks in the place of "kernel", with steering and without.
    "learned": {"predictor": "learned", "steering": "controllable", "idm_input": "state+displacement"},
    "joint": {"predictor": "learned", "steering": "none", "idm_input": "state+displacement"},
    # Schäfer et al.'s parts. Their network and training are `preset="paper"`.
    "paper": {"predictor": "nearest", "steering": "full", "idm_input": "state+future", "limit_future": False},
}
FOLLOWERS = ("relative", "servo")  # the presets of the follower: with a rigid warp, and with a regression
STANDALONE_DESIGNS = (*FOLLOWERS, "kernel")  # their parts go only with one another
# What a design leaves unsaid. `train_on` and `joint` follow from its parts.
USUAL = {
    "k": 1,
    "steering_gain": 1.0,
    "limit_future": True,
    "detours": False,
    "residual": False,
    "fourier_features": 0,
}

PRESET_DESIGN = {"design": "paper", "train_on": "true", **USUAL, **DESIGNS["paper"]}
PRESETS: Mapping[str, Mapping[str, Any]] = {
    "paper": PAPER_NETWORK | PRESET_DESIGN | {"learning_rate": 1e-5, "final_learning_rate": 1e-5},
    "paper-context": CONTEXT_NETWORK,
    "paper-tour": TOUR_NETWORK
    | PRESET_DESIGN
    | {"predictor": "time", "k": (1, 6, 11, 16, 21, 26), "learning_rate": 1e-3},
}
