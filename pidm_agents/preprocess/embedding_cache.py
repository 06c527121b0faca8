"""Embeddings on disk, one npy file an episode, named by a hash of the encoder and the frames."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pooch

from pidm_agents.data.files import atomic_write
from pidm_agents.data.frames import pieces

VERSION = 1  # a new one starts an empty cache


def cache_folder() -> Path:
    """Where embeddings are kept. It may be deleted at any time."""
    return Path(pooch.os_cache("pidm")) / "embeddings" / f"v{VERSION}"


def cached(identity: str, frames: np.ndarray, embed: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """``embed(frames)``, from the cache if the encoder with this `identity` has met these frames before."""
    digest = hashlib.sha256(f"{identity}{frames.dtype.str}{frames.shape}".encode())
    for piece in pieces(frames):
        digest.update(piece.data)
    path = cache_folder() / f"{digest.hexdigest()}.npy"
    with suppress(FileNotFoundError, ValueError, EOFError):  # a damaged file is made again
        return np.load(path, allow_pickle=False)
    embeddings = embed(frames)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.parent.chmod(0o700)  # embeddings can give away what the frames show
    with atomic_write(path) as temporary:
        np.save(temporary, embeddings)
    return embeddings
