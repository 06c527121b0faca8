"""From a LeRobot dataset to an agent, all at once."""

import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from lerobot.configs.train import TrainPipelineConfig

from lerobot_policy_pidm.command import running
from lerobot_policy_pidm.configuration_pidm import PIDMConfig
from pidm_agents import PIDM, Robot
from pidm_agents.algorithms.pidm.arm_log import read_arm_log
from pidm_agents.analysis.robot_summary import describe_robot
from pidm_agents.reports.understood import save_page, understood

SIDE = 240  # pixels: larger pictures are shrunk to this shorter side
PAGE = "understood.html"
log = logging.getLogger("pidm")


def learn(config: PIDMConfig, meta: Any) -> PIDM:
    """Learn from the dataset that LeRobot's `meta` describes, and note its rate and names in `config`."""
    began, command = time.perf_counter(), running(TrainPipelineConfig)
    settings = {"robot": _robot(config, meta.robot_type)} | config.settings
    options = {"episodes": command.dataset.episodes} if command and command.dataset.episodes else {}
    found = read_arm_log(Path(meta.root), PIDM.configure(**settings), largest=SIDE, **options)
    if found.blind:
        raise ValueError(
            f"PIDM cannot follow the objects of {meta.repo_id}. {found.blind}. Give the arm's model with "
            "--policy.robot=arm.urdf; or pass --policy.robot=none to repeat the motion as it was shown"
        )
    seed = command.seed if command and command.seed is not None else 0
    agent = PIDM.from_log(found.demos, "continuous", seed=seed, **settings | found.settings).learn()
    config.fps = meta.fps
    names = meta.features.get("observation.state", {}).get("names")
    config.state_names = names if isinstance(names, list) else []

    notes = [*found.notes, *describe_robot(agent.pipeline)]
    if not agent.relative_to():
        notes.append("It follows no objects, so they must lie as they did in the demonstration.")
    if command and agent.policy.alarms:
        command.output_dir.mkdir(parents=True, exist_ok=True)
        save_page(understood(agent), command.output_dir / PAGE)
        notes.append(f"Before the arm moves, see what it understood in {command.output_dir / PAGE}")
    for note in [f"PIDM learned from {found.demos} in {time.perf_counter() - began:.0f} s.", *notes]:
        log.info(note)
    return agent


def skip_updates() -> None:
    """Cut ``lerobot-train``'s loop to the one empty update after which it saves, and evaluates if asked."""
    if command := running(TrainPipelineConfig):
        command.steps, command.batch_size, command.num_workers = 1, 1, 0
        command.env_eval_freq, command.eval_steps = min(command.env_eval_freq, 1), 0


def _robot(config: PIDMConfig, robot_type: str | None) -> Any:
    if config.units == "auto":
        return config.robot
    return replace(
        Robot(robot_type if config.robot == "auto" else config.robot), units=cast(Any, config.units)
    )
