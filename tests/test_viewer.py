"""The real viewer, in headless Chromium."""

import io
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect
from run_copies import DAY, DUSK, copy_run, frames_of, gap, rename_photos, warmth

from nerfw_ns.cli.main import main
from nerfw_ns.migrations.scene import load_scene
from nerfw_ns.storage import load_file
from nerfw_ns.viewer.floor import floor_of

expect.set_options(timeout=60_000)
ODD_NAME = "{window.ran=1} <b>x</b> [a](b) *c* www.example.com.png"
# Without a GPU, redrawing the page at 60 Hz would take the processor from the viewer.
SLOW_ANIMATION = """
window.requestAnimationFrame = (draw) => setTimeout(() => draw(performance.now()), 250);
window.cancelAnimationFrame = clearTimeout;
"""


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
        self.page.set_default_timeout(60_000)
        self.frames, self.errors, self.max_res, self.size = [], [], max_res, None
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

        decoded = msgspec.msgpack.decode(payload)
        for message in decoded["messages"] if isinstance(decoded, dict) else decoded:
            if message["type"] == "BackgroundImageMessage" and (
                jpeg := message.get("rgb_bytes", message.get("rgb_data"))
            ):
                self.frames.append(np.asarray(Image.open(io.BytesIO(jpeg))) / 255)

    def field(self, label):
        return self.page.locator(f"xpath=//label[.='{label}']/../../..//input[not(@type='hidden')]").first

    def choose(self, label, option):
        self.field(label).click()
        self.page.get_by_role("option", name=option, exact=True).click()

    def command(self):
        """From the message on the screen, which is then closed."""
        words = shlex.split(self.page.get_by_role("dialog").get_by_role("code").inner_text())
        self.page.get_by_role("button", name="Close", exact=True).click()
        return words

    def frame(self, wanted=lambda frame: True):
        """Wait until the latest frame is at full size and as wanted."""
        deadline = time.monotonic() + 90
        while not (self.frames and max(self.frames[-1].shape) == self.max_res and wanted(self._latest())):
            assert time.monotonic() < deadline, f"no such frame among {[frame.shape for frame in self.frames]}"
            self.page.wait_for_timeout(100)
        return self._latest()

    def _latest(self):
        """The host rounds a frame's shorter side up or down, by how fast the last one came. Frames get one shape."""
        frame = Image.fromarray((255 * self.frames[-1]).round().astype(np.uint8))
        self.size = self.size or frame.size
        return np.asarray(frame.resize(self.size)) / 255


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
        assert tab.command()[:6] == ["nerfw", "render", "--load-config", str(config), "--looks", "late afternoon"]
        expect(tab.field("Blend")).to_have_value("0")  # Or it would be applied to the saved look again.
        page.get_by_role("button", name="Save look").click()
        page.get_by_role("dialog").get_by_text("exists already").wait_for()
        page.get_by_role("button", name="Cancel").click()
        codes = load_file(next(config.parent.glob("*/*.ckpt")))["pipeline"]["_model.looks.codes"]
        assert load_file(config.parent / "looks" / "late afternoon.pt")["code"].allclose(
            codes[[0, 2]].mean(0), atol=1e-5
        )

        page.get_by_text("Render", exact=True).click()
        page.get_by_role("button", name="Add Keyframe").click()
        page.mouse.move(100, 300)
        for _ in range(4):
            page.mouse.wheel(0, 600)
            page.wait_for_timeout(400)
        tab.frame(lambda frame: gap(frame, between) > 0.03)
        page.get_by_role("button", name="Add Keyframe").click()
        page.get_by_role("button", name="Generate Command").first.click()
        command = tab.command()
        path = Path(command[command.index("--camera-path") + 1])
        assert path.parent == config.parent / "camera_paths"
        last = np.reshape(json.loads(path.read_text())["keyframes"][-1]["matrix"], (4, 4))[:3, 3]
        assert np.append(last, 1) @ floor_of(load_scene(config.parent)) > -0.02  # Zooming out stayed above ground.
        size = ("--width", between.shape[1], "--height", between.shape[0], "--frames", 1)
        main([*command[1:-1], str(tmp_path / "video"), *map(str, size)])
        assert gap(frames_of(tmp_path / "video")[0], between) < 0.032  # The look and the field of view on screen.
        assert not tab.errors
        page.close()

    # In a new viewer, as viser 0.2's page sometimes throws when keyframes are removed, even by Clear Keyframes.
    with serving(tmp_path / "log", "ns-viewer", "--load-config", config) as address:
        tab = Tab(browser, address)
        page, tab.size = tab.page, between.shape[1::-1]
        tab.frame()
        page.get_by_text("Render", exact=True).click()
        saved = path.read_text()
        tab.choose("Second look", DUSK)
        tab.field("Blend").fill("1")
        tab.choose("Look", "overcast")
        expect(tab.field("Blend")).to_have_value("0")
        tab.field("FPS").fill("12")
        page.get_by_role("button", name="Load Path").click()
        tab.field("Camera Path").press("Tab")  # viser 1.0 opens the menu, over the button.
        page.get_by_role("button", name="Load", exact=True).click()
        expect(tab.field("Look")).to_have_value(json.loads(saved)["nerfw_look"]["first"])
        expect(tab.field("FPS")).to_have_value("30")

        tab.choose("Kind of light", "overcast")
        expect(page.locator("button:has(img)").first).to_have_text("overcast")
        tile = page.locator("button:has(img)").nth(1)
        tile.click()
        expect(tab.field("Look")).to_have_value(tile.get_attribute("title"))
        expect(page.locator("button[aria-pressed=true]:has(img)")).to_have_attribute(
            "title", tile.get_attribute("title")
        )
        page.get_by_role("button", name="Go to photo").click()
        tab.frame(lambda frame: gap(frame, between) > 0.03)

        tab.choose("Look", "default")
        tab.choose("Show", "photo: transient")
        expect(tab.field("Look")).to_have_value(re.compile(r"\.png$"))
        tab.choose("Kind of light", "most crowded photos")
        expect(page.locator("button:has(img)").first).to_have_attribute("aria-pressed", "true")
        tab.frame(lambda frame: (frame > 0.9).all(-1).mean() > 0.3)  # Passers-by on white.

        page.get_by_role("button", name="Generate Command").first.click()
        page.get_by_role("button", name="Replace").click()
        page.get_by_role("dialog").get_by_text("layer on the screen is not part of it").wait_for()
        tab.command()

        tab.choose("Look", "sunset")
        expect(tab.field("Show")).to_have_value("free view")
        page.get_by_text("Export", exact=True).click()
        page.get_by_role("button", name="Mesh", exact=True).click()
        assert tab.command()[1:] == [
            "export",
            "--load-config",
            str(config),
            "--looks",
            "sunset",
            "--output-path",
            "exports/scene.glb",
        ]
        assert "only supported" not in page.locator("body").inner_text()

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
