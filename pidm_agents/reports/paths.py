"""Pictures of policies at work: their paths over a map, and a GIF of one episode."""

from collections.abc import Mapping
from itertools import count
from math import ceil
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from pidm_agents.base.gif import gif
from pidm_agents.base.messages import counted
from pidm_agents.core.rollout import play
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.files import FileKind, StrPath, atomic_write, check_target
from pidm_agents.reports.blocks import COLOURS
from pidm_agents.reports.figure_files import save_figure

GIF = FileKind.starting_with("a GIF", b"GIF87a", b"GIF89a")
GIF_SIDE = 400  # pixels; larger frames are shrunk, and much smaller ones enlarged
GIF_RATE = 25  # frames a second, at most: viewers slow down GIFs that ask for far more


def save_paths(
    path: StrPath, env: Any, demos: Demonstrations, policies: Mapping[str, Any], episodes: int, seed: int
) -> None:
    """Draw the demonstrations and each titled policy's first evaluation episodes on a navigation task."""
    x, y = env.unwrapped.position_columns
    drawn = {counted(len(demos), "simulated demonstration"): list(demos.observations)}
    for title, policy in policies.items():
        drawn[title] = [
            np.array(r.observations) for r in play(policy, env, episodes, seed, "evaluate", record=True)
        ]
    figure = Figure(figsize=(3 * len(drawn), 3.3), layout="constrained")
    colours = ("#222222", *COLOURS)
    for plot, (title, paths), colour in zip(
        figure.subplots(1, len(drawn)), drawn.items(), colours, strict=False
    ):
        plot.imshow(env.unwrapped.draw_map())
        for points in paths:
            plot.plot(points[:, x], points[:, y], color=colour, linewidth=1, alpha=max(1 / len(paths), 0.4))
            plot.plot(points[-1, x], points[-1, y], "x", color="black", markersize=5, zorder=3)
        plot.set_title(title, fontsize=11)
        plot.axis("off")
    save_figure(figure, path, dpi=100)


def save_gif(path: StrPath, policy: Any, env: gym.Env, seed: int = 0, deterministic: bool = True) -> None:
    """Record the first evaluation episode on `env`, which must render ``rgb_array`` frames."""
    if env.render_mode != "rgb_array":
        raise ValueError("a GIF needs an environment that is made with render_mode='rgb_array'")
    check_target(path, GIF)
    rate = env.metadata.get("render_fps") or GIF_RATE
    every, steps = ceil(rate / GIF_RATE), count()

    def draw(env: gym.Env) -> Any:
        if next(steps) % every:
            return None
        image = Image.fromarray(np.asarray(env.render(), dtype=np.uint8))
        if (zoom := GIF_SIDE // max(image.size)) > 1:
            return image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
        image.thumbnail((GIF_SIDE, GIF_SIDE))
        return image

    (rollout,) = play(policy, env, 1, seed, "evaluate", deterministic=deterministic, draw=draw)
    with atomic_write(path, GIF) as temporary:
        temporary.write_bytes(gif([frame for frame in rollout.frames if frame is not None], rate / every))
