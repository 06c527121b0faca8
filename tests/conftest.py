import os
from pathlib import Path

import pytest

# The tests run in parallel and their networks are tiny, so more threads only get in the way.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of published demonstrations."""
    if not os.environ.get("PIDM_DATA_DIR"):
        pytest.skip("PIDM_DATA_DIR is not set; it names a folder with the published demonstrations")
    return Path(os.environ["PIDM_DATA_DIR"]).resolve()
