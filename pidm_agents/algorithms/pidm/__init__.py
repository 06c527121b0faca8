"""The predictive inverse dynamics model. To follow the paper, start with `agent`."""

from pidm_agents.algorithms.pidm.agent import PIDM, PIDMSettings

__all__ = ["PIDM", "PIDMSettings"]
