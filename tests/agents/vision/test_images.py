import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image
from toys import Echo, Pan, Panner

from pidm_agents import PIDM, Demonstrations, NearestNeighbor, collect, evaluate, load_agent, run_suite
from pidm_agents.algorithms.pidm.view_shift import shifts
from pidm_agents.algorithms.replay import Replay
from pidm_agents.cli.main import main
from pidm_agents.data.images import is_image
from pidm_agents.data.inferred import infer_spaces

SHOWS = {
    "channels first": lambda frame: frame.transpose(2, 0, 1),
    "floats": lambda frame: (frame / 255).astype(np.float32),
}


@pytest.fixture(scope="module")
def agent(pan_demos):
    return PIDM("Pan-v0", pan_demos[:1], updates=150).learn()


def test_shifts_measure_how_far_the_view_slid():
    wall = torch.tensor(Pan.WALL[::2, ::2]).permute(2, 0, 1)[None, None]
    for slid in (-4, 0, 3):
        found = shifts(wall[..., 40:56], wall[..., 40 + slid : 56 + slid]).reshape(-1, 2)
        assert found[-1].tolist() == pytest.approx([0, -slid / 2], abs=0.1)


def test_one_demonstration_steers_through_a_wind_that_it_never_met(agent, pan_demos):
    assert (agent.settings.predictor, agent.settings.idm_input) == ("sequence", "shift")
    windy = {"env_options": {"wind": -0.4}}
    assert evaluate(agent, "Pan-v0", 4, **windy).mean == 1
    assert evaluate(Replay("Pan-v0", pan_demos).learn(), "Pan-v0", 4, **windy).mean == 0.5


def test_the_sequence_predictor_finds_its_place_again_and_the_time_predictor_does_not(agent, pan_demos):
    def held_back(policy):
        env, state = Pan(), None
        observation, _ = env.reset(seed=5)
        for step in range(170):
            env.x -= 60 * (step == 50)
            action, state = policy.predict(observation, state)
            observation, *_, info = env.step(action)
        return info["score"]

    timed = PIDM("Pan-v0", pan_demos[:1], updates=150, predictor="time").learn()
    assert held_back(agent) == 1 > held_back(timed)


def test_a_batch_that_restarts_at_different_times_acts_as_its_episodes_do_alone(agent, pan_demos):
    seen, state, alone = pan_demos[1].observations, None, [None, None]
    for step in range(12):
        frames, starts = seen[[40 + step, 3 * (step % 5)]], np.array([step == 0, step % 5 == 0])
        actions, state = agent.predict(frames, state, starts)
        for i in range(2):
            action, alone[i] = agent.predict(frames[i], None if starts[i] else alone[i])
            assert action == pytest.approx(actions[i], abs=1e-4)


@pytest.mark.parametrize("show", SHOWS.values(), ids=SHOWS)
def test_the_form_of_the_frames_makes_no_difference(agent, pan_demos, show):
    env, frame = Pan(show=show), pan_demos[1].observations[30]
    other = PIDM(env, collect(env, Panner(), seed=0), updates=150).learn()
    assert other.predict(show(frame))[0] == pytest.approx(agent.predict(frame)[0], abs=0.02)


@pytest.mark.parametrize("name", ["pidm", "bc", "nearest", "darp", "diffusion", "dagger", "gail", "moments"])
def test_every_agent_takes_images_among_other_parts_and_loads_again(name, build, tmp_path):
    parts = {
        "grey": gym.spaces.Box(0, 255, (20, 24), np.uint8),
        "arm": gym.spaces.Discrete(3),
        "stack": gym.spaces.Box(0, 255, (4, 16, 16), np.uint8),
    }
    env = Echo(gym.spaces.Dict(parts), gym.spaces.Discrete(2))

    def expert(observation):
        return observation["arm"] % 2

    more = {"dagger": {"expert": expert}, "pidm": {"idm_input": "shift", "k": (1, 3)}}.get(name, {})
    agent = build(name, env, collect(env, expert, 4), components=5, history=2, **more).learn()
    agent.save(tmp_path / "agent.pidm")
    assert agent.pipeline.state_space["grey"].shape == (5,)
    played = [collect(env, policy, 2, seed=1) for policy in (agent, load_agent(tmp_path / "agent.pidm"))]
    assert played[0].digest() == played[1].digest()


def test_a_fixed_camera_is_not_steered_by_shifts():
    env = gym.make("PIDM-Maze-v0", observation="pixels", image_size=32)
    assert PIDM(env, collect(env, "noisy")).settings.idm_input != "shift"


def test_a_large_object_before_a_fixed_camera_is_not_a_moving_view():
    lefts = (16 + 16 * np.sin(np.arange(300) / 9)).round().astype(int)
    video = np.full((300, 64, 64, 3), 90, np.uint8)
    for frame, left in zip(video, lefts, strict=True):
        frame[16:48, left : left + 32] = Pan.WALL[:, 100:132]
    demos = Demonstrations.from_arrays([video], [np.diff(lefts)[:, None] / 2])
    seen, taken = infer_spaces(demos, "continuous")
    assert PIDM(None, demos, observation_space=seen, action_space=taken).settings.idm_input != "shift"


def test_a_checkpoint_keeps_no_picture_of_what_stood_still():
    rng = np.random.default_rng(0)
    room = rng.integers(256, size=(32, 32, 3), dtype=np.uint8)
    video = np.tile(room, (21, 1, 1, 1))
    for step, frame in enumerate(video):
        frame[:4, step : step + 4] = 255
    demos = Demonstrations.from_arrays([video], [rng.normal(size=(20, 1))])
    seen, taken = infer_spaces(demos, "continuous")
    agent = NearestNeighbor(None, demos, observation_space=seen, action_space=taken, encoder_size=32).learn()
    camera = agent.pipeline.images.cameras[0]
    assert camera.mean.reshape(3, 32, 32)[:, 4:].std() < 1e-4
    assert agent.predict(video[:20])[0] == pytest.approx(demos[0].actions, abs=1e-5)


def test_thumbnails_are_kept_only_of_the_steps_to_aim_for(pan_demos):
    agent = PIDM("Pan-v0", pan_demos[:1], idm_demos=pan_demos[1:], updates=2).learn()
    assert len(agent.policy.steering.thumbnails) == len(pan_demos[0].observations)


@pytest.mark.parametrize("name", ["pidm", "bc"])
def test_the_papers_preset(name, build, pan_demos):
    agent = build(name, "Pan-v0", pan_demos, preset="paper-tour", updates=2).learn()
    assert agent.policy.history.shape[0] == 31 and agent.settings.encoder_layers == (1024, 512, 512)
    assert name == "bc" or (agent.settings.k, agent.settings.predictor) == ((1, 6, 11, 16, 21, 26), "time")
    assert agent.action_space.contains(agent.predict(pan_demos[0].observations[0])[0])


def test_grids_and_tables_of_numbers_are_not_images():
    assert not is_image(gym.spaces.Box(0, 255, (7, 7, 3), np.uint8))
    assert not is_image(gym.spaces.Box(0, 1, (20, 20))) and not is_image(gym.spaces.Box(-5, 5, (20, 20, 3)))


def test_bad_input_is_named(agent, pan_demos, cursor_demos):
    frame = pan_demos[0].observations[0]
    with pytest.raises(ValueError, match=r"shape \(30, 32, 3\).*images of \(32, 32, 3\)"):
        agent.predict(frame[:30])
    with pytest.raises(ValueError, match="pixels from nan"):
        agent.predict(frame * np.nan)
    with pytest.raises(ValueError, match=r"episode 0 hold pixels from .* the space has 0 to 1"):
        PIDM(Pan(show=SHOWS["floats"]), pan_demos)
    with pytest.raises(ValueError, match="shape"):
        PIDM(Pan(), Demonstrations.from_arrays([np.zeros((5, 2))], [np.zeros((5, 1))]))
    with pytest.raises(ValueError, match="holds none"):
        PIDM("Cursor-v0", cursor_demos, encoder="facebook/dinov2-small")
    with pytest.raises(ValueError, match="needs image observations"):
        PIDM("Cursor-v0", cursor_demos, idm_input="shift")
    with pytest.raises(ValueError, match="not learned"):
        PIDM("Pan-v0", pan_demos, idm_input="shift", predictor="learned")


def test_the_command_line_trains_on_frames_without_an_environment(pan_demos, tmp_path, capsys):
    pan_demos.save(tmp_path / "pan.npz")
    out = str(tmp_path / "pan.pidm")
    assert main(["train", "pidm", "--demos", str(tmp_path / "pan.npz"), "--steps", "150", "--out", out]) == 0
    assert main(["eval", out, "--episodes", "2"]) == 0 and "score 1.000" in capsys.readouterr().out


def test_a_suite_reports_milestones_and_a_film(pan_demos, tmp_path):
    pan_demos.save(tmp_path / "pan.npz")
    (tmp_path / "pan.toml").write_text("""
data = "pan.npz"
demos = [2]
seeds = 1
rollouts = 2
probes = ["milestones", "film"]
envs = ["toys:Pan-v0"]
agents = { pidm = { settings = { updates = 150 } }, constant = {} }
report = [{ kind = "milestones" }]
""")
    run_suite(tmp_path / "pan.toml", tmp_path / "run", workers=1)
    summary = (tmp_path / "run/summary.md").read_text("utf-8")
    assert "| pidm | 2 | 100% | 100% |" in summary and "| constant | – | 0% | 0% |" in summary
    with Image.open(tmp_path / "run/figures/film-0-agent.gif") as film:
        assert film.size == (32, 32) and film.n_frames > 50
    assert "data:image/gif;base64,R0lG" in (tmp_path / "run/report.html").read_text("utf-8")
