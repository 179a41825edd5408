"""What plates, prepared scenes and runs tell of the photos and of the machine."""

import io
import json
import shutil
import zipfile

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin
from run_copies import nerfw
from tiny_runs import SCENE, contents, tiny_run
from training import TINY

import nerfw_ns
from nerfw_ns.capture.photos import load_preview, read_header
from nerfw_ns.cli.main import main
from nerfw_ns.preparation.intake import Original, take_in
from nerfw_ns.preparation.stripping import stripped

TAG, IFD = ExifTags.Base, ExifTags.IFD
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
CREDIT = "© José".encode()


def tell_all(path, image=None, orientation=1, **options):
    """Save a photo that says SECRET in every place where cameras and editors write."""
    exif, notes = Image.Exif(), PngImagePlugin.PngInfo()
    exif.update({TAG.Orientation: orientation, TAG.Copyright: CREDIT, TAG.ImageDescription: "SECRET"})
    private = {TAG.MakerNote: b"SECRET", TAG.BodySerialNumber: "SECRET", TAG.CameraOwnerName: "SECRET"}
    exif[IFD.Exif] = {TAG.FNumber: 2.8, TAG.DateTimeOriginal: "2020:01:02 03:04:05", **private}
    exif[IFD.GPSInfo] = {1: "N", 2: (52.0, 30.0, 58.0), ExifTags.GPS.GPSAreaInformation: b"SECRET"}
    notes.add_text("Comment", "SECRET")
    image = image or Image.fromarray(np.random.default_rng(0).integers(0, 255, (48, 96, 3), np.uint8))
    everywhere = {"comment": b"SECRET", "xmp": b"SECRET", "pnginfo": notes, "icc_profile": PROFILE}
    exif.load(exif.tobytes())  # Pillow writes only loaded tags into a TIFF, and loading makes text of the credit.
    exif[TAG.Copyright] = CREDIT
    image.save(path, exif=exif, **everywhere | options)
    with path.open("ab") as file:
        file.write(b"\xff\xd8 SECRET clip")
    return path


def assert_discreet(content, position=False):
    exif = Image.open(io.BytesIO(content)).getexif()
    assert b"SECRET" not in content and CREDIT in content
    assert exif.get_ifd(IFD.Exif) == {TAG.FNumber: pytest.approx(2.8), TAG.DateTimeOriginal: "2020:01:02 03:04:05"}
    assert exif.get_ifd(IFD.GPSInfo) == ({1: "N", 2: (52, 30, 58)} if position else {})


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.jpg", {}),
        ("a.jpg", {"progressive": True}),
        ("a.jpg", {"keep_rgb": True}),
        ("a.png", {}),
        ("a.webp", {}),
        ("a.tif", {}),
    ],
)
def test_stripping_keeps_pixels_colours_and_turn(tmp_path, name, options):
    original = tell_all(tmp_path / name, orientation=6, **options)
    (copy := tmp_path / f"copy-{name}").write_bytes(stripped(original))
    assert_discreet(copy.read_bytes())
    assert np.array_equal(Image.open(copy), Image.open(original)) and read_header(copy) == read_header(original)
    assert Image.open(copy).info["icc_profile"] == PROFILE
    assert stripped(copy) == copy.read_bytes()


@pytest.mark.parametrize(("name", "turn"), [("a.avif", 1), ("a.avif", 6), ("a.heic", 6), ("pages.tif", 6)])
def test_other_formats_become_the_pixels_that_training_reads(tmp_path, name, turn):
    original, image = tmp_path / name, Image.open(tell_all(tmp_path / "a.jpg", orientation=turn))
    if name == "a.heic":
        pillow_heif.from_pillow(image).save(original)
    else:
        pages = {"save_all": True, "append_images": [image.copy()]} if name == "pages.tif" else {}
        tell_all(original, orientation=turn, **pages)
    (copy := tmp_path / f"copy-{name}").write_bytes(stripped(original))
    assert b"SECRET" in original.read_bytes() and b"SECRET" not in copy.read_bytes()
    assert not Image.open(copy).getexif().get_ifd(IFD.GPSInfo)
    if (name, turn) != ("a.avif", 6):  # There Pillow reads the credit's accents as question marks.
        assert_discreet(copy.read_bytes())
    assert read_header(copy) == (header := read_header(original))
    assert np.array_equal(*(load_preview(path, header.orientation, 96) for path in (copy, original)))


def test_a_panorama_stays_one(tmp_path):
    original = tell_all(tmp_path / "a.jpg", xmp=b"SECRET equirectangular")
    (tmp_path / "copy.jpg").write_bytes(stripped(original))
    assert_discreet((tmp_path / "copy.jpg").read_bytes())
    assert read_header(tmp_path / "copy.jpg").panorama == read_header(original).panorama


@pytest.mark.parametrize(
    ("name", "orientation"), [("a.jpg", 1), ("a.jpg", 6), ("a.png", 1), ("a.png", 3), ("a.webp", 1)]
)
def test_loose_photos_are_taken_in_with_harmless_tags(tmp_path, name, orientation):
    (copy,), _ = take_in([Original(name, tell_all(tmp_path / name, orientation=orientation), None)], tmp_path / "in", 1)
    assert_discreet(copy.path.read_bytes())
    assert read_header(copy.path).orientation == 1


@pytest.fixture
def run(tmp_path):
    run = tiny_run(tmp_path)
    for photo in (tmp_path / "scene").rglob("train_*.png"):
        tell_all(photo, Image.open(photo).copy())
    return run


@pytest.mark.parametrize("packed", [False, True])
def test_a_posed_scene_is_copied_with_harmless_tags(run, tmp_path, packed):
    for name in ("database.db", "train_001.XMP", "walk.mp4", "a.exr", "damaged.jpg", "cover.CR2"):
        (tmp_path / "scene" / name).write_text("SECRET")
    for name in ("cover.jpg", "scan.avif"):
        tell_all(tmp_path / "scene" / name)
    before = contents(tmp_path / "scene")
    source = shutil.make_archive(tmp_path / "scene", "zip", tmp_path / "scene") if packed else tmp_path / "scene"
    main(["prepare", str(source), str(tmp_path / "out")])
    assert_discreet(next((tmp_path / "out").rglob("train_001.png")).read_bytes())
    assert contents(tmp_path / "scene") == before and not files_that_say("SECRET", tmp_path / "out")


@pytest.mark.parametrize("flags", [(), ("--keep-position",)])
def test_plates_hold_harmless_tags(run, tmp_path, flags):
    plates = nerfw("plates", run, tmp_path / "plates", "--photos", "train_001", *flags)
    assert_discreet((plates / "cleaned" / "train_001.png").read_bytes(), position=bool(flags))
    assert not any(b"SECRET" in content for content in contents(plates).values())


def test_a_real_cameras_preview_and_serial_number_stay_behind(real_data):
    photo = real_data / "lund-door" / "images" / "DSC_0012.JPG"
    assert photo.read_bytes().count(b"\xff\xd8\xff") > 1 == stripped(photo).count(b"\xff\xd8\xff")
    assert TAG.MakerNote in Image.open(photo).getexif().get_ifd(IFD.Exif)
    tags = Image.open(io.BytesIO(stripped(photo))).getexif().get_ifd(IFD.Exif)
    assert TAG.MakerNote not in tags and TAG.FocalLength in tags


def files_that_say(word, folder):
    def unpacked(path):
        if not zipfile.is_zipfile(path):
            return path.read_bytes()
        with zipfile.ZipFile(path) as archive:
            return b"".join(map(archive.read, archive.namelist()))

    return {path.name for path in contents(folder) if word.encode() in unpacked(path)}


def test_only_config_yml_names_the_machines_folders(tmp_path, monkeypatch):
    home = tmp_path / "SECRET"
    monkeypatch.setenv("TORCH_HOME", str(home / "torch"))
    earlier, scene = tiny_run(home), home / "scene"
    small = {"max_num_iterations": 2, "train_num_rays_per_batch": 64, **TINY}
    for options in (small, {"load_dir": earlier, "max_num_iterations": 101}):
        run = nerfw_ns.train(scene, output_dir=home / "outputs", **options)
        run.score()
        assert files_that_say("SECRET", run.folder) == {"config.yml"}
        assert files_that_say("max-num-iterations", run.folder), "The log still has the settings."
        assert all(path.is_file() for path in run.pipeline.datamanager.train_dataset.image_filenames)

    config = run.folder / "config.yml"
    config.write_text(config.read_text().replace("SECRET", "somebody"))
    assert nerfw_ns.open_run(config).render()["rgb"].std() > 0.01


def test_photos_far_from_the_data_are_found_again_without_being_named(tmp_path):
    photos = shutil.copytree(next(SCENE.rglob("images")), tmp_path / "SECRET")
    posed = nerfw_ns.open_run(tiny_run(tmp_path / "stored")).pipeline.scene
    frames = [
        {"file_path": str(photos / name), "transform_matrix": [*pose.tolist(), [0, 0, 0, 1]], "fl_x": 40}
        for name, pose in zip(posed.names, posed.cameras.camera_to_worlds, strict=True)
    ]
    (data := tmp_path / "far" / "scene").mkdir(parents=True)
    (data / "transforms.json").write_text(json.dumps({"frames": frames}))
    run = nerfw_ns.train(data, output_dir=tmp_path / "outputs", max_num_iterations=1, **TINY)
    assert not files_that_say("SECRET", run.folder) - {"config.yml"}
    assert {path.parent for path in run.pipeline.datamanager.train_dataset.image_filenames} == {photos}
