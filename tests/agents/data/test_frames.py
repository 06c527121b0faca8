import pickle
import subprocess
import sys
import tempfile

import numpy as np
import pytest

from pidm_agents import Demonstrations, load_demos
from pidm_agents.data import frames

FRAMES = np.random.default_rng(0).integers(256, size=(100, 64, 64, 3), dtype=np.uint8)


def test_frames_on_disk_are_ordinary_read_only_copies(tmp_path):
    given = [FRAMES.copy(), FRAMES.transpose(0, 2, 1, 3), FRAMES[:3]]
    demos = Demonstrations.from_arrays(given, [np.zeros(len(part)) for part in given])
    given[0][:] = 0
    demos.save(tmp_path / "demos.npz")
    for copy in (demos, load_demos(tmp_path / "demos.npz"), pickle.loads(pickle.dumps(demos))):
        assert all(map(np.array_equal, copy.observations, [FRAMES, *given[1:]]))
        assert copy.digest() == demos.digest() and not copy[0].observations.flags.writeable
    assert np.array_equal(np.load(tmp_path / "demos.npz")["observations"][:100], FRAMES)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's count of resident memory")
def test_making_saving_and_loading_hold_few_frames_and_few_files(tmp_path):
    script = """
import resource, sys, numpy as np
from pidm_agents.data.demonstrations import Demonstrations
from pidm_agents.data.load import load_demos
def peak():
    return int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]) / 1024
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
before = peak()
demos = Demonstrations.from_arrays(np.full((100, 64, 64, 4), n, np.uint8) for n in range(2))
for n in range(100):
    demos += Demonstrations.from_arrays([np.full((100, 64, 64, 4), n, np.uint8)])
demos.save(sys.argv[1])
assert load_demos(sys.argv[1]).digest() == demos.digest()
print(peak() - before)
"""
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "demos.npz"])
    assert float(printed) < 80  # MB, of 160 of frames


def test_a_full_temporary_folder_is_named(tmp_path, monkeypatch):
    Demonstrations.from_arrays([FRAMES]).save(tmp_path / "demos.npz")
    real = tempfile.TemporaryFile

    def full(**arguments):
        def write(piece):
            raise OSError(28, "No space left on device")

        file = real(**arguments)
        file.write = write
        return file

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    monkeypatch.setattr(frames, "_latest", {})
    with pytest.raises(OSError, match=r"No space left.*TMPDIR"):
        load_demos(tmp_path / "demos.npz")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", ["C", "F"])
def test_frames_that_numpy_saved_load_alike_and_are_refused_when_cut_off(tmp_path, save, order):
    path = tmp_path / "log.npz"
    save(path, obs=np.asarray(FRAMES, order=order), actions=np.arange(100.0), episode_ends=[10, 100])
    assert np.array_equal(np.concatenate(load_demos(path).observations), FRAMES)
    content = path.read_bytes()
    path.write_bytes(content[:500_000] + bytes(100) + content[500_100:])
    with pytest.raises(ValueError, match=r"log\.npz.* is cut off"):
        load_demos(path)
