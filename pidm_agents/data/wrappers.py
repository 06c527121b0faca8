"""Finding the wrappers that change an environment's units."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box


def layers(env: Any) -> Iterator[Any]:
    """`env` and all that it wraps, with each copy of a vector environment in this process."""
    yield env
    own = getattr(env, "__dict__", {})  # not getattr, which wrappers forward
    for inner in own["envs"] if isinstance(own.get("envs"), list) else [own.get("env", own.get("venv"))]:
        if inner is not env and hasattr(inner, "step"):
            yield from layers(inner)


def normalisers(env: Any) -> dict[str, list[Any]]:
    """The wrappers that scale ``"observations"`` and ``"rewards"`` by running statistics."""
    found = [(layer, getattr(layer, "__dict__", {})) for layer in layers(env)]
    return {
        "observations": [layer for layer, own in found if "obs_rms" in own and own.get("norm_obs", True)],
        "rewards": [layer for layer, own in found if "return_rms" in own],
    }


def refuse_normalised(env: Any) -> None:
    """Refuse an environment whose observations are scaled by running statistics."""
    names = [type(wrapper).__name__ for wrapper in normalisers(env)["observations"]]
    if "NormalizeObservation" in _describe_workers(env):
        names.append("NormalizeObservation")
    if names:
        raise ValueError(
            f"{names[0]} normalises the observations by running statistics, so their units differ from those "
            "of any demonstrations; leave the wrapper out, as agents scale observations themselves"
        )


def _describe_workers(env: Any) -> str:
    """The names of the wrappers around a vector environment's copies in other processes."""
    *_, inner = layers(env)
    if "processes" not in getattr(inner, "__dict__", {}):
        return ""
    call = getattr(inner, "env_method", None) or getattr(inner, "call", None)  # Stable-Baselines3, Gymnasium
    return "" if call is None else " ".join(call("__str__"))


def refuse_rescaled(name: str, episodes: Sequence[Any], outer: Any, inner: Any) -> None:
    """Refuse values that keep to the bare environment's space, `inner`, but not to its wrappers', `outer`.

    `episodes` holds each episode's observations or actions, and `name` says which.
    """
    boxes = isinstance(outer, Box) and isinstance(inner, Box)
    if not boxes or outer == inner or outer.shape != inner.shape:
        return
    arrays = [array for array in episodes if getattr(array, "shape", ())[1:] == outer.shape]

    def within(box: Box) -> bool:
        return all(np.allclose(array, array.clip(box.low, box.high), 1e-4, 1e-4) for array in arrays)

    if within(inner) and not within(outer):
        raise ValueError(
            f"a wrapper rescales the {name} to {outer}, and the demonstrations are in the environment's own "
            "units; leave the wrapper out, or record them with it"
        )
