import gymnasium as gym
import numpy as np
import pytest
from toys import to_origin

from pidm_agents import (
    PIDM,
    NearestNeighbor,
    collect,
    evaluate,
    export_onnx,
    load_demos,
    load_onnx,
)
from pidm_agents.cli.main import main
from pidm_agents.recording import collect_corrections, recorder
from pidm_agents.recording.controls import Inputs, make_controls
from pidm_agents.recording.supervisor import Supervisor


class Track(gym.Env):
    """Ends at 9, and keeps every action that it was given. It reuses its observation's array."""

    render_mode = "rgb_array"
    observation_space, action_space = gym.spaces.Box(-99, 99, (1,)), gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.x, self.taken, self.start = np.zeros(1, np.float32), [], seed
        return self.x, {}

    def step(self, action):
        self.x += action
        self.taken.append(float(action[0]))
        return self.x, 1.0, self.x[0] >= 9, len(self.taken) == 30, {}

    def render(self):
        return np.zeros((4, 4, 3), np.uint8)


def crawl(seen):
    return np.float32([0.5])


def frame(word):
    """A key to press, ``_`` and a key that is still down, or ``.`` for none."""
    return Inputs(frozenset({word.lstrip("_")}), frozenset({word} if word[0].isalpha() else ()))


def supervise(path, script, episodes=None):
    """At 4 steps a second, the person keeps control for two frames after letting go."""
    env = Track()
    supervisor = Supervisor(crawl, env, path, make_controls(env.action_space), episodes, seed=0, fps=4)
    shown = [supervisor.update(frame(word)) and (supervisor.banner or "-")[0][0] for word in script.split()]
    return env, supervisor, shown


def pieces(path):
    return [episode.actions[:, 0].tolist() for episode in load_demos(path)]


def test_a_touch_takes_over_and_letting_go_hands_back(tmp_path):
    env, _, shown = supervise(tmp_path / "a.npz", ". space . left _left . right . . . . left . . .")
    assert env.taken == [0.5, 0.5, -1, -1, 0, 1, 0, 0, 0.5, 0.5, -1, 0, 0, 0.5]
    assert "".join(shown) == "PPPYYYYYYPPYYYP"
    assert pieces(tmp_path / "a.npz") == [[-1, -1, 0, 1], [-1]]
    demos = load_demos(tmp_path / "a.npz")
    assert demos[0].observations[:, 0].tolist() == [1, 0, -1, -1, 0] and demos.source == "human corrections"


def test_tab_keeps_control_so_that_waiting_is_taught(tmp_path):
    env, *_ = supervise(tmp_path / "a.npz", "space tab . . . right . tab")
    assert env.taken == [0.5, 0, 0, 0, 0, 1, 0, 0.5] and pieces(tmp_path / "a.npz") == [[0, 0, 0, 0, 1, 0]]


@pytest.mark.parametrize("end", ["escape", "return", "space escape", "_right " * 7])
def test_a_takeover_under_way_is_saved_at_any_end(tmp_path, end):
    _, supervisor, _ = supervise(tmp_path / "a.npz", "right _right " + end)
    (episode,) = load_demos(tmp_path / "a.npz")
    assert (len(episode), episode.terminated) == ((9, True) if "right" in end else (2, False))
    assert (supervisor.result.saved, supervisor.result.total) == (1, 1)


def test_discarding_drops_only_this_episodes_takeovers(tmp_path):
    path = tmp_path / "a.npz"
    supervise(path, "left . . . backspace")
    assert not path.exists()
    first, *_ = supervise(path, "left escape")
    env, supervisor, _ = supervise(path, "right return space left . . . left backspace _left _left")
    assert pieces(path) == [[-1], [1]] and not env.taken and env.start != first.start
    assert (supervisor.result.saved, supervisor.result.discarded, supervisor.result.total) == (1, 2, 2)


def test_episodes_without_a_takeover_count_and_write_nothing(tmp_path):
    _, _, shown = supervise(tmp_path / "a.npz", "space return space space return space", episodes=2)
    assert shown == ["P", "-", "P", "P", "-", False] and not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def remembering(cursor_demos):
    return PIDM("Cursor-v0", cursor_demos, history=3, history_actions=True, hidden=(16,)).learn(20)


@pytest.mark.parametrize("kind", ["history", "exported", "tracking"])
def test_the_policys_state_stays_true_across_takeovers(kind, remembering, cursor_demos, tmp_path):
    policy = agent = remembering
    if kind == "tracking":  # its state has no actions, and must be left alone
        policy = agent = PIDM("Cursor-v0", cursor_demos, design="tracking").learn(20)
    elif kind == "exported":
        pytest.importorskip("onnxruntime")
        export_onnx(agent, tmp_path / "a.onnx")
        policy = load_onnx(tmp_path / "a.onnx")
    log, pull = [], np.float32([1, -1])

    def corrector(seen, proposed):
        log.append((seen, proposed, 3 < len(log) < 8))
        return pull if log[-1][2] else None

    (piece,) = collect_corrections("Cursor-v0", policy, corrector)
    assert piece.actions.tolist() == [[1, -1]] * 4 and len(log) == 25
    state = None
    for seen, proposed, corrected in log:
        action, state = agent.predict(seen, state)
        assert np.allclose(action, proposed, atol=1e-4)
        state = (*state[:-1], pull[None]) if corrected and kind != "tracking" else state


def test_corrections_teach_an_agent():
    demos = collect("Cursor-v0", to_origin, 1)
    agent = NearestNeighbor("Cursor-v0", demos).learn()

    def corrector(seen, proposed):
        return to_origin(seen) if np.linalg.norm(to_origin(seen) - proposed) > 0.7 else None

    corrections = collect_corrections("Cursor-v0", agent, corrector, 50, max_steps=60)
    taught = NearestNeighbor("Cursor-v0", demos + corrections).learn()
    assert corrections.steps == 60
    assert evaluate(taught, "Cursor-v0", 20).mean > evaluate(agent, "Cursor-v0", 20).mean / 2
    assert collect_corrections("Cursor-v0", agent, lambda seen, proposed: None) is None


@pytest.mark.parametrize(
    ("third", "error"), [(None, KeyboardInterrupt), ([np.nan], ValueError), ([1, 1], ValueError)]
)
def test_a_corrector_that_fails_loses_nothing(tmp_path, third, error):
    def corrector(seen, proposed):
        if seen[0] == 2 and third is None:
            raise KeyboardInterrupt
        return third if seen[0] == 2 else [1]

    with pytest.raises(error):
        collect_corrections(Track(), crawl, corrector, path=tmp_path / "a.npz")
    assert pieces(tmp_path / "a.npz") == [[1, 1]]


def test_the_command_finds_the_policys_task_and_saves_on_ctrl_c(tmp_path, monkeypatch, capsys, maze_demos):
    pytest.importorskip("pygame")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    NearestNeighbor(gym.make("PIDM-Maze-v0", noise=0), maze_demos).learn().save(tmp_path / "a.pidm")
    script = ["space", ".", "left", "_left"]

    def poll(screen):
        if not script:
            raise KeyboardInterrupt
        return frame(script.pop(0))

    monkeypatch.setattr(recorder.Screen, "poll", poll)
    words = ["record", "--policy", str(tmp_path / "a.pidm"), "--out", str(tmp_path / "a.npz")]
    assert main(words) == 130
    (episode,) = load_demos(tmp_path / "a.npz")
    assert episode.actions.tolist() == [[-1, 0]] * 2 and np.ptp(episode.observations[:, 1]) == 0
    assert main([*words, "--env", "PIDM-Zigzag-v0"]) == 1 and "learned Maze" in capsys.readouterr().err
    assert main(["record", *words[3:]]) == 2 and "--env" in capsys.readouterr().err


def test_the_command_refuses_an_encoder_for_an_exported_policy(tmp_path, capsys):
    words = ["record", "--policy", "a.onnx", "--encoder", "moved", "--out", str(tmp_path / "a.npz")]
    assert main(words) == 1 and "holds its encoder" in capsys.readouterr().err


class Spiking(Track):
    """Its sensor fails at the third step."""

    def step(self, action):
        observation, *rest = super().step(action)
        return observation + 1e6 * (len(self.taken) >= 3), *rest


def test_where_the_agent_refuses_only_the_corrector_can_drive_on():
    agent = NearestNeighbor(env := Spiking(), collect(Track(), crawl)).learn()
    with pytest.raises(ValueError, match="did not finish episode 0: observation column"):
        collect(env, agent)
    corrections = collect_corrections(env, agent, lambda *_: np.float32([1]) if len(env.taken) < 5 else None)
    assert corrections.steps == 5 and env.taken == [1] * 5
