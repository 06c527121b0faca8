"""How often `pidm check` raises an alarm on the public sets, and how often it finds a fault that is put in.

    PIDM_DATA_DIR=path/to/data python benchmarks/check_faults.py [SET ...] [--seed N] [--draws N]

No environment is given, but in the last table. The finders were tuned with the seeds 0 to 9, on the sets
marked "tuned". A fault counts as found if it is reported under its own kind, and of no episode that lacks it.
"""

import argparse
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from gymnasium import spaces

from pidm_agents.analysis.faults import find_faults
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.load import load_demos
from pidm_agents.data.published import PUBLISHED, load_published
from pidm_agents.data.repair import downsample

SETS = [name for name in PUBLISHED if not name.startswith("aloha")]  # one episode is too few to plant faults
MUJOCO = [f"cs285_{name}" for name in ("hopper", "walker2d", "halfcheetah", "ant")]
TUNED = "maze_human zigzag_astar imitation_cartpole imitation_pendulum pusht adroit_door_human g1"
TUNED += " cs285_hopper cs285_halfcheetah"
ENDLESS = ("cartpole", "pendulum", "cs285")  # an episode of these that is cut short ends as any other
SIZES = (1, 5, 20)
Faulty = tuple[list[Episode], set[int]]  # the episodes, and the numbers of those with the fault


def rows_of(episode: Episode, rows: np.ndarray) -> Episode:
    return Episode(episode.observations[rows], episode.actions[rows])


def copied(episodes: list[Episode], rng: np.random.Generator) -> Faulty:
    """The actions are as many of the state's moving columns, shuffled."""
    moving = np.flatnonzero((np.diff(episodes[0].observations, axis=0) != 0).mean(axis=0) > 0.3)
    columns = rng.permutation(moving)[: episodes[0].actions[0].size]
    return [replace(e, actions=e.observations[: len(e), columns]) for e in episodes], set(
        range(len(episodes))
    )


def gave_up(episodes: list[Episode], rng: np.random.Generator) -> Faulty:
    """Four in ten stop at 40 to 60% of their length."""
    cut = {i: np.arange(int(len(episodes[i]) * rng.uniform(0.4, 0.6))) for i in (1, 4, 5, 8)}
    return [rows_of(e, cut[i]) if i in cut else e for i, e in enumerate(episodes)], set(cut)


def joined(episodes: list[Episode], rng: np.random.Generator) -> Faulty:
    """The first two are logged as one."""
    two = [rows_of(e, np.arange(len(e))) for e in episodes[:2]]
    both = Episode(
        *(np.concatenate([getattr(e, field) for e in two]) for field in ("observations", "actions"))
    )
    return [both, *episodes[2:]], {0}


def halved(episodes: list[Episode], rng: np.random.Generator) -> Faulty:
    """Half are logged at half the rate."""
    slow = range(len(episodes) // 2, len(episodes))
    return list(downsample(Demonstrations(episodes), 2, slow)), set(slow)


def dropped(episodes: list[Episode], rng: np.random.Generator) -> Faulty:
    """The first three in ten lose 3% of their frames, in runs of one to three."""
    faulty = list(episodes)
    for i, episode in enumerate(episodes[: max(1, 3 * len(episodes) // 10)]):
        starts = rng.integers(2, len(episode) - 5, max(1, round(0.015 * len(episode))))
        lost = np.concatenate([start + np.arange(rng.integers(1, 4)) for start in starts])
        faulty[i] = rows_of(episode, np.delete(np.arange(len(episode)), lost))
    return faulty, set(range(i + 1))


def rescaled(episodes: list[Episode], rng: np.random.Generator) -> Faulty:
    """The last four in ten are in another unit, as in degrees or millimetres."""
    factor, numbers = rng.choice([180 / np.pi, 1000]), range(round(0.6 * len(episodes)), len(episodes))
    changed = [Episode(factor * episodes[i].observations, factor * episodes[i].actions) for i in numbers]
    return episodes[: numbers.start] + changed, set(numbers)


FAULTS: dict[str, Callable[[list[Episode], np.random.Generator], Faulty]] = {
    "copied-state": copied,
    "ends-elsewhere": gave_up,
    "reset": joined,
    "mixed-rates": halved,
    "dropped-frames": dropped,
    "mixed-units": rescaled,
}


def subsets(
    demos: Demonstrations, size: int, draws: int, rng: np.random.Generator
) -> Iterator[Demonstrations]:
    """Random subsets, all different where they are single episodes."""
    if size == 1:
        yield from (demos[[i]] for i in rng.permutation(len(demos))[:draws])
    elif size < len(demos):
        yield from (demos[rng.permutation(len(demos))[:size]] for _ in range(draws))


def alarms(sets: list[Demonstrations], totals: Counter, size: int | str) -> str:
    """How many of `sets` have a finding, and of which kinds."""
    found = [{fault.kind for fault in find_faults(demos)} for demos in sets]
    totals.update({(size, "of"): len(found), (size, "hit"): sum(map(bool, found))})
    kinds = ", ".join(f"{kind} {n}" for kind, n in Counter(k for own in found for k in sorted(own)).items())
    return f"{sum(map(bool, found))}/{len(found)}{f' ({kinds})' * bool(kinds)}" if sets else "–"


def finds(demos: Demonstrations, kind: str, draws: int, rng: np.random.Generator, totals: Counter) -> str:
    """In how many draws of ten episodes, or all if there are fewer, the fault is found."""
    hits = 0
    for _ in range(draws):
        episodes, faulty = FAULTS[kind](list(demos[rng.permutation(len(demos))[:10]]), rng)
        found = [set(fault.episodes) for fault in find_faults(Demonstrations(episodes)) if fault.kind == kind]
        hits += bool(found) and found[0] <= faulty
    totals.update({(kind, "of"): draws, (kind, "hit"): hits})
    return f"{hits}/{draws}"


def table(title: str, header: list, rows: list[list[str]], totals: dict[str, Counter]) -> None:
    sums = [
        [f"**All {part}**", "", *(f"{t[h, 'hit']}/{t[h, 'of']}" for h in header)]
        for part, t in totals.items()
    ]
    lines = [["Set", "Part", *map(str, header)], ["---"] * (len(header) + 2), *rows, *sums]
    print(f"## {title}\n", *(f"| {' | '.join(line)} |" for line in lines), "", sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", nargs="*", metavar="SET", default=SETS)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--draws", type=int, default=3, help="subsets of each size, and trials of each fault")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    totals, quiet, found = {"tuned": Counter(), "held out": Counter()}, [], []
    for name in given.sets:
        demos, rng, part = (
            load_published(name),
            np.random.default_rng(given.seed),
            "tuned" if name in TUNED.split() else "held out",
        )
        small = [alarms(list(subsets(demos, n, given.draws, rng)), totals[part], n) for n in SIZES]
        quiet.append([name, part, *small, alarms([demos], totals[part], "whole")])
        endless = any(word in name for word in ENDLESS)
        draws = min(given.draws, len(demos))
        found.append(
            [
                name,
                part,
                *(
                    "–"
                    if endless and kind == "ends-elsewhere"
                    else finds(demos, kind, draws, rng, totals[part])
                    for kind in FAULTS
                ),
            ]
        )
    table("Subsets with any finding, by their number of episodes", [*SIZES, "whole"], quiet, totals)
    table("Faults that were put in, and found", list(FAULTS), found, totals)

    print("## Real faults of the files as published\n\n| File | Found |\n|---|---|")
    public = Path(os.environ["PIDM_DATA_DIR"]) / "public"
    raw = {
        "mountaincar_human, read as it is": (load_demos(public / "mountaincar_human.npy", actions=-1), None)
    }
    for name in [*MUJOCO, "adroit_door_human"]:
        demos = load_published(name)
        raw[f"{name}, with actions bounded by ±1"] = demos, spaces.Box(-1, 1, demos[0].actions.shape[1:])
    for name, (demos, bounds) in raw.items():
        print(
            f"| {name} | {', '.join(fault.kind for fault in find_faults(demos, None, bounds)) or 'nothing'} |"
        )


if __name__ == "__main__":
    main()
