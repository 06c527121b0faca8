"""Seeded agents of every kind, and what release 0.1.0 did with them. It uses only that release's names.

Run as a script with that release on the path, it writes the fixtures that `test_released.py` reads.
"""

import json
from dataclasses import asdict
from pathlib import Path

import gymnasium as gym
import numpy as np
from toys import Oracle, Panner, to_origin

from pidm_agents import Demonstrations, collect, evaluate, make_agent
from pidm_agents.data import trees

FOLDER = Path(__file__).parent / "agents/fixtures/version1"


def halfway(observations, k):
    return observations / 2


def corners(pictures):
    return pictures[:, :, ::8, ::8]


def pump(observation):
    return 2 * int(observation[1] > 0)


# An environment's id and options, its demonstrator, and the number of demonstrations.
TASKS = {
    "maze": ("PIDM-Maze-v0", {}, "noisy", 1),
    "cursor": ("Cursor-v0", {}, to_origin, 4),
    "force": ("Cursor-v0", {"momentum": True}, to_origin, 4),
    "pendulum": ("Pendulum-v1", {"max_episode_steps": 40}, lambda seen: np.tanh(-seen[2:]), 3),
    "car": ("MountainCar-v0", {}, pump, 2),
    "cue": ("Cue-v0", {}, Oracle(), 6),
    "pan": ("Pan-v0", {"max_episode_steps": 70}, Panner(), 1),
    "bandit": ("PIDM-CausalBandit-v0", {"max_episode_steps": 30}, "expert", 2),
}
TINY = {"hidden": (8,), "updates": 20, "batch_size": 16}
SEEING = {"components": 4, "encoder_size": 6}
CASES = {
    "pidm-maze": ("pidm", "maze", {"updates": 60}),
    "pidm-force": ("pidm", "force", TINY),
    "pidm-pendulum": ("pidm", "pendulum", TINY),
    "pidm-car": ("pidm", "car", TINY),
    "pidm-tracking": ("pidm", "force", TINY | {"predictor": "tracking"}),
    "pidm-average": ("pidm", "force", TINY | {"predictor": "average", "train_on": "both", "k": (2, 1)}),
    "pidm-time": ("pidm", "force", TINY | {"predictor": "time", "train_on": "predicted"}),
    "pidm-sequence": ("pidm", "maze", TINY | {"predictor": "sequence"}),
    "pidm-learned": ("pidm", "cursor", TINY | {"joint": True, "encoder_layers": (6,), "max_grad_norm": 0.1}),
    "pidm-own": ("pidm", "cursor", TINY | {"predictor": halfway}),
    "pidm-paper": ("pidm", "maze", TINY | {"preset": "paper", "encoder_layers": (6, 6)}),
    "pidm-window": ("pidm", "force", TINY | {"history": 3, "history_stride": 2, "predictor": "tracking"}),
    "pidm-lstm": ("pidm", "force", TINY | {"preset": "paper-context", "history": 3, "history_dropout": 0.2}),
    "pidm-shift": ("pidm", "pan", TINY | SEEING | {"idm_input": "shift", "k": (4, 1)}),
    "pidm-tour": ("pidm", "pan", TINY | SEEING | {"preset": "paper-tour", "encoder_layers": (6,)}),
    "bc-maze": ("bc", "maze", TINY),
    "bc-episode": ("bc", "cue", TINY | {"history": "all"}),
    "bc-encoder": ("bc", "pan", TINY | {"encoder": corners, "components": 4}),
    "nearest-maze": ("nearest", "maze", {}),
    "nearest-vote": ("nearest", "car", {"neighbors": 3}),
    "nearest-pixels": ("nearest", "pan", SEEING),
    "dagger": ("dagger", "force", TINY | {"expert": to_origin, "rounds": 2, "history": 2, "beta": 0.5}),
    "gail": ("gail", "cue", {"hidden": (8,), "steps": 64, "batch_size": 8, "epochs": 1, "history": 2}),
    "replay": ("pidm_agents.algorithms.replay:Replay", "force", {}),
    "bayes-on-policy": ("bayes-on-policy", "bandit", {}),
    "bayes-off-policy": ("bayes-off-policy", "bandit", {"acting": "most-probable"}),
}
LATER = {  # those that came after it, which are stored as version 2
    "pidm-kernel": ("pidm", "force", {"design": "kernel"}),
    "darp": ("darp", "force", TINY | {"neighbors": 6}),
    "diffusion": ("diffusion", "force", TINY | {"chunk": 4, "execute": 3}),
    "moments": ("moments", "cue", {"hidden": (8,), "steps": 64, "batch_size": 8, "epochs": 1}),
}
STEPS = 12


def demonstrations(task):
    return Demonstrations.from_arrays(*zip(*_episodes(task), strict=True))


def _episodes(task):
    """They are stored, so that no case depends on a version of Gymnasium."""
    with np.load(FOLDER / "demonstrations.npz") as arrays:
        for i in range(TASKS[task][3]):
            yield arrays[f"{task}/{i}/observations"], arrays[f"{task}/{i}/actions"]


def make_env(task):
    return gym.make(TASKS[task][0], **TASKS[task][1])


def untrained(case, **changes):
    name, task, settings = (CASES | LATER)[case]
    given = {key: value for key, value in (settings | changes).items() if value is not None}
    return make_agent(name, make_env(task), demonstrations(task), seed=3, **given)


def default_settings(case):
    """What each ``"auto"`` becomes, the sizes included."""
    return json.loads(json.dumps(asdict(untrained(case, hidden=None, updates=None).settings)))


def own_parts(case):
    return {
        key: value
        for key, value in (CASES | LATER)[case][2].items()
        if key in ("predictor", "encoder") and callable(value)
    }


def actions(policy, case, deterministic=True):
    """Three episodes in a batch: one as it was shown, one that restarts, and one that is elsewhere."""
    seen, state, taken = demonstrations((CASES | LATER)[case][1])[0].observations, None, []
    for step in range(STEPS):
        batch = trees.take(seen, np.array([step, 2 * (step % 5), -1 - step]))
        if batch.dtype.kind == "f" and (CASES | LATER)[case][1] not in ("bandit", "cue"):
            batch[:, :2] *= 1.04
        action, state = policy.predict(batch, state, np.array([0, step % 5 == 0, 0]), deterministic)
        taken.append(action.tolist())
    return taken


def share_alike(case):
    """Of its actions, on any processor. Some frames of one case are identical, and rounding picks one."""
    return 0.9 if case == "pidm-shift" else 1


def scores(policy, case):
    return evaluate(policy, make_env((CASES | LATER)[case][1]), 2, seed=1).scores.tolist()


def record():
    from pidm_agents.export import export_onnx

    FOLDER.mkdir(exist_ok=True)
    arrays, recorded = {}, {}
    for task, (*_, expert, count) in TASKS.items():
        for i, episode in enumerate(collect(make_env(task), expert, count)):
            arrays |= {f"{task}/{i}/{key}": getattr(episode, key) for key in ("observations", "actions")}
    np.savez_compressed(FOLDER / "demonstrations.npz", **arrays)
    for case in CASES:
        agent = untrained(case).learn()
        agent.save(FOLDER / f"{case}.pidm")
        recorded[case] = {
            "settings": default_settings(case),
            "actions": actions(agent, case),
            "sampled": actions(agent, case, deterministic=False),
            "scores": scores(agent, case),
        }
        if case in ("pidm-tracking", "pidm-window", "bc-episode", "nearest-vote", "pidm-force"):
            export_onnx(agent, FOLDER / f"{case}.onnx")
    lines = (f"{json.dumps(case)}: {json.dumps(values)}" for case, values in recorded.items())
    (FOLDER / "recorded.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()
