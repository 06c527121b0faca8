"""The catalogue, and `fetch` against a server on the loopback address."""

import hashlib
import http.server
import json
import os
import pickle
import pickletools
import socket
import threading
from itertools import pairwise
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from typer.testing import CliRunner

from pidm_agents.cli.data import app
from pidm_agents.cli.reading import read_demos
from pidm_agents.data import published
from pidm_agents.data.fetch import FetchError, fetch
from pidm_agents.data.load import load_demos
from pidm_agents.data.published import (
    PUBLISHED,
    DataNotFoundError,
    find_published,
    load_published,
    published_name,
)
from pidm_agents.data.repair import idle_steps

NUMPY_CORES = (b"numpy._core.", b"numpy.core.")  # in NumPy 2, and in NumPy 1


@pytest.mark.parametrize("name", [name for name, entry in PUBLISHED.items() if not entry.package])
def test_each_set_has_its_checksums_and_loads(data_dir, name):
    entry = PUBLISHED[name]
    assert entry.checksums
    for file, digest in entry.checksums.items():
        if (data_dir / file).exists() or not entry.repack:
            assert hashlib.sha256((data_dir / file).read_bytes()).hexdigest() == digest
    camera = entry.env_kwargs.get("sees") == "camera"
    if name == "g1" or camera:
        pytest.importorskip("pyarrow")
        pytest.importorskip("av")
    demos = load_published(name, **({"image_size": 24} if camera else {}))
    assert (len(demos), demos.env_id, demos.source) == (entry.episodes, entry.env_id, entry.source)
    waits = sum(idle_steps(episode) > 0 for episode in demos)
    assert waits == {"multiroom_human": 1, "g1": 17}.get(name, 0)


@pytest.mark.parametrize(
    ("name", "mean"),
    [("imitation_cartpole", 473), ("imitation_pendulum", -189), ("stable_baselines_pendulum", -150)],
)
def test_published_returns(data_dir, name, mean):
    assert round(np.mean([episode.rewards.sum() for episode in load_published(name)])) == mean


def test_mountaincar_replays_and_ends_at_the_flag(data_dir):
    env = gym.make("MountainCar-v0").unwrapped
    for episode in load_published("mountaincar_human"):
        env.state = episode.observations[0]
        steps = [env.step(int(action[0])) for action in episode.actions]
        assert np.allclose([step[0] for step in steps], episode.observations[1:], atol=1e-6)
        assert [step[2] for step in steps] == [False] * (len(episode) - 1) + [True]


def test_names(data_dir, tmp_path, monkeypatch):
    assert published_name("FourRoom", "astar") == "four_room_astar"
    assert published_name("gym_pusht/PushT-v0", "human") == "pusht"
    with pytest.raises(ValueError, match="no published human demonstrations of Tour, only of FourRoom"):
        published_name("Tour", "human")
    with pytest.raises(ValueError, match="maze_human"):
        load_published("maze_humans")
    assert read_demos("human", None, "Zigzag").digest() == read_demos("zigzag_human", None).digest()
    assert read_demos("mountaincar_human", ["end_at=null"]).steps == 20 * 129
    with pytest.raises(FileNotFoundError, match="published set maze_human"):
        read_demos("maze-human", None)


@pytest.fixture
def cache(data_dir, tmp_path, monkeypatch):
    """An empty cache, and no other place to look."""
    monkeypatch.delenv("PIDM_DATA_DIR")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setattr("pooch.os_cache", lambda project: tmp_path / project)
    return published.cache_dir()


@pytest.fixture
def server(data_dir):
    """Serves the published files at their pinned addresses.

    `replaced` changes or removes some, and `failures` are the statuses of the next answers.
    """
    files = {
        f"/{e.repository}/{e.commit}/{e.remote_path}".rstrip("/") + file.removeprefix(e.path): data_dir / file
        for e in PUBLISHED.values()
        for file in e.checksums
    }
    state = SimpleNamespace(requests=[], replaced={}, failures=[])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            if state.failures:
                self.send_error(state.failures.pop())
                return
            file = files[self.path]
            body = state.replaced[file.name] if file.name in state.replaced else file.read_bytes()
            self.send_response(404 if body is None else 200)
            self.end_headers()
            self.wfile.write(body or b"")

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{running.server_port}"
        yield state
        running.shutdown()


def test_fetch_resumes_and_replaces_a_damaged_file(cache, server, capsys):
    with pytest.raises(DataNotFoundError, match=r"`pidm data fetch zigzag_human`.*by hand.*PIDM_DATA_DIR"):
        find_published("zigzag_human")
    last = "zigzag_human_49_trajectory_data.npz"
    server.replaced[last] = None
    with pytest.raises(FetchError, match="answered 404; run it again to resume"):
        fetch("zigzag_human", host=server.url)
    with pytest.raises(DataNotFoundError, match="incomplete"):
        find_published("zigzag_human")
    server.replaced.clear()
    server.requests.clear()
    folder = fetch("zigzag_human", host=server.url)
    assert len(server.requests) == 1 and "50/50" in capsys.readouterr().err
    assert folder == find_published("zigzag_human") and folder.is_relative_to(cache)
    (folder / last).write_bytes(b"damaged")
    fetch("zigzag_human", host=server.url)
    assert len(server.requests) == 2 and len(load_published("zigzag_human")) == 50


def test_a_download_is_tried_three_times(cache, server):
    server.failures += [503] * 5
    with pytest.raises(FetchError, match="answered 503"):
        fetch("mountaincar_human", host=server.url)
    assert len(server.requests) == 3
    assert fetch("mountaincar_human", host=server.url).is_file() and len(server.requests) == 6


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660)])
def test_a_download_follows_the_umask(cache, server, umask, mode):
    before = os.umask(umask)
    try:
        assert fetch("mountaincar_human", host=server.url).stat().st_mode & 0o777 == mode
    finally:
        os.umask(before)


def test_a_set_that_is_a_whole_repository(cache, server):
    pytest.importorskip("pyarrow")
    assert fetch("g1", host=server.url) == cache / "public/g1_lerobot"
    assert f"/YifanTian07/G1-policy-train/{PUBLISHED['g1'].commit}/meta/info.json" in server.requests
    demos = load_published("g1")
    assert (demos.steps, demos.env_id, demos.observation_names[3]) == (35_965, None, "kLeftElbow")


def test_wrong_bytes_are_not_kept(cache, server):
    server.replaced["imitation_cartpole.npz"] = b"something else"
    with pytest.raises(FetchError, match="checksum"):
        fetch("imitation_cartpole", host=server.url)
    assert not [path for path in cache.rglob("*") if path.is_file()]


def test_no_network_says_how_to_get_it_by_hand(cache):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        with pytest.raises(
            FetchError, match=r"no connection.*e5ef188.*final\.npz by hand to DIR/public/imit"
        ):
            fetch("imitation_cartpole", host=f"http://127.0.0.1:{unanswered.getsockname()[1]}")


def test_the_fetched_pusht_has_the_episodes_of_the_repack(cache, server, data_dir):
    pytest.importorskip("zarr")
    fetch("pusht", host=server.url)
    assert find_published("pusht").suffix == ".zarr"
    assert load_published("pusht").digest() == load_demos(data_dir / "public/pusht.npz").digest()


@pytest.fixture
def fetch_pickle(cache, server, monkeypatch):
    """Pins some bytes as a set's pickle, serves them, and fetches them."""

    def pin_and_fetch(name, content):
        path = PUBLISHED[name].path
        monkeypatch.setitem(published._checksums(), path, hashlib.sha256(content).hexdigest())
        server.replaced[path.rpartition("/")[2]] = content
        return fetch(name, host=server.url)

    return pin_and_fetch


def as_numpy_1_pickled(episodes, protocol):
    content = pickle.dumps(episodes, protocol)
    if protocol < 4:
        return content.replace(b"numpy._core", b"numpy.core")
    # From protocol 4 on a name follows its length. Frames are optional, and their lengths would be wrong.
    starts = [(code.name, start) for code, _, start in pickletools.genops(content)] + [("", len(content))]
    content = b"".join(content[a:b] for (code, a), (_, b) in pairwise(starts) if code != "FRAME")
    for module in (b"numeric", b"multiarray"):
        new, old = (bytes([len(package + module)]) + package + module for package in NUMPY_CORES)
        content = content.replace(new, old)
    return content


@pytest.mark.parametrize("protocol", [2, 3])
def test_the_fetched_door_has_the_episodes_of_the_repack(fetch_pickle, data_dir, protocol):
    demos = load_demos(data_dir / "public/adroit_door_human.npz")
    episodes = [
        {"observations": e.observations.astype(float), "actions": e.actions.astype(float), "x": np.float64(1)}
        for e in demos
    ]
    fetch_pickle("adroit_door_human", as_numpy_1_pickled(episodes, protocol))
    assert load_published("adroit_door_human").digest() == demos.digest()


@pytest.mark.parametrize("robot", ["hopper", "walker2d", "halfcheetah", "ant"])
def test_a_fetched_cs285_set_has_the_episodes_of_the_repack(fetch_pickle, data_dir, robot):
    demos = load_demos(data_dir / f"public/cs285_{robot}.npz")
    episodes = [
        {
            "observation": e.observations.astype(float),
            "image_obs": np.array([], np.uint8),
            "reward": e.rewards.astype(float),
            "action": e.actions.copy(),
            "next_observation": np.roll(e.observations, -1, axis=0).astype(float),
            "terminal": np.arange(1000) == 999,
        }
        for e in demos
    ]
    content = as_numpy_1_pickled(episodes, 5)
    assert b"numpy.core.numeric" in content
    fetch_pickle(f"cs285_{robot}", content)
    loaded = load_published(f"cs285_{robot}")
    assert loaded.digest() == demos.digest() and np.array_equal(loaded[1].rewards, demos[1].rewards)


def test_a_pickle_is_checked_before_it_is_loaded_and_holds_only_arrays(fetch_pickle):
    content = pickle.dumps([SimpleNamespace()])
    path = fetch_pickle("cs285_ant", content)
    with pytest.raises(ValueError, match=r"only NumPy's arrays, not types\.SimpleNamespace"):
        load_published("cs285_ant")
    path.write_bytes(content + b".")
    with pytest.raises(ValueError, match="does not have the published checksum"):
        load_published("cs285_ant")


@pytest.mark.parametrize("name", [name for name, entry in PUBLISHED.items() if entry.pickle_keys])
def test_fetch_checks_a_pickle_whole(cache, server, data_dir, name):
    entry = PUBLISHED[name]
    server.replaced[entry.path.rpartition("/")[2]] = (data_dir / entry.repack).read_bytes()
    with pytest.raises(FetchError, match="checksum"):
        fetch(name, host=server.url)


def test_commands(cache, server, data_dir, monkeypatch):
    def run(*words):
        return CliRunner().invoke(app, words, catch_exceptions=False).stdout

    fetched = json.loads(run("fetch", "mountaincar_human", "--mirror", server.url, "--json"))["paths"]
    listed = json.loads(run("list", "--json"))["sets"]
    found = {entry["name"]: entry["path"] for entry in listed if entry["path"]}
    found.pop("robosuite_lift_human", None)  # it comes with its package, where that is installed
    assert found == fetched
    present = {line.split()[0] for line in run("list").splitlines() if line.endswith("yes")}
    assert present - {"robosuite_lift_human"} == {*fetched}
    monkeypatch.setenv("PIDM_DATA_DIR", str(data_dir))
    assert find_published("mountaincar_human").is_relative_to(data_dir)
