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


@pytest.fixture(scope="session")
def demo_scene(tmp_path_factory):
    """The generated landmark, small. Copy it before changing it."""
    from nerfw_ns.demo.generate import generate_scene

    folder = tmp_path_factory.mktemp("demo") / "scene"
    generate_scene(folder, num_train=40, num_test=3, width=96)
    return folder


@pytest.fixture(scope="session")
def demo_run(demo_scene, tmp_path_factory):
    """The config.yml of `nerfw` trained on `demo_scene`. NERFW_TEST_RUN names one to reuse while writing tests."""
    from training import train_on

    if reused := os.environ.get("NERFW_TEST_RUN"):
        return Path(reused)
    return train_on(demo_scene, tmp_path_factory.mktemp("run"), steps=1000)
