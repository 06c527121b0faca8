"""A person watches a policy in the window, and takes over by touching a control."""

from pathlib import Path
from typing import Any

import gymnasium as gym

from pidm_agents.base.messages import counted
from pidm_agents.recording.controls import Controls, Inputs
from pidm_agents.recording.corrections import Takeovers
from pidm_agents.recording.sitting import Phase, Recording, Sitting

GRACE = 0.5  # seconds without a touch before the policy drives again, so that a change of key is no gap


class Supervisor(Sitting):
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
        self._drive = Takeovers(env, policy, seed, path, "human corrections")
        self.result, self._episode = Recording(path, self._drive.earlier), 0
        self._begin()

    @property
    def status(self) -> str:
        name, saved = f"Episode {self._episode + 1}", f"{counted(self.result.saved, 'correction')} saved"
        match self.phase:
            case Phase.READY:
                return f"{name}: Space starts. {self.fps:.3g} steps a second, {saved}."
            case Phase.PLAYING:
                return f"{name}, step {self._drive.steps}, with {saved}."
            case Phase.PAUSED:
                return f"Paused. {self.fps:.3g} steps a second, {saved}."
        return f"{name} is over, {saved}. Space {'finishes' if self._last else 'goes on'}."

    @property
    def banner(self) -> tuple[str, str] | None:
        if self.phase is Phase.SAVED:
            return None
        if self._kept or self._patience:
            return "YOU DRIVE UNTIL TAB" if self._kept else "YOU DRIVE", "orange"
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
            self.result.discarded += self._drive.discard()
            self._begin()
        elif self.phase is Phase.SAVED:
            if "space" in pressed:
                self._episode += 1
                self._begin()
        elif "return" in pressed and self.phase is not Phase.READY:
            self._drive.hand_back()
            self.phase = Phase.SAVED
        else:
            self._play(inputs)
        self._count()
        return True

    def close(self) -> None:
        self._drive.close()
        self._count()

    def _count(self) -> None:
        self.result.saved, self.result.total = len(self._drive), self._drive.earlier + len(self._drive)

    def _begin(self) -> None:
        self._drive.begin(self._episode)
        self._controls.reset()
        self.phase, self._kept, self._released = Phase.READY, False, False
        self._patience = 0  # frames for which the person still drives
        self._render()

    def _play(self, inputs: Inputs) -> None:
        pressed, touched = inputs.pressed, self._controls.touched(inputs)
        self._released |= not touched or bool(
            pressed
        )  # a key still down from the last episode does not count
        touched &= self._released
        if "tab" in pressed:
            self._kept, self._patience = not self._kept, 0
        if "space" in pressed:
            self.phase = Phase.PAUSED if self.phase is Phase.PLAYING else Phase.PLAYING
        elif touched and (self.phase is Phase.READY or pressed):
            self.phase = Phase.PLAYING
        if self.phase is not Phase.PLAYING:
            return
        self._patience = round(GRACE * self.fps) + 1 if touched else max(self._patience - 1, 0)
        if not (self._kept or self._patience):
            self._controls.reset()
            self._drive.step()
        elif (action := self._controls.action(inputs)) is not None:
            self._drive.step(action, idle=not (touched or self._kept))
        if self._drive.done:
            self.phase = Phase.SAVED
        self._render()
