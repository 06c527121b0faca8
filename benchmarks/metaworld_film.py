"""The README's film: one demonstration, beside PIDM's first three rollouts with the objects elsewhere.

python benchmarks/metaworld_film.py
"""

from itertools import count
from pathlib import Path

import gymnasium as gym
from PIL import Image, ImageDraw

from pidm_agents import PIDM, collect, make_expert
from pidm_agents.base.gif import gif
from pidm_agents.core.rollout import play

SIDE, EVERY, RATE = 220, 4, 10  # pixels, steps a frame, and frames a second


def film(policy: object, env: gym.Env, episodes: int, purpose: str, title: str) -> list[list[Image.Image]]:
    """The titled frames of each episode."""
    steps, films = count(), []
    for rollout in play(
        policy, env, episodes, 0, purpose, draw=lambda e: None if next(steps) % EVERY else e.render()
    ):
        films.append([Image.fromarray(frame) for frame in rollout.frames if frame is not None])
        for frame in films[-1]:
            done = frame is films[-1][-1]
            text = title + (": done" if rollout.score else ": failed") * done
            ImageDraw.Draw(frame).text((6, 4), text, font_size=14, stroke_width=2, stroke_fill="black")
    return films


def main() -> None:
    env = gym.make("PIDM-MetaWorld-v0", task="pick-place-wall-v3", render_mode="rgb_array", image_size=SIDE)
    agent = PIDM(env, collect(env, episodes=1, seed=0)).learn()
    films = film(make_expert(env), env, 1, "collect", "Simulated demonstration")
    films += film(agent, env, 3, "evaluate", "PIDM")
    env.close()
    frames = [Image.new("RGB", (SIDE * len(films), SIDE)) for _ in range(max(map(len, films)) + RATE)]
    for step, frame in enumerate(frames):
        for column, own in enumerate(films):
            frame.paste(own[min(step, len(own) - 1)], (SIDE * column, 0))
    (Path(__file__).parents[1] / "docs/images/arm.gif").write_bytes(gif(frames, RATE))


if __name__ == "__main__":
    main()
