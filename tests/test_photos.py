"""Photos in the forms that cameras and editors save."""

import numpy as np
import pytest
from PIL import Image
from tiny_scenes import HEIGHT, WIDTH, gradient

from nerfw_ns.capture import photos
from nerfw_ns.capture.photos import load_photo
from nerfw_ns.capture.records import Photo
from nerfw_ns.errors import InputError


def loaded(path, width=WIDTH, height=HEIGHT, **fields):
    return load_photo(Photo(path.name, path, width, height, **fields)).astype(int)


@pytest.mark.parametrize(
    "mode, suffix",
    [
        ("RGB", "webp"),
        ("RGBA", "png"),
        ("CMYK", "jpg"),
        ("CMYK", "tif"),
        ("P", "png"),
        ("P", "gif"),
        ("L", "jpg"),
        ("LA", "png"),
        ("1", "png"),
    ],
)
def test_modes(tmp_path, mode, suffix):
    image = gradient().convert(mode)
    image.save(path := tmp_path / f"photo.{suffix}", quality=95)
    pixels = loaded(path)
    assert np.abs(pixels[..., :3] - np.asarray(image.convert("RGB"))).mean() < 3
    assert (pixels[..., 3] == 255).all()


@pytest.mark.parametrize(
    "suffix, dtype, white", [("png", "<u2", 65535), ("tif", ">u2", 65535), ("pgm", "<i4", 65535), ("tif", "<f4", 1)]
)
def test_deep_greys_are_scaled_and_not_clipped(tmp_path, suffix, dtype, white):
    grey = np.asarray(gradient())[..., 0]
    Image.fromarray((grey / 255 * white).astype(dtype)).save(path := tmp_path / f"photo.{suffix}")
    assert (loaded(path)[..., :3] == grey[..., None]).all()


def test_downscaling_is_lanczos(tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (49, 65, 3), dtype=np.uint8))
    noise.save(path := tmp_path / "noise.png")
    assert (loaded(path, 32, 24)[..., :3] == np.asarray(noise.resize((32, 24), Image.Resampling.LANCZOS))).all()


def test_transparency_is_ignored_unless_there_is_a_background(tmp_path):
    pixels = np.array(gradient().convert("RGBA"))
    pixels[:, :32, 3] = 0
    Image.fromarray(pixels).save(path := tmp_path / "photo.png")
    assert (loaded(path)[..., 3] == pixels[..., 3]).all()
    on_white = loaded(path, background=(255, 255, 255))
    assert (on_white[:, :32] == 255).all()
    assert (on_white[:, 32:] == pixels[:, 32:]).all()


@pytest.mark.parametrize("keep, suffix", [(255, "png"), (1, "png"), (255, "jpg")])
def test_black_in_a_mask_is_ignored_at_any_size(tmp_path, keep, suffix):
    gradient().save(path := tmp_path / "photo.png")
    mask = np.full((2 * HEIGHT, 2 * WIDTH), keep, np.uint8)
    mask[:, :20] = 0
    Image.fromarray(mask).save(mask_path := tmp_path / f"mask.{suffix}")
    counts = loaded(path, 32, 24, mask_path=mask_path)[..., 3]
    assert (counts[:, :5] == 0).all()
    assert (counts[:, 5:] == 255).all()


@pytest.mark.parametrize("mask_upright", [False, True])
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_mask_turns_with_its_photo(tmp_path, orientation, mask_upright):
    exif = Image.Exif()
    exif[274] = 6
    gradient().save(path := tmp_path / "photo.png", exif=exif)
    mask = Image.fromarray(np.asarray(gradient())[..., 0] > 100)
    (mask.transpose(Image.Transpose.ROTATE_270) if mask_upright else mask).save(mask_path := tmp_path / "mask.png")
    size = (WIDTH, HEIGHT) if orientation == 1 else (HEIGHT, WIDTH)
    pixels = loaded(path, *size, mask_path=mask_path, orientation=orientation)
    assert ((pixels[..., 0] > 100) == (pixels[..., 3] == 255)).all()


def test_a_mask_of_another_shape_is_refused(tmp_path):
    gradient().save(path := tmp_path / "photo.png")
    Image.new("L", (20, 60)).save(tmp_path / "mask.png")
    with pytest.raises(InputError, match=r"mask\.png: the mask is 20x60"):
        loaded(path, mask_path=tmp_path / "mask.png")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp"])
def test_a_cut_photo_is_named(tmp_path, suffix):
    gradient().save(path := tmp_path / f"photo.{suffix}")
    whole = path.read_bytes()
    for length in np.linspace(0, 0.8 * len(whole), 25).astype(int):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=path.name):
            loaded(path)


def test_too_many_pixels_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(photos, "MAX_PHOTO_PIXELS", 1000)
    gradient().save(path := tmp_path / "photo.png")
    with pytest.raises(InputError, match="over the limit of 1,000 pixels"):
        loaded(path)
