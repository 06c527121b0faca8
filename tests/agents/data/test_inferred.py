import numpy as np
import pytest

from pidm_agents import Demonstrations
from pidm_agents.data.inferred import infer_spaces


@pytest.mark.parametrize(
    ("shape", "low", "high", "dtype", "white"),
    [
        ((16, 16), 0, 255, np.uint8, 255),
        ((16, 16, 3), 0, 1, np.float32, 1),
        ((3, 64, 64), 0, 255, np.float32, 255),
        ((16, 16, 2), -5, 5, np.float32, np.inf),  # a small field of numbers
        ((16, 16), 0, 1, np.float32, np.inf),
    ],
)
def test_images_are_told_from_grids_of_numbers(shape, low, high, dtype, white):
    rng = np.random.default_rng(0)
    observations = rng.uniform(low, high, (5, *shape)).astype(dtype)
    space, _ = infer_spaces(Demonstrations.from_arrays([observations], [rng.normal(size=(5, 1))]))
    assert (space.shape, space.high.max()) == (shape, white)
