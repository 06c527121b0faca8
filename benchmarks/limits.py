"""Try each limit of docs/reference.md just past its value, under a cap on memory and time. For Linux.

    python benchmarks/limits.py [WORD]

Each case runs in a child process, in an empty folder. It passes if it ends in an error with the expected
words. With a word, only the cases whose name holds it are tried. It exits with 1 on a miss.
"""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import psutil
from gymnasium.spaces import Box

from pidm_agents import (
    PIDM,
    Demonstrations,
    DiffusionPolicy,
    NearestNeighbor,
    collect,
    evaluate,
    load_demos,
    run_suite,
)
from pidm_agents.data.inferred import infer_spaces
from pidm_agents.data.tasks import make_batch, make_env
from pidm_agents.io.checkpoint import read_checkpoint, write_checkpoint

GIGABYTES, CPU_SECONDS, WAIT = 2, 60, 900  # more address space, CPU time, and seconds by the clock
MAZE, BANDIT = "PIDM-Maze-v0", "PIDM-CausalBandit-v0"


def write_text(name: str, text: str) -> str:
    Path(name).write_text(text)
    return name


def suite(text: str = "", envs: str = f"envs = ['{MAZE}']", agents: str = "agents = ['nearest']") -> Any:
    return run_suite(write_text("suite.toml", "\n".join([text, envs, agents])), "out", workers=1)


def trial(limit: str, learn: str) -> None:
    """Raise the error of a trial whose agent does `learn`."""
    header = "import time\nclass Agent:\n def __init__(self, *_, **__): pass\n def learn(self): "
    write_text("greedy.py", header + learn)
    results = suite(f"demos = [1]\nseeds = 1\npool = 1\n{limit}", agents="agents = ['greedy:Agent']")
    raise ValueError(results.failed.error.item())


def agent(width: int = 2, **settings: Any) -> Any:
    demos = Demonstrations.from_arrays([np.random.default_rng(0).random((9, width))], [np.zeros((9, 1))])
    spaces: Any = {"observation_space": Box(0, 1, (width,)), "action_space": Box(-1, 1, (1,))}
    return NearestNeighbor(None, demos, **spaces, **settings)


def sparse_npy(rows: int) -> str:
    """An npy file of zeros, which takes no room on the disk."""
    with Path("log.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (rows, 2)}
        np.lib.format.write_array_header_1_0(file, header)
        file.truncate(file.tell() + 16 * rows)
    return "log.npy"


def single_steps(count: int) -> str:
    np.savez(
        "log.npz", observations=np.zeros((count, 1)), actions=np.zeros(count), dones=np.ones(count, bool)
    )
    return "log.npz"


def load_with_header(change: Callable[[dict], Any]) -> Any:
    """Load a small checkpoint after a `change` to its header."""
    PIDM(MAZE, collect(MAZE, "planner", 1)).learn(1).save("a.pidm")
    header, tensors = read_checkpoint("a.pidm")
    change(header)
    write_checkpoint("a.pidm", header, tensors)
    return PIDM.load("a.pidm")


def bag(width: int = 1, **options: Any) -> Any:
    """Read a ROS bag with a camera, and an array of `width` numbers."""
    from rosbags.rosbag2 import Writer
    from rosbags.typesys import Stores, get_typestore

    store = get_typestore(Stores.LATEST)
    make = {name.rpartition("/")[2]: kind for name, kind in store.types.items()}
    with Writer(Path("bag"), version=8) as writer:
        array, image = (
            writer.add_connection(topic, make[kind].__msgtype__, typestore=store)
            for topic, kind in (("/array", "Float64MultiArray"), ("/image", "Image"))
        )
        for second in range(1, 10):
            header = make["Header"](make["Time"](second, 0), "")
            for topic, message in (
                (array, make["Float64MultiArray"](make["MultiArrayLayout"]([], 0), np.zeros(width))),
                (image, make["Image"](header, 2, 2, "rgb8", 0, 6, np.zeros(12, np.uint8))),
            ):
                writer.write(topic, second * 10**9, store.serialize_cdr(message, topic.msgtype))
    return load_demos("bag", observations="/image", actions="/array", rate=1, **options)


class Idle(gym.Env):
    """It never succeeds, and ends only if told to."""

    observation_space = action_space = Box(0, 1, (1,))

    def __init__(self, ends: bool) -> None:
        self.ends, self.zero = ends, np.zeros(1, np.float32)

    def reset(self, **_: Any) -> Any:
        return self.zero, {}

    def step(self, action: Any) -> Any:
        return self.zero, 0.0, self.ends, False, {"success": False}


def echo_policy(observation: Any) -> Any:
    return observation


# What is tried, words of the expected error, and the call.
CASES: list[tuple[str, str, Callable[[], Any]]] = [
    ("A file of 8.1 GB", "limit of 8 GB", lambda: load_demos(sparse_npy(506_250_000), actions=-1)),
    ("1,000,001 episodes in a file", "limit of 1,000,000", lambda: load_demos(single_steps(1_000_001))),
    ("100,001 CSV columns", "over 100,000", lambda: load_demos(write_text("a.csv", "a," * 100_000 + "a\n"))),
    (
        "101 lines above a CSV table",
        "first 100 lines",
        lambda: load_demos(write_text("a.csv", "A title\n" * 101 + "obs_0,obs_1,action\n" + "1,2,3\n" * 9)),
    ),
    ("4,097 numbers in a ROS array", "limit of 4,096", lambda: bag(4097)),
    ("A camera at 8,193 pixels", "2 to 8192", lambda: bag(image_size=8193)),
    (
        "A checkpoint's space of 2²⁵ + 1 numbers",
        "past the limit",
        lambda: load_with_header(
            lambda header: header["task"]["observation_space"].update(shape=[2**25 + 1])
        ),
    ),
    (
        "A checkpoint that claims 17 million weights",
        "far larger networks",
        lambda: load_with_header(lambda header: header["settings"].update(hidden=[4200, 4200])),
    ),
    (
        "1,001 discrete actions",
        "at most 1000",
        lambda: infer_spaces(Demonstrations.from_arrays([[[0], [1]]], [[0, 1000]]), "discrete"),
    ),
    ("4,097 numbers an observation", "limit is 4096", lambda: agent(4097)),
    ("A history of 1,001 steps", "at most 1000", lambda: agent(history=1001)),
    ("`encoder_size=1025`", "at most 1024", lambda: agent(encoder_size=1025)),
    ("`components=1025`", "at most 1024", lambda: agent(components=1025)),
    ("`chunk=257`", "to 256", lambda: DiffusionPolicy.configure(chunk=257)),
    ("`denoising_steps=1001`", "at most 1000", lambda: DiffusionPolicy.configure(denoising_steps=1001)),
    ("17 points", "limit is 16", lambda: agent(34, points=[f"{i}:{i + 2}" for i in range(0, 34, 2)])),
    ("An episode without an end", "1000000 steps", lambda: evaluate(echo_policy, Idle(ends=False), 1)),
    ("50 failures in a row", "failed 50", lambda: collect(Idle(ends=True), echo_policy, successes_only=True)),
    ("A suite of over 1 MiB", "1,048,576 bytes", lambda: suite("#" * 2**20)),
    ("200,001 trials", "limit is 200,000", lambda: suite("demos = [1]\nseeds = 200_001")),
    ("`demos = [100_001]`", "limit is 100,000", lambda: suite("demos = [100_001]")),
    ("`pool = 100_001`", "limit is 100,000", lambda: suite("pool = 100_001")),
    ("`rollouts = 1_000_001`", "limit is 1,000,000", lambda: suite("rollouts = 1_000_001")),
    ("`checkpoints = 1001`", "limit is 1,000", lambda: suite("checkpoints = 1001")),
    ("A grid of 10,001 cells", "10,000 env", lambda: suite(envs=f"envs.a.grid.b = {[*range(10_001)]}")),
    ("1,001 agents", "1,000 agents", lambda: suite(agents=f"agents = {[*map(str, range(1001))]}")),
    ("A trial past `trial_seconds = 2`", "time limit", lambda: trial("trial_seconds = 2", "time.sleep(999)")),
    (
        "A trial past `trial_gigabytes = 1`",
        "memory limit",
        lambda: trial("trial_gigabytes = 1", "kept = b'x' * 10**9; time.sleep(999)"),
    ),
    ("A layout 201 cells wide", "200 × 200", lambda: make_env(MAZE, layout="@a" + "." * 199)),
    ("A layout of 100,001 characters", "limit of 100,000", lambda: make_env(MAZE, layout="." * 100_001)),
    ("A room of 2,001 pixels", "size", lambda: make_env(MAZE, size=2001)),
    ("Images of 2,001 pixels", "image_size", lambda: make_env(MAZE, image_size=2001)),
    ("10,001 distractors", "distractors", lambda: make_env(MAZE, distractors=10_001)),
    ("`noise=10.1`", "0 to 10", lambda: make_env(MAZE, noise=10.1)),
    ("65,537 rooms in a batch", "num_envs", lambda: make_batch(MAZE, 65_537)),
    ("1,001 arms", "arms", lambda: make_env(BANDIT, arms=1001)),
    ("A horizon of 1,000,001", "horizon", lambda: make_env(BANDIT, horizon=1_000_001)),
    ("100,001 bandits in a batch", "num_envs", lambda: make_batch(BANDIT, 100_001)),
    ("Tour at 1,025 pixels", "image_size", lambda: make_env("PIDM-Tour-v0", image_size=1025)),
]


def attempt(call: Callable[[], Any], folder: str, pipe: Any) -> None:
    """In the child: send the error, the CPU time, and the growth of the peak memory."""
    size = psutil.Process().memory_info().vms + GIGABYTES * 10**9
    resource.setrlimit(resource.RLIMIT_AS, (size, size))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    os.chdir(folder)
    warnings.simplefilter("ignore")
    before, error = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, "no error"
    try:
        call()
    except (ValueError, OSError, ImportError) as raised:  # what `pidm` shows as one line
        error = str(raised)
    pipe.send(
        (error, time.process_time(), (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e3)
    )


def main() -> None:
    print(f"Each case may add {GIGABYTES} GB of address space, and take {CPU_SECONDS} CPU-seconds.")
    print("The figures leave out a trial's worker.\n")
    print("| Tried | Refused | CPU-seconds | Added MB | Message |\n|---|---|---|---|---|", flush=True)
    context, missed = multiprocessing.get_context("fork"), False
    for name, words, call in [case for case in CASES if "".join(sys.argv[1:]) in case[0]]:
        receiving, sending = context.Pipe(duplex=False)
        with tempfile.TemporaryDirectory() as folder:
            (child := context.Process(target=attempt, args=(call, folder, sending))).start()
            child.join(WAIT)
            child.kill()
        error, seconds, megabytes = receiving.recv() if receiving.poll() else ("it crashed", np.nan, np.nan)
        missed |= words not in error
        shown = " ".join(error.split()).replace("|", r"\|")[:200]
        row = [name, "yes" if words in error else "**no**", f"{seconds:.2f}", f"{megabytes:.0f}", shown]
        print(f"| {' | '.join(row)} |", flush=True)
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
