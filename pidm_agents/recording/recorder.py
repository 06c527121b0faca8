"""`record`: a person plays episodes, and each is saved as it ends."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym

from pidm_agents.base.messages import counted
from pidm_agents.base.seeding import derive
from pidm_agents.data.files import StrPath
from pidm_agents.data.spaces import row_width
from pidm_agents.data.tasks import id_of
from pidm_agents.recording.controls import Controls, Inputs, make_controls
from pidm_agents.recording.mode import Phase, Recording, RecordingMode
from pidm_agents.recording.screen import Screen
from pidm_agents.recording.supervisor import Supervisor
from pidm_agents.recording.tape import Tape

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

    commands = (
        "Space: start, pause, next     Enter: end here and save     Backspace: discard",
        "- and +: slower, faster     Esc: quit     Gamepad: Start is Space, Back is Backspace",
    )

    def __init__(
        self, env: gym.Env, path: Path, controls: Controls, episodes: int | None, seed: int, fps: float
    ) -> None:
        self._seed = seed
        super().__init__(env, Tape(env, path, "human"), controls, episodes, fps)

    @property
    def status(self) -> str:
        so_far = f"{counted(len(self.tape.rewards), 'step')}, return {sum(self.tape.rewards):.4g}"
        number = f"Episode {self.result.total + 1}"
        match self.phase:
            case Phase.READY:
                return f"{self._notice}{number}: play or press Space to start. {self.fps:.3g} steps a second."
            case Phase.PLAYING:
                return f"Recording {number.lower()}: {so_far}."
            case Phase.PAUSED:
                return f"Paused after {so_far}. {self.fps:.3g} steps a second."
        return f"Saved episode {self.result.total}: {so_far}. {self._onward}, Backspace discards."

    def close(self) -> None:
        self._discarded += self.tape.drop_take()

    def _reset(self) -> None:
        """The file's episode i always has the same start, so a discarded one is played again."""
        self.tape.reset(derive(self._seed, "record", self.result.total))

    def _step(self, inputs: Inputs, touched: bool) -> None:
        if (action := self._controls.action(inputs)) is not None:
            self.tape.step(action)
