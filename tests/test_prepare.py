"""`nerfw prepare` on photos without poses."""

import shutil
import signal
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import pycolmap
import pytest
from PIL import ExifTags, Image
from training import train_on

from nerfw_ns.cli.prepare import Prepare
from nerfw_ns.dataparsers.collection import read_collection
from nerfw_ns.dataparsers.photos import load_photo
from nerfw_ns.engine.runs import open_run
from nerfw_ns.errors import InputError
from nerfw_ns.preparation import mapping
from nerfw_ns.preparation.intake import Copy, Original, scene_names, take_in
from nerfw_ns.preparation.pairs import PAIRS_PER_PHOTO, select_pairs
from nerfw_ns.preparation.workspace import WORK_FOLDER


@pytest.fixture(scope="session")
def prepared_sacre_coeur(real_data, tmp_path_factory):
    """The scene that `nerfw prepare` makes of 17 tourist photos."""
    out = tmp_path_factory.mktemp("prepared") / "sacre-coeur"
    Prepare(str(real_data / "sacre-coeur-photos"), out).main()
    return out


@pytest.fixture
def door(real_data):
    """Twelve small overlapping photos."""
    return sorted((real_data / "lund-door" / "images").iterdir())


def unplaced(out):
    return dict(line.split("\t") for line in (out / "unplaced.txt").read_text().splitlines())


def focal_exif(millimetres, orientation=1):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.FocalLengthIn35mmFilm: millimetres}
    return exif


def test_tourist_photos_become_a_scene(prepared_sacre_coeur, real_data):
    scene, source = read_collection(prepared_sacre_coeur), real_data / "sacre-coeur-photos"
    assert len(scene.shots) >= 14
    assert not scene.errors()
    assert scene.split.source == prepared_sacre_coeur / "split.tsv"
    assert len(scene.part("test")) == 2
    assert {*scene.shots, *unplaced(prepared_sacre_coeur)} == {path.name for path in source.iterdir()}
    assert all(shot.photo.path.read_bytes() == (source / name).read_bytes() for name, shot in scene.shots.items())
    model = pycolmap.Reconstruction(prepared_sacre_coeur / "sparse" / "0")
    assert model.num_cameras() == model.num_reg_images()
    assert model.num_points3D() > 500
    assert model.compute_mean_reprojection_error() < 1


def test_photos_as_people_save_them(door, tmp_path):
    source, out = tmp_path / "source", tmp_path / "out"
    for folder in ("jour 1", "masks", "__MACOSX"):
        (source / folder).mkdir(parents=True)
    photos = [Image.open(path) for path in door[:8]]
    photos[0].convert("L").save(source / "grey.jpg", quality=95)
    photos[1].convert("CMYK").save(source / "cmyk.JPG", quality=95)
    Image.fromarray(np.asarray(photos[2].convert("L")).astype(np.uint16) * 257).save(source / "deep.tif")
    photos[3].transpose(Image.Transpose.ROTATE_90).save(source / "turned.jpg", quality=95, exif=focal_exif(43, 6))
    photos[4].save(source / "jour 1" / "Sacré Cœur [b].jpg", quality=95)
    photos[5].quantize().save(source / "palette.png")
    left_hidden = Image.new("L", photos[6].size, 255)
    left_hidden.paste(0, (0, 0, 20, left_hidden.height))
    Image.merge("RGBA", (*photos[6].split(), left_hidden)).save(source / "alpha.png")
    photos[7].save(source / "masked.jpg", quality=95)
    left_hidden.save(source / "masks" / "masked.png")
    Image.new("RGB", (200, 200), "blue").save(source / "sky.jpg")
    Image.new("RGB", (8, 8)).save(source / "icon.png")
    (source / "cut.jpg").write_bytes((source / "masked.jpg").read_bytes()[:5000])
    for name in (".DS_Store", "._grey.jpg", "Thumbs.db", "__MACOSX/grey.jpg", "notes.txt", "phone.HEIC"):
        (source / name).write_bytes(b"litter")
    before = {path: path.stat().st_mtime_ns for path in source.rglob("*")}

    Prepare(str(source), out, feature_size=800).main()

    assert {path: path.stat().st_mtime_ns for path in source.rglob("*")} == before
    assert set(unplaced(out)) == {"sky.jpg", "icon.png", "cut.jpg", "phone.HEIC"}
    scene = read_collection(out)
    names = ["grey.jpg", "cmyk.JPG", "deep.png", "turned.jpg", "jour 1/Sacré Cœur [b].jpg", "palette.png"]
    names += ["alpha.png", "masked.jpg"]
    assert set(scene.shots) == set(names)
    assert not scene.problems
    for name, original in zip(names, photos, strict=True):
        pixels = load_photo(scene.shots[name].photo)
        grey = np.asarray(Image.fromarray(pixels[..., :3]).convert("L"), float)
        assert np.abs(grey - np.asarray(original.convert("L"))).mean() < 4
        assert (pixels[..., 3] == (np.asarray(left_hidden) if name in names[-2:] else 255)).all()


@pytest.mark.parametrize("name", ["turned.jpg", "plain.jpg", "plain.png", "plain.webp"])
def test_the_exif_focal_length_reaches_colmap(tmp_path, name):
    Image.new("RGB", (360, 240)).save(tmp_path / name, exif=focal_exif(100, 6 if "turned" in name else 1))
    (copy,), _ = take_in([Original(name, tmp_path / name, None)], tmp_path / "copies", threads=1)
    camera = pycolmap.infer_camera_from_image(copy.path)
    assert (camera.width, camera.height) == ((240, 360) if "turned" in name else (360, 240))
    assert camera.has_prior_focal_length
    assert camera.focal_length == pytest.approx(1000, rel=0.05)


def test_names_stay_distinct_and_become_text(tmp_path):
    formats = {"a.png": ".png", "a.tif": ".png", "A.PNG": ".png", "caf\udce9.jpg": ".jpg", "b\n.jpeg": ".jpg"}
    copies = [Copy(Original(name, tmp_path, None), tmp_path / f"0{kind}", (1, 1)) for name, kind in formats.items()]
    assert scene_names(copies) == ["a.png", "a-2.png", "A-3.PNG", "café.jpg", "b_.jpeg"]


@pytest.mark.parametrize(("count", "message"), [(0, "0 usable photos"), (2, "2 usable photos"), (4, "fit together")])
def test_too_few_or_unrelated_photos(tmp_path, count, message):
    source, rng = tmp_path / "source", np.random.default_rng(0)
    source.mkdir()
    for number in range(count):
        Image.fromarray(rng.integers(0, 256, (64, 64, 3), np.uint8)).save(source / f"{number}.png")
    with pytest.raises(InputError, match=message):
        Prepare(str(source), tmp_path / "out").main()
    assert [path.name for path in (tmp_path / "out").iterdir()] == [WORK_FOLDER]


def test_a_nearly_full_disk_stops_it_before_colmap_can_abort(door, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match="almost full"):
        Prepare(str(door[0].parent), tmp_path / "out").main()


def test_a_killed_and_an_interrupted_run_carry_on(door, tmp_path, monkeypatch):
    source, out = tmp_path / "source", tmp_path / "out"
    source.mkdir()
    for path in door[:7]:
        shutil.copyfile(path, source / path.name)
    scratch = out / WORK_FOLDER / "scratch"
    code = "import tyro; from nerfw_ns.cli.prepare import Prepare; tyro.cli(Prepare).main()"
    with subprocess.Popen([sys.executable, "-c", code, source, out], stdin=subprocess.DEVNULL) as run:
        while not (scratch / "pairs.txt").exists() and run.poll() is None:
            time.sleep(0.01)
        run.kill()
    assert run.returncode == -signal.SIGKILL
    copied = {path: path.stat().st_mtime_ns for path in (scratch / "photos").iterdir()}

    save, sizes = mapping._save, []

    def save_then_press_ctrl_c(model, snapshots):
        save(model, snapshots)
        sizes.append(model.num_reg_images())
        if sizes == [3, 4]:
            raise KeyboardInterrupt

    monkeypatch.setattr(mapping, "SNAPSHOT_SECONDS", 0)
    monkeypatch.setattr(mapping, "_save", save_then_press_ctrl_c)
    with pytest.raises(SystemExit, match="130"):
        Prepare(str(source), out).main()
    assert {path: path.stat().st_mtime_ns for path in copied} == copied
    assert [path.name for path in out.iterdir()] == [WORK_FOLDER]

    Prepare(str(source), out).main()
    assert sizes == [3, 4, 5, 6, 7]
    assert len(read_collection(out).shots) == 7
    assert not scratch.exists()


def test_pairs_grow_linearly_and_join_photos_of_the_same_thing():
    rng, count, subjects = np.random.default_rng(0), 400, 20
    features = rng.integers(0, 256, (subjects, 120, 128), np.uint8)
    subject = rng.permutation(count) % subjects
    descriptors = [rng.permutation(features[index])[:60] for index in subject]
    descriptors[7] = descriptors[7][:0]
    pairs = select_pairs(count, descriptors.__getitem__)
    assert len(set(pairs)) == len(pairs) <= PAIRS_PER_PHOTO * count
    assert all(0 <= first < second < count for first, second in pairs)
    useful = Counter(photo for pair in pairs if subject[pair[0]] == subject[pair[1]] for photo in pair)
    assert min(useful[photo] for photo in range(count) if photo != 7) >= 15


def test_small_collections_match_every_pair_and_blank_ones_do_not_fail():
    assert len(select_pairs(17, lambda _: pytest.fail("no summary is needed"))) == 17 * 16 // 2
    assert 0 < len(select_pairs(100, lambda _: np.zeros((0, 128), np.uint8))) <= PAIRS_PER_PHOTO * 100


def test_loose_photos_become_a_trained_scene(prepared_sacre_coeur, tmp_path):
    pipeline = open_run(train_on(prepared_sacre_coeur, tmp_path, steps=250))
    assert len(pipeline.scene.names) >= 14
    errors = []
    for photo in (0, 5, 10):
        pixels = pipeline.pixels(photo)[..., :3] / 255
        spread = (pixels - pixels.mean((0, 1))).square().mean()
        errors.append((pipeline.render_photo(photo)["rgb"] - pixels).square().mean() / spread)
    assert np.mean(errors) < 0.35
