"""`record`: a person plays episodes, and each is saved as it ends."""

import copy
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from pidm_agents.base.messages import counted
from pidm_agents.base.seeding import derive
from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.files import StrPath
from pidm_agents.data.spaces import row_width
from pidm_agents.data.tasks import id_of, task_of
from pidm_agents.recording.controls import Controls, Inputs, make_controls
from pidm_agents.recording.file import RecordingFile
from pidm_agents.recording.mode import Phase, Recording, RecordingMode
from pidm_agents.recording.screen import Screen
from pidm_agents.recording.supervisor import Supervisor

COMMANDS = (
    "Space: start, pause, next     Enter: end here and save     Backspace: discard",
    "- and +: slower, faster     Esc: quit     Gamepad: Start is Space, Back is Backspace",
)
_MENU_FPS = 30


def record(
    env: gym.Env,
    path: StrPath,
    *,
    episodes: int | None = None,
    seed: int = 0,
    fps: float | None = None,
    keys: str | None = None,
    mouse: bool | None = None,
    invert: Sequence[int] = (),
    rest: int | None = None,
    policy: Any = None,
) -> Recording:
    """Play `env`, which renders ``rgb_array``, until Esc or until `episodes` are added to the npz at `path`.

    `fps` is steps a second, by default the environment's own. `keys` replaces the default keys: one an
    action, as in ``"left,right"``, or a pair a dimension, as in ``"a/d,w/s"``. `mouse` has the pointer
    set two continuous actions, `invert` reverses some dimensions, and `rest` is the discrete action
    that is taken while no key is down.

    With a `policy`, such as an agent, the policy drives and the person takes over by touching a control.
    Each takeover is then an episode of the file, and `episodes` counts those of the environment.
    """
    if env.render_mode != "rgb_array":
        raise ValueError("recording shows the environment's pictures; make it with render_mode='rgb_array'")
    if episodes is not None and episodes < 1:
        raise ValueError(f"episodes must be 1 or more, not {episodes}")
    fps = (env.metadata.get("render_fps") or 30) if fps is None else fps
    if not 1 <= fps <= 1000:
        raise ValueError(f"fps must be from 1 to 1000, not {fps}")
    row_width(env.observation_space)  # refuses a space that a file cannot hold
    controls = make_controls(env.action_space, keys=keys, mouse=mouse, invert=invert, rest=rest)
    given = (env, Path(path).expanduser(), controls, episodes, seed, fps)
    recorder = Recorder(*given) if policy is None else Supervisor(policy, *given)
    title = f"pidm record: {id_of(env) or type(env.unwrapped).__name__}"
    with (
        closing(Screen(title, recorder.frame.shape, controls.help, recorder.commands)) as screen,
        closing(recorder),
    ):
        while recorder.update(screen.poll()):
            playing = recorder.phase is Phase.PLAYING
            screen.show(
                recorder.frame, recorder.status, recorder.fps if playing else _MENU_FPS, recorder.banner
            )
    return recorder.result


class Recorder(RecordingMode):
    """A person plays whole episodes."""

    commands = COMMANDS
    _released: bool  # whether every control has been released since the episode was set up

    def __init__(
        self, env: gym.Env, path: Path, controls: Controls, episodes: int | None, seed: int, fps: float
    ) -> None:
        super().__init__(env, controls, episodes, fps)
        self._seed = seed
        self._file, self._episodes = RecordingFile(env, path), list[Episode]()
        self.result = Recording(path, self._file.earlier)
        self._begin()

    @property
    def status(self) -> str:
        so_far = f"{counted(len(self._rewards), 'step')}, return {sum(self._rewards):.4g}"
        number = f"Episode {self.result.total + 1}"
        match self.phase:
            case Phase.READY:
                return f"{self._notice}{number}: play or press Space to start. {self.fps:.3g} steps a second."
            case Phase.PLAYING:
                return f"Recording {number.lower()}: {so_far}."
            case Phase.PAUSED:
                return f"Paused after {so_far}. {self.fps:.3g} steps a second."
        onward = "finishes" if self.result.saved == self._wanted else "goes on"
        return f"Saved episode {self.result.total}: {so_far}. Space {onward}, Backspace discards."

    def update(self, inputs: Inputs) -> bool:
        pressed, under_way = inputs.pressed, self.phase in (Phase.PLAYING, Phase.PAUSED)
        self._change_speed(pressed)
        if "backspace" in pressed and self.phase is not Phase.READY:
            self._discard()
        elif "return" in pressed and under_way and self._actions:
            self._save(terminated=False)
        elif "escape" in pressed:
            self.result.discarded += under_way and bool(self._actions)
        elif self.phase is Phase.SAVED:
            if "space" in pressed:
                if self.result.saved == self._wanted:
                    return False
                self._begin()
        else:
            if "space" in pressed:
                self.phase = Phase.PAUSED if self.phase is Phase.PLAYING else Phase.PLAYING
            elif self.phase is Phase.READY:
                touched = self._controls.touched(inputs)  # a key still down from before does not count
                self.phase = Phase.PLAYING if touched and (self._released or pressed) else Phase.READY
                self._released |= not touched
            if self.phase is Phase.PLAYING and (action := self._controls.action(inputs)) is not None:
                self._step(action)
        return "escape" not in pressed

    def _begin(self, notice: str = "") -> None:
        """The file's episode i always has the same start, so a discarded one is played again."""
        observation, _ = self._env.reset(seed=derive(self._seed, "record", self.result.total))
        self._observations = [copy.deepcopy(observation)]
        self._actions: list[Any] = []
        self._rewards: list[float] = []
        self._controls.reset()
        self.phase, self._notice, self._released = Phase.READY, notice, False
        self._render()

    def _step(self, action: Any) -> None:
        self._actions.append(np.array(action))
        observation, reward, terminated, truncated, _ = self._env.step(action)
        self._observations.append(copy.deepcopy(observation))
        self._rewards.append(float(reward))
        if terminated or truncated:
            self._save(bool(terminated))
        self._render()

    def _save(self, terminated: bool) -> None:
        name = f"episode {self.result.total}"
        observations = trees.stack(self._observations)
        episode = Episode(observations, np.array(self._actions), np.array(self._rewards), terminated, name)
        self._write([*self._episodes, episode])
        self.phase = Phase.SAVED

    def _discard(self) -> None:
        """Drop the episode under way, or the one that was just saved."""
        if self.phase is Phase.SAVED:
            self._write(self._episodes[:-1])
        self.result.discarded += 1
        self._begin("Discarded. ")

    def _write(self, episodes: list[Episode]) -> None:
        about = id_of(self._env), task_of(self._env), "human"
        self._file.write(Demonstrations(episodes, *about) if episodes else None)
        self._episodes = episodes
        self.result.saved, self.result.total = len(episodes), self._file.earlier + len(episodes)
