"""Which of an environment's options a file may hold.

Checkpoints and ONNX files get shared, and another package's environment may be given paths and passwords.
"""

import re
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

# In these packages' environments, a single word such as "8x8" only picks a variant.
PUBLIC_PACKAGES = ("gymnasium", "gym_pusht")
# An option with such a name is private even if its value is a number.
PRIVATE_NAME = re.compile(
    r"pass|pwd|secret|token|auth|cred|login|user|account|serial|licen[cs]e|phone|addr|latitude|longitude"
    r"|(?:key|code)(?![a-z])|(?<![a-z])(?:pw|pin|otp|psk|u?id|ip|host|port|lat|lon|gps)(?![a-z])"
)


def storable_options(env_id: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of an environment's `options`, which are JSON data, that a file may hold."""
    return {name: value for name, value in options.items() if _is_public(env_id, name, value)}


def _is_public(env_id: str | None, name: str, value: Any) -> bool:
    entry = getattr(gym.registry.get(env_id or ""), "entry_point", None)
    package = entry.partition(".")[0] if isinstance(entry, str) else (env_id or "").partition("/")[0]
    if package == "pidm_envs" or value is None or isinstance(value, bool):
        return True
    if isinstance(value, list):
        return all(_is_public(env_id, name, item) for item in value)
    if isinstance(value, str):
        return package in PUBLIC_PACKAGES and re.fullmatch(r"[\w-]+", value) is not None
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return isinstance(value, int | float) and not PRIVATE_NAME.search(words)
