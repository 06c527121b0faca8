"""Downloading a published set into the user's cache."""

import logging
from pathlib import Path

import pooch
from tqdm.contrib.concurrent import thread_map

from pidm_agents.data.published import PublishedSet, cache_dir, find_published, published_set

HOST = "https://raw.githubusercontent.com"
_CONNECTIONS = 4
_RETRIES = 2  # for each file, after a wait of one second and then two


class FetchError(OSError):
    """A download failed, or did not have the published bytes."""


def fetch(name: str, directory: Path | None = None, *, host: str = HOST, progress_bar: bool = True) -> Path:
    """Download a set's files from its pinned commit, and return the set's file or folder.

    A file is kept only if its checksum is right, and one that is already there is not downloaded again,
    so a second call resumes the first and replaces damaged files. A download is tried three times.
    `directory` replaces the cache, and `host` is a mirror that serves ``owner/repository/commit/path``.
    """
    entry = published_set(name)
    if entry.package:
        return find_published(name)
    root = cache_dir() if directory is None else Path(directory).expanduser()
    remote = f"{host.rstrip('/')}/{entry.repository}/{entry.commit}/{entry.remote_path}".rstrip("/")
    urls = {file: remote + file.removeprefix(entry.path) for file in entry.checksums}
    store = pooch.create(root, base_url="", registry=entry.checksums, urls=urls, retry_if_failed=_RETRIES)
    for folder in {(root / file).parent for file in urls}:
        folder.mkdir(parents=True, exist_ok=True)
    logger = pooch.get_logger()
    level = logger.level
    logger.setLevel(logging.WARNING)  # it would print a line a file over the bar
    try:
        bar = {"desc": name, "unit": "file", "disable": not progress_bar}
        thread_map(lambda file: _fetch_file(store, file, entry), urls, max_workers=_CONNECTIONS, **bar)
    finally:
        logger.setLevel(level)
    return root / entry.path


def _download(url: str, temporary: str, store: pooch.Pooch) -> None:
    Path(temporary).unlink()  # pooch made it for its owner alone; a new file follows the umask
    pooch.HTTPDownloader(chunk_size=65536)(url, temporary, store)


def _fetch_file(store: pooch.Pooch, file: str, entry: PublishedSet) -> None:
    import requests

    try:
        store.fetch(file, downloader=_download)
    except (requests.RequestException, ValueError) as error:
        if isinstance(error, requests.HTTPError) and error.response is not None:
            cause = f"the server answered {error.response.status_code}"
        elif isinstance(error, requests.RequestException):
            cause = "there is no connection, or it broke"
        else:
            cause = "its checksum is not the published one, so it was deleted"
        raise FetchError(
            f"cannot fetch {store.get_url(file)}: {cause}; run it again to resume, or {entry.by_hand()}"
        ) from error
