"""PIDM from a camera, on the simulated SO-101's pick-and-place: its faults, its speed and its features.

Run it as `python benchmarks/cameras.py PART`. No camera pose here was tuned on.
"""

import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from measuring import in_child, peak_bytes, print_header, print_row, require, run_part, timed
from scipy.spatial.transform import Rotation

import pidm_envs  # noqa: F401
from pidm_agents import PIDM, collect
from pidm_agents.scene.vision.pinhole import to_pixels

ENV, FIXED, WRIST = "PIDM-SO101-v0", "fixed_camera", "wrist_camera"
LONGEST, HALTED, STILL = 400, 12, 1.0  # steps of an episode; steps and degrees that count as holding still
FRAME_SECONDS = 1 / 30
Fault = Callable[[Any, int, dict[str, np.ndarray], np.random.Generator], dict[str, np.ndarray] | None]


def taught(seed: int, **options: Any) -> tuple[Any, PIDM]:
    env = gym.make(ENV, sees="camera", camera_seed=seed, arm_seed=seed, **options)
    return env, PIDM(env, collect(env, "expert", 1, seed, successes_only=True)).learn()


def placed(distance: float) -> Fault:
    """The cube lies this far from the arm's base."""

    def fault(world: Any, step: int, seen: Any, rng: np.random.Generator) -> None:
        if not step:
            angle = rng.uniform(-0.3, 0.3)
            world.place(
                "cube", np.r_[distance * np.cos(angle), distance * np.sin(angle), world.poses()["cube"][2:]]
            )

    return fault


def moved(degrees: float, metres: float) -> Fault:
    """After a third of a second, the fixed camera is turned and shifted in random directions."""

    def fault(world: Any, step: int, seen: Any, rng: np.random.Generator) -> None:
        if step == 10:
            camera, (axis, way) = world.model.camera(FIXED), Rotation.random(2, rng).apply([1, 0, 0])
            turn = Rotation.from_quat(np.roll(camera.quat, -1)) * Rotation.from_rotvec(
                np.radians(degrees) * axis
            )
            camera.pos, camera.quat = camera.pos + metres * way, np.roll(turn.as_quat(), 1)

    return fault


def frozen() -> Fault:
    kept = {}

    def fault(world: Any, step: int, seen: Any, rng: np.random.Generator) -> dict[str, np.ndarray]:
        kept[FIXED] = seen[FIXED] if step <= 10 else kept[FIXED]
        return seen | kept

    return fault


def exchanged(world: Any, step: int, seen: Any, rng: np.random.Generator) -> dict[str, np.ndarray]:
    return seen | {FIXED: seen[WRIST], WRIST: seen[FIXED]}


def outcome(env: Any, agent: PIDM, seed: int, fault: Fault | None) -> tuple[str, bool]:
    """ "done", "held" or "failed"; and whether it gave a reason to stop, after its first step."""
    world, rng = env.unwrapped._world, np.random.default_rng(seed)
    camera = world.model.camera(FIXED)
    pose, (seen, _), state = (camera.pos.copy(), camera.quat.copy()), env.reset(seed=seed), None
    result, joints, reasons = "failed", [], []
    for step in range(LONGEST):
        seen = (fault and fault(world, step, seen, rng)) or seen
        action, state = agent.predict(seen, state)
        joints.append(seen["joints"])
        reasons.append(step > 0 and agent.novelty(seen, state) > 1)
        seen, *_, info = env.step(action)
        if info["success"] or (all(reasons[-HALTED:]) and np.ptp(joints[-HALTED:], axis=0).max() < STILL):
            result = "done" if info["success"] else "held"
            break
    camera.pos, camera.quat = pose
    return result, any(reasons)


def faults(episodes: int = 4) -> None:
    """Whether it mends a fault or holds still and says why. The rough arms have two cameras."""
    kinds: dict[str, Fault | None] = {
        "none": None,
        "the object is absent": placed(-2),
        "the object is out of reach": placed(0.5),
        "the camera is bumped by 2° and 5 mm": moved(2, 0.005),
        "the camera is moved by 15° and 10 cm": moved(15, 0.1),
        "the camera is frozen": frozen(),
        "the cameras are exchanged": exchanged,
    }
    agents = [
        taught(5),
        taught(6),
        taught(7, cameras="both", rough=True),
        taught(8, cameras="both", rough=True),
    ]
    print(f"{episodes} episodes on each of two clean and two rough arms, and twice that without a fault.")
    print("The targets are 95% done or held with a fault, and at most 5% stopped without.\n")
    print_header("Fault", "Episodes", "Done", "Held still, with a reason", "Failed", "Ever stopped")
    handled, false_stops = [], 0.0
    for name, fault in kinds.items():
        suited = agents[2:] if fault is exchanged else agents
        ends, stops = zip(
            *(outcome(*it, seed, fault) for it in suited for seed in range(episodes * (1 if fault else 2))),
            strict=True,
        )
        print_row(name, len(ends), *map(ends.count, ("done", "held", "failed")), sum(stops))
        handled += [end != "failed" for end in ends] * bool(fault)
        false_stops = false_stops if fault else float(np.mean(stops))
    print(f"\nDone or held with a fault: {np.mean(handled):.1%}. Stopped without one: {false_stops:.1%}.")
    require(np.mean(handled) >= 0.95 and false_stops <= 0.05)


class Webcams(gym.ObservationWrapper):
    """The middle 640 × 480 pixels of pictures of 640 a side."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        picture = gym.spaces.Box(0, 255, (480, 640, 3), np.uint8)
        self.observation_space = gym.spaces.Dict(
            [(k, picture if k != "joints" else it) for k, it in env.observation_space.items()]
        )

    def observation(self, seen: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {key: part if key == "joints" else part[80:560] for key, part in seen.items()}


def webcams(task: str, cameras: str) -> gym.Env:
    return Webcams(gym.make(ENV, task=task, sees="camera", cameras=cameras, image_size=640, camera_seed=9))


def learning(task: str, cameras: str, episodes: int) -> tuple[int, float, float]:
    """The steps of video, and the CPU seconds and the process's peak gigabytes of learning from them."""
    with webcams(task, cameras) as env:
        demos = collect(env, "expert", episodes, 0, successes_only=True)
        return demos.steps, timed(lambda: PIDM(env, demos).learn())[1], peak_bytes() / 2**30


def speed(episodes: int = 10) -> None:
    """Learning from 640 × 480 video, and a step with two such cameras, on one thread."""
    print("The targets are 30 s and 2 GB for 20 s of video, linear growth, and 33 ms for 99% of steps.\n")
    print_header("Task", "Cameras", "Episodes", "Video", "Learning", "Of the video's length", "Peak memory")
    cases = [("sort", "fixed", 1), ("pick-place", "fixed", 1), ("pick-place", "fixed", episodes)]
    cases += [("sort", "wrist", 1), ("sort", "both", 1)]  # the last has twice the targets' video
    found = [in_child(learning, *case) for case in cases]
    for case, (steps, seconds, peak) in zip(cases, found, strict=True):
        video = steps * FRAME_SECONDS
        print_row(*case, f"{video:.0f} s", f"{seconds:.1f} s", f"{seconds / video:.2f}", f"{peak:.2f} GB")
    with webcams("pick-place", "both") as env:
        agent, times = PIDM(env, collect(env, "expert", 1, 0, successes_only=True)).learn(), []
        for seed in (1, 2):
            (seen, _), state, over = env.reset(seed=seed), None, False
            while not over and len(times) < seed * LONGEST:
                (action, state), thinking = timed(agent.predict, seen, state)
                (seen, _, over, *_), drawing = timed(env.step, action)
                times.append((thinking, drawing))
    print()
    print_header(f"{len(times)} steps with two cameras", "Median", "99th percentile", "Of a frame")
    worst = np.percentile(times, 99, axis=0)
    for name, median, slow in zip(
        ("`predict`", "The simulator and its pictures"), np.median(times, axis=0), worst, strict=True
    ):
        print_row(name, f"{1e3 * median:.1f} ms", f"{1e3 * slow:.1f} ms", f"{slow / FRAME_SECONDS:.0%}")
    linear = found[2][1] <= episodes * found[1][1]
    light = all(seconds < 30 and peak < 2 for _, seconds, peak in (found[0], found[3]))
    require(light and linear and worst[0] <= FRAME_SECONDS)


@torch.no_grad()
def features(scenes: int = 12, model: str = "facebook/dinov2-small", side: int = 448) -> None:
    """Our colours and silhouettes against a pretrained model's patches, at finding things in a first picture.

    The model gets our camera and our cut-outs. It looks for the patch most like a cut-out's mean.
    """
    from transformers import AutoModel

    network, mean, spread = AutoModel.from_pretrained(model), torch.tensor([0.485, 0.456, 0.406]), 0.226

    def patches(picture: torch.Tensor) -> torch.Tensor:
        large = torch.nn.functional.interpolate(
            (picture - mean[:, None, None]) / spread, side, mode="bilinear"
        )
        found = torch.nn.functional.normalize(network(large).last_hidden_state[0, 1:], dim=1)
        return found.T.reshape(1, -1, side // 14, side // 14)

    def enlarged(values: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.interpolate(values, 224, mode="bicubic")[0]

    print(
        f"The cube and the goal in {scenes} new scenes, from a fixed camera. The model sees {side} pixels.\n"
    )
    print_header("Arm", "Features", "Within 4 pixels", "Median error, in pixels", "Time a picture")
    for rough in (False, True):
        env, agent = taught(10, rough=rough)
        sight, errors, seconds = agent.policy.images, [], []
        cutouts = [thing.cutouts[0] for thing in sight.lesson.things]
        view = cutouts[0].view
        means = torch.stack([enlarged(patches(it.view.pictures))[:, it.mask].mean(dim=1) for it in cutouts])
        for seed in range(scenes):
            seen, info = env.reset(seed=seed)
            ours, own_time = timed(agent.predict_future, seen)
            began, picture = time.process_time(), torch.tensor(seen[FIXED]).permute(2, 0, 1)[None] / 255
            best = (
                enlarged(torch.einsum("tc,nchw->nthw", means, patches(picture)))
                .flatten(1)
                .argmax(dim=1)
                .numpy()
            )
            seconds.append((own_time, time.process_time() - began))
            places = np.vstack(
                [
                    ours[sight.first :][:8].reshape(2, 4)[:, :3],
                    [info["privileged"][it][:3] for it in ("cube", "goal")],
                ]
            )
            found, truth = np.split(
                to_pixels(view.project(torch.tensor(places).float().T[None])[0].T.numpy(), (224, 224)), 2
            )
            errors.append([found - truth, np.c_[best % 224, best // 224] - truth])
        misses = np.linalg.norm(errors - np.median(errors, axis=0), axis=3)  # a steady offset cancels
        for name, own, spent in zip(
            ("ours", f"`{model}`"), misses.swapaxes(0, 1), np.median(seconds, axis=0), strict=True
        ):
            print_row(
                "rough" if rough else "clean",
                name,
                f"{np.mean(own < 4):.0%}",
                f"{np.median(own):.1f}",
                f"{1e3 * spent:.0f} ms",
            )


if __name__ == "__main__":
    torch.set_num_threads(1)
    run_part(__doc__, faults, speed, features)
