"""Time and memory of reading the G1 recordings, and a set ten times their size.

    python benchmarks/lerobot_scale.py

It needs `pidm data fetch g1`, or PIDM_DATA_DIR. The larger set repeats the 100 episodes ten times. Both are
written in LeRobot's layout 2.1, and in 3.0 with all steps in one row group. Only episode 1 has a video, so
the larger set has ten. Each measurement runs in its own process. Time is CPU time, without imports. Memory is
that process's peak resident size (Linux or macOS), imports included. The run fails if ten times the data
takes over fifteen times the time, or if the same request takes over 1.5 times the memory in the larger set.
"""

import json
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from pidm_agents.data.load import load_demos
from pidm_agents.data.published import find_published

CAMERA = "observation.images.cam_high"
COPIES = (1, 10)


def write(folder: Path, layout: str, copies: int) -> None:
    """The G1 set `copies` times over, with links to its video."""
    source = find_published("g1").resolve()
    info = json.loads((source / "meta/info.json").read_bytes())
    tables = [pyarrow.parquet.read_table(file) for file in sorted(source.glob("data/*/*.parquet"))] * copies
    for i, table in enumerate(tables):
        place = table.schema.get_field_index("episode_index")
        tables[i] = table.set_column(place, "episode_index", pyarrow.array([i] * len(table)))
    episodes = [{"episode_index": i, "length": len(table)} for i, table in enumerate(tables)]
    info |= {"total_episodes": len(tables), "total_frames": sum(map(len, tables))}

    def new(name: str) -> Path:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        return folder / name

    if layout == "2.1":
        new("meta/episodes.jsonl").write_text("\n".join(map(json.dumps, episodes)))
        for i, table in enumerate(tables):
            fields = {"episode_chunk": i // 1000, "episode_index": i, "video_key": CAMERA}
            pyarrow.parquet.write_table(table, new(info["data_path"].format(**fields)))
            if i % 100 == 1:
                new(info["video_path"].format(**fields)).symlink_to(next(source.rglob("*.mp4")))
    else:
        info["data_path"] = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        placed = [{**episode, "data/chunk_index": 0, "data/file_index": 0} for episode in episodes]
        pyarrow.parquet.write_table(
            pyarrow.Table.from_pylist(placed), new("meta/episodes/chunk-000/file-000.parquet")
        )
        pyarrow.parquet.write_table(pyarrow.concat_tables(tables), new("data/chunk-000/file-000.parquet"))
    new("meta/info.json").write_text(json.dumps(info))


def measure(folder: Path, options: dict[str, Any]) -> tuple[int, float, float]:
    """Steps, CPU seconds and peak megabytes of one read."""
    load_demos(find_published("g1"), episodes=0)
    if "observations" in options:
        import av  # noqa: F401
    start = time.process_time()
    steps = load_demos(folder, **options).steps
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return steps, time.process_time() - start, peak / 1e6


def apart(function: Any, *arguments: Any) -> Any:
    """Call `function` in a new process, so that no step inherits another's memory."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(function, arguments)


def requests(copies: int) -> dict[tuple[str, str], dict[str, Any]]:
    """The options of each row, by its layout and its name."""
    filmed = list(range(1, 100 * copies, 100))
    return {
        **{(layout, "states"): {} for layout in ("2.1", "3.0")},
        **{(layout, "states of 5 episodes"): {"episodes": "50:55"} for layout in ("2.1", "3.0")},
        ("2.1", "camera of 1 episode, 480×640"): {"observations": CAMERA, "episodes": 1},
        ("2.1", "camera of every video, 96×128"): {
            "observations": CAMERA,
            "episodes": filmed,
            "image_size": 96,
        },
    }


def main() -> None:
    print("| Layout | Read | Steps | Seconds | Peak MB | Time, 10× over 1× | Memory, 10× over 1× |")
    print("|---|---|---|---|---|---|---|")
    missed = []
    with tempfile.TemporaryDirectory() as folder:
        for layout in ("2.1", "3.0"):
            for copies in COPIES:
                apart(write, Path(folder, f"{layout}x{copies}"), layout, copies)
        for layout, name in requests(1):
            runs = [apart(measure, Path(folder, f"{layout}x{n}"), requests(n)[layout, name]) for n in COPIES]
            steps, seconds, peaks = zip(*runs, strict=True)
            slower, larger = seconds[1] / seconds[0], peaks[1] / peaks[0]
            pairs = [f"{a:{f}} → {b:{f}}" for (a, b), f in [(steps, ","), (seconds, ".2f"), (peaks, ".0f")]]
            print(f"| {layout} | {name} | {' | '.join(pairs)} | {slower:.1f} | {larger:.2f} |", flush=True)
            if slower > 15 or (steps[0] == steps[1] and larger > 1.5):
                missed.append(f"{name} in {layout}")
    if missed:
        sys.exit(f"missed the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
