"""Recording demonstrations by playing a task in a window, and corrections by taking over from a policy."""

from pidm_agents.recording.corrections import collect_corrections
from pidm_agents.recording.recorder import record
from pidm_agents.recording.sitting import Recording

__all__ = ["Recording", "collect_corrections", "record"]
