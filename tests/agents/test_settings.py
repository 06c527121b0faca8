"""Every setting of every learner changes what it does."""

from dataclasses import fields

import gymnasium as gym
import numpy as np
import pytest
from toys import Panner, to_origin

from pidm_agents import collect
from pidm_agents.core import registry

WINDOW, NEAREST = {"history": 3}, {"predictor": "nearest"}
# Each entry is a setting's two values, and then the other settings that it needs to matter.
SHARED = {
    "standardize": (True, False),
    "ignore": ((), (1,)),
    "history": (1, 2),
    "history_actions": (True, False, WINDOW),
    "history_stride": (1, 2, WINDOW),
    "encoder": ("pixels", lambda pictures: pictures[:, :, ::8, ::8]),
    "encoder_size": (8, 16),
    "components": (3, 6),
    "clip_actions": (False, True),
    "points": ((), ("0:2", "2:4")),
    "angles": ((), (0,)),
}
NETWORK = SHARED | {
    "hidden": ((8,), (9,)),
    "encoder_layers": ((), (8,)),
    "recurrent": (False, True, WINDOW),
    "history_dropout": (0, 0.5, WINDOW),
    "fourier_features": (0, 4),
    "jitter": (0.1, 0.5),
    "image_jitter": (0.1, 0.5),
    "squash": (False, True),
    "loss": ("mse", "l1"),
    "updates": (12, 20),
    "batch_size": (8, 16),
    "learning_rate": (1e-3, 1e-2),
    "final_learning_rate": (0, 1e-2),
    "decay_fraction": (1, 0.3),
    "max_grad_norm": (0, 1e-3),
}
ON_POLICY = SHARED | {
    "hidden": ((8,), (9,)),
    "steps": (24, 72),
    "round_steps": (12, 24),
    "batch_size": (4, 12),
    "learning_rate": (1e-3, 1e-2),
    "epochs": (1, 2),
    "gamma": (0.1, 0.99),
    "entropy": (0, 10),
}
CHANGES = {
    "nearest": SHARED | {"neighbors": (1, 3), "match_on": ((), (1,))},
    "bc": NETWORK,
    "pidm": NETWORK
    | {
        "design": ("tracking", "learned"),
        "predictor": ("nearest", "learned"),
        "neighbors": (2, 5, {"predictor": "average"}),
        "stickiness": (1, 50, {"predictor": "tracking"}),
        "k": (1, 3),
        "steering": ("full", "none", NEAREST),
        "steering_gain": (1, 0.3, NEAREST),
        "limit_future": (True, False, NEAREST | {"steering": "full", "steering_gain": 1}),
        "idm_input": ("displacement", "state+future"),
        "scale_displacement": (True, False),
        "train_on": ("true", "predicted"),
        "residual": (False, True),
        "joint": (False, True, {"train_on": "predicted"}),
    },
    "dagger": NETWORK
    | {
        "rounds": (1, 2),
        "round_episodes": (1, 2),
        "episode_steps": (None, 3),
        "first_share": (0.1, 0.6),
        "beta": (0, 1),
    },
    "darp": NETWORK | {"neighbors": (3, 9), "drawn": (1, 4)},
    "diffusion": NETWORK | {"chunk": (8, 9), "execute": (1, 8), "denoising_steps": (1, 4)},
    "gail": ON_POLICY | {"discriminator_updates": (1, 9)},
    "moments": ON_POLICY | {"averaged_rounds": (1, 9)},
}
ON_IMAGES = ("encoder", "encoder_size", "components", "image_jitter")
TESTED_ELSEWHERE = {
    "robot",
    "cameras",
    "follower",
    "max_change",
    "action_range",
    "tensorboard_log",
    "detours",
    "match_on",
    "encoder_processor",
}  # they need a log folder, phases, an arm, or a Hugging Face model


@pytest.mark.parametrize("name", CHANGES)
def test_no_setting_is_left_out(name):
    names = {item.name for item in fields(registry.agent_class(name).settings_class)}
    assert names - CHANGES[name].keys() <= TESTED_ELSEWHERE


@pytest.fixture(scope="module")
def tasks():
    force, pan = gym.make("Cursor-v0", momentum=True), gym.wrappers.TimeLimit(gym.make("Pan-v0"), 12)
    return [(env, expert, collect(env, expert, 3)) for env, expert in ((force, to_origin), (pan, Panner()))]


@pytest.mark.filterwarnings("ignore:.*outside")
@pytest.mark.parametrize(("name", "setting"), [(name, key) for name in CHANGES for key in CHANGES[name]])
def test_a_setting_changes_the_actions(build, tasks, name, setting):
    env, expert, demos = tasks[setting in ON_IMAGES]
    if setting == "clip_actions":
        demos = demos.from_arrays(demos.observations, [2 * actions for actions in demos.actions])
    first, second, *needs = CHANGES[name][setting]
    usual = {"dagger": {"expert": expert}, "gail": {"round_steps": 12}, "nearest": {"neighbors": 9}}
    given = usual.get(name, {}) | dict(*needs)
    actions = [
        collect(env, build(name, env, demos, **given | {setting: value}).learn(), seed=1).actions[0]
        for value in (first, second)
    ]
    assert not np.array_equal(*actions)
