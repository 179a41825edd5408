import os
from pathlib import Path

import pytest

os.environ["NERFW_OFFLINE"] = "1"

REPOSITORY = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def real_data():
    """The folder of real photos, which the repository may not hold."""
    folder = Path(os.environ.get("NERFW_TEST_DATA", REPOSITORY.parent / "shared" / "data"))
    if not folder.is_dir():
        if os.environ.get("CI"):
            pytest.fail(f"CI needs the real photos in {folder}")
        pytest.skip(f"no real photos in {folder}")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep decoded test photos out of the user's cache folder."""
    os.environ["NERFW_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
