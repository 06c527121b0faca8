"""A person watches a policy in the window, and takes over by touching a control."""

from pathlib import Path
from typing import Any

import gymnasium as gym

from pidm_agents.base.messages import counted
from pidm_agents.recording.controls import Controls, Inputs
from pidm_agents.recording.corrections import Takeovers
from pidm_agents.recording.mode import Phase, RecordingMode

HAND_BACK_SECONDS = 0.5  # without a touch before the policy drives again, so that changing keys is no gap


class Supervisor(RecordingMode):
    """The person drives while a control is touched, or from one Tab to the next."""

    commands = (
        "Touch a control to take over, and let go to hand back     Tab: keep control, hand back",
        "Space: start, pause, next     Enter: end here     Backspace: discard the episode",
        "- and +: slower, faster     Esc: save and quit     Gamepad: Start is Space, Back is Backspace",
    )
    touch_resumes = True

    def __init__(
        self,
        policy: Any,
        env: gym.Env,
        path: Path,
        controls: Controls,
        episodes: int | None,
        seed: int,
        fps: float,
    ) -> None:
        self._takeovers = Takeovers(env, policy, seed, path, "human corrections")
        super().__init__(env, self._takeovers.tape, controls, episodes, fps)

    @property
    def status(self) -> str:
        name, saved = f"Episode {self._episode + 1}", f"{counted(self.result.saved, 'correction')} saved"
        match self.phase:
            case Phase.READY:
                return f"{name}: Space starts. {self.fps:.3g} steps a second, {saved}."
            case Phase.PLAYING:
                return f"{name}, step {len(self.tape.rewards)}, with {saved}."
            case Phase.PAUSED:
                return f"Paused. {self.fps:.3g} steps a second, {saved}."
        return f"{name} is over, {saved}. {self._onward}."

    @property
    def banner(self) -> tuple[str, str] | None:
        if self.phase is Phase.SAVED:
            return None
        if self._locked or self._frames_left:
            return "YOU DRIVE UNTIL TAB" if self._locked else "YOU DRIVE", "orange"
        return "POLICY DRIVES", "skyblue"

    def close(self) -> None:
        self.tape.end_take()

    def _reset(self) -> None:
        self._takeovers.begin(self._episode)
        self._locked = False
        self._frames_left = 0  # frames for which the person still drives

    def _play(self, inputs: Inputs) -> None:
        if "tab" in inputs.pressed:
            self._locked, self._frames_left = not self._locked, 0
        super()._play(inputs)

    def _step(self, inputs: Inputs, touched: bool) -> None:
        self._frames_left = (
            round(HAND_BACK_SECONDS * self.fps) + 1 if touched else max(self._frames_left - 1, 0)
        )
        if not (self._locked or self._frames_left):
            self._controls.reset()
            self._takeovers.step()
        elif (action := self._controls.action(inputs)) is not None:
            self._takeovers.step(action, idle=not (touched or self._locked))
