"""The two Bayes filters of Swamy et al. (2022) for a bandit whose correct arm is hidden.

Both keep a posterior over the correct arm, in log space. They learn nothing and need no demonstrations.
"""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Literal

import gymnasium as gym
import numpy as np

from pidm_agents.base.seeding import derive
from pidm_agents.base.settings import Auto, Checked, build, fill_auto
from pidm_agents.core import registry
from pidm_agents.core.tasks import Task, attribute_of, opened
from pidm_agents.data.files import StrPath
from pidm_agents.io.checkpoint import read_checkpoint, write_checkpoint

TINY = 1e-300  # stands for a probability of 0, so that impossible evidence leaves no NaN


@dataclass(frozen=True)
class FilterSettings(Checked):
    eps_obs: float | Auto = "auto"
    """How often feedback is flipped. ``"auto"``: the environment's own."""
    eps_exp: float | Auto = "auto"
    """How often the expert pulls a wrong arm. ``"auto"``: the environment's own."""
    acting: Literal["mixture", "most-probable"] = "mixture"
    """Imitate the expert of an arm drawn from the posterior (equations 7 and 8), or of its likeliest arm."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("eps_obs", "eps_exp"):
            if getattr(self, name) != "auto" and getattr(self, name) > 1:
                raise ValueError(f"{name} must be a probability from 0 to 1, not {getattr(self, name)}")


class OnPolicyFilter:
    """Infers the correct arm from the feedback alone (equation 5).

    An observation is the last arm, one-hot, and its feedback as ±1. `state` holds the log posterior.
    """

    needs_demos: ClassVar[bool] = False
    trusts_own_pulls: ClassVar[bool] = False

    def __init__(
        self,
        env: Any,
        demos: Any = None,
        *,
        seed: int = 0,
        device: Any = "cpu",  # accepted as by every agent; the filter is NumPy
        preset: str | None = None,
        observation_space: Any = None,
        action_space: Any = None,
        **given: Any,
    ) -> None:
        with opened(env) as made:
            self.task = Task(observation_space, action_space) if made is None else Task.of(made)
            own = {name: attribute_of(made, name) for name in ("eps_obs", "eps_exp")}
        self.observation_space, self.action_space = self.task.observation_space, self.task.action_space
        self.arms = int(self.action_space.n) if isinstance(self.action_space, gym.spaces.Discrete) else 0
        if self.arms < 2 or self.observation_space.shape != (self.arms + 1,):
            raise ValueError(
                "a Bayes filter needs a bandit that shows the last arm, one-hot, and its feedback, "
                "as PIDM-CausalBandit-v0 does"
            )
        known = {name: value for name, value in own.items() if value is not None}
        self.settings: Any = fill_auto(self.configure(preset, **given), **known)
        if "auto" in (self.settings.eps_obs, self.settings.eps_exp):
            raise ValueError("this environment does not say how noisy it is; pass eps_obs= and eps_exp=")
        self.seed, self._rng = seed, np.random.default_rng(derive(seed, "sample"))

    @classmethod
    def configure(cls, preset: str | None = None, **settings: Any) -> FilterSettings:
        """The checked settings that these arguments stand for."""
        return build(FilterSettings, {}, preset, settings)

    def learn(self, total_timesteps: Any = None, callback: Any = None, progress_bar: bool = False) -> Any:
        """Return the filter: it has nothing to learn."""
        return self

    def predict(
        self,
        observation: Any,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """The arm for one observation or a batch. With `deterministic`, the likeliest, without slips."""
        rows = np.atleast_2d(observation)
        if rows.shape[1:] != (self.arms + 1,):
            raise ValueError(f"an observation has {self.arms + 1} numbers, not shape {rows.shape[1:]}")
        belief = np.zeros((len(rows), self.arms)) if state is None else state[0]
        if episode_start is not None:
            belief = np.where(np.reshape(episode_start, (-1, 1)), 0.0, belief)
        belief = belief + rows[:, :-1] * self.evidence(rows[:, -1:].astype(float))
        belief -= belief.max(axis=1, keepdims=True)
        arms = belief.argmax(axis=1) if deterministic else self._sample(belief)
        return (arms[0] if np.ndim(observation) == 1 else arms), (belief,)

    def evidence(self, feedback: np.ndarray) -> np.ndarray:
        """The log odds that one pull gives for the pulled arm against each other arm."""
        flips, slips = self.settings.eps_obs, self.settings.eps_exp
        odds = feedback * (_log(1 - flips) - _log(flips))
        return odds + self.trusts_own_pulls * (_log(1 - slips) - _log(slips / (self.arms - 1)))

    def _sample(self, belief: np.ndarray) -> np.ndarray:
        """Settle on a correct arm, then slip as its expert would."""
        # Gumbel noise draws from the posterior. Shrunk, it only breaks ties.
        size = 1.0 if self.settings.acting == "mixture" else 1e-6
        arms = (belief + size * self._rng.gumbel(size=belief.shape)).argmax(axis=1)
        slipped = self._rng.random(len(arms)) < self.settings.eps_exp
        return (arms + slipped * self._rng.integers(1, self.arms, len(arms))) % self.arms

    def save(self, path: StrPath) -> None:
        """Write one checkpoint file."""
        header = {"task": self.task.to_json(), "settings": asdict(self.settings), "seed": self.seed}
        write_checkpoint(path, {"agent": registry.name_of(type(self)), **header}, {})

    @classmethod
    def load(cls, path: StrPath, *, device: Any = "cpu") -> "OnPolicyFilter":
        """Read a checkpoint."""
        header, _ = read_checkpoint(path)
        if header["agent"] != registry.name_of(cls):
            raise ValueError(f"{path} holds a {header['agent']!r} agent, not this filter; use load_agent()")
        task = Task.from_json(header["task"])
        spaces: dict[str, Any] = {
            "observation_space": task.observation_space,
            "action_space": task.action_space,
        }
        loaded = cls(None, seed=header["seed"], **spaces, **header["settings"])
        loaded.task = task
        return loaded


class OffPolicyFilter(OnPolicyFilter):
    """Also takes its own pulls for the expert's (equation 4), as cloning with a history does, and latches."""

    trusts_own_pulls = True


def _log(probability: float) -> float:
    return float(np.log(max(probability, TINY)))
