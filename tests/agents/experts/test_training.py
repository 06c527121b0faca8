import json
import shlex

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from typer.testing import CliRunner

from pidm_agents.cli.expert import app
from pidm_agents.experts import training
from pidm_agents.experts.trained import TrainedExpert
from pidm_agents.experts.training import TrainingSettings, checkpoint_path, shaped_reward, train_expert

pytest.importorskip("pybullet")

CHEETAH, ANT = "PIDM-ContextualCheetah-v0", "PIDM-ContextualAnt-v0"
ROUND = 64
pytestmark = pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")


@pytest.fixture(autouse=True)
def small_rounds(monkeypatch):
    sizes = {"ENVIRONMENTS": 2, "ROLLOUT_STEPS": 32, "ROUND_STEPS": ROUND, "EPISODE_STEPS": 20}
    for name, value in {**sizes, "SAVE_EVERY_ROUNDS": 1}.items():
        monkeypatch.setattr(training, name, value)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "expert.safetensors"


def test_the_stored_command_makes_the_same_expert(tmp_path, out, monkeypatch):
    words = ["train", "--env", ANT, "--env-arg", "velocity=x", "--out", str(out), "--steps", "100", "--json"]
    words += ["--targets", "0.5", "1", "--tilt-cost", "2"]
    result = json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)
    expert = TrainedExpert.load(result["path"])
    assert (expert.task, expert.steps) == (result["task"], result["steps"]) == ("ant-x-0.5", 2 * ROUND)
    assert str(tmp_path) not in expert.command

    (tmp_path / "again").mkdir()
    monkeypatch.chdir(tmp_path / "again")
    CliRunner().invoke(app, shlex.split(expert.command)[2:], catch_exceptions=False)
    np.testing.assert_equal(vars(TrainedExpert.load(out.name)), vars(expert))


def test_the_commands_defaults_are_the_librarys(out, monkeypatch):
    given = []
    monkeypatch.setattr(training, "train_expert", lambda env, out, settings, **_: given.append(settings))
    CliRunner().invoke(app, ["train", "--env", CHEETAH, "--out", str(out)])
    assert given == [TrainingSettings()]


def test_an_interrupted_run_resumes_with_its_networks_optimiser_and_scaling(out, monkeypatch):
    settings = TrainingSettings(steps=3 * ROUND, epochs=2)
    train_round, at_start = training._Run.train_round, []

    def interrupt_once(run, rate):
        adam = [state["exp_avg"].numpy().copy() for state in run.model.policy.optimizer.state.values()]
        at_start.append((vars(run.expert()), adam))
        if len(at_start) == 3:
            raise KeyboardInterrupt
        return train_round(run, rate)

    monkeypatch.setattr(training._Run, "train_round", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        train_expert(CHEETAH, out, settings, command="first")
    assert TrainedExpert.load(out).steps == 2 * ROUND
    expert = train_expert(CHEETAH, out, settings, command="first")
    assert len(at_start) == 4
    np.testing.assert_equal(at_start[3], at_start[2])
    assert (expert.steps, expert.command) == (3 * ROUND, "first")
    assert load_file(checkpoint_path(out))["adam/log_std/step"] == 6

    assert train_expert(CHEETAH, out, settings, command="idle").command == "first"
    assert train_expert(CHEETAH, out, TrainingSettings(4 * ROUND), command="more").command == "first && more"


def test_a_round_is_what_ppo_expects_and_the_expert_is_its_policys_mean():
    run = training._Run(training._make_robots(CHEETAH, {}), TrainingSettings(noise=0.3, targets=(1.0, 1.2)))
    run.start_episodes()
    run.train_round(1e-2)
    expert, policy, buffer = run.expert(), run.model.policy, run.model.rollout_buffer
    run._fill_buffer()
    with torch.no_grad():
        gaussian = policy.get_distribution(torch.tensor(buffer.observations[:, 1])).distribution
    np.testing.assert_allclose(
        [expert.forward(x) for x in buffer.observations[:, 1]], gaussian.mean, atol=1e-5
    )
    actions = torch.tensor(buffer.actions[:, 1])
    np.testing.assert_allclose(buffer.log_probs[:, 1], gaussian.log_prob(actions).sum(1), atol=1e-4)
    assert ((actions - gaussian.mean) / gaussian.stddev).std() == pytest.approx(1, abs=0.15)
    # The context is the last input, and changes exactly where an episode starts.
    new_context = np.diff(buffer.observations[:, :, -1], axis=0) != 0
    assert new_context.any()
    contexts = buffer.observations[:, :, -1] * expert.scale[-1] + expert.mean[-1]
    assert 1.0 <= contexts.min() < contexts.max() <= 1.2
    np.testing.assert_array_equal(buffer.episode_starts[1:], new_context)


@pytest.mark.parametrize("target", [0.0, 3.0])
def test_falling_is_worse_than_standing_still_for_ever(target):
    info = {"privileged": target, "stumbled": False, "fallen": False}
    standing = shaped_reward(1 - target, 0.0, info, 2.0)
    assert shaped_reward(1 - target, -0.5, info, 2.0) < standing == shaped_reward(1 - target, -0.5, info, 0.0)
    assert shaped_reward(1 - target, 0.0, {**info, "stumbled": True}, 2.0) < standing
    assert shaped_reward(1 - target, 0.0, {**info, "fallen": True}, 2.0) < standing / (1 - training.GAMMA)


def test_the_rate_is_constant_and_then_falls():
    settings = TrainingSettings(learning_rate=1.0, decay=0.4)
    assert [settings.rate_at(done) for done in (0, 0.6, 0.8, 1)] == pytest.approx([1, 1, 0.5, 0])
    assert TrainingSettings(learning_rate=1.0, decay=0).rate_at(0.99) == 1


def test_files_of_other_runs_are_left_alone(out):
    settings = TrainingSettings(steps=1)
    out.write_text("mine")
    with pytest.raises(FileExistsError, match="is not a pidm expert"):
        train_expert(CHEETAH, out, settings)
    assert out.read_text() == "mine"
    out.unlink()
    train_expert(CHEETAH, out, settings)
    with pytest.raises(ValueError, match="run on cheetah, not ant"):
        train_expert(ANT, out, settings)
    checkpoint_path(out).unlink()
    with pytest.raises(ValueError, match="exists and has no checkpoint"):
        train_expert(CHEETAH, out, settings)
    assert TrainedExpert.load(out).task == "cheetah"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--env", "PIDM-CausalBandit-v0"], "cannot be trained for"),
        (["--env", "PIDM-ContextualDog-v0"], "cannot make"),
        (["--env", CHEETAH, "--env-arg", "velocity=x"], "velocity"),
        (["--env", CHEETAH, "--steps", "0"], "steps must be"),
        (["--env", CHEETAH, "--noise", "nan"], "noise must be"),
        (["--env", CHEETAH, "--decay", "60"], "decay must be"),
        (["--env", ANT, "--targets", "1", "2"], "targets must be"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(words, message, out):
    with pytest.raises(ValueError, match=message):
        CliRunner().invoke(app, ["train", "--out", str(out), *words], catch_exceptions=False)
    assert not list(out.parent.iterdir())
