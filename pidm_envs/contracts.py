"""What an environment may offer to the rest of the package.

Everything here is optional, so any Gymnasium environment works without it. The attributes are read
from ``env.unwrapped``:

``task: str``
    Names the task. Demonstrations and checkpoints of another task are refused.
``robot``
    A built-in robot's name, such as ``"so101"``, a model's path or a ``Robot``,
    so that an agent can look up its kinematics.
``joint_names: Sequence[str]``
    Where actions are joint targets, the name of each column of the action and of ``observation["joints"]``.
``match_on: tuple[int, ...]``
    Observation columns that mark a phase of the task. Neighbours must agree on them exactly.
``experts: Mapping[str, Callable[[], Expert]]``
    Built-in demonstrators by name. ``"expert"`` is the best one.
``milestones: Sequence[str]``
    The names of goals that are reached in order, where the score is the fraction reached.
``check_observations(observations) -> None``
    Raises `ValueError` if one episode's (steps, width) observations cannot come from this task.

And these keys from ``info``:

``"score"``
    The task's own measure of the episode so far. Its last value is the episode's score.
``"success"`` or ``"is_success"``
    Whether the task is done at this step. An episode succeeds if that holds after any of its steps.
``"privileged"``
    What an expert may see and a learner may not.
``"noiseless_observation"``
    What an expert reads in place of an observation that has errors.
"""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

SCORE = "score"
PRIVILEGED = "privileged"
NOISELESS = "noiseless_observation"
SUCCESS = "success"
SUCCESS_KEYS = (SUCCESS, "is_success")


@runtime_checkable
class Expert(Protocol):
    """A demonstrator that plays one episode at a time and, unlike a learner, sees ``info``."""

    def reset(self, rng: np.random.Generator) -> None:
        """Start an episode. All of the expert's randomness comes from `rng`."""

    def act(self, observation: Any, info: Mapping[str, Any], deterministic: bool = False) -> Any:
        """Choose the action for the latest observation and the ``info`` that came with it."""
