"""PIDM's settings. A design gives a value to each ``"auto"``, and any that a user sets overrides it."""

from dataclasses import asdict, dataclass
from typing import Literal

from pidm_agents.algorithms.pidm.designs import DESIGNS, STANDALONE_DESIGNS
from pidm_agents.algorithms.pidm.follower.tuning import FollowerSettings
from pidm_agents.algorithms.pidm.predictors import predictor_class
from pidm_agents.base.messages import unknown
from pidm_agents.base.settings import Auto, build, positive
from pidm_agents.nn.settings import NetworkSettings
from pidm_agents.preprocess.settings import Settings

NEEDED_BY_STANDALONE = {"k": (1,), "history": 1, "train_on": "true"}
NEEDED_BY_STANDALONE |= {"detours": False, "residual": False, "joint": False, "squash": False}
NEEDED_BY_SHIFT = {
    "steering": "full",
    "steering_gain": 1,
    "train_on": "true",
    "detours": False,
    "joint": False,
}


@dataclass(frozen=True)
class PIDMSettings(NetworkSettings):
    """What `PIDM` adds to the settings of a network."""

    predictor: str = "auto"
    """Where futures come from: a registered name. Or pass your own `StatePredictor` or function."""
    neighbors: int = positive(4)
    """How many nearest states the ``"average"`` predictor averages."""
    stickiness: float = positive(2.0)
    """How many times nearer another state must be for the ``"tracking"`` predictor to leave its course."""
    detours: bool | Auto = "auto"
    """Where a phase was not demonstrated, follow other phases' paths, either way, to where it was."""
    k: tuple[int, ...] | Auto = positive("auto")
    """Steps ahead. With several, the IDM learns all, told apart by a one-hot, and acts on the first."""
    steering: Literal["auto", "full", "controllable", "none"] = "auto"
    """The part of the gap to the demonstration that the future works on: all, what actions move, or none."""
    steering_gain: float | Auto = "auto"
    """The share of that part that it closes."""
    limit_future: bool | Auto = "auto"
    """Shorten a predicted displacement that is longer than those the IDM has learned from."""
    idm_input: Literal[
        "auto", "displacement", "state+displacement", "state+future", "shift", "linear", "servo", "regression"
    ] = "auto"
    """What the IDM reads. The displacement is the future minus the state; the shift, how an image moves.
    The last three are the models of the designs ``"relative"``, ``"servo"`` and ``"kernel"``."""
    scale_displacement: bool = True
    """Divide the displacement by its own spread, which is far below the state's."""
    train_on: Literal["auto", "true", "predicted", "both"] = "auto"
    """The futures that the IDM learns from: recorded ones, the predictor's (equation 3), or half of each."""
    residual: bool | Auto = "auto"
    """Add what the IDM gets wrong at the demonstrated state, so that there it gives the recorded action."""
    joint: bool | Auto = "auto"
    """Let the IDM's loss train the learned predictor too."""
    design: str = "auto"
    """A name in `DESIGNS`: the predictor, the steering and the IDM. ``"auto"``: what suits the data."""
    follower: dict[str, float | tuple[float, float] | list[float]] | None = None
    """Changes to the `FollowerSettings` of the designs ``"relative"`` and ``"servo"``, by name."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.follower is not None:
            object.__setattr__(self, "follower", {key: getattr(self.tuning, key) for key in self.follower})
        if self.design not in ("auto", *DESIGNS):
            raise ValueError(unknown("design", self.design, ["auto", *DESIGNS]))
        if self.k != "auto" and not 0 < len(self.k) == len(set(self.k)):
            raise ValueError(f"k must be one or more different numbers, not {self.k}")
        if design := self.standalone_design:
            for name in self.conflicts_with(design):
                raise ValueError(f"{name}={getattr(self, name)!r} does not go with the design {design!r}")
            return
        may_learn = self.predictor == "auto" or predictor_class(self.predictor).learned
        if self.joint is True and (not may_learn or self.train_on == "true"):
            raise ValueError("joint needs predictor='learned', and train_on='predicted' or 'both'")
        if self.idm_input == "shift" and not self.allows_shift:
            raise ValueError(
                "idm_input='shift' steers all the way to a demonstrated view, so it needs a predictor that "
                "is not learned or your own, full steering, no detours, and train_on='true'"
            )

    @property
    def tuning(self) -> FollowerSettings:
        """`follower`, checked and with its defaults."""
        return build(FollowerSettings, {}, None, self.follower or {})

    @property
    def standalone_design(self) -> str | None:
        """The design of `STANDALONE_DESIGNS` that these settings name, or name a part of."""
        for name in STANDALONE_DESIGNS:
            parts = DESIGNS[name]
            if (
                name == self.design
                or self.predictor == parts["predictor"]
                or self.idm_input == parts["idm_input"]
            ):
                return name
        return None

    def conflicts_with(self, design: str) -> list[str]:
        """The settings that rule out a design of `STANDALONE_DESIGNS`."""
        parts = {name: DESIGNS[design][name] for name in ("predictor", "steering", "idm_input")}
        needed = {"design": design, **parts, **NEEDED_BY_STANDALONE}
        if design == "kernel" and self.steering == "controllable":
            del needed["steering"]
        return [name for name, it in needed.items() if getattr(self, name) not in ("auto", it)]

    @property
    def asks_for_networks(self) -> bool:
        """Whether any setting was given that only a design with networks can honour."""
        usual, others = PIDMSettings(), {*asdict(Settings()), "tensorboard_log", "follower"}
        return any(getattr(self, name) != it for name, it in asdict(usual).items() if name not in others)

    @property
    def allows_shift(self) -> bool:
        """Whether the other settings go with ``idm_input="shift"``."""
        recalls = self.predictor == "auto" or (
            not self.standalone_design and predictor_class(self.predictor).recalls()
        )
        return recalls and all(getattr(self, name) in ("auto", it) for name, it in NEEDED_BY_SHIFT.items())
