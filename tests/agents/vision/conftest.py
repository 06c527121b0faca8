import pytest
from toys import Panner

from pidm_agents import collect
from pidm_agents.preprocess import embedding_cache


@pytest.fixture(scope="session")
def pan_demos():
    return collect("Pan-v0", Panner(), 2, seed=0)


@pytest.fixture(autouse=True)
def embeddings(tmp_path, monkeypatch):
    monkeypatch.setattr(embedding_cache, "cache_folder", lambda: tmp_path / "embeddings")
    return tmp_path / "embeddings"
