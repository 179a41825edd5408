"""`nerfw prepare` on photos without poses."""

import shutil
import signal
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import pytest
from PIL import ExifTags, Image
from training import train_on

pycolmap = pytest.importorskip("pycolmap", "4.2")

from nerfw_ns.capture.collection import read_collection
from nerfw_ns.capture.photos import load_photo
from nerfw_ns.cli.prepare import Prepare
from nerfw_ns.engine.runs import open_run
from nerfw_ns.errors import InputError
from nerfw_ns.preparation import lenses, mapping, sift
from nerfw_ns.preparation.intake import Copy, Original, scene_names, take_in
from nerfw_ns.preparation.pairs import PAIRS_PER_PHOTO, select_pairs
from nerfw_ns.preparation.workspace import WORK_FOLDER


@pytest.fixture(scope="session")
def prepared_sacre_coeur(real_data, tmp_path_factory):
    """The scene that `nerfw prepare` makes of 17 tourist photos."""
    out = tmp_path_factory.mktemp("prepared") / "sacre-coeur"
    Prepare([str(real_data / "sacre-coeur-photos")], out).main()
    return out


@pytest.fixture
def door(real_data):
    """Twelve small overlapping photos."""
    return sorted((real_data / "lund-door" / "images").iterdir())


def unplaced(out):
    return dict(line.split("\t") for line in (out / "unplaced.txt").read_text().splitlines())


def posed(folder, photos):
    (folder / "source").mkdir()
    for name, photo in photos.items():
        photo.save(folder / "source" / name, quality=95)
    Prepare([str(folder / "source")], folder / "out", feature_size=1100).main()
    return pycolmap.Reconstruction(folder / "out" / "sparse" / "0")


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
    assert all(np.array_equal(Image.open(it.photo.path), Image.open(source / name)) for name, it in scene.shots.items())
    model = pycolmap.Reconstruction(prepared_sacre_coeur / "sparse" / "0")
    assert model.num_cameras() == model.num_reg_images()
    assert model.num_points3D() > 500
    assert model.compute_mean_reprojection_error() < 1
    assert np.std([point.color for point in model.points3D.values()]) > 20


def test_one_camera_gives_one_lens_and_the_known_poses(door, tmp_path):
    model = posed(tmp_path, {path.name: Image.open(path) for path in door[::2]})
    assert (model.num_reg_images(), model.num_cameras()) == (6, 1)
    known = pycolmap.Reconstruction(door[0].parents[1] / "sparse" / "0")
    for path in door[2::2]:
        ours, theirs = (
            each.find_image_with_name(path.name).cam_from_world().rotation
            * each.find_image_with_name(door[0].name).cam_from_world().rotation.inverse()
            for each in (model, known)
        )
        assert np.degrees(ours.angle_to(theirs)) < 1


def test_a_zoomed_photo_among_others_of_its_size_gets_its_own_lens(real_data, tmp_path):
    paths = sorted((real_data / "captures" / "courthouse" / "images").iterdir())[:14:2]
    photos = {path.name: Image.open(path) for path in paths}
    size = np.array(photos[paths[3].name].size)
    photos[paths[3].name] = photos[paths[3].name].resize(size.tolist(), box=(*size / 8, *size * 7 / 8))
    model = posed(tmp_path, photos)
    lengths = [model.find_image_with_name(name).camera.focal_length for name in photos]
    assert lengths[3] / np.median(lengths) == pytest.approx(4 / 3, rel=0.05)


def test_leftovers_get_more_features_and_a_second_chance(door, tmp_path, monkeypatch):
    monkeypatch.setattr("nerfw_ns.preparation.features._FEATURES", 20)
    assert posed(tmp_path, {path.name: Image.open(path) for path in door[:8:2]}).num_reg_images() == 4


def test_features_lie_where_colmap_expects(tmp_path):
    centres = np.array([[101.5, 80.25], [300.3, 201.6], [502.75, 330.5]])
    grid = np.stack(np.meshgrid(np.arange(601), np.arange(403)), axis=-1) + 0.5
    blobs = sum(np.exp(-((grid - centre) ** 2).sum(-1) / 60) * (250 - centre[1] / 4) for centre in centres)
    for name in ("blobs.png", "blobs.jpg"):
        Image.fromarray(blobs.astype(np.uint8)).save(tmp_path / name, quality=98)
        for feature_size in (400, 700, 1600):
            spots, _ = sift.find_features(tmp_path / name, feature_size, 100)
            assert np.linalg.norm(spots[:, None, :2] - centres, axis=2).min(0).max() < 0.25


def test_matching_by_word_finds_most_of_what_comparing_everything_does(door):
    found = [sift.find_features(path, 800, 1000)[1] for path in door[:3:2]]
    words = sift.learn_vocabulary(found[0], 16)
    quick, exact = (
        set(map(tuple, sift.match(*(sift.index_features(each, vocabulary, 2) for each in found))))
        for vocabulary in (words, words[:1])
    )
    assert len(quick & exact) > 0.9 * len(exact) > 100


def test_only_what_most_of_a_folder_agrees_on_shares_a_lens(tmp_path):
    shots = {"a/0": (60, 40, 28), "a/1": (60, 40, 28), "a/2": (40, 60, 28), "a/3": (60, 40, 90)}
    shots |= {"b/4": (60, 40, 28), "b/5": (60, 40, 28), "b/6": (50, 40, 28), "b/7": (70, 40, 28)}
    copies = [Copy(Original(name, tmp_path, None), tmp_path / f"{name[2]}.jpg", shots[name][:2]) for name in shots]
    for copy in copies:
        Image.new("RGB", copy.size).save(copy.path, exif=focal_exif(shots[copy.original.name][2]))
    assert sorted(lenses.same_lens(copies)) == [["0.jpg", "1.jpg"], ["2.jpg"]]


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

    Prepare([str(source)], out, feature_size=800).main()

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
    assert scene_names(copies) == ["a.png", "a-2.png", "A-3.PNG", "caf_.jpg", "b_.jpeg"]


@pytest.mark.parametrize(("count", "message"), [(0, "0 usable photos"), (2, "2 usable photos"), (4, "fit together")])
def test_too_few_or_unrelated_photos(tmp_path, count, message):
    source, rng = tmp_path / "source", np.random.default_rng(0)
    source.mkdir()
    for number in range(count):
        Image.fromarray(rng.integers(0, 256, (64, 64, 3), np.uint8)).save(source / f"{number}.png")
    with pytest.raises(InputError, match=message):
        Prepare([str(source)], tmp_path / "out").main()
    assert [path.name for path in (tmp_path / "out").iterdir()] == [WORK_FOLDER]


def test_a_nearly_full_disk_stops_it_before_colmap_can_abort(door, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match="almost full"):
        Prepare([str(door[0].parent)], tmp_path / "out").main()


def test_a_killed_and_an_interrupted_run_carry_on(door, tmp_path, monkeypatch):
    source, out = tmp_path / "source", tmp_path / "out"
    source.mkdir()
    for path in door[:7]:
        shutil.copyfile(path, source / path.name)
    scratch = out / WORK_FOLDER / "scratch" / "posing"
    code = "import tyro; from nerfw_ns.cli.prepare import Prepare; tyro.cli(Prepare).main()"
    with subprocess.Popen([sys.executable, "-c", code, source, out], stdin=subprocess.DEVNULL) as run:
        while not (scratch / "database.db").exists() and run.poll() is None:
            time.sleep(0.01)
        run.kill()
    assert run.returncode == -signal.SIGKILL
    copied = {path: path.stat().st_mtime_ns for path in (scratch / "photos").iterdir()}

    save, sizes = mapping.save_snapshot, []

    def save_then_press_ctrl_c(model, snapshots):
        save(model, snapshots)
        sizes.append(model.num_reg_images())
        if sizes == [3, 4]:
            raise KeyboardInterrupt

    monkeypatch.setattr(mapping, "SNAPSHOT_SECONDS", 0)
    monkeypatch.setattr(mapping, "save_snapshot", save_then_press_ctrl_c)
    with pytest.raises(SystemExit, match="130"):
        Prepare([str(source)], out).main()
    assert {path: path.stat().st_mtime_ns for path in copied} == copied
    assert [path.name for path in out.iterdir()] == [WORK_FOLDER]

    Prepare([str(source)], out).main()
    assert sizes[:5] == [3, 4, 5, 6, 7]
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


def test_a_wing_that_hangs_by_a_few_matches_is_dropped():
    from nerfw_ns.preparation.mapping import _drop_loose_photos

    options = pycolmap.SyntheticDatasetOptions(num_rigs=1, num_frames_per_rig=8, num_points3D=100)
    model = pycolmap.synthesize_dataset(options)
    photos = sorted(model.reg_image_ids())
    assert not _drop_loose_photos(model)
    for at, point in enumerate(list(model.points3D.values())[3:]):
        for photo, spot in [(sight.image_id, sight.point2D_idx) for sight in point.track.elements]:
            if (photo in photos[:5]) == at % 2:
                model.delete_observation(photo, spot)
    assert _drop_loose_photos(model) and sorted(model.images) == photos[:5]
