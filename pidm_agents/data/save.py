"""`save_demos`: writing demonstrations for other programs."""

from dataclasses import replace
from pathlib import Path

import gymnasium as gym

from pidm_agents.base.messages import counted
from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.files import StrPath
from pidm_agents.data.formats import csv, hdf5, minari, native
from pidm_agents.data.load import FORMATS, format_of, minari_root

WRITABLE = ("npz", "csv", "hdf5", "minari")


def destination(path: StrPath, format: str | None = None) -> tuple[Path, str]:
    """Where and in what format `save_demos` writes. A string such as ``maze/human-v0`` is a Minari id."""
    target = Path(path).expanduser()
    if format is None:
        by_suffix = [name for name, form in FORMATS.items() if target.suffix.lower() in form.suffixes]
        format = "minari" if minari.DATASET_ID.fullmatch(target.name) else next(iter(by_suffix), None)
    if format is None or format not in WRITABLE:
        raise ValueError(
            f"cannot write {path} as {format or 'any known format'}; end its name in .npz, .csv, .tsv or "
            f".hdf5, give a Minari id such as name-v0, or choose a format from {', '.join(WRITABLE)}"
        )
    if format == "minari" and isinstance(path, str) and minari.DATASET_ID.fullmatch(path):
        target = minari_root() / path
    return target.resolve(), format


def save_demos(
    demos: Demonstrations,
    path: StrPath,
    *,
    format: str | None = None,
    env: gym.Env | None = None,
    overwrite: bool = False,
    allow_loss: bool = False,
) -> list[str]:
    """Write `demos`, and return a note for each thing that the format changed or could not hold.

    Dropping recorded values takes `allow_loss`. `env` gives Minari its spaces. A failure leaves what
    was at `path` whole.
    """
    target, format = destination(path, format)
    if target.exists() and not overwrite:
        raise FileExistsError(f"{target} exists; choose another name, or replace it with --overwrite")
    if format == "npz":
        native.write_native(demos, target)
        return []
    if format == "csv":
        return csv.write_csv(demos, target)
    if format == "hdf5":
        return hdf5.write_hdf5(demos, target)

    if target.exists() and (format_of(target) != "minari" or len(list(target.iterdir())) > 1):
        raise FileExistsError(f"{target} holds more than a Minari dataset; choose another name")
    notes = []
    if open_ended := sum(len(episode) == trees.length(episode.observations) for episode in demos):
        episodes = counted(open_ended, "episode")
        loss = f"Minari needs an observation after each action; the last is missing from {episodes}"
        if not allow_loss:
            raise ValueError(f"{loss}; pass --allow-loss to drop their last actions, or write npz")
        notes.append(f"{loss}, so their last actions were dropped")
    closed = replace(demos, episodes=[_closed(episode) for episode in demos])
    return notes + minari.write_minari(closed, target, _dataset_id(target), env)


def _closed(episode: Episode) -> Episode:
    """The steps whose outcome was recorded."""
    steps = trees.length(episode.observations) - 1
    if episode.actions is None or not steps:
        raise ValueError(
            f"{episode.name} has no action with an outcome, which Minari needs; write npz instead"
        )
    rewards = None if episode.rewards is None else episode.rewards[:steps]
    return (
        episode
        if steps == len(episode)
        else replace(episode, actions=episode.actions[:steps], rewards=rewards)
    )


def _dataset_id(folder: Path) -> str:
    root = minari_root().resolve()
    name = folder.relative_to(root).as_posix() if folder.is_relative_to(root) else folder.name
    return name if minari.DATASET_ID.fullmatch(name) else "demonstrations-v0"
