"""CPU time and memory at ten times the usual size. A part fails if a cost grows faster than its target.

Run it as `python benchmarks/scale.py PART`, on Linux or macOS. Each read runs in its own process. Its time
leaves out imports, and its peak memory includes them.
"""

import json
import resource
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from measuring import cpu_seconds, in_child, peak_bytes, print_header, print_row, require, run_part, timed

import pidm_agents  # its agents import torch on first use, which would count in the memory of every read
from pidm_agents import Demonstrations, load_demos
from pidm_agents.data.published import find_published

TOLERANCE = 1.5  # a cost may grow this many times faster than its target
EPISODE_STEPS = 500
FILES = {
    "npz": "a.npz",
    "csv": "a.csv",
    "hdf5": "a.hdf5",
    "zarr": "a.zarr",
    "lerobot": "a.parquet",
    "minari": "a-v0",
    "train": "a.npz",
}
G1_CAMERA = "observation.images.cam_high"
Read = Callable[[], Demonstrations]


def measure_read(read: Read, warm_up: Read) -> tuple[int, float, int]:
    """Return the steps, CPU seconds and peak bytes of `read`, after `warm_up` has done its imports."""
    warm_up()
    demos, seconds = timed(read)
    return demos.steps, seconds, peak_bytes()


def simulated(episodes: int, steps: int, width: int, action_width: int) -> Demonstrations:
    """Return float32 episodes of a linear system under a noisy controller."""
    rng = np.random.default_rng(0)
    states = rng.standard_normal((episodes, steps + 1, width), np.float32)
    actions = rng.standard_normal((episodes, steps, action_width), np.float32)
    gain, effect = rng.normal(0, 0.2, (width, action_width)), rng.normal(0, 0.1, (action_width, width))
    for t in range(steps):
        actions[:, t] = np.tanh(states[:, t] @ gain + 0.3 * actions[:, t])
        states[:, t + 1] = 0.9 * states[:, t] + actions[:, t] @ effect + 0.02 * states[:, t + 1]
    return Demonstrations.from_arrays(states, actions)


def trained(demos: Demonstrations, **settings: Any) -> Any:
    """Return a PIDM that learned from `simulated` episodes."""
    observations = Box(-np.inf, np.inf, demos[0].observations.shape[1:])
    actions = Box(-1, 1, demos[0].actions.shape[1:])
    return pidm_agents.PIDM(
        None, demos, observation_space=observations, action_space=actions, **settings
    ).learn()


def write_simulated(path: Path, steps: int) -> None:
    """Write `steps` steps of 17 observed numbers and 6 actions, in the format that `path` names."""
    path.parent.mkdir(exist_ok=True)
    demos = simulated(steps // EPISODE_STEPS, EPISODE_STEPS, 17, 6)
    states = np.concatenate([episode.observations[:-1] for episode in demos])
    actions = np.concatenate([episode.actions for episode in demos])
    if path.suffix == ".zarr":
        import zarr

        zarr.open_group(str(path), mode="w")
        ends = np.arange(1, len(demos) + 1) * EPISODE_STEPS
        for key, values in {"data/state": states, "data/action": actions, "meta/episode_ends": ends}.items():
            zarr.save_array(str(path / key), values)
    elif path.suffix == ".parquet":
        import pyarrow.parquet

        columns = {
            name: pyarrow.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
            for name, values in {"observation.state": states, "action": actions}.items()
        }
        columns["episode_index"] = np.arange(steps) // EPISODE_STEPS
        pyarrow.parquet.write_table(pyarrow.table(columns), path)
    else:
        demos.save(path)


def load_and_train(path: Path) -> Demonstrations:
    """Train for 50 updates, as more need no more memory. Acting once builds the index of neighbours."""
    demos = load_demos(path)
    trained(demos, updates=50).predict(demos[0].observations[0])
    return demos


def formats(steps: int = 1_000_000) -> None:
    """Loading each format, and training, in linear time and under 2 GB. STEPS is a multiple of 5,000."""
    sizes, met = (steps // 10, steps), True
    print_header("", *(f"{unit}, {size:,}" for unit in ("Seconds", "Peak GB") for size in sizes))
    for name, file in FILES.items():
        with tempfile.TemporaryDirectory() as folder:
            reads = {}
            for size in (EPISODE_STEPS, *sizes):
                in_child(write_simulated, path := Path(folder, str(size), file), size)
                reads[size] = partial(load_and_train if name == "train" else load_demos, path)
            runs = [in_child(measure_read, reads[size], reads[EPISODE_STEPS]) for size in sizes]
        counts, seconds, peaks = np.transpose(runs)
        assert tuple(counts) == sizes
        print_row(name, *(f"{value:.2f}" for value in (*seconds, *peaks / 1e9)))
        met &= peaks[1] < 2e9 and max(seconds[1] / seconds[0], peaks[1] / peaks[0]) <= 10 * TOLERANCE
    require(met)


def write_g1(folder: Path, layout: str, copies: int) -> None:
    """Write the G1 set `copies` times over. In each copy only episode 1 has a video, which is a link."""
    import pyarrow.parquet

    source = find_published("g1").resolve()
    info = json.loads((source / "meta/info.json").read_bytes())
    tables = [pyarrow.parquet.read_table(file) for file in sorted(source.glob("data/*/*.parquet"))] * copies
    for i, table in enumerate(tables):
        column = table.schema.get_field_index("episode_index")
        tables[i] = table.set_column(column, "episode_index", pyarrow.array([i] * len(table)))
    episodes = [{"episode_index": i, "length": len(table)} for i, table in enumerate(tables)]
    info |= {"total_episodes": len(tables), "total_frames": sum(map(len, tables))}

    def new_file(name: str) -> Path:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        return folder / name

    if layout == "2.1":
        new_file("meta/episodes.jsonl").write_text("\n".join(map(json.dumps, episodes)))
        for i, table in enumerate(tables):
            fields = {"episode_chunk": i // 1000, "episode_index": i, "video_key": G1_CAMERA}
            pyarrow.parquet.write_table(table, new_file(info["data_path"].format(**fields)))
            if i % 100 == 1:
                new_file(info["video_path"].format(**fields)).symlink_to(next(source.rglob("*.mp4")))
    else:  # all steps go into one row group, the hardest case for reading a few episodes
        info["data_path"] = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        index = [{**episode, "data/chunk_index": 0, "data/file_index": 0} for episode in episodes]
        pyarrow.parquet.write_table(
            pyarrow.Table.from_pylist(index), new_file("meta/episodes/chunk-000/file-000.parquet")
        )
        pyarrow.parquet.write_table(
            pyarrow.concat_tables(tables), new_file("data/chunk-000/file-000.parquet")
        )
    new_file("meta/info.json").write_text(json.dumps(info))


def g1_reads(copies: int) -> dict[tuple[str, str], dict[str, Any]]:
    """Return the options of `load_demos` for each row, by its layout and its name."""
    every_video = {"observations": G1_CAMERA, "episodes": list(range(1, 100 * copies, 100)), "image_size": 96}
    return {
        **{(layout, "states"): {} for layout in ("2.1", "3.0")},
        **{(layout, "states of 5 episodes"): {"episodes": "50:55"} for layout in ("2.1", "3.0")},
        ("2.1", "camera of 1 episode, 480×640"): {"observations": G1_CAMERA, "episodes": 1},
        ("2.1", "camera of every video, 96×128"): every_video,
    }


def lerobot(copies: int = 10) -> None:
    """Reading the G1 set, and COPIES of it, in linear time. The same episodes need no more memory."""
    ratios = [f"{cost}, {copies}× over 1×" for cost in ("Time", "Memory")]
    print_header("Layout", "Read", "Steps", "Seconds", "Peak MB", *ratios)
    warm_up, met = partial(load_demos, find_published("g1"), episodes=0), True
    with tempfile.TemporaryDirectory() as folder:
        for layout, name in g1_reads(1):
            runs = []
            for count in (1, copies):
                if not (path := Path(folder, f"{layout}x{count}")).exists():
                    in_child(write_g1, path, layout, count)
                read = partial(load_demos, path, **g1_reads(count)[layout, name])
                runs.append(in_child(measure_read, read, warm_up))
            steps, seconds, peaks = np.transpose(runs)
            slower, larger = seconds[1] / seconds[0], peaks[1] / peaks[0]
            costs = [(steps, ",.0f"), (seconds, ".2f"), (peaks / 1e6, ".0f")]
            pairs = [f"{small:{spec}} → {large:{spec}}" for (small, large), spec in costs]
            print_row(layout, name, *pairs, f"{slower:.1f}", f"{larger:.2f}")
            met &= slower <= copies * TOLERANCE and (steps[0] != steps[1] or larger <= TOLERANCE)
    require(met)


def history(length: int = 100) -> None:
    """A history of LENGTH steps and of ten times as many, and `history="all"` in long episodes."""
    episodes = partial(simulated, width=40, action_width=12)
    train = partial(trained, points=[], angles=[], ignore=(), updates=1)
    agent = train(episodes(2, 100), history="all")  # first, so that no import is traced below

    def megabytes(steps: int, steering: str) -> tuple[float, float]:
        tracemalloc.start()
        policy = train(episodes(1, 300), history=steps, steering=steering).policy
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / 1e6, sum(tensor.nbytes for tensor in policy.state_dict().values()) / 1e6

    def preparing_ms(steps: int) -> float:
        dataset = agent.tabulate(episodes(200 * length // steps, steps))
        return 1000 * cpu_seconds(agent.pipeline.with_history, dataset, repeats=3)

    def action_ms(steps: int) -> float:
        state = None
        for observation in episodes(1, steps)[0].observations:
            _, state = agent.predict(observation, state)
        return 10 * cpu_seconds(lambda: [agent.predict(observation, state) for _ in range(100)], repeats=3)

    rows = []  # a name, a unit, the two costs, and the target for their ratio
    for steering in ("full", "controllable"):
        costs = zip(megabytes(length, steering), megabytes(10 * length, steering), strict=True)
        for what, pair in zip(("NumPy's peak in training", "The policy"), costs, strict=True):
            name = f"`history` {length:,} and {10 * length:,}, steering `{steering}`: {what}"
            rows.append((name, "MB", *pair, 10))
    lengths = 10 * length, 100 * length
    both = "{:,} and {:,}".format(*lengths)
    preparing = f"preparing {200 * length:,} steps, in episodes of {both}"
    rows.append((f'`history="all"`: {preparing}', "ms", *map(preparing_ms, lengths), 1))
    rows.append((f'`history="all"`: an action at steps {both}', "ms", *map(action_ms, lengths), 1))

    print("With 40 observed numbers and 12 actions.\n")
    print_header("", "Usual", "Ten times", "Ratio", "Target")
    for name, unit, usual, large, target in rows:
        print_row(name, f"{usual:.3g} {unit}", f"{large:.3g} {unit}", f"{large / usual:.1f}", target)
    require(all(large <= TOLERANCE * target * usual for *_, usual, large, target in rows))


def runner(seeds: int = 30) -> None:
    """`pidm bench` on SEEDS seeds of the cheapest agent and on ten times as many, and a worker's memory."""

    def bench(**narrowed: Any) -> None:
        with tempfile.TemporaryDirectory() as out:
            if len(pidm_agents.run_suite("navigation", out, workers=1, **narrowed).failed):
                sys.exit("A trial failed.")

    bench(envs=["Multiroom"], demos=[50], seeds=1)  # the largest trials, and the first imports
    cheap, counts = (
        partial(bench, envs=["Zigzag"], agents=["nearest"], demos=[1, 2]),
        (1, 1 + seeds, 1 + 10 * seeds),
    )
    few, some, many = (cpu_seconds(partial(cheap, seeds=count)) for count in counts)
    growth, gigabytes = (many - few) / (some - few), peak_bytes(resource.RUSAGE_CHILDREN) / 2**30
    print(f"2, {2 * counts[1]} and {2 * counts[2]} trials: {few:.1f}, {some:.1f} and {many:.1f} CPU-seconds")
    print(f"Past the start-up, ten times the trials take {growth:.1f} times as long (target: about 10)")
    print(f"The largest worker took {gigabytes:.2f} GB (target: 2)")
    require(growth <= 10 * TOLERANCE and gigabytes <= 2)


if __name__ == "__main__":
    run_part(__doc__, formats, lerobot, history, runner)
