"""A broken or miswired camera is novel, and is named."""

import numpy as np
import pytest
from guarded import exported, learned
from gymnasium import spaces
from toys import Pan

from pidm_agents import Demonstrations, load_agent
from pidm_agents.data.inferred import infer_spaces

PICTURE = spaces.Box(0, 255, (32, 40, 3), np.uint8)
SPACE = spaces.Dict({"angle": spaces.Box(-9, 9, (1,)), "front": PICTURE, "side": PICTURE})
FAULTS = {
    "BGR": lambda frames: frames[..., ::-1],
    "black": np.zeros_like,
    "covered": lambda frames: np.random.default_rng(0).integers(3, 9, frames.shape, np.uint8),
    "white": lambda frames: np.full_like(frames, 255),
    "noise": lambda frames: np.random.default_rng(0).integers(256, size=frames.shape, dtype=np.uint8),
    "grey": lambda frames: frames[..., [1, 1, 1]],
    "upside down": lambda frames: frames[:, ::-1],
}
ENCODERS = {"pixels": "pixels", "motion": "motion", "own": lambda pictures: pictures.mean(dim=1)[:, ::2, ::2]}


def take(seed):
    """Two fixed cameras on a warm wall and a dark table, each with a clamp in its own corner."""
    rng, seen = np.random.default_rng(seed), {"angle": np.linspace(0, 1, 28, dtype=np.float32)[:, None]}
    for name, corner in (("front", slice(0, 14)), ("side", slice(26, 40))):
        frames = np.tile(Pan.WALL[:, :40] / 12 + [170, 120, 70], (28, 1, 1, 1))
        frames[:, 20:], frames[:, 22:, corner] = (60, 50, 40), (30, 160, 60)
        for step, frame in enumerate(frames):
            frame[8:12, step + 4 : step + 8] = 250
        seen[name] = (frames + rng.normal(0, 1.5, frames.shape)).clip(0, 255).astype(np.uint8)
    return seen


def taught(episodes, **settings):
    takes = [take(seed) for seed in range(episodes)]
    return learned(Demonstrations.from_arrays(takes, [t["angle"] for t in takes]), seen=SPACE, **settings)


@pytest.mark.parametrize(("encoder", "episodes"), [("pixels", 1), ("pixels", 3), ("motion", 1), ("own", 2)])
def test_a_wrong_picture_is_novel_and_its_camera_is_named(encoder, episodes, tmp_path):
    agent, sound = taught(episodes, encoder=ENCODERS[encoder]), take(9)
    agent.save(tmp_path / "a.pidm", demos=False)
    own = {"encoder": ENCODERS["own"]} if encoder == "own" else {}
    without_states = load_agent(tmp_path / "a.pidm", **own)
    for policy in [agent, without_states, *([] if own else [exported(without_states, tmp_path)])]:
        assert (policy.novelty(sound) <= 1).all()
        for fault, spoil in FAULTS.items():
            explained = policy.novelty(sound | {"side": spoil(sound["side"])}, explain=True)
            assert all(e.novelty > 1 and e.columns == ["side"] for e in explained), fault
        exchanged = policy.novelty(sound | {"front": sound["side"], "side": sound["front"]}, explain=True)
        assert all(sorted(e.columns) == ["front", "side"] for e in exchanged)


def test_a_little_more_or_less_light_is_not_a_fault(tmp_path):
    taught(1).save(tmp_path / "a.pidm", demos=False)
    agent, sound = load_agent(tmp_path / "a.pidm"), take(9)
    for gain in (0.85, 1.1, (1.04, 1, 0.96)):
        assert (agent.novelty(sound | {"side": (sound["side"] * np.array(gain)).clip(0, 255)}) <= 1).all()
    assert agent.novelty({name: part[:0] for name, part in sound.items()}).shape == (0,)


def test_a_black_first_frame_does_not_make_black_familiar(pan_demos):
    frames = np.array(pan_demos[0].observations)
    frames[0] = 0
    agent = learned(
        Demonstrations.from_arrays([frames], [pan_demos[0].actions]), seen=Pan().observation_space
    )
    assert agent.novelty(frames[0]) > 1 >= agent.novelty(frames[1:]).max()


def test_depth_in_metres_is_an_image_and_is_not_rounded():
    rows, columns = np.indices((72, 64))
    depths = np.float32([2 + rows / 20 - 0.01 * (columns < 4 * step) for step in range(12)])[..., None]
    demos = Demonstrations.from_arrays([depths], [np.arange(12.0)[:, None] / 2])
    agent = learned(demos, seen=infer_spaces(demos)[0])
    assert agent.predict(depths)[0] == pytest.approx(demos[0].actions, abs=1e-4)
    assert agent.novelty(0 * depths[0]) > 1 >= agent.novelty(depths).max()
