import gymnasium as gym
import numpy as np
import pytest

from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.load import load_demos
from pidm_agents.recording.controls import Inputs, make_controls
from pidm_agents.recording.recorder import Recorder


class Line(gym.Env):
    """Ends three steps to the right. It reuses its observation's array, as some environments do."""

    task, render_mode = "Line", "rgb_array"
    observation_space = gym.spaces.Dict(x=gym.spaces.Box(-9, 9, (1,)))
    action_space = gym.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = {"x": self.np_random.random(1, dtype=np.float32)}
        return self.state, {}

    def step(self, action):
        self.state["x"] += action
        return self.state, 1.0, self.state["x"][0] >= 3, False, {}

    def render(self):
        return np.zeros((4, 4, 3), np.uint8)


def play(path, script, episodes=None):
    """Play a word a frame: a key to press, ``_`` and a key that is still down, or ``.`` for none."""
    recorder = Recorder(Line(), path, make_controls(Line.action_space), episodes, seed=0, fps=30)
    going = [
        recorder.update(Inputs(frozenset({word.lstrip("_")}), frozenset({word} if word[0].isalpha() else ())))
        for word in script.split()
    ]
    return recorder, going


WIN = "right right right "


def test_each_episode_is_saved_as_it_ends_with_no_idle_start(tmp_path):
    recorder, _ = play(tmp_path / "a.npz", ". . right . space left space right right left")
    (episode,) = demos = load_demos(tmp_path / "a.npz")
    assert episode.actions.tolist() == [1, 0, 0, 1, 1] and episode.terminated
    assert np.allclose(np.diff(episode.observations["x"][:, 0]), episode.actions)
    assert (demos.task, demos.source) == ("Line", "human") and "Saved episode 1" in recorder.status


def test_discarding(tmp_path):
    path = tmp_path / "a.npz"
    play(path, WIN + "backspace")
    assert not path.exists()
    recorder, _ = play(path, "left return space " + WIN + "backspace backspace left backspace left escape")
    assert [e.actions.tolist() for e in load_demos(path)] == [[-1]] and not load_demos(path)[0].terminated
    assert (recorder.result.saved, recorder.result.discarded, recorder.result.total) == (1, 3, 1)


def test_ctrl_c_keeps_the_saved_episodes_and_drops_the_one_under_way(tmp_path):
    for script, dropped in ((WIN, 0), (WIN + "space left", 1)):
        recorder, _ = play(path := tmp_path / f"{dropped}.npz", script)
        recorder.close()
        assert [len(episode) for episode in load_demos(path)] == [3] and recorder.result.discarded == dropped


def test_a_key_that_is_still_down_starts_nothing(tmp_path):
    recorder, _ = play(tmp_path / "a.npz", "left backspace _left _left")
    assert recorder.status.startswith("Discarded. Episode 1: play")


def test_appending_continues_the_starts(tmp_path):
    _, going = play(tmp_path / "once.npz", WIN + "space " + WIN + "space", episodes=2)
    assert going == [True] * 7 + [False]
    for _ in range(2):
        play(tmp_path / "twice.npz", WIN)
    demos = load_demos(tmp_path / "twice.npz")
    assert demos.digest() == load_demos(tmp_path / "once.npz").digest()
    assert demos[:1].digest() != demos[1:].digest()


def test_other_files_are_refused_before_play_and_left_alone(tmp_path):
    Demonstrations([Episode({"x": [[0.0]]}, [1])], task="Maze").save(tmp_path / "task.npz")
    Demonstrations([Episode({"x": [[0.0, 1.0]]}, [1])]).save(tmp_path / "width.npz")
    Demonstrations([Episode([[0.0]], [1])]).save(tmp_path / "form.npz")
    np.savez(tmp_path / "foreign.npz", obs=[[0.0]], actions=[1])
    (tmp_path / "log.csv").write_text("obs_0,action\n0,1\n")
    for path in list(tmp_path.iterdir()):
        before = path.read_bytes()
        with pytest.raises(ValueError, match=path.name):
            play(path, "")
        assert path.read_bytes() == before
    with pytest.raises(ValueError, match="npz file"):
        play(tmp_path / "new.csv", "")
