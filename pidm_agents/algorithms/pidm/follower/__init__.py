"""The follower: a demonstration, moved to where things are now, and followed in closed loop.

`policy` joins its parts: the `reference`, a warp (`rigid` or `regression`), `progress` and the `response`.
It draws on task-parameterised movement models (Calinon, 2016), MimicGen's object-centred segments
(Mandlekar et al., 2023) and coarse-to-fine imitation (Johns, 2021).
"""
