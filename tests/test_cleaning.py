"""The user's masks, what the command says, and what a cleaned photo keeps of its file."""

import shutil

import numpy as np
import pytest
from made_views import wall
from PIL import ExifTags, Image, ImageCms
from run_copies import DAY, DUSK, OVERCAST, nerfw, picture

import nerfw_ns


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


def test_a_mask_may_cover_one_pixel_or_all(demo_run, demo_scene, tmp_path):
    run, photo = nerfw_ns.open_run(demo_run), np.array(Image.open(demo_scene / "dense" / "images" / DAY))
    dot, everything = Image.new("L", photo.shape[1::-1]), Image.new("L", photo.shape[1::-1], 255)
    dot.putpixel((0, 0), 255)
    dot.save(tmp_path / "dot.png"), everything.save(tmp_path / "all.png")
    assert run.plate(DAY, remove=tmp_path / "dot.png")["matte"][0, 0] == 255
    assert np.array_equal(run.plate(DAY, keep=tmp_path / "all.png")["cleaned"], photo)
    replaced = run.plate(DAY, remove=tmp_path / "all.png")
    assert (replaced["matte"] == 255).all()
    assert abs(replaced["cleaned"] / 255 - picture(demo_scene / "clean" / DAY)).mean() < 0.1


def test_plates_that_were_not_checked_are_no_success(demo_run, tmp_path, capsys):
    with pytest.warns(UserWarning, match="Plates will be worse, because facebook/dinov2"):
        nerfw("plates", demo_run, tmp_path, "--photos", DAY, OVERCAST)
    said = capsys.readouterr().out
    assert "2 need a look" in said and said.count("it was not checked for people, as DINOv2 is missing") == 1
    with pytest.warns(UserWarning, match=f"The plate of {DAY} needs a look: .*not checked for people"):
        nerfw_ns.open_run(demo_run).plate(DAY)


def test_work_that_is_carried_on_still_names_the_earlier_plates(demo_run, tmp_path, capsys, monkeypatch):
    run, reasons = nerfw_ns.open_run(demo_run), [["a [bold]pigeon[/bold] is left"], KeyboardInterrupt, []]
    made = run._cleaner.plates

    def plates(*arguments):
        if (reason := reasons.pop(0)) is KeyboardInterrupt:
            raise reason
        return made(*arguments)._replace(concerns=reason)

    monkeypatch.setattr(run._cleaner, "plates", plates)
    with pytest.raises(KeyboardInterrupt):
        run.write_plates(tmp_path, [DAY, OVERCAST])
    run.write_plates(tmp_path, [DAY, OVERCAST])
    assert capsys.readouterr().out.endswith(f"1 needs a look:\n  cleaned/{DAY}: a [bold]pigeon[/bold] is left.\n")
    reasons.append([])
    run.write_plates(tmp_path, [DAY])
    assert capsys.readouterr().out.endswith("The checks found no fault.\n")


def test_relight_writes_the_cleaned_photo_in_another_light(demo_run, demo_scene, tmp_path):
    with pytest.raises(SystemExit, match="moonrise"):
        nerfw("plates", demo_run, tmp_path / "out", "--photos", DAY, "--relight", "moonrise")
    assert not (tmp_path / "out").exists()
    out = nerfw("plates", demo_run, tmp_path / "out", "--photos", DAY, "--relight", DUSK)
    wanted = nerfw_ns.open_run(demo_run).render(DAY, DUSK)["rgb"]
    relit, cleaned = (abs(picture(out / kind / DAY) - wanted) for kind in ("relit", "cleaned"))
    people = picture(demo_scene / "masks_true" / DAY) > 0.5
    assert relit.mean() < 0.4 * cleaned.mean() and relit[people].mean() < 0.08
