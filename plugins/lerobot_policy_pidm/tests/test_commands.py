"""LeRobot's own commands, with nothing of LeRobot patched."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lerobot_policy_pidm import SimulatedArm, SimulatedArmConfig
from lerobot_policy_pidm.modeling_pidm import PIDMPolicy
from PIL import Image

from pidm_agents import load_agent

MODEL, CAMERA, STATE = (
    "checkpoints/last/pretrained_model",
    "observation.images.fixed_camera",
    "observation.state",
)
RECORD = (
    "lerobot-record --robot.type=pidm_so101 --teleop.type=pidm_so101 --robot.seed=1 --play_sounds=false "
    "--dataset.repo_id=me/own --dataset.root=own --dataset.single_task=Move --dataset.push_to_hub=false"
)
TRAIN = "lerobot-train --policy.type=pidm --dataset.repo_id=me/own --dataset.root=own --output_dir=trained"
ROLLOUT = "lerobot-rollout --robot.type=pidm_so101 --play_sounds=false --return_to_initial_position=false"


def successes(folder):
    return json.loads(Path(folder, "eval_info.json").read_text())["overall"]["pc_success"]


def first_action(policy, **options):
    """What it sends to a simulated robot with these `options`, and that robot's joints."""
    robot = SimulatedArm(SimulatedArmConfig(seed=5, **options))
    policy.wiring.connect(robot, {})
    robot.connect()
    seen = robot.get_observation()
    robot.disconnect()
    picture = torch.tensor(seen.pop("fixed_camera")).permute(2, 0, 1)[None] / 255
    policy.reset()
    for _ in range(25):
        action = policy.select_action({STATE: torch.tensor([[*seen.values()]]), CAMERA: picture})
    return action[0].numpy() / robot.per_degree


@pytest.fixture
def trained(tutorial):
    return tutorial[0] / "trained" / MODEL


def test_the_tutorial_records_one_episode_trains_and_succeeds_with_the_objects_moved(tutorial):
    folder, said = tutorial
    assert json.loads((folder / "cube/meta/info.json").read_text())["total_episodes"] == 1
    assert "Object 2 is a goal" in said["lerobot-train"]
    assert "data:image/png" in (folder / "trained/understood.html").read_text("utf-8")
    assert re.search(
        r"holds still: the task is done.*task succeeded at step", said["lerobot-rollout"], re.DOTALL
    )
    assert Image.open(folder / "run.gif").n_frames > 30
    assert successes(folder / "scored") == 100


def test_a_checkpoint_of_pidm_train_runs_too(tutorial, run):
    run(f"pidm train --demos {tutorial[0] / 'cube'}")
    agent = load_agent("agent.pidm")
    assert (agent.settings.encoder, agent.settings.robot.units) == ("objects", "degrees")
    policy = "--policy.type=pidm --policy.checkpoint=agent.pidm"
    once = "--eval.n_episodes=1 --eval.batch_size=1"
    run(f"lerobot-eval --env.type=pidm_so101 {policy} {once} --output_dir=out")
    assert successes("out") == 100
    assert re.search(r"It ran for [1-9]", run(f"{ROLLOUT} {policy} --duration=0.5"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--robot.views=wrist", "needs observation.images.fixed_camera, but gets only.*wrist_camera"),
        ("--robot.views=none", "needs observation.images.fixed_camera"),
        ("--fps=60", "too fast; pass --fps=30"),
        ("--robot.use_degrees=false", "in degrees, but the robot gives them from -100 to 100"),
    ],
)
def test_a_robot_that_does_not_suit_is_refused_before_it_is_connected(trained, run, flags, message):
    with pytest.raises(ValueError, match=message):
        run(f"{ROLLOUT} --policy.path={trained} --duration=1 {flags}")
    assert SimulatedArm.connected is None


def test_a_renamed_joint_and_a_camera_of_another_shape_are_named(trained):
    wiring, own = PIDMPolicy.from_pretrained(trained).wiring, SimulatedArm(SimulatedArmConfig())
    renamed = {key.replace("elbow_flex", "elbow"): kind for key, kind in own.observation_features.items()}
    for seen, message in (
        (renamed, r"learned the joints .*elbow_flex\.pos.*has .*elbow\.pos"),
        (own.observation_features | {"fixed_camera": (480, 640, 3)}, "640×480, but .* 224×224"),
    ):
        with pytest.raises(ValueError, match=message):
            wiring.connect(
                SimpleNamespace(observation_features=seen, action_features=own.action_features), {}
            )


def test_joints_go_by_name_and_larger_pictures_are_shrunk(trained):
    policy = PIDMPolicy.from_pretrained(trained)
    assert first_action(policy, image_size=448) == pytest.approx(first_action(policy), abs=1.5)
    names = [*SimulatedArm(SimulatedArmConfig()).action_features]
    backwards = dict.fromkeys(names[::-1], float)
    robot = SimpleNamespace(
        observation_features=backwards | {"fixed_camera": (224, 224, 3)}, action_features=backwards
    )
    policy.wiring.connect(robot, {})
    batch = {STATE: torch.arange(6.0)[None], CAMERA: torch.zeros(1, 3, 224, 224)}
    assert policy.wiring.observations(batch)[0][STATE].tolist() == [5, 4, 3, 2, 1, 0]
    assert policy.wiring.actions([np.arange(6)]).tolist() == [[5, 4, 3, 2, 1, 0]]


def test_an_exchanged_camera_makes_it_hold_still_and_say_so(trained, run):
    renames = json.dumps({"observation.images.wrist_camera": CAMERA})
    said = run(f"{ROLLOUT} --policy.path={trained} --duration=1 --robot.views=wrist --rename_map='{renames}'")
    assert f"holds still: {CAMERA} does not show the arm where it is" in said and "goes on" not in said


def test_a_set_in_the_older_units_gives_the_same_actions_on_a_robot_in_either(trained, run):
    run(f"{RECORD} --dataset.num_episodes=1 --robot.use_degrees=false")
    run(TRAIN)
    wanted = first_action(PIDMPolicy.from_pretrained(trained))
    for in_degrees in (True, False):
        older = PIDMPolicy.from_pretrained(f"trained/{MODEL}")
        assert first_action(older, use_degrees=in_degrees) == pytest.approx(wanted, abs=1.5)


def test_without_a_camera_it_repeats_the_motion_and_says_so(run):
    run(f"{RECORD} --dataset.num_episodes=2 --robot.views=none")
    assert re.search(r"2 episodes.*follows no objects", run(TRAIN), re.DOTALL)
    run(f"{TRAIN}-once --dataset.episodes=[0]")
    said = run(
        f"{ROLLOUT} --policy.path=trained-once/{MODEL} --robot.views=none --robot.seed=1 --duration=12"
    )
    assert "task succeeded" in said and re.findall("holds still: (.*)", said) == ["the task is done."]


def test_an_unknown_arm_with_a_camera_needs_a_model_or_a_word(tutorial, run):
    shutil.copytree(tutorial[0] / "cube", "own")
    info = Path("own/meta/info.json")
    info.write_text(info.read_text().replace("pidm_so101", "koch_follower"))
    with pytest.raises(ValueError, match=r"'koch_follower', is no built-in arm.*--policy.robot=arm.urdf"):
        run(TRAIN)
    assert "follows no objects" in run(f"{TRAIN} --policy.robot=none")


def test_there_is_nothing_to_fine_tune(tutorial, trained, run):
    data = f"--dataset.repo_id=me/cube --dataset.root={tutorial[0] / 'cube'}"
    with pytest.raises(ValueError, match="learns anew in seconds"):
        run(f"lerobot-train --policy.path={trained} {data}")
