"""Image observations: frozen encoders, their cache, and how the view shifts between two frames."""
