"""Mattes, fillings, the user's masks and what a cleaned photo keeps of its file."""

import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms
from run_copies import DAY, OVERCAST, nerfw

from nerfw_ns.plates import compositing
from nerfw_ns.plates.alignment import match_light, register
from nerfw_ns.plates.filling import fill
from nerfw_ns.plates.filters import blur, pixel_uv, resize
from nerfw_ns.plates.matting import find_occluders
from nerfw_ns.plates.records import SourceView, TargetView

HEIGHT, WIDTH = 120, 160
FIGURE, POST = np.s_[50:100, 30:44], np.s_[20:110, 120:123]


def wall(zoom=1):
    noise = np.random.default_rng(0).standard_normal((zoom * HEIGHT, zoom * WIDTH, 1))
    return (np.float32([0.55, 0.45, 0.4]) + 0.3 * blur(noise, 1)).clip(0, 1)


def view(visible=np.s_[:]):
    """A figure before a wall. The render is blurred and lacks a post; the source views are off and in other light."""
    place = wall()
    render, place[POST] = blur(place, 3), 0.1
    photo, ones = place.copy(), np.ones((HEIGHT, WIDTH, 1), np.float32)
    photo[FIGURE] = (0.1, 0.15, 0.4)
    target, seen = TargetView(photo, match_light(render, photo, ones), ones, 0 * ones, None), ones < 0
    seen[visible] = True
    warped = (
        SourceView(number, 1.0, pixel_uv((WIDTH, HEIGHT)), gain * np.roll(place, shift, 1), seen, 0 * ones)
        for number, (gain, shift) in enumerate([(0.8, 1), (1.15, -1), (0.9, 0)])
    )
    return target, [register(source, photo, target.render) for source in warped], place


def test_a_figure_is_found_but_a_post_that_other_photos_show_is_not():
    target, sources, _ = view()
    found = find_occluders(target, sources)
    assert found[FIGURE].all() and found.sum() < 1.5 * found[FIGURE].size and not found[POST].any()
    assert find_occluders(target, [])[POST].any()


def test_a_recognised_figure_goes_whole_and_a_statue_stays():
    target, sources, place = view()
    coat, statue = np.s_[60:90, 30:44], np.s_[30:80, 70:100]
    target.rgb[coat] = place[coat]
    recognised = np.full((HEIGHT, WIDTH, 1), -7, np.float32)
    recognised[FIGURE] = recognised[statue] = 7
    found = find_occluders(target._replace(recognised=recognised), sources)
    assert found[FIGURE].all() and not found[statue].any()
    assert not find_occluders(target, sources)[coat].all()


def test_the_filling_has_the_source_views_detail_and_marks_what_none_saw():
    target, sources, place = view(visible=np.s_[:80])
    holes = np.zeros((HEIGHT, WIDTH, 1), bool)
    holes[FIGURE] = True
    filling, seen, hidden = fill(target, sources, holes), np.s_[50:72, 30:44], np.s_[84:100, 30:44]
    assert abs(filling.rgb - place)[seen].mean() < 0.6 * abs(target.render - place)[seen].mean()
    assert filling.unseen[hidden].all() and not filling.unseen[seen].any() and not filling.unseen[~holes].any()
    assert filling.rgb[hidden].std((0, 1)).max() < 0.5 * place[hidden].std((0, 1)).max()  # Nothing is made up.


def test_a_large_photo_gets_detail_at_its_own_size_in_any_tiles(monkeypatch):
    def as_pixels(rgb):
        return np.dstack([np.rint(255 * rgb), np.full(rgb.shape[:2], 255)]).astype(np.uint8)

    place, figure = wall(4), np.s_[202:398, 122:174]
    pixels, small = as_pixels(place), resize(place, (WIDTH, HEIGHT))
    pixels[figure] = (20, 40, 100, 255)
    ones, holes = np.ones((HEIGHT, WIDTH, 1), np.float32), np.zeros((HEIGHT, WIDTH, 1), bool)
    holes[FIGURE] = True
    sources = [SourceView(0, 1.0, pixel_uv((WIDTH, HEIGHT)), small, ones > 0, 0 * ones)]
    filling = fill(
        TargetView(resize(pixels[..., :3], (WIDTH, HEIGHT)) / np.float32(255), small, ones, 0, None), sources, holes
    )
    mattes = []
    for tile in (1024, 128):
        monkeypatch.setattr(compositing, "_TILE", tile)
        mattes.append(compositing.outline(pixels, holes, pixels[..., 3] == 0))
        cleaned = compositing.composite(pixels, mattes[-1], filling, sources, lambda *_: as_pixels(place))
        assert (mattes[-1][figure] == 255).all() and (mattes[-1] > 0).mean() < 0.07
        assert np.array_equal(cleaned[mattes[-1] == 0], pixels[..., :3][mattes[-1] == 0])
        assert abs(cleaned / 255 - place)[figure].mean() < 0.35 * abs(place - place.mean((0, 1))).mean()
    assert np.array_equal(*mattes)


def test_masks_remove_and_keep_more(demo_run, demo_scene, tmp_path):
    width, height = Image.open(demo_scene / "clean" / DAY).size
    more = np.zeros((2 * height, 2 * width), np.uint8)
    more[10:30, 10:30] = 255
    Image.fromarray(more).save(tmp_path / "more.png")
    flags = ("--photos", DAY, "--remove", tmp_path / "more.png", "--keep", demo_scene / "masks_true")
    matte = np.array(Image.open(nerfw("plates", demo_run, tmp_path / "out", *flags) / "matte" / DAY))
    people = np.array(Image.open(demo_scene / "masks_true" / DAY)) > 0
    assert (matte[5:15, 5:15] == 255).all() and people.any() and not matte[people].any()

    Image.new("L", (width, 3 * height)).save(tmp_path / "tall.png")
    for flags, complaint in {
        (DAY, OVERCAST, "--keep", tmp_path / "more.png"): "more.png is one mask, for 2 photos",
        (DAY, "--keep", tmp_path): "has no mask of these photos",
        (DAY, "--remove", tmp_path / "tall.png"): "tall.png: the mask is",
    }.items():
        with pytest.raises(SystemExit, match=complaint):
            nerfw("plates", demo_run, tmp_path / "refused", "--photos", *flags)
    assert not (tmp_path / "refused").exists()


def test_new_photos_keep_their_metadata_and_a_stranger_stops_no_other(demo_run, demo_scene, tmp_path):
    exif, profile = Image.Exif(), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = 6, "the photographer"
    photo = Image.open(demo_scene / "dense" / "images" / DAY)
    photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "mine.png", exif=exif, icc_profile=profile)
    Image.fromarray((255 * wall()).astype(np.uint8)).save(tmp_path / "wall.png")
    with pytest.raises(SystemExit, match=r"wall\.png does not match"):
        nerfw("plates", demo_run, tmp_path / "out", "--new-photos", tmp_path / "wall.png", tmp_path / "mine.png")
    assert [path.name for path in (tmp_path / "out" / "cleaned").iterdir()] == ["mine.png"]
    cleaned, matte = (Image.open(tmp_path / "out" / kind / "mine.png") for kind in ("cleaned", "matte"))
    assert cleaned.info["icc_profile"] == profile and cleaned.size == photo.size
    assert cleaned.getexif()[ExifTags.Base.Artist] == "the photographer"
    assert cleaned.getexif()[ExifTags.Base.Orientation] == 1
    people = np.array(Image.open(demo_scene / "masks_true" / DAY)) > 0
    assert np.array(matte)[people].mean() > 160 and np.array(matte)[~people].mean() < 40

    shutil.copy(tmp_path / "mine.png", tmp_path / DAY)
    with pytest.raises(SystemExit, match="is named like a photo of the run"):
        nerfw("plates", demo_run, tmp_path / "out", "--photos", DAY, "--new-photos", tmp_path / DAY)
