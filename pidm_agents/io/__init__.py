"""Agents at rest and at the border: checkpoints, exported files, and the arguments of ``predict``."""
