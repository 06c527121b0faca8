"""The settings of a network and its training, the papers' values for them, and the default sizes."""

from dataclasses import dataclass
from typing import Literal, TypeVar

from pidm_agents.base.settings import Auto, fill_auto, positive
from pidm_agents.preprocess.actions import ActionHead
from pidm_agents.preprocess.features import Features
from pidm_agents.preprocess.settings import Settings

N = TypeVar("N", bound="NetworkSettings")


@dataclass(frozen=True)
class NetworkSettings(Settings):
    """The network and its training, the same for PIDM and the baselines."""

    hidden: tuple[int, ...] | Auto = positive("auto")
    """Widths of the hidden layers. ``"auto"``: two of 128, or of 256 past four continuous columns."""
    encoder_layers: tuple[int, ...] = positive(())
    """Widths of an encoder, ending in batch norm, that reads every state before the hidden layers."""
    recurrent: bool = False
    """With a history of n steps, make the first hidden layer an LSTM over them."""
    history_dropout: float = 0.0
    """The share of a history's numbers that is zeroed in training."""
    fourier_features: int | Auto = "auto"
    """Random frequencies added to the state. ``"auto"``: 64 where actions steer across a plane, else none."""
    jitter: float = 0.03
    """Noise added to continuous columns in training: a share of their spread, if they are standardised."""
    image_jitter: float = 0.6
    """The same for the components of images, whose mean square is 1."""
    squash: bool = False
    """End in tanh, stretched to the action bounds, instead of clipping."""
    loss: Literal["mse", "l1"] = "mse"
    """For continuous actions. Discrete ones use cross-entropy."""
    updates: int | Auto = positive("auto")
    """Gradient updates. ``"auto"``: 500 for each continuous column, from 1,000 to 4,000."""
    batch_size: int = positive(256)
    """Steps of the demonstrations in each update."""
    learning_rate: float = positive(5e-3)
    """Adam's first rate. It moves in a straight line to `final_learning_rate`."""
    final_learning_rate: float = 0.0
    """Adam's last rate."""
    decay_fraction: float = positive(1.0)
    """The share of the updates after which the rate stays at its final value."""
    max_grad_norm: float = 0.0
    """Gradients are clipped to this length. 0 leaves them."""
    tensorboard_log: str | None = None
    """A folder for TensorBoard logs."""

    @property
    def uses_lstm(self) -> bool:
        """Whether `recurrent` has a window of steps to work on."""
        return self.recurrent and self.history not in (1, "all")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.uses_lstm and not self.hidden:
            raise ValueError("recurrent needs at least one hidden layer")
        if self.history_dropout >= 1:
            raise ValueError(f"history_dropout must be below 1, not {self.history_dropout}")
        if self.encoder_layers and self.batch_size < 2:
            raise ValueError("the encoder's batch norm needs a batch_size of 2 or more")


# What the presets "paper" share (Schäfer et al., section 5.2 and appendix B.3).
PAPER_NETWORK = {
    "points": (),
    "angles": (),
    "standardize": False,
    "ignore": (),
    "encoder_layers": (512, 1024, 256),
    "hidden": (256,),
    "fourier_features": 0,
    "jitter": 0.0,
    "image_jitter": 0.0,
    "squash": True,
    "loss": "l1",
    "updates": 100_000,
    "batch_size": 4096,
}
# What the presets "paper-tour" share (their appendix C.4): three frames that span a second.
TOUR_NETWORK = {
    **PAPER_NETWORK,
    "history": 3,
    "history_stride": 15,
    "history_actions": False,
    "encoder_layers": (1024, 512, 512),
    "hidden": (512, 256),
    "final_learning_rate": 1e-6,
    "decay_fraction": 0.6,
}
# What the presets "paper-context" share (Swamy et al., appendix B.2).
CONTEXT_NETWORK = {
    "points": (),
    "angles": (),
    "ignore": (),
    "hidden": (256, 256),
    "recurrent": True,
    "fourier_features": 0,
    "jitter": 0.0,
    "image_jitter": 0.0,
    "updates": 100_000,
    "learning_rate": 3e-4,
    "final_learning_rate": 3e-4,
}


def size_for(settings: N, features: Features, actions: ActionHead) -> N:
    """Replace each ``"auto"`` size, going by the number of continuous features.

    A few demonstrations can cover a plane that the actions steer across, and Fourier features then let a
    small network turn sharply. Elsewhere the same features ruin its guesses between demonstrations.
    """
    columns = int(features.continuous.sum())
    plane = 0 < columns <= min(2, actions.width) and not actions.discrete and not features.past
    chosen = {
        "hidden": (128, 128) if columns <= 4 else (256, 256),
        "fourier_features": 64 if plane and settings.standardize else 0,
        "updates": min(max(500 * columns, 1000), 4000),
    }
    return fill_auto(settings, **chosen)
