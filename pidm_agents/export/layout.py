"""The names in an exported file. `docs/export.md` describes them for its users."""

from gymnasium import spaces

from pidm_agents.io.border import LAST_ACTIONS, STEPS

FORMAT, VERSION = "pidm-onnx", 3
ACTIONS = "actions"
NOVELTY, VALID, FAULTS, NEXT_STEPS = "novelty", "valid", "column_novelty", "next_steps"  # since version 2
CHECKED = "pidm.checked"  # a constant true, behind which they and the holding of the last action stand
OPTIONAL = "place"  # this part of a state may be left out at an episode's start


def observation_inputs(space: spaces.Space, name: str = "observations") -> list[tuple[str, spaces.Space]]:
    """The input for each part of an observation, in row order."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        return [part for key, child in children for part in observation_inputs(child, f"{name}.{key}")]
    return [(name, space)]


def unchecked(content: bytes) -> bytes:
    """A file's bytes with `CHECKED` false, so that onnxruntime drops the checks as it opens it.

    This needs no library for protobuf. A file that another tool has rewritten may stay as it is, and slower.
    """
    tensor = CHECKED.encode() + b"J\x01"  # its name, then the tag and the length of its one byte
    return content.replace(tensor + b"\x01", tensor + b"\x00")


def state_outputs(names: list[str]) -> dict[str, str]:
    """The output for each part of a state, but for the two that a caller keeps: it counts and it acts."""
    return {name: f"next_{name}" for name in names if name not in (STEPS, LAST_ACTIONS)}
