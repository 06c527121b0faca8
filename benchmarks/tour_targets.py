"""Tour's targets outside its suite: the demonstrator, memory, and the time from a frame to an action.

    python benchmarks/tour_targets.py [--encoders pixels microsoft/resnet-50]

Times are CPU times on one thread, also given as a share of the game's own frame. It is for Linux, and exits
with 1 if a target is missed with the first encoder.
"""

import argparse
import resource
import sys
import time
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from pidm_agents import BC, PIDM, collect, evaluate, make_expert

ENV = "PIDM-Tour-v0"
FRAME = 1 / 30  # seconds


def latencies(agent: Any, frames: np.ndarray) -> np.ndarray:
    """The seconds that each of an episode's frames takes."""
    state, taken = None, []
    for frame in frames:
        began = time.process_time()
        _, state = agent.predict(frame, state)
        taken.append(time.process_time() - began)
    return np.array(taken)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--encoders", nargs="+", default=["pixels"], help="all but the first get 1 episode")
    encoders = parser.parse_args().encoders
    torch.set_num_threads(1)
    with gym.make(ENV, repeats=1, image_size=16) as env:  # the demonstrator reads no frames
        finished = (evaluate(make_expert(env), env, 100, deterministic=False).scores == 1).mean()
    print(f"The demonstrator finishes {finished:.0%} of 100 episodes (target: 95%)\n")
    demos, missed = collect(ENV, episodes=31), finished < 0.95
    print("| Agent | Encoder | Demonstrations | Median | 99th percentile | Of a frame |\n" + "|---" * 6 + "|")
    for number, encoder in enumerate(encoders):
        for kind in (PIDM,) if number else (PIDM, BC):
            count = 1 if number else 30
            agent = kind(ENV, demos[:count], encoder=encoder).learn(50)
            median, worst = np.percentile(latencies(agent, demos[-1].observations), [50, 99])
            missed |= not number and worst > FRAME
            times = f"{median * 1e3:.1f} ms | {worst * 1e3:.1f} ms | {worst / FRAME:.0%}"
            print(f"| {kind.__name__} | {encoder} | {count} | {times} |", flush=True)
        if not number:
            gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"\nRecording and learning from 30 demonstrations took {gigabytes:.2f} GB (target: 4)")
    sys.exit(int(missed or gigabytes > 4))


if __name__ == "__main__":
    main()
