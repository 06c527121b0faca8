"""Pick-and-place from one episode and one camera, through LeRobot's own commands, beside ACT's cost.

It needs the plug-in in `plugins/`, with its extra `sim`. No camera pose here was tuned on.
"""

import os
import re
import shlex
import sys
import time
from importlib.metadata import entry_points
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import typer
from measuring import print_header, print_row, require

DATA, MODEL = "--dataset.repo_id=me/cube --dataset.root=cube", "trained/checkpoints/last/pretrained_model"
SECONDS, ACT_UPDATES = 12, 6  # of a rollout; that are timed


def command(name: str) -> Any:
    (entry,) = entry_points(group="console_scripts", name=f"lerobot-{name}")
    return entry.load()


def run(name: str, flags: str) -> tuple[str, float]:
    """A command's output and its seconds on the clock. It is forked, so that its imports are done."""
    main, began = command(name), time.perf_counter()
    with Path("log").open("w") as log:
        if not (child := os.fork()):
            os.dup2(log.fileno(), 1), os.dup2(log.fileno(), 2)
            sys.argv = [name, *shlex.split(flags)]
            try:
                main()
                os._exit(0)
            except BaseException:
                sys.excepthook(*sys.exc_info())
                os._exit(1)
    if os.waitpid(child, 0)[1]:
        sys.exit(Path("log").read_text())
    return Path("log").read_text(), time.perf_counter() - began


def main(demonstrations: int = 3, rollouts: int = 20) -> None:
    os.environ |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    from lerobot.configs.train import TrainPipelineConfig

    began = time.perf_counter()
    command("train")
    print(f"Simulated demonstrations, and {rollouts} rollouts of {SECONDS} s for each, on one thread.")
    print("Times leave out the imports. The targets are 0.85 at 30 Hz, and training in under a minute.\n")
    print_header(
        "Camera", "`lerobot-train`", "Success", "Said that it was done", "Median rate", "Lowest rate"
    )
    scores, rates, times = [], [], []
    for seed in range(1, demonstrations + 1):
        robot = f"--robot.type=pidm_so101 --robot.camera_seed={seed} --play_sounds=false"
        with TemporaryDirectory() as folder:
            os.chdir(folder)
            teleop = f"--teleop.type=pidm_so101 --teleop.seed={seed} --dataset.single_task=Move"
            once = "--dataset.num_episodes=1 --dataset.push_to_hub=false"
            run("record", f"{robot} --robot.seed={seed} {teleop} {DATA} {once}")
            times.append(run("train", f"--policy.type=pidm {DATA} --output_dir=trained")[1])
            flags = f"{robot} --policy.path={MODEL} --duration={SECONDS} --return_to_initial_position=false"
            logs = [run("rollout", f"{flags} --robot.seed={1000 * seed + it}")[0] for it in range(rollouts)]
            if seed == demonstrations:
                act = "--policy.type=act --policy.device=cpu --policy.push_to_hub=false --num_workers=0"
                act += " --policy.pretrained_backbone_weights=null --log_freq=1 --save_checkpoint=false"
                updates = re.findall(
                    r"updt_s:([\d.]+)", run("train", f"{act} {DATA} --steps={ACT_UPDATES}")[0]
                )
        scores.append(np.mean(["task succeeded" in log for log in logs]))
        rates.append([float(re.findall(r"steps, at ([\d.]+) Hz", log)[0]) for log in logs])
        done, shown = sum("the task is done" in log for log in logs), (np.median(rates[-1]), min(rates[-1]))
        print_row(seed, f"{times[-1]:.0f} s", f"{scores[-1]:.2f}", done, *(f"{it:.1f} Hz" for it in shown))
    update, steps = np.median([*map(float, updates[1:])]), TrainPipelineConfig.steps
    print(f"\nMean success: {np.mean(scores):.2f}, at a median of {np.median(rates):.1f} Hz.")
    print(
        f"An update of ACT on the last episode takes {update:.1f} s. Its default {steps:,} would take "
        f"{update * steps / 3600:.0f} hours, {update * steps / np.mean(times):,.0f} times PIDM's training. "
        f"This run took {(time.perf_counter() - began) / 60:.0f} minutes."
    )
    require(np.mean(scores) >= 0.85 and np.median(rates) > 29 and max(times) < 60)


if __name__ == "__main__":
    typer.run(main)
