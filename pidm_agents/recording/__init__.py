"""Recording demonstrations by playing a task in a window."""

from pidm_agents.recording.recorder import Recording, record

__all__ = ["Recording", "record"]
