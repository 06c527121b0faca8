"""Cameras as a source of the scene: the objects' poses, from one demonstration that nobody calibrated.

`learning` finds the cameras and the objects in a video. `tracking` then finds them again at every step.
"""
