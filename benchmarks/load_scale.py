"""Time and memory of `load_demos` at a tenth of a million transitions and at a million, for each format.

    python benchmarks/load_scale.py

Each load runs in its own process. Time is CPU time, without imports. Memory is the peak resident size
of that process (Linux or macOS). The run fails if a load takes 2 GB, or if ten times the data takes
more than fifteen times the time.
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
}


def write(path: Path, steps: int) -> None:
    """Random float32 steps in the format that `path` names."""
    rng, count = np.random.default_rng(0), steps // EPISODE
    seen = rng.standard_normal((count, EPISODE + 1, OBSERVATIONS), np.float32)
    taken = rng.standard_normal((count, EPISODE, ACTIONS), np.float32)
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


def measure(path: Path, steps: int, small: Path) -> tuple[float, float]:
    """CPU seconds and peak gigabytes of loading `path`, after `small` has done the imports."""
    load_demos(small)
    start = time.process_time()
    assert load_demos(path).steps == steps
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.process_time() - start, peak / 1e9


def apart(function: Any, *arguments: Any) -> Any:
    """Call `function` in a new process, so that no step inherits another's memory."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(function, arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=1_000_000, help="the larger size; a multiple of 5,000")
    parser.add_argument("--formats", nargs="+", choices=FILES, default=list(FILES))
    options = parser.parse_args()
    sizes = [EPISODE, options.steps // 10, options.steps]
    print(
        f"| Format | Seconds, {sizes[1]:,} | Seconds, {sizes[2]:,} | Ratio | Peak GB |\n|---|---|---|---|---|"
    )
    missed = []
    for name in options.formats:
        file, library = FILES[name]
        if importlib.util.find_spec(library) is None:
            print(f"| {name} | needs {library} | | | |")
            continue
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, str(steps), file) for steps in sizes]
            for path, steps in zip(paths, sizes, strict=True):
                path.parent.mkdir(exist_ok=True)
                apart(write, path, steps)
            (short, _), (long, peak) = (apart(measure, paths[i], sizes[i], paths[0]) for i in (1, 2))
        print(f"| {name} | {short:.2f} | {long:.2f} | {long / short:.1f} | {peak:.2f} |", flush=True)
        if peak >= 2 or long > 15 * short:
            missed.append(name)
    if missed:
        sys.exit(f"missed the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
