"""Time and memory of loading each format, and of training, at 100,000 transitions and at a million.

    python benchmarks/load_scale.py

Each measurement runs in its own process. Time is CPU time, without imports. Memory is the peak resident
size of that process (Linux or macOS), imports included. The row "train" loads the npz file and trains a
default PIDM for 50 updates, as further updates need no more memory. The run fails if a row takes 2 GB,
or if ten times the data takes more than fifteen times the time or the memory.
"""

import argparse
import importlib.util
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.load import load_demos
from pidm_agents.data.save import save_demos

EPISODE, OBSERVATIONS, ACTIONS = 500, 17, 6
FILES = {
    "npz": ("a.npz", "numpy"),
    "csv": ("a.csv", "pandas"),
    "hdf5": ("a.hdf5", "h5py"),
    "zarr": ("a.zarr", "zarr"),
    "lerobot": ("a.parquet", "pyarrow"),
    "minari": ("a-v0", "minari"),
    "train": ("a.npz", "torch"),
}


def write(path: Path, steps: int) -> None:
    """A simulated linear system under a noisy controller, as float32, in the format that `path` names."""
    rng, count = np.random.default_rng(0), steps // EPISODE
    seen = rng.standard_normal((count, EPISODE + 1, OBSERVATIONS), np.float32)
    taken = rng.standard_normal((count, EPISODE, ACTIONS), np.float32)
    gain, effect = rng.normal(0, 0.2, (OBSERVATIONS, ACTIONS)), rng.normal(0, 0.1, (ACTIONS, OBSERVATIONS))
    for t in range(EPISODE):
        taken[:, t] = np.tanh(seen[:, t] @ gain + 0.3 * taken[:, t])
        seen[:, t + 1] = 0.9 * seen[:, t] + taken[:, t] @ effect + 0.02 * seen[:, t + 1]
    flat = {"state": seen[:, :-1].reshape(steps, -1), "action": taken.reshape(steps, -1)}
    if path.suffix == ".zarr":
        import zarr

        zarr.open_group(str(path), mode="w")
        ends = np.arange(1, count + 1) * EPISODE
        for key, values in {
            "data/state": flat["state"],
            "data/action": flat["action"],
            "meta/episode_ends": ends,
        }.items():
            zarr.save_array(str(path / key), values)
    elif path.suffix == ".parquet":
        import pyarrow
        import pyarrow.parquet

        state, action = (pyarrow.FixedSizeListArray.from_arrays(a.ravel(), a.shape[1]) for a in flat.values())
        columns = {"observation.state": state, "action": action, "episode_index": np.arange(steps) // EPISODE}
        pyarrow.parquet.write_table(pyarrow.table(columns), path)
    else:
        save_demos(Demonstrations.from_arrays(seen, taken), path)


def train(path: Path) -> Demonstrations:
    """Load `path`, train on it, and act once, which builds the index of neighbours."""
    from pidm_agents import PIDM

    demos = load_demos(path)
    seen, taken = Box(-np.inf, np.inf, (OBSERVATIONS,)), Box(-1, 1, (ACTIONS,))
    agent = PIDM(None, demos, observation_space=seen, action_space=taken, updates=50).learn()
    agent.predict(demos[0].observations[0])
    return demos


def measure(work: Any, path: Path, steps: int, small: Path) -> tuple[float, float]:
    """CPU seconds and peak gigabytes of `work` on `path`, after `small` has done the imports."""
    work(small)
    start = time.process_time()
    assert work(path).steps == steps
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.process_time() - start, peak / 1e9


def apart(function: Any, *arguments: Any) -> Any:
    """Call `function` in a new process, so that no step inherits another's memory."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(function, arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=1_000_000, help="the larger size; a multiple of 5,000")
    parser.add_argument("--rows", nargs="+", choices=FILES, default=list(FILES))
    options = parser.parse_args()
    sizes = [EPISODE, options.steps // 10, options.steps]
    columns = [f"{unit}, {size:,}" for unit in ("Seconds", "Peak GB") for size in sizes[1:]]
    print(f"| | {' | '.join(columns)} |\n|---|---|---|---|---|")
    missed = []
    for name in options.rows:
        file, library = FILES[name]
        if importlib.util.find_spec(library) is None:
            print(f"| {name} | needs {library} | | | |")
            continue
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, str(steps), file) for steps in sizes]
            for path, steps in zip(paths, sizes, strict=True):
                path.parent.mkdir(exist_ok=True)
                apart(write, path, steps)
            work = train if name == "train" else load_demos
            (short, low), (long, peak) = (apart(measure, work, paths[i], sizes[i], paths[0]) for i in (1, 2))
        print(f"| {name} | {short:.2f} | {long:.2f} | {low:.2f} | {peak:.2f} |", flush=True)
        if peak >= 2 or long > 15 * short or peak > 15 * low:
            missed.append(name)
    if missed:
        sys.exit(f"missed the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
