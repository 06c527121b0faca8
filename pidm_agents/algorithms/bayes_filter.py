"""The two Bayes filters of Swamy et al. (2022) for a bandit whose correct arm is hidden.

Both keep a posterior over the correct arm, in log space. They learn nothing and need no demonstrations.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from pidm_agents.base.settings import Auto, Checked, build, fill_auto
from pidm_agents.core import registry
from pidm_agents.core.actor import Actor, stored_name
from pidm_agents.core.policy import Policy, State
from pidm_agents.data.files import StrPath
from pidm_agents.data.tasks import Task, attribute_of, opened
from pidm_agents.io.border import Carried
from pidm_agents.io.checkpoint import blaming, read_header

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


class FilterPolicy(Policy):
    """An observation is the last arm, one-hot, and its feedback as ±1. ``belief`` is the log posterior."""

    def __init__(self, arms: int, settings: Any, odds: list[float]) -> None:
        super().__init__()
        self.arms, self.settings, self.odds = arms, settings, odds  # the evidence of bad and of good feedback

    def initial_state(self, batch: int) -> State:
        return {"belief": torch.zeros(batch, self.arms, dtype=torch.float64)}

    def step(self, observation: Tensor, state: State) -> tuple[Tensor, State]:
        """The likeliest arm, without slips."""
        pulled, feedback = observation.double().split([self.arms, 1], dim=1)
        belief = (
            state["belief"] + pulled * torch.tensor(self.odds, dtype=torch.float64)[(feedback > 0).long()]
        )
        belief = belief - belief.amax(dim=1, keepdim=True)
        return belief.argmax(dim=1, keepdim=True), {"belief": belief}

    def sample(self, observation: Tensor, state: State, rng: np.random.Generator) -> tuple[Tensor, State]:
        """Settle on a correct arm, then slip as its expert would."""
        belief = (state := self.step(observation, state)[1])["belief"].numpy()
        # Gumbel noise draws from the posterior. Shrunk, it only breaks ties.
        size = 1.0 if self.settings.acting == "mixture" else 1e-6
        arms = (belief + size * rng.gumbel(size=belief.shape)).argmax(axis=1)
        slipped = rng.random(len(arms)) < self.settings.eps_exp
        return torch.from_numpy((arms + slipped * rng.integers(1, self.arms, len(arms))) % self.arms), state


class OnPolicyFilter(Actor):
    """Infers the correct arm from the feedback alone (equation 5)."""

    needs_demos: ClassVar[bool] = False
    trusts_own_pulls: ClassVar[bool] = False
    policy: FilterPolicy

    def __init__(
        self,
        env: Any,
        demos: Any = None,
        *,
        seed: int = 0,
        device: Any = "cpu",  # accepted as by every agent; the filter is too small for a GPU
        preset: str | None = None,
        observation_space: Any = None,
        action_space: Any = None,
        **given: Any,
    ) -> None:
        with opened(env) as made:
            super().__init__(
                Task(observation_space, action_space) if made is None else Task.of(made), seed, "cpu"
            )
            own = {name: attribute_of(made, name) for name in ("eps_obs", "eps_exp")}
        self.arms = int(self.action_space.n) if isinstance(self.action_space, gym.spaces.Discrete) else 0
        if self.arms < 2 or self.observation_space.shape != (self.arms + 1,):
            raise ValueError(
                "a Bayes filter needs a bandit that shows the last arm, one-hot, and its feedback, "
                "as PIDM-CausalBandit-v0 does"
            )
        known = {name: value for name, value in own.items() if value is not None}
        self.settings = fill_auto(self.configure(preset, **given), **known)
        if "auto" in (self.settings.eps_obs, self.settings.eps_exp):
            raise ValueError("this environment does not say how noisy it is; pass eps_obs= and eps_exp=")
        odds = self.evidence(np.array([[-1.0], [1.0]])).ravel().tolist()
        self.policy, self.learned = FilterPolicy(self.arms, self.settings, odds).eval(), True

    def evidence(self, feedback: np.ndarray) -> np.ndarray:
        """The log odds that one pull gives for the pulled arm against each other arm."""
        flips, slips = self.settings.eps_obs, self.settings.eps_exp
        odds = feedback * (_log(1 - flips) - _log(flips))
        return odds + self.trusts_own_pulls * (_log(1 - slips) - _log(slips / (self.arms - 1)))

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
        state: Carried = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, Carried]:
        """As every agent's, but one arm is a number and not an array."""
        if action_masks is not None:
            raise ValueError("a Bayes filter takes no action_masks: it assumes a free choice of arm")
        arms, state = super().predict(observation, state, episode_start, deterministic)
        return arms[()], state

    @classmethod
    def load(cls, path: StrPath, *, device: Any = "cpu") -> "OnPolicyFilter":
        """Read a checkpoint."""
        header = read_header(path)
        if (name := header.get("agent")) not in (stored_name(cls), registry.name_of(cls)):
            raise ValueError(f"{path} holds a {name!r} agent, not this filter; use load_agent()")
        with blaming(path):
            task, given = Task.from_json(header["task"]), {"seed": header["seed"], **header["settings"]}
        loaded = cls(None, observation_space=task.observation_space, action_space=task.action_space, **given)
        loaded.task = task
        return loaded


class OffPolicyFilter(OnPolicyFilter):
    """Also takes its own pulls for the expert's (equation 4), as cloning with a history does, and latches."""

    trusts_own_pulls = True


def _log(probability: float) -> float:
    return float(np.log(max(probability, TINY)))
