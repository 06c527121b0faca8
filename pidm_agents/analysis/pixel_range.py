"""Pixels that are outside their space's range, or on another scale."""

from dataclasses import replace

import numpy as np
from gymnasium import spaces

from pidm_agents.analysis.encoded import named_parts
from pidm_agents.data import frames, trees
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.images import guess_image, is_image

SLACK = 0.01  # of the range, which resizing may overshoot and an encoder lets pass


def fit_pixels(demos: Demonstrations, space: spaces.Space) -> tuple[Demonstrations, dict[int, str]]:
    """`demos` with their pixels rescaled and clipped to `space`, and what was wrong, by episode number."""
    whites = {path: 1 if (p.high == 1).all() else 255 for path, p in named_parts(space) if is_image(p)}
    episodes, wrong = list(demos), {}
    for number, episode in enumerate(demos):
        fitted = {}
        for path, leaf in trees.leaves(episode.observations):
            if (white := whites.get(path)) is None or (leaf.dtype == np.uint8 and white == 255):
                continue
            ends = np.array([(piece.min(), piece.max()) for piece in frames.pieces(leaf)], dtype=float)
            low, high = ends.min(), ends.max()
            if low < -SLACK * white or high > (1 + SLACK) * white or 0 < high < SLACK * white:
                where = f"{episode.name}{f', observations{path},' * bool(path)}"
                wrong[number] = f"{where} has {low:g} to {high:g}, where black is 0 and white is {white}"
                own = guess_image(leaf)
                scale = np.float32(1 if own is None else white / own.high.max())
                fitted[id(leaf)] = np.clip(leaf * scale, 0, white)
        if fitted:
            observations = trees.map_leaves(lambda a, new=fitted: new.get(id(a), a), episode.observations)
            episodes[number] = replace(episode, observations=observations)
    return replace(demos, episodes=episodes), wrong
