"""The rule that every writer follows."""

import os
import stat

import pytest

from pidm_agents.data.files import FileKind, atomic_write, check_target

NOTE = FileKind.starting_with("a note", b"note:")


def write(path, content=b"note: new", sources=()):
    with atomic_write(path, NOTE, sources) as temporary:
        temporary.write_bytes(content)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("old", [b"note: old", b""])
def test_a_file_of_the_same_kind_or_an_empty_one_is_replaced(tmp_path, old):
    (path := tmp_path / "a.txt").write_bytes(old)
    write(path)
    assert path.read_bytes() == b"note: new"
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_of_another_kind_is_kept_even_behind_a_link(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(b"thesis")
    (link := tmp_path / "link.txt").symlink_to(path)
    for name in (path, link):
        with pytest.raises(FileExistsError, match="is not a note"):
            write(name)
    assert path.read_bytes() == b"thesis"


def test_a_source_is_kept_under_any_name(tmp_path):
    (folder := tmp_path / "takes").mkdir()
    (source := folder / "a.txt").write_bytes(b"note: old")
    (tmp_path / "soft.txt").symlink_to(source)
    (tmp_path / "hard.txt").hardlink_to(source)
    (tmp_path / "alias").symlink_to(folder)
    for name in ("takes/a.txt", "takes/../takes/a.txt", "soft.txt", "hard.txt", "alias/a.txt"):
        with pytest.raises(ValueError, match="its source"):
            write(tmp_path / name, sources=[source])
    with pytest.raises(ValueError, match="its source"):
        write(tmp_path / "alias/new/b.txt", sources=[folder])
    write(tmp_path / "takes/b.txt", sources=[source, "a name that is no file"])
    assert source.read_bytes() == b"note: old"


def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (file := tmp_path / "file").touch()
    for path, cause in ((pipe, "pipe or socket"), (tmp_path, "is a folder"), (file / "a", "is not a folder")):
        with pytest.raises(OSError, match=cause):
            check_target(path, NOTE)


@pytest.mark.parametrize("wanted", [0o600, 0o640, 0o664])
def test_the_replaced_file_keeps_its_mode_and_gets_a_new_time(tmp_path, wanted):
    write(path := tmp_path / "a.txt")
    path.chmod(wanted)
    os.utime(path, (0, 0))
    with atomic_write(path, NOTE) as temporary:
        temporary.write_bytes(b"note: secret")
        assert mode(temporary.parent) == 0o700
    assert mode(path) == wanted
    assert path.stat().st_mtime > 0


def test_a_new_file_follows_the_umask(tmp_path):
    (plain := tmp_path / "plain").touch()
    write(path := tmp_path / "new/a.txt")
    assert mode(path) == mode(plain)


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    write(path := tmp_path / "a.txt", b"note: old")
    with pytest.raises(TypeError):
        write(path, "not bytes")
    assert path.read_bytes() == b"note: old"
    assert list(tmp_path.iterdir()) == [path]
