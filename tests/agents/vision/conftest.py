import pytest
from pidm_agents.vision import cache
from toys import Panner

from pidm_agents import collect


@pytest.fixture(scope="session")
def pan_demos():
    return collect("Pan-v0", Panner(), 2, seed=0)


@pytest.fixture(autouse=True)
def embeddings(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path / "embeddings")
    return tmp_path / "embeddings"
