import os
import shutil
import sys
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock

os.environ["NERFW_OFFLINE"] = "1"
# Results must not depend on what is cached. A test that needs real weights asks for a fixture such as `dino_weights`.
os.environ["HF_HUB_CACHE"] = os.environ["TORCH_HOME"] = str(Path(__file__).with_name("no models"))
if "PYTEST_XDIST_WORKER" in os.environ:  # Threads that share a core with another worker's mostly wait for each other.
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, os.cpu_count() // 2)))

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


@cache
def downloaded(model):
    """A model's weights in the user's own Hugging Face cache, so that they are downloaded only once."""
    from huggingface_hub import constants, hf_hub_download

    try:
        return Path(hf_hub_download(model, "model.safetensors", cache_dir=Path(constants.HF_HOME, "hub")))
    except Exception as error:  # Each release of the client raises those of another HTTP library.
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{model} cannot be downloaded: {error}")


@pytest.fixture
def cache_model(tmp_path_factory, monkeypatch):
    """A function that puts a real model where the product and its subprocesses look, until the test ends."""
    folder = tmp_path_factory.mktemp("models")
    monkeypatch.setattr(
        "huggingface_hub.constants.HF_HUB_CACHE", str(folder)
    )  # First, as its import reads the variable.
    monkeypatch.setenv("HF_HUB_CACHE", str(folder))

    def link(model):
        repository = downloaded(model).parents[2]  # The file is in snapshots/COMMIT/.
        (folder / repository.name).symlink_to(repository)
        return downloaded(model)

    return link


@pytest.fixture
def dino_weights(cache_model):
    """The real DINOv2's file, which `load_dino` finds during this test."""
    from nerfw_ns.pretrained.dino import MODEL

    return cache_model(MODEL)


@pytest.fixture
def sam_weights(cache_model):
    """The real SAM's file, which `load_sam` finds during this test."""
    from nerfw_ns.pretrained.sam import WEIGHTS

    return cache_model(WEIGHTS.model)


@pytest.fixture
def vgg_weights(cache_model):
    """The real VGG's file, which `load_lpips` finds during this test."""
    from nerfw_ns.evaluation.lpips import VGG_WEIGHTS

    return cache_model(VGG_WEIGHTS.model)


def made_once(tmp_path_factory, name, make):
    """A folder that `make` fills, for all the workers of one session."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            folder.mkdir()
            make(folder)
    return folder


@pytest.fixture(scope="session")
def demo_scene(tmp_path_factory):
    """The generated landmark, small. Copy it before changing it."""
    from nerfw_ns.demo.generate import generate_scene

    def make(folder):
        generate_scene(folder / "scene", num_train=40, num_test=3, width=96)

    return made_once(tmp_path_factory, "shared-demo", make) / "scene"


@pytest.fixture(scope="session")
def demo_run(demo_scene, tmp_path_factory):
    """The config.yml of `nerfw` trained on `demo_scene`. NERFW_TEST_RUN names one to reuse while writing tests."""
    from training import train_on

    if reused := os.environ.get("NERFW_TEST_RUN"):
        return Path(reused)
    trained = made_once(tmp_path_factory, "shared-run", lambda folder: train_on(demo_scene, folder, steps=1000))
    return next(shutil.copytree(trained, tmp_path_factory.mktemp("run") / "copy").rglob("config.yml"))


@pytest.fixture(autouse=True)
def subnormals_for_hypothesis(request):
    """Opening a run makes the whole process flush subnormal numbers, and Hypothesis refuses to draw floats then."""
    if request.node.get_closest_marker("hypothesis") and "torch" in sys.modules:
        sys.modules["torch"].set_flush_denormal(False)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # The resolver rule also stops what a page's routes cannot see, such as the browser's own requests.
        flags = ["--enable-unsafe-swiftshader", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)
