"""Version 1 checkpoints. They differ from version 2 in their tensors' names, and name no design."""

from typing import Any

RENAMED = {"sight.": "images."}
RENAMED_IN_PIDM = {
    "idm.": "inverse.head.",
    "residuals": "inverse.residuals",
    "projector": "steering.projector",
    "views.views": "steering.thumbnails",
}
COPIES_IN_PIDM = ("predictor.horizons.", "predictor.encoder.", "predictor.features.")


def from_version_1(header: dict[str, Any], tensors: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header and the tensors of version 2."""
    renamed = RENAMED
    if {"projector", "horizons.k"} <= tensors.keys() and isinstance(settings := header.get("settings"), dict):
        renamed = RENAMED | RENAMED_IN_PIDM
        header = header | {"settings": settings | {"design": _design(settings)}}
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith(COPIES_IN_PIDM)}

    def rename(name: str) -> str:
        return next((new + name[len(old) :] for old, new in renamed.items() if name.startswith(old)), name)

    return header | {"version": 2}, {rename(name): tensor for name, tensor in tensors.items()}


def _design(settings: dict[str, Any]) -> str:
    """The nearest design. It is only a label, as the file holds every setting."""
    by_input = {"shift": "view-shift", "displacement": "displacement", "state+future": "paper"}
    steers = settings.get("steering") != "none"
    by_predictor = ("joint", "learned") if settings.get("predictor") == "learned" else ("nearest", "tracking")
    return by_input.get(str(settings.get("idm_input")), by_predictor[steers])
