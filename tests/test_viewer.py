"""The real viewer, in headless Chromium."""

import io
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from run_copies import DAY, DUSK, copy_run, gap, rename_photos, warmth

from nerfw_ns.storage import load_file

ODD_NAME = "{window.ran=1} <b>x</b> [a](b) *c* www.example.com.png"
# Without a GPU, redrawing the page at 60 Hz would take the processor from the viewer.
SLOW_ANIMATION = """
window.requestAnimationFrame = (draw) => setTimeout(() => draw(performance.now()), 250);
window.cancelAnimationFrame = clearTimeout;
"""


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


@contextmanager
def serving(log, name, *arguments):
    """Run a command that opens a viewer, and yield its address."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    line = [str(Path(sys.executable).parent / name), *map(str, arguments), "--viewer.websocket-port", str(port)]
    with log.open("w") as file:
        process = subprocess.Popen(line, stdout=file, stderr=file, env={**os.environ, "PYTHONUNBUFFERED": "1"})
    try:
        deadline = time.monotonic() + 180
        while f"ws://127.0.0.1:{port}" not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield f"127.0.0.1:{port}"
        assert process.poll() is None and "Traceback" not in log.read_text(), log.read_text()
    finally:
        process.kill()
        process.wait()


class Tab:
    """Frames are read off the websocket, so that they are compared without the cameras drawn over them."""

    def __init__(self, browser, address, size=(800, 600), max_res=120):
        self.page = browser.new_page(viewport={"width": size[0], "height": size[1]})
        self.page.set_default_timeout(120_000)
        self.frames, self.errors, self.max_res = [], [], max_res
        self.page.route(
            "**/*", lambda r: r.continue_() if r.request.url.startswith(f"http://{address}/") else r.abort()
        )
        self.page.on("websocket", lambda websocket: websocket.on("framereceived", self._received))
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self.page.add_init_script(SLOW_ANIMATION)
        self.page.goto(f"http://{address}/")
        self.field("Max res").fill(str(max_res))

    def _received(self, payload):
        import msgspec

        for message in msgspec.msgpack.decode(payload):
            if message["type"] == "BackgroundImageMessage" and message["rgb_bytes"]:
                self.frames.append(np.asarray(Image.open(io.BytesIO(message["rgb_bytes"]))) / 255)

    def field(self, label):
        return self.page.locator(f"xpath=//label[.='{label}']/../../..//input[not(@type='hidden')]").first

    def choose(self, label, option):
        self.field(label).click()
        self.page.get_by_role("option", name=option, exact=True).click()

    def frame(self, wanted=lambda frame: True):
        """Wait until the latest frame is at full size and as wanted."""
        deadline = time.monotonic() + 90
        while not (self.frames and max(self.frames[-1].shape) == self.max_res and wanted(self.frames[-1])):
            assert time.monotonic() < deadline, f"no such frame among {[frame.shape for frame in self.frames]}"
            self.page.wait_for_timeout(100)
        return self.frames[-1]


def test_panel_on_a_run_without_its_photos(browser, demo_run, tmp_path):
    config = copy_run(demo_run, tmp_path / "run", photos=False)
    rename_photos(config, [DAY, ODD_NAME])
    with serving(tmp_path / "log", "ns-viewer", "--load-config", config) as address:
        tab = Tab(browser, address)
        page = tab.page
        first = tab.frame(lambda frame: warmth(frame[:10]) < -0.1)  # Upright, under a blue sky.
        assert warmth(first[40:60, 45:75]) > warmth(first[:10]) + 0.1  # The temple is in the middle.
        page.get_by_text(re.compile("Resolution: [1-9]")).wait_for()

        tab.choose("Look", DUSK)
        dusk = tab.frame(lambda frame: warmth(frame) > warmth(first) + 0.08)
        page.locator("img[src^='data:image/jpeg']").first.wait_for()

        tab.choose("Second look", DAY)
        tab.field("Blend").fill("1")
        day = tab.frame(lambda frame: warmth(frame) < warmth(dusk) - 0.08)
        tab.field("Blend").fill("0.5")
        between = tab.frame(lambda frame: gap(frame, day) > 0.01)
        assert warmth(day) + 0.02 < warmth(between) < warmth(dusk) - 0.02

        page.get_by_text("Save", exact=True).click()
        tab.field("Look name").fill("late afternoon")
        page.get_by_role("button", name="Save look").click()
        page.get_by_text("Saved. Use it with").wait_for()
        codes = load_file(next(config.parent.glob("*/*.ckpt")))["pipeline"]["_model.looks.codes"]
        assert load_file(config.parent / "looks" / "late afternoon.pt")["code"].allclose(
            codes[[0, 2]].mean(0), atol=1e-5
        )

        page.get_by_role("button", name="Go to photo").click()
        tab.frame(lambda frame: gap(frame, between) > 0.03)

        tab.choose("Show", "photo: transient")
        tab.frame(lambda frame: (frame > 0.9).all(-1).mean() > 0.3)  # Passers-by on white.

        tab.choose("Second look", ODD_NAME)
        page.locator("img + div").get_by_text(ODD_NAME, exact=True).wait_for()
        assert page.evaluate("window.ran") is None
        assert not tab.errors
        page.close()


def test_panel_during_training(browser, demo_scene, tmp_path):
    flags = ["--data", demo_scene, "--output-dir", tmp_path, "--pipeline.datamanager.train-num-rays-per-batch", 256]
    with serving(tmp_path / "log", "ns-train", "nerfw", *flags, "--vis", "viewer") as address:
        tab = Tab(browser, address, max_res=64)
        tab.choose("Look", DUSK)
        early = tab.frame(lambda frame: warmth(frame) > 0.03)
        tab.frame(lambda frame: gap(frame, early) > 0.02)  # The cached view gives way to newer weights.
        assert not tab.errors
        tab.page.close()
