"""The design ``"servo"``, for a robot's joints: follow one demonstration at the pace that the robot allows.

`recordings` sorts the demonstrations' columns and says whether the design suits them. `predictor` keeps the
place, `scene` adapts a course to where things lie, `inverse` gives the actions, and `policy` joins them.
"""
