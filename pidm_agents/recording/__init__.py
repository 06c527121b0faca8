"""Recording demonstrations by playing a task in a window, and corrections by taking over from a policy."""

from pidm_agents.recording.corrections import collect_corrections
from pidm_agents.recording.mode import Recording
from pidm_agents.recording.recorder import record

__all__ = ["Recording", "collect_corrections", "record"]
