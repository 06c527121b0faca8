"""The design ``"relative"``: a demonstration, moved to where the objects are, and followed in closed loop.

It draws on task-parameterised movement models (Calinon, 2016), MimicGen's object-centred segments
(Mandlekar et al., 2023) and coarse-to-fine imitation (Johns, 2021).
"""
