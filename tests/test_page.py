"""The exported page, in Chromium."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from run_copies import DAY, copy_run, gap, nerfw, rename_photos, warmth

import nerfw_ns
from nerfw_ns.export import page
from nerfw_ns.export.options import MOST_LOOKS
from nerfw_ns.export.splats import WIDTHS, Splats
from nerfw_ns.export.viewpoints import Viewpoints

ODD_NAME = "</script><script>window.ran=1</script>.png"
TITLE, CREDIT = "A <b>temple</b> & co", '"Photos": <img src=x onerror="window.ran=1">'


@pytest.fixture(scope="module")
def config(demo_run, tmp_path_factory):
    config = copy_run(demo_run, tmp_path_factory.mktemp("page") / "run", photos=False)
    rename_photos(config, [DAY, ODD_NAME])
    return config


@pytest.fixture(scope="module")
def page_file(config):
    flags = ("--looks", "sunset", "day", ODD_NAME, "--title", TITLE, "--credit", CREDIT, "--quality", "draft")
    return nerfw("export", config, config.parent / "scene.html", *flags)


def opened(browser, path, width, height, **options):
    tab, problems = browser.new_page(viewport={"width": width, "height": height}, **options), []
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
    tab.goto(path.as_uri())
    tab.get_by_text("Drag to move" if options else "arrow keys").wait_for()
    return tab, problems


def on_screen(tab, size=(64, 48)):
    tab.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    shot = tab.locator("canvas").screenshot(style="main > :not(canvas) { visibility: hidden }")
    return np.asarray(Image.open(io.BytesIO(shot)).convert("RGB").resize(size, Image.Resampling.BOX)) / 255


def drag(tab, across, down):
    tab.mouse.move(200, 150)
    tab.mouse.down()
    tab.mouse.move(200 + across, 150 + down)
    tab.mouse.up()


def test_the_page_shows_the_field_blends_its_looks_and_turns(browser, page_file, config):
    (tab, problems), run = opened(browser, page_file, 400, 400), nerfw_ns.open_run(config)
    tab.set_viewport_size({"width": 400, "height": 700 - round(tab.locator("canvas").bounding_box()["height"])})
    assert tab.locator("[aria-pressed=true]").inner_text() == "sunset"
    tab.get_by_role("button", name="day", exact=True).evaluate("it => it.onclick()")  # With no click, so no focus.
    day, home, (focal, centre) = (
        on_screen(tab),
        run.camera("home", 64, 48),
        tab.evaluate("[lens().focal, lens().centre]"),
    )
    home.fx[:] = home.fy[:] = focal * 64 / 400
    home.cx, home.cy = home.cx - home.fx * centre[0], home.cy + home.fy * centre[1]
    assert gap(day, run.render(home, "day")["rgb"]) < 0.025
    names = tab.locator("nav button").all_inner_texts()
    lights = [(run.render(home, name)["rgb"] @ (0.3, 0.59, 0.11)).mean() for name in names]
    assert lights == sorted(lights, reverse=True) and names[0] != "sunset"

    tab.keyboard.press("ArrowLeft")
    assert gap(on_screen(tab), day) > 0.005
    tab.get_by_role("button", name="Reset view").click()
    tab.get_by_role("button", name="sunset").click()
    sunset = on_screen(tab)
    assert gap(sunset, run.render(home, "sunset")["rgb"]) < 0.025 and warmth(sunset) > warmth(day) + 0.1
    tab.get_by_role("slider").fill("1")
    middle = on_screen(tab)
    tab.get_by_role("slider").fill(str((1 + names.index("sunset")) / 2))
    between = on_screen(tab)
    assert gap(between, (middle + sunset) / 2) < 0.01 < gap(between, sunset)

    drag(tab, -60, 0)
    assert gap(on_screen(tab), between) > 0.015
    assert tab.get_by_role("heading").inner_text() == tab.title() == TITLE and tab.get_by_text(CREDIT).is_visible()
    assert ODD_NAME in names and tab.evaluate("window.ran") is None and not problems


@pytest.mark.parametrize("size", [(900, 330), (300, 700)])
def test_no_gesture_reaches_a_hole(browser, page_file, size):
    tab, problems = opened(browser, page_file, *size)
    tab.evaluate("scene.behind.fill([1, 0, 1])")
    for across, down in ((-3000, -3000), (3000, -3000), (3000, 3000), (-3000, 3000)):
        tab.evaluate("move({ zoom: 0.001 })")
        drag(tab, across, down)
        tab.keyboard.down("Shift")
        drag(tab, across, down)
        tab.keyboard.up("Shift")
        red, green, blue = on_screen(tab).transpose(2, 0, 1)
        assert (np.minimum(red, blue) - green).max() < 0.25
    assert not problems


def test_zooming_ends_at_the_detail_of_the_photos(browser, page_file):
    tab, problems = opened(browser, page_file, 400, 400)
    tab.add_style_tag(content="canvas { width: 40px; height: 30px; top: 100px }")  # Smaller than the photos.
    usual, detail = tab.evaluate("[lens().focal, detail]")
    tab.mouse.move(20, 115)
    for _ in range(10):
        tab.mouse.wheel(0, -900)
    on_screen(tab)
    assert tab.evaluate("lens().focal") == pytest.approx(detail) and 1.5 < detail / usual < 4 and not problems


def test_the_page_fits_a_phone_and_follows_two_fingers(browser, page_file):
    tab, problems = opened(browser, page_file, 390, 700, is_mobile=True, has_touch=True)
    credit = tab.get_by_text(CREDIT).bounding_box()
    assert tab.evaluate("document.documentElement.scrollWidth") == 390 and credit["y"] + credit["height"] <= 700
    tab.evaluate("limits[0] = [-2, -2], limits[1] = [2, 2], request()")  # Its photos are too small to zoom into.
    before, touches = on_screen(tab, (39, 56)), tab.context.new_cdp_session(tab)
    for kind, spread in (("touchStart", 90), ("touchMove", 70), ("touchMove", 50)):
        fingers = [{"x": 195 + side * spread, "y": 300, "id": side + 1} for side in (-1, 1)]
        touches.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    assert before.std() > 0.1 and gap(on_screen(tab, (39, 56)), before) > 0.03 and not problems
    assert tab.evaluate("lens().zoom") == pytest.approx(50 / 90, rel=0.05)


def test_the_message_about_webgl_survives_a_drag_and_a_key(browser, page_file):
    tab = browser.new_page()
    tab.add_init_script("HTMLCanvasElement.prototype.getContext = () => null")
    tab.goto(page_file.as_uri())
    drag(tab, 80, 20)
    tab.keyboard.press("ArrowLeft")
    assert tab.get_by_text("no WebGL 2").is_visible() and not tab.get_by_text("arrow keys").is_visible()


@pytest.mark.parametrize("looks", [1, MOST_LOOKS])
def test_the_fullest_page_is_under_its_limit(tmp_path, looks):
    splats = Splats(*(torch.randn(page.most_splats(looks), width) for width in (*WIDTHS[:-1], 3 * looks)))
    viewpoints = Viewpoints(torch.randn(25, 3, 3, 4), 12, False, torch.ones(2), torch.ones(2, 2), 1.0, 1.0)
    cards = [page.Card("a look", "x" * 30_000, False)] * looks
    page.write_page(tmp_path / "page.html", splats, viewpoints, cards, "a place", "", False)
    assert 24e6 < (tmp_path / "page.html").stat().st_size < 25e6
