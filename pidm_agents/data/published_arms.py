"""Readers that give published arm episodes the observations of our environments."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.episode import Episode
from pidm_agents.data.load import load_demos
from pidm_envs.arguments import check_choice
from pidm_envs.contracts import SUCCESS

ALOHA = "PIDM-Aloha-v0"
ALOHA_KEYS = {"observation.state": "joints", "observation.images.top": "top"}
# The (x, y) in metres at which the environment draws each object where the episode's first frame shows it.
ALOHA_STARTS = {
    "transfer-cube": {"cube": (0.110, 0.543)},
    "insertion": {"peg": (0.155, 0.543), "socket": (-0.145, 0.485)},
}


def read_aloha(task: str, path: Path, sees: str = "camera", **options: Any) -> Demonstrations:
    """The recorded joints and pictures or, with ``sees="poses"``, a replay of the recorded actions."""
    check_choice("sees", sees, ["poses", "camera"])
    if sees == "poses":
        (actions,) = load_demos(path).actions
        return _with_options([_replay_aloha(task, np.asarray(actions))], options)
    demos = load_demos(path, **{"observations": list(ALOHA_KEYS), **options})
    return replace(demos, episodes=[_renamed(episode, ALOHA_KEYS) for episode in demos])


def _replay_aloha(task: str, actions: np.ndarray) -> Episode:
    with gym.make(ALOHA, task=task).unwrapped as env:
        first, _ = env.reset(options=ALOHA_STARTS[task])
        later, rewards, _, _, infos = zip(*map(env.step, actions), strict=True)
    if not any(info[SUCCESS] for info in infos):
        raise ValueError(
            f"the person's {task} has no recorded object poses, and its actions fail when they are replayed "
            'in this simulator; use sees="camera", or the environment\'s demonstrator'
        )
    return Episode([first, *later], actions, np.array(rewards), terminated=True)


def _renamed(episode: Episode, keys: Mapping[str, str]) -> Episode:
    if not isinstance(episode.observations, Mapping):
        return episode
    return replace(episode, observations={keys.get(k, k): v for k, v in episode.observations.items()})


def _with_options(episodes: list[Episode], options: Mapping[str, Any]) -> Demonstrations:
    """`episodes`, as `load_demos` reads them from a file with `options`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "episodes.npz"
        Demonstrations(episodes).save(path)
        return load_demos(path, **options)
