"""From observations and actions to what networks read: scaling, histories and image encoders."""
