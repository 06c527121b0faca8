"""Turning the header and the tensors of each earlier version of a checkpoint into those of the next."""

from typing import Any

import numpy as np

from pidm_agents.data.dataset import column_bounds
from pidm_agents.data.spaces import space_from_json

REFIT_LIMITS = "refit_limits"  # a header's flag: fit the limits again, if the demonstrations are there
STEPS_A_RANGE = 5  # without them, a target takes at least this many steps to cross its demonstrated range
RENAMED = {"sight.": "images."}
RENAMED_IN_PIDM = {
    "idm.": "inverse.head.",
    "residuals": "inverse.residuals",
    "projector": "steering.projector",
    "views.views": "steering.thumbnails",
}
COPIES_IN_PIDM = ("predictor.horizons.", "predictor.encoder.", "predictor.features.")


def from_version_1(header: dict[str, Any], tensors: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Version 1 names its tensors differently, and names no design."""
    renamed = RENAMED
    if {"projector", "horizons.k"} <= tensors.keys() and isinstance(settings := header.get("settings"), dict):
        renamed = RENAMED | RENAMED_IN_PIDM
        header = header | {"settings": settings | {"design": _design(settings)}}
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith(COPIES_IN_PIDM)}

    def rename(name: str) -> str:
        return next((new + name[len(old) :] for old, new in renamed.items() if name.startswith(old)), name)

    return header | {"version": 2}, {rename(name): tensor for name, tensor in tensors.items()}


def from_version_2(header: dict[str, Any], tensors: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Version 2 has no default limit on the change of a target, and does not say whether to keep demos.

    Its followers need the agent's own code, and are rebuilt by `algorithms.pidm.migration`.
    """
    header, tensors = header | {"version": 3}, dict(tensors)
    if "images.cameras.0.answer" in tensors:  # it learned to see without a model's own processor
        header["asked"] = header.get("asked", header.get("settings", {}))
        header["settings"] = header.get("settings", {}) | {"encoder_processor": False}
    if "guard.novelty.low" in tensors:  # nothing is known of what its cameras showed
        tensors |= {f"guard.cameras.{name}": np.empty(0, np.float32) for name in ("palette", "low", "high")}
    if "regression.metric" in tensors:
        tensors.setdefault("easing", np.zeros((), np.float32))
    if (pose := tensors.get("guard.limits.pose")) is None:
        return header, tensors
    spans = np.ptp(tensors["guard.limits.shown"], axis=0)
    spans = np.maximum(spans, np.median(spans[pose >= 0]) if (pose >= 0).any() else 0)
    if "predictor.table" in tensors:  # a follower's gripper may be a switch, which must not be slowed
        spans = spans * tensors["inverse.spread"].any(axis=0)
    added = {
        "pose_units": np.stack([np.ones_like(spans), np.zeros_like(spans), tensors["guard.limits.period"]]),
        "default_change": np.where((pose >= 0) & (spans > 0), spans / STEPS_A_RANGE, np.float32("inf")),
        "lead": np.zeros_like(spans),
        "allowed": column_bounds(space_from_json(header["task"]["action_space"])).astype(np.float32),
    }
    has_demos = any(name.startswith("demonstrations.") for name in tensors)
    if not (has_demos or tensors["guard.novelty.states"].size):
        header["keep_demos"] = False
    return header | {REFIT_LIMITS: True}, tensors | {f"guard.limits.{k}": v for k, v in added.items()}


def _design(settings: dict[str, Any]) -> str:
    """The nearest design. It is only a label, as the file holds every setting."""
    by_input = {"shift": "view-shift", "displacement": "displacement", "state+future": "paper"}
    steers = settings.get("steering") != "none"
    by_predictor = ("joint", "learned") if settings.get("predictor") == "learned" else ("nearest", "tracking")
    return by_input.get(str(settings.get("idm_input")), by_predictor[steers])
