"""`nerfw report`"""

import json
import shlex
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from run_copies import DAY, copy_run, nerfw, rename_photos
from training import TINY, config_for

from nerfw_ns.engine.runs import open_run, train
from nerfw_ns.report import charts
from nerfw_ns.report.closeups import Comparison, good_side
from nerfw_ns.report.coverage import is_thin
from nerfw_ns.report.misfits import disagreeing_photos
from nerfw_ns.report.photo_checks import CAUSES, check_photo
from nerfw_ns.report.verdict import LIMITS, Findings, advice, gain_by_doubling, next_command


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.texts = set(), [], []
        self.feed(path.read_text("utf8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_report_scores_the_run_when_its_scores_are_absent_or_stale(demo_run, tmp_path):
    run = copy_run(demo_run, tmp_path / "run")
    page = Page(nerfw("report", run, tmp_path / "report.html", "--num-photos", 2, "--num-looks", 3))
    scores = json.loads((run.parent / "scores.json").read_text())
    assert {f"{photo['psnr']:.2f}" for photo in scores["photos"]} | {"test_002.png", DAY, "β"} <= set(page.texts)
    assert page.texts.count("render") == 3 + 5 and page.texts.count("static") == 2  # Test photos, and the worst.
    assert all(source.startswith("data:image/") for source in page.sources)

    scores["photos"][0]["psnr"] = 77.77
    for step, shown in ((scores["step"], True), (scores["step"] - 1, False)):
        (run.parent / "scores.json").write_text(json.dumps(scores | {"step": step}))
        page = Page(nerfw("report", run, tmp_path / "report.html", "--num-photos", 0, "--num-looks", 0))
        assert ("77.77" in page.texts) == shown


def test_report_without_photos_keeps_names_as_text(demo_run, tmp_path):
    run, name = copy_run(demo_run, tmp_path / "run", photos=False), '"><script>alert(1)</script>&amp;.png'
    rename_photos(run, [name])
    page = Page(nerfw("report", run, tmp_path, "--num-photos", 1, "--num-looks", 1) / "report.html")
    assert name in page.texts and "script" not in page.tags
    assert "Not scored" in "".join(page.texts) and "thumbnails stand in" in "".join(page.texts)


def test_report_of_plain_nerf_that_is_barely_trained(demo_scene, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)
    config = config_for(demo_scene, tmp_path, steps=3, rays=64, use_transient=False, use_appearance=False, **TINY)
    page = Page(nerfw("report", train(config), tmp_path / "report.html", "--num-photos", 1))
    assert "This run is poor." in page.texts and "Train for longer" in "".join(page.texts)
    (command,) = [shlex.split(text) for text in page.texts if text.startswith("ns-train")]
    assert command[:3] == ["ns-train", "nerfw", "--load-dir"] and Path(command[3]).samefile(config.get_base_dir())
    assert "static" in page.texts and "β" not in page.texts
    assert "no transient field" in "".join(page.texts) and "no appearance codes" in "".join(page.texts)


@pytest.fixture(scope="module")
def pipeline(demo_run):
    return open_run(demo_run)


def test_a_good_run_says_so_on_a_phone_with_no_local_path_and_despite_a_damaged_look(browser, demo_run, tmp_path):
    run = copy_run(demo_run, tmp_path / "run")
    (run.parent / "looks").mkdir()
    (run.parent / "looks" / "cut.pt").write_bytes(b"PK")
    report = nerfw("report", run, tmp_path / "report.html", "--num-photos", 1, "--num-looks", 2)
    tab = browser.new_page(viewport={"width": 390, "height": 800})
    tab.goto(report.as_uri())
    text = tab.locator("body").inner_text()
    assert (
        tab.locator("h2").first.inner_text() == "This run is good in pictures up to 88 px long."
        and "nearest training photo" in text
    )
    assert "“cut” is left out" in text and " /" not in text.replace(" // ", "")
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390
    assert (
        min(picture.bounding_box()["width"] for picture in tab.locator(":not(.crops) > figure > :first-child").all())
        >= 100
    )
    for crop in tab.locator(".crops img, .scroll img").all():
        assert crop.evaluate("it => it.width == it.naturalWidth")
    assert shlex.split(tab.locator("code").inner_text())[0] in ("nerfw", "ns-train") and "In the run's folder" in text


@pytest.mark.parametrize(
    ("cause", "spoil"),
    [
        ("pose", lambda photo: np.roll(photo, 5, 1)),
        ("unrelated", lambda photo: np.random.default_rng(0).integers(0, 255, photo.shape, np.uint8)),
        ("light", lambda photo: (photo * (1, 0.5, 0.7)).astype(np.uint8)),
        ("missing", lambda photo: np.where((np.arange(photo.shape[1]) // 2 == 20)[:, None], 0, photo).astype(np.uint8)),
        ("blur", lambda photo: np.array(Image.fromarray(photo).filter(ImageFilter.GaussianBlur(3)))),
    ],
)
def test_the_cause_of_a_bad_photo(pipeline, demo_scene, cause, spoil):
    photo = spoil(np.array(Image.open(demo_scene / "clean" / DAY).convert("RGB")))
    assert check_photo(pipeline.model, 0, torch.from_numpy(photo))._replace(occluded=0).cause(thin_share=0) == cause


def test_a_blurred_render_is_good_only_when_it_is_small_and_a_crowd_does_not_count(real_data):
    photo = Image.open(next(iter(sorted((real_data / "captures" / "south-building").rglob("images/*")))))
    sharp, soft, softer = (torch.tensor(np.array(photo.filter(ImageFilter.GaussianBlur(by)))) for by in (0, 1.5, 3))
    crowded = sharp.clone()
    crowded[-150:, 400:] = torch.randint(255, crowded[-150:, 400:].shape)
    sides = [good_side([Comparison(crowded, render)]) for render in (sharp, soft, softer)]
    assert max(photo.size) == sides[0] > sides[1] > sides[2] and good_side([Comparison(sharp, sharp.flip(1))]) is None
    assert Comparison(sharp, soft).crop(True).photo.shape == (256, 256, 3)


@pytest.mark.parametrize("gain", [None, 0.1, 2.0])
def test_more_training_is_advised_only_if_it_had_not_levelled_off(gain):
    found = Findings(22, 0.7, 15, gain, 0.0, [], 800, 400, 800, 1)
    said = " ".join([*advice(found), *next_command(found, "nerfw", Path("run"), 2), *CAUSES.values()]).lower()
    assert any(words in said for words in ("for longer", "further", "more training")) == (gain != 0.1)


def test_a_poor_run_is_not_to_be_handed_over():
    assert "export" not in next_command(Findings(12, 0.3, 13, 0.1, 0.0, [], 800, None, 800, 1), "nerfw", Path(), 2)[1]


def test_a_photo_that_its_neighbours_contradict_is_named_and_no_other(pipeline):
    def pixels(photo):
        return pipeline.pixels(photo).roll(9, 1) if photo == 5 else pipeline.pixels(photo)

    assert disagreeing_photos(pipeline.model, pipeline.pixels, range(20)) == []
    assert disagreeing_photos(pipeline.model, pixels, range(20)) == [pipeline.scene.names[5]]


def test_coverage_is_thin_behind_the_landmark_and_not_on_its_front(pipeline):
    views = [check_photo(pipeline.model, photo, pipeline.pixels(photo)[..., :3]).view for photo in range(0, 40, 2)]
    seen = views[0].points(2)
    front = seen[seen.norm(dim=-1) < 0.8]
    assert is_thin(front, views).float().mean() < 0.05
    assert is_thin(front, views[:3]).all() and is_thin(front - torch.tensor([0, 0, 1.0]), views).float().mean() > 0.9


@pytest.mark.parametrize(("rise", "level"), [(1.0, False), (0.0, True)])
def test_levelling_off_is_judged_before_the_learning_rate_falls(rise, level):
    history = [{"step": s, "psnr": 20 + rise * np.log2(min(s, 1200)) + level * (s > 1400)} for s in range(10, 2000, 10)]
    assert (gain_by_doubling(history) < LIMITS.level_gain) == level and gain_by_doubling(history[:5]) is None


def test_the_ticks_of_a_long_run_do_not_overlap():
    figure = charts.curve([{"step": step, "loss": 1 / step} for step in range(100, 250_000, 100)], "loss", 200)
    figure.draw_without_rendering()
    for labels in (figure.axes[0].get_xticklabels(), figure.axes[0].get_yticklabels()):
        boxes = [label.get_window_extent() for label in labels]
        assert len(boxes) > 2 and all(box.count_overlaps(boxes) == 1 for box in boxes)
