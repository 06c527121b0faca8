"""A person watches a policy in the window, and takes over by touching a control."""

from pathlib import Path
from typing import Any

import gymnasium as gym

from pidm_agents.base.messages import counted
from pidm_agents.recording.controls import Controls, Inputs
from pidm_agents.recording.corrections import Takeovers
from pidm_agents.recording.mode import Phase, Recording, RecordingMode

HAND_BACK_SECONDS = 0.5  # without a touch before the policy drives again, so that changing keys is no gap


class Supervisor(RecordingMode):
    """The person drives while a control is touched, or from one Tab to the next."""

    commands = (
        "Touch a control to take over, and let go to hand back     Tab: keep control, hand back",
        "Space: start, pause, next     Enter: end here     Backspace: discard the episode",
        "- and +: slower, faster     Esc: save and quit     Gamepad: Start is Space, Back is Backspace",
    )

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
        super().__init__(env, controls, episodes, fps)
        self._takeovers = Takeovers(env, policy, seed, path, "human corrections")
        self.result, self._episode = Recording(path, self._takeovers.earlier), 0
        self._begin()

    @property
    def status(self) -> str:
        name, saved = f"Episode {self._episode + 1}", f"{counted(self.result.saved, 'correction')} saved"
        match self.phase:
            case Phase.READY:
                return f"{name}: Space starts. {self.fps:.3g} steps a second, {saved}."
            case Phase.PLAYING:
                return f"{name}, step {self._takeovers.steps}, with {saved}."
            case Phase.PAUSED:
                return f"Paused. {self.fps:.3g} steps a second, {saved}."
        return f"{name} is over, {saved}. Space {'finishes' if self._last else 'goes on'}."

    @property
    def banner(self) -> tuple[str, str] | None:
        if self.phase is Phase.SAVED:
            return None
        if self._locked or self._frames_left:
            return "YOU DRIVE UNTIL TAB" if self._locked else "YOU DRIVE", "orange"
        return "POLICY DRIVES", "skyblue"

    @property
    def _last(self) -> bool:
        return self._episode + 1 == self._wanted

    def update(self, inputs: Inputs) -> bool:
        pressed = inputs.pressed
        self._change_speed(pressed)
        if "escape" in pressed or ("space" in pressed and self.phase is Phase.SAVED and self._last):
            self.close()
            return False
        if "backspace" in pressed and self.phase is not Phase.READY:
            self.result.discarded += self._takeovers.discard()
            self._begin()
        elif self.phase is Phase.SAVED:
            if "space" in pressed:
                self._episode += 1
                self._begin()
        elif "return" in pressed and self.phase is not Phase.READY:
            self._takeovers.hand_back()
            self.phase = Phase.SAVED
        else:
            self._play(inputs)
        self._count()
        return True

    def close(self) -> None:
        self._takeovers.close()
        self._count()

    def _count(self) -> None:
        self.result.saved, self.result.total = (
            len(self._takeovers),
            self._takeovers.earlier + len(self._takeovers),
        )

    def _begin(self) -> None:
        self._takeovers.begin(self._episode)
        self._controls.reset()
        self.phase, self._locked, self._released = Phase.READY, False, False
        self._frames_left = 0  # frames for which the person still drives
        self._render()

    def _play(self, inputs: Inputs) -> None:
        pressed, touched = inputs.pressed, self._controls.touched(inputs)
        # A key that is still down from the last episode does not count.
        self._released |= not touched or bool(pressed)
        touched &= self._released
        if "tab" in pressed:
            self._locked, self._frames_left = not self._locked, 0
        if "space" in pressed:
            self.phase = Phase.PAUSED if self.phase is Phase.PLAYING else Phase.PLAYING
        elif touched and (self.phase is Phase.READY or pressed):
            self.phase = Phase.PLAYING
        if self.phase is not Phase.PLAYING:
            return
        self._frames_left = (
            round(HAND_BACK_SECONDS * self.fps) + 1 if touched else max(self._frames_left - 1, 0)
        )
        if not (self._locked or self._frames_left):
            self._controls.reset()
            self._takeovers.step()
        elif (action := self._controls.action(inputs)) is not None:
            self._takeovers.step(action, idle=not (touched or self._locked))
        if self._takeovers.done:
            self.phase = Phase.SAVED
        self._render()
