"""Videos, HEIC, camera raw, wide gamuts and HDR become upright sRGB photos."""

import filecmp
import struct
import subprocess
import zlib
from fractions import Fraction

import av
import cv2
import fsspec
import imageio_ffmpeg
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms

from nerfw_ns.capture.colour import Coding
from nerfw_ns.capture.photos import load_preview, read_header
from nerfw_ns.errors import InputError
from nerfw_ns.preparation.gathering import gather
from nerfw_ns.preparation.intake import Original, take_in
from nerfw_ns.preparation.sources import fetch, open_source
from nerfw_ns.preparation.stripping import stripped
from nerfw_ns.preparation.video import choose_frames

SRGB = (180, 90, 40)
"""The same colour is given below in other codings, worked out from the standards' formulas."""
P3 = (168, 95, 53)


def ffmpeg(*arguments):
    subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *map(str, arguments)], check=True)


def write_video(path, frames):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", 30, options={"crf": "12", "preset": "ultrafast"})
        stream.height, stream.width = frames[0].shape[:2]
        for pixels in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")))
        file.mux(stream.encode())
    return path


def pan(places):
    wall = cv2.resize(np.random.default_rng(0).integers(0, 256, (24, 160, 3), np.uint8), None, fx=4, fy=4)
    return [wall[:, place : place + 128] for place in places]


def marked():
    """Wide, with a white top left corner."""
    pixels = np.full((64, 96, 3), SRGB, np.uint8)
    pixels[:16, :16] = 255
    return pixels


def frames_of(video, tmp_path, count=None):
    originals, rejected = gather([video], [video.name], tmp_path / f"frames of {video.name}", count)
    assert not rejected
    return {int(original.name[-10:-4]): np.asarray(Image.open(original.path)) for original in originals}


def taken(path):
    (copy,), rejected = take_in([Original(path.name, path, None)], path.parent / f"copy of {path.name}", 1)
    assert not rejected
    return Image.open(copy.path)


def test_frames_follow_the_motion_and_avoid_blur(tmp_path):
    frames = pan([*[0, 1] * 20, *range(0, 400, 2)])
    frames = [pixels if number % 3 == 0 else cv2.blur(pixels, (7, 1)) for number, pixels in enumerate(frames)]
    chosen = np.array(list(frames_of(write_video(tmp_path / "pan.mp4", frames), tmp_path, 20)))
    assert len(chosen) == 20
    assert (chosen % 3 == 0).all()
    assert (chosen < 40).sum() <= 1
    assert np.diff(chosen[1:]).min() >= 5 and np.diff(chosen[1:]).max() <= 15


@pytest.mark.parametrize(("distance", "count"), [(0, 1), (0.5, 30), (6.01, 100), (100, 300)])
def test_the_number_of_frames_grows_with_the_distance_within_limits(distance, count):
    assert len(choose_frames(np.linspace(0, distance, 2000), np.ones(2000))) == count


@pytest.mark.parametrize("angle", [90, 180, -90])
def test_a_video_is_turned_as_a_player_turns_it(tmp_path, angle):
    write_video(tmp_path / "stored.mp4", [marked()] * 2)
    ffmpeg("-display_rotation", angle, "-i", tmp_path / "stored.mp4", "-c", "copy", tmp_path / "turned.MOV")
    ffmpeg("-i", tmp_path / "turned.MOV", "-frames:v", 1, tmp_path / "played.png")
    (frame,) = frames_of(tmp_path / "turned.MOV", tmp_path).values()
    assert np.abs(frame - np.asarray(Image.open(tmp_path / "played.png"), float)).mean() < 3
    assert frame[:8, :8].min() < 200


def test_wide_pixels_are_made_square(tmp_path):
    ffmpeg("-i", write_video(tmp_path / "square.mp4", [marked()]), "-vf", "setsar=4/3", tmp_path / "wide.mp4")
    assert frames_of(tmp_path / "wide.mp4", tmp_path)[0].shape == (64, 96 * Fraction(4, 3), 3)


def hdr_signal(transfer):
    light = ((np.array(SRGB) / 255 + 0.055) / 1.055) ** 2.4
    nits = 203 * np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]) @ light
    if transfer == "smpte2084":
        power = (nits / 1e4) ** 0.1593
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    scene = nits / 1000 * (nits @ [0.2627, 0.678, 0.0593] / 1000) ** (-1 / 6)
    return np.where(scene < 1 / 12, np.sqrt(3 * scene), 0.17883 * np.log(np.abs(12 * scene - 0.28467)) + 0.55991)


@pytest.mark.parametrize("transfer", ["bt709", "smpte2084", "arib-std-b67"])
def test_a_video_comes_out_in_its_true_colours(tmp_path, capsys, transfer):
    hdr = transfer != "bt709"
    signal, primaries, matrix = (
        (hdr_signal(transfer), "bt2020", "bt2020nc") if hdr else (np.divide(SRGB, 255), *["bt709"] * 2)
    )
    cv2.imwrite(str(tmp_path / "flat.png"), np.full((64, 96, 3), signal[::-1] * 65535, np.uint16))
    tags = f"setparams=color_primaries={primaries}:color_trc={transfer}:colorspace={matrix}"
    convert = f"scale=out_color_matrix={primaries},format=yuv420p{'10le' * hdr},{tags}"
    ffmpeg("-i", tmp_path / "flat.png", "-vf", convert, "-crf", 5, tmp_path / "flat.mp4")
    assert frames_of(tmp_path / "flat.mp4", tmp_path)[0][32, 48] == pytest.approx(SRGB, abs=4)
    assert ("is HDR" in capsys.readouterr().out) == hdr


@pytest.mark.parametrize("transfer", [16, 18])
def test_hdr_highlights_keep_their_order(transfer):
    ramp = np.linspace(0, 0.9 * 65535, 12).astype(np.uint16)[None, :, None].repeat(3, axis=2)
    levels = Coding(9, transfer).to_srgb(ramp)[0, :, 0].astype(int)
    assert levels[0] == 0 and levels[-1] > 240
    assert (np.diff(levels) > 0).all()


def p3_profile():
    """sRGB's profile, with the primaries of Display P3."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    columns = {b"rXYZ": (0.5151, 0.2412, -0.0011), b"gXYZ": (0.292, 0.6922, 0.0419), b"bXYZ": (0.1571, 0.0666, 0.7841)}
    for tag, column in columns.items():
        (place,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, place + 8, *(round(value * 65536) for value in column))
    return bytes(profile)


def test_wide_gamut_photos_become_srgb_and_srgb_ones_stay_as_they_are(tmp_path):
    wide = Image.new("RGB", (64, 48), P3)
    wide.save(tmp_path / "profile.jpg", icc_profile=p3_profile(), quality=98)
    wide.save(tmp_path / "plain.png")
    plain, chunk = (tmp_path / "plain.png").read_bytes(), b"cICP" + bytes([12, 13, 0, 1])
    (tmp_path / "coded.png").write_bytes(plain[:33] + struct.pack(">I8sI", 4, chunk, zlib.crc32(chunk)) + plain[33:])
    pillow_heif.from_pillow(wide).save(tmp_path / "profile.heic", icc_profile=p3_profile(), quality=95)
    for name in ("profile.jpg", "coded.png", "profile.heic"):
        copy = taken(tmp_path / name)
        assert copy.getpixel((9, 9)) == pytest.approx(SRGB, abs=3)
        assert not copy.info.get("icc_profile")
    for name, profile in (("srgb", ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()), ("bad", b"?")):
        wide.save(tmp_path / f"{name}.jpg", icc_profile=profile)
        assert filecmp.cmp(taken(tmp_path / f"{name}.jpg").filename, tmp_path / f"{name}.jpg", shallow=False)


def test_hdr_heic(tmp_path):
    pixels = np.full((64, 64, 3), hdr_signal("smpte2084") * 65535, np.uint16)
    file = pillow_heif.from_bytes("RGB;16", (64, 64), pixels.tobytes())
    codes = {"color_primaries": 9, "transfer_characteristics": 16, "matrix_coefficients": 9}
    file.save(tmp_path / "hdr.hif", quality=95, save_nclx_profile=True, **codes)
    assert taken(tmp_path / "hdr.hif").getpixel((9, 9)) == pytest.approx(SRGB, abs=4)


@pytest.mark.parametrize("name", ["phone.HEIC", "misnamed.jpg"])
def test_heic_is_turned_once_and_keeps_its_focal_length(tmp_path, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.IFD.Exif] = 6, {ExifTags.Base.FocalLengthIn35mmFilm: 26}
    pillow_heif.from_pillow(Image.fromarray(marked())).save(tmp_path / name, exif=exif.tobytes(), quality=95)
    copy = taken(tmp_path / name)
    assert np.abs(np.asarray(copy, float) - np.rot90(marked(), -1)).mean() < 4
    assert copy.getexif().get_ifd(ExifTags.IFD.Exif) == {ExifTags.Base.FocalLengthIn35mmFilm: 26}
    header = read_header(tmp_path / name)
    assert header.size(header.orientation) == (64, 96)


def test_camera_raw_is_balanced_and_turned(tmp_path):
    light = ((marked() / 255 + 0.055) / 1.055) ** 2.4 * [0.5, 1, 0.8] * 30000
    rows, columns = np.indices(light.shape[:2])
    from_xyz = np.array([3.2406, -1.5372, -0.4986, -0.9689, 1.8758, 0.0415, 0.0557, -0.204, 1.057])
    tags = [(274, "H", 1, 6), (33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50706, "B", 4, (1, 4, 0, 0))]
    tags += [(50721, "2i", 9, [part for value in from_xyz for part in (round(value * 1e4), 10000)])]
    tags += [(50708, "s", 0, "Test"), (50717, "H", 1, 65535), (50728, "2I", 3, (1, 2, 1, 1, 4, 5))]
    mosaic = light[rows, columns, rows % 2 + columns % 2].astype(np.uint16)
    tifffile.imwrite(tmp_path / "shot.dng", mosaic, photometric="cfa", extratags=tags)
    copy = taken(tmp_path / "shot.dng")
    assert copy.size == (64, 96)
    assert copy.getpixel((20, 60)) == pytest.approx(SRGB, abs=6)
    assert min(copy.getpixel((56, 8))) > 240
    (tmp_path / "posed.dng").write_bytes(stripped(tmp_path / "shot.dng"))
    assert np.array_equal(*(load_preview(tmp_path / name, 1, 96) for name in ("posed.dng", "shot.dng")))


def test_damaged_files_are_named(tmp_path):
    pillow_heif.from_pillow(Image.fromarray(marked())).save(tmp_path / "cut.heic")
    for path in (tmp_path / "cut.heic", write_video(tmp_path / "cut.mp4", pan(range(9)))):
        path.write_bytes(path.read_bytes()[:-300])
    ffmpeg("-f", "lavfi", "-i", "anullsrc", "-t", 0.1, tmp_path / "sound.mp4")
    for name in ("a.mov", "b.nef", "c.heic"):
        (tmp_path / name).touch()
    names = {path.name for path in tmp_path.iterdir()}
    originals, rejected = gather([tmp_path], ["here"], tmp_path / ".frames", None)
    copies, unreadable = take_in(originals, tmp_path / ".copies", 1)
    assert not copies and rejected.keys() | unreadable.keys() == names


def test_sources_are_mixed_under_distinct_names(tmp_path):
    video = write_video(tmp_path / "walk.mp4", pan(range(0, 40, 2)))
    folders = [tmp_path / day / "DCIM" for day in ("monday", "tuesday")]
    for folder, names in zip(folders, (["a.jpg", "a.CR2", "b.HEIC", "b.MOV"], ["a.jpg"]), strict=True):
        folder.mkdir(parents=True)
        for name in names:
            (folder / name).touch()
    fsspec.filesystem("memory").pipe(url := f"memory://{tmp_path.name}/walk.mp4", video.read_bytes())
    labels = [*map(str, folders), str(video), url]
    originals, _ = gather([fetch(open_source(label), tmp_path) for label in labels], labels, tmp_path / "frames", 2)
    names = [original.name.partition("_0")[0] for original in originals]
    assert names == ["DCIM-2/a.jpg", "DCIM/a.jpg", "DCIM/b.HEIC", *["walk-2/walk-2"] * 2, *["walk/walk"] * 2]
    with pytest.raises(InputError, match="--frames is for videos"):
        gather(folders, labels[:2], tmp_path / "frames", 2)
