"""The predictive inverse dynamics model. To follow the paper, start with `agent`."""

from pidm_agents.algorithms.pidm.agent import PIDM
from pidm_agents.algorithms.pidm.designs import DESIGNS
from pidm_agents.algorithms.pidm.parts import Prediction, Shared
from pidm_agents.algorithms.pidm.predictors import NearestPredictor, Predictor, StatePredictor
from pidm_agents.algorithms.pidm.settings import PIDMSettings

__all__ = [
    "DESIGNS",
    "PIDM",
    "NearestPredictor",
    "PIDMSettings",
    "Prediction",
    "Predictor",
    "Shared",
    "StatePredictor",
]
