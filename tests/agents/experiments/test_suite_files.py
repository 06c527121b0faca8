import numpy as np
import pytest

from pidm_agents.experiments.spec import BUILT_IN, EnvEntry, load_suite

VALUES = ["-1", "0", "1e400", "nan", "9" * 30, '""', '"x"', "true", "[]", "[[]]", '[1, "a"]', "[{}]", "{}"]
VALUES += ["{ a = 1 }", "{ a = [] }", "1979-05-27", "07:32:00"]


def altered(content, rng):
    """Cut off, or with one byte, line or value changed."""
    lines, place = content.splitlines(keepends=True), rng.integers(len(content))
    line, other = rng.integers(len(lines), size=2)
    key, value = lines[other].partition(b"=")[0], rng.choice(VALUES).encode()
    key = rng.choice([key, b"envs", b"agents", b"report", b"grid", b"version", b"name", b"options"])
    yield content[:place]
    yield content[:place] + bytes([rng.integers(256)]) + content[place + 1 :]
    for instead in (b"", lines[other], lines[line].partition(b"=")[0] + b"= " + value, key + b" = " + value):
        yield b"".join([*lines[:line], instead + b"\n", *lines[line + 1 :]])


@pytest.mark.parametrize("name", ["bandit", "context", "metaworld-noise", "navigation-ablation", "public"])
def test_an_altered_file_gives_a_suite_or_an_error_that_names_it(name, tmp_path):
    rng, path, read = np.random.default_rng(0), tmp_path / "altered.toml", []
    for _ in range(25):
        for content in altered((BUILT_IN / f"{name}.toml").read_bytes(), rng):
            path.write_bytes(content)
            try:
                suite = load_suite(path).adjusted(seeds=1)
            except ValueError as error:
                assert str(error).startswith(str(path)), content
                read.append(False)
            else:
                assert suite.agents and suite.envs, content
                assert all(
                    isinstance(entry, EnvEntry) and min(entry.demos) > 0 for entry in suite.envs.values()
                )
                read.append(True)
    assert 0.1 < np.mean(read) < 0.9
