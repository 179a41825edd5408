"""`nerfw prepare` on footage with the traits that spoil poses. Each gets right poses, or a refusal with the cause."""

import json
import shutil

import cv2
import footage
import numpy as np
import pytest
from footage import FOCAL, captioned, number_of, path, save_photos, save_video, turn_errors, view, walk
from PIL import Image, ImageFilter

from nerfw_ns.capture.collection import read_collection
from nerfw_ns.capture.photos import load_photo
from nerfw_ns.errors import InputError
from nerfw_ns.preparation.pipeline import prepare_scene

pytest.importorskip("pycolmap", "4.2")


def prepare(source, frames=None):
    return prepare_scene([str(source)], source.with_name("out"), 800, frames)


def errors(scene, poses, number=number_of):
    found = [shot.view.pose[:, :3] * (1, -1, -1) for shot in scene.shots.values()]
    return turn_errors(found, [poses[number(name)][0] for name in scene.shots])


def unplaced(scene):
    return dict(line.split("\t") for line in (scene.layout.root / "unplaced.txt").read_text().splitlines())


def ignored(shot):
    return load_photo(shot.photo)[..., 3] == 0


def test_clean_photos_are_posed_and_nothing_is_masked_or_left_out(tmp_path, capsys):
    scene = prepare(save_photos(tmp_path / "in", walk()))
    assert capsys.readouterr().out == "Placed 12 of 12 photos.\n"
    assert len(scene.shots) == 12 and errors(scene, path(12)).max() < 0.2
    assert not (scene.layout.root / "masks").exists() and not scene.warnings()
    assert all(
        shot.view.lens.size.tolist() == [400, 300] and not shot.view.lens.fisheye for shot in scene.shots.values()
    )


def test_two_clips_of_one_name_and_a_blurred_stretch(tmp_path):
    frames = [frame.filter(ImageFilter.GaussianBlur(5 * (6 <= at < 10))) for at, frame in enumerate(walk(32))]
    save_video(tmp_path / "in" / "card1" / "CLIP.MP4", frames[:16])
    save_video(tmp_path / "in" / "card2" / "CLIP.MP4", [frame.resize((336, 252)) for frame in frames[16:]], rate=50)
    scene = prepare(tmp_path / "in", frames=9)
    numbers = {name: number_of(name) + 16 * ("card2" in name) for name in scene.shots}
    sharp = [not 6 <= number < 10 for number in numbers.values()]
    assert sum(sharp) >= 13 and errors(scene, path(32), numbers.get)[sharp].max() < 1
    times = json.loads((scene.layout.root / "frame_times.json").read_text())
    assert times == {name: pytest.approx(number_of(name) / (50 if "card2" in name else 25)) for name in scene.shots}


def test_bars_are_cropped_off_with_their_subtitles(tmp_path):
    frames = [Image.new("RGB", (400, 380)) for _ in range(12)]
    for frame, picture in zip(frames, walk(), strict=True):
        frame.paste(picture, (0, 40))
    frames[3:7] = [captioned(frame, "Look at these walls", (90, 348)) for frame in frames[3:7]]
    scene = prepare(save_video(tmp_path / "walk.mp4", frames))
    assert len(scene.shots) >= 10 and errors(scene, path(12)).max() < 0.3
    for name, shot in scene.shots.items():
        lens, pixels = shot.view.lens, load_photo(shot.photo)
        top = round(150 - lens.cy)
        assert lens.width == 400 and 285 <= lens.height <= 300 - top and top >= 0 and pixels[..., 3].all()
        assert np.abs(pixels[..., :3] - np.array(walk()[number_of(name)], int)[top : top + lens.height]).mean() < 10
        assert len(shot.view.keypoints) > 100  # They still agree with the pose.


def with_logo(picture):
    copy = picture.copy()
    copy.paste(Image.fromarray(footage.mural(30)).resize((320, 320)).crop((0, 0, 130, 50)), (250, 240))
    return copy


@pytest.mark.parametrize(
    ("stamp", "stamped"),
    [(lambda it: captioned(it, "SAMPLE STUDIO 2021/06/14 f2.8"), range(12)), (with_logo, range(2, 7))],
)
def test_a_stamp_is_masked_in_the_photos_that_have_it(tmp_path, stamp, stamped):
    pictures = [stamp(picture) if at in stamped else picture for at, picture in enumerate(walk())]
    scene = prepare(save_photos(tmp_path / "in", pictures))
    assert len(scene.shots) == 12 and errors(scene, path(12)).max() < 0.2
    for name, shot in scene.shots.items():
        letters = (np.array(pictures[number_of(name)]) != np.array(walk()[number_of(name)])).any(axis=2)
        assert ignored(shot)[letters].mean() > 0.9 if letters.any() else not ignored(shot).any()
        assert ignored(shot).mean() < 0.12


def test_a_bonnet_that_mirrors_the_place_is_masked(tmp_path):
    x, y = footage.offsets()
    bonnet, pictures = y > 85 + x * x / 900, []
    for picture in walk():
        mirrored = np.array(picture.filter(ImageFilter.GaussianBlur(3)))[::-1] * 0.2 + (110, 10, 10)
        pictures.append(Image.fromarray(np.where(bonnet[..., None], mirrored, picture).astype(np.uint8)))
    for shot in prepare(save_photos(tmp_path / "in", pictures)).shots.values():
        kept = ~ignored(shot)
        assert not kept[bonnet[: len(kept)]].any() and kept.sum() > 0.95 * (~bonnet).sum()


def test_captions_do_not_stop_frames_from_being_taken(tmp_path):
    from nerfw_ns.preparation.video import take_frames

    frames = [Image.blend(frame, Image.new("RGB", frame.size, "grey"), 0.3) for frame in walk(32)]
    for row in range(0, 150, 30):
        frames = [captioned(frame, "SAMPLE STUDIO 2021/06/14 15:42 f2.8", (5, row)) for frame in frames]
    assert len(take_frames(save_video(tmp_path / "walk.mp4", frames), "walk", tmp_path / "frames", None)) > 20


def test_the_far_distance_and_the_sky_of_a_camera_that_never_turns_are_no_overlay():
    from nerfw_ns.preparation.overlays import find_overlay

    random, ground, pictures = np.random.default_rng(0), footage.mural(0)[..., 0], []
    for shift in range(0, 240, 20):
        picture = np.linspace(200, 240, 300)[:, None] + random.normal(0, 1, (300, 400))
        picture[120:] = ground[:180, shift : shift + 400] * 0.7
        picture[40:80, 150:230] = ground[300:340, :80]  # A far peak.
        pictures.append(picture.astype(np.float32))
    overlay = find_overlay(pictures)
    assert not overlay.fixed.any() and overlay.distant[50:70, 160:220].all() and not overlay.is_backdrop


def with_follower(pictures):
    """A board that stays about where it is in the frame, and has most of the features. Also returns its masks."""
    board, masks, pictures = Image.fromarray(footage.mural(20)).resize((150, 230)), [], [it.copy() for it in pictures]
    for at, picture in enumerate(pictures):
        corner = (round(125 + 25 * np.sin(at * 0.9)), round(40 + 20 * np.cos(at * 1.3)))
        picture.paste(board, corner)
        masks.append(Image.new("L", picture.size, 255))
        masks[-1].paste(0, (*corner, corner[0] + 150, corner[1] + 230))
    return pictures, masks


def test_what_the_camera_follows_is_refused_by_name_and_a_mask_cures_it(tmp_path):
    pictures, masks = with_follower(walk(10))
    with pytest.raises(InputError, match=r"moves by itself.*masks/a\.png"):
        prepare(save_photos(tmp_path / "plain" / "in", pictures))
    save_photos(tmp_path / "in" / "masks", masks, "png")
    scene = prepare(save_photos(tmp_path / "in", pictures))
    assert len(scene.shots) == 10 and errors(scene, path(10)).max() < 0.5
    for shot in scene.shots.values():
        columns, rows = shot.view.keypoints.astype(int).T
        assert not ignored(shot)[rows, columns].any()


def test_a_camera_that_follows_a_runner_only_goes_forward(real_data, dino_weights, tmp_path):
    scene = prepare_scene([str(real_data / "restaurant.mp4")], tmp_path / "out", 1600)
    views = [scene.shots[name].view for name in sorted(scene.shots)]
    poses = np.array([each.pose for each in views])
    steps = np.diff(poses[:, :, 3], axis=0)
    assert len(views) >= 28 and len({each.lens for each in views}) == 1
    assert (np.sum(steps * -poses[1:, :, 2], axis=1) > 0.5 * np.linalg.norm(steps, axis=1)).all()
    assert all(ignored(shot)[35:55, 730:790].all() and ignored(shot).mean() < 0.03 for shot in scene.shots.values())


def test_without_the_recogniser_the_runner_is_refused_with_that_reason(real_data, tmp_path):
    with pytest.raises(InputError, match=r"moves by itself.*People were not looked for.*NERFW_OFFLINE"):
        prepare_scene([str(real_data / "restaurant.mp4")], tmp_path / "out", 1600)


@pytest.mark.parametrize("lens", ["plain", "fisheye", "zoom"])
def test_a_pan_is_refused(tmp_path, lens):
    rays = {"plain": lambda at: None, "fisheye": lambda at: footage.fisheye(180)}
    rays["zoom"] = lambda at: footage.pinhole(FOCAL * 1.06**at)
    pictures = [view(pose, rays[lens](at)) for at, pose in enumerate(path(8, radius=0))]
    with pytest.raises(InputError, match=r"no depth.*on the spot.*walking"):
        prepare(save_photos(tmp_path / "in", pictures))


@pytest.mark.parametrize("tripods", [1, 4])
def test_a_turntable_is_refused(tmp_path, tripods):
    random, pictures = np.random.default_rng(0), []
    for at, pose in enumerate(footage.orbit(24)):
        picture, subject = walk()[3 * (at * tripods // 24)].copy(), footage.box(pose)
        picture.paste(subject, mask=subject)
        pictures.append(Image.fromarray((picture + random.normal(0, 3, (300, 400, 3))).clip(0, 255).astype(np.uint8)))
    with pytest.raises(InputError, match=r"camera stands still.*turntable.*move the camera"):
        prepare(save_photos(tmp_path / "in", pictures))


def test_several_shots_from_each_spot_of_a_tripod_are_no_turntable(tmp_path):
    passer_by, pictures = Image.fromarray(footage.mural(20)).resize((50, 110)), []
    for at in range(21):
        pictures.append(walk(7)[at // 3].copy())
        pictures[-1].paste(passer_by.rotate(40 * (at // 3)), (30 + 110 * (at % 3), 150 + 9 * (at % 4)))
    scene = prepare(save_photos(tmp_path / "in", pictures))
    assert scene.layout.masks is None and errors(scene, path(7), lambda name: number_of(name) // 3).max() < 0.5
    assert len(scene.layout.reconstruction.views) == 21


def test_a_pan_past_something_that_turns_is_refused(tmp_path):
    pictures = [view(pose) for pose in path(10, radius=0, degrees=40)]
    for picture, pose in zip(pictures, footage.orbit(40), strict=False):
        picture.paste(toy := footage.box(pose).resize((200, 150)), (100, 120), toy)
    with pytest.raises(InputError, match=r"no depth|moves by itself"):
        prepare(save_photos(tmp_path / "in", pictures))


def test_copies_count_once_and_the_best_stays(tmp_path):
    source = save_photos(tmp_path / "in", walk(8))
    shutil.copyfile(source / "00.jpg", source / "00 (1).jpg")
    walk(8)[1].resize((267, 200)).save(source / "small.webp", quality=60)
    walk(8)[2].convert("L").save(source / "grey.png")
    walk(8)[3].point(lambda level: 255 * (level / 255) ** 0.7).save(source / "pale.jpg", quality=40)
    scene = prepare(source)
    originals = {"00 (1).jpg": 0, "small.webp": 1, "grey.png": 2, "pale.jpg": 3}
    assert unplaced(scene) == {name: f"it is a copy of 0{number}.jpg" for name, number in originals.items()}
    assert len(scene.shots) == 8


def test_photos_from_one_spot_with_somebody_else_in_them_are_no_copies():
    from nerfw_ns.capture.copies import find_copies, outline

    pictures = [np.array(walk()[0]) for _ in range(3)]
    pictures[1][200:230, 100:112] = 0
    assert find_copies(np.array([outline(picture) for picture in pictures]), pictures.__getitem__) == {2: 0}


def test_frames_that_a_rolling_shutter_has_bent_are_not_passed_in_silence(tmp_path, capsys):
    x, y = np.meshgrid(*(np.arange(side, dtype=np.float32) for side in footage.SIZE))
    bent = [
        cv2.remap(np.array(it), x + 3 * np.sin(y / 40 + 2 * at), y + 3 * np.sin(y / 50 + 4 * at), 1)
        for at, it in enumerate(walk())
    ]
    try:
        prepare(save_photos(tmp_path / "in", map(Image.fromarray, bent)))
        said = capsys.readouterr().out
    except InputError as error:
        said = str(error)
    assert "shaking camera" in said


def test_a_fisheye_gets_a_fisheye_lens(tmp_path):
    scene = prepare(save_photos(tmp_path / "in", [view(pose, footage.fisheye(170)) for pose in path(10)]))
    assert len(scene.shots) == 10 and errors(scene, path(10)).max() < 0.3
    assert all(it.view.lens.fisheye and it.view.lens.fx == pytest.approx(170, rel=0.01) for it in scene.shots.values())


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_zoom_gets_every_focal_length(tmp_path, monkeypatch, interrupted):
    focals = FOCAL * np.interp(range(16), (5, 10), (1, 1.5))
    frames = [view(pose, footage.pinhole(focal)) for pose, focal in zip(path(16), focals, strict=True)]
    video = save_video(tmp_path / "zoom.mp4", frames)
    if interrupted:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr("nerfw_ns.preparation.placing.Placing._checked", lambda *_: 1 / 0)
            prepare(video, frames=40)
    scene = prepare(video, frames=40)
    lenses = {number_of(name): shot.view.lens for name, shot in scene.shots.items()}
    assert len(lenses) >= 14 and len(set(lenses.values())) < 10
    assert all(lens.fx == pytest.approx(focals[number], rel=0.03) for number, lens in lenses.items())


def test_a_run_of_zooms_grows_from_its_surest_photo():
    from nerfw_ns.preparation.lenses import steady_runs

    runs = steady_runs(np.array([0.7, 1, 1.01, 1.2, 1.4, 1.45, 1]), np.array([0.5, 0.01, 0.02, 0.03, 0.02, 0.1, 0.04]))
    assert sorted(run.tolist() for run in runs) == [[0, 1, 2], [3], [4, 5], [6]]


def test_panoramas_are_posed_and_cut_into_views_that_match_their_cameras(tmp_path):
    poses = path(5)
    scene = prepare(save_photos(tmp_path / "in", [view(pose, footage.sphere(800)) for pose in poses]))
    assert len(scene.shots) == 5 * 6 and not scene.problems
    to_room = poses[0][0] @ (scene.shots["00_front.jpg"].view.pose[:, :3] * (1, -1, -1)).T
    for name, shot in scene.shots.items():
        lens, turn = shot.view.lens, to_room @ shot.view.pose[:, :3] * (1, -1, -1)
        true = view((turn, poses[number_of(name)][1]), footage.pinhole(lens.fx, (lens.width, lens.height)))
        shift, likeness = cv2.phaseCorrelate(*(np.float32(it)[..., 1].copy() for it in (load_photo(shot.photo), true)))
        assert np.abs(shift).max() < 0.2 and likeness > 0.5


def test_a_photo_that_is_merely_twice_as_wide_as_high_is_no_panorama(tmp_path):
    scene = prepare(save_photos(tmp_path / "in", [picture.crop((0, 50, 400, 250)) for picture in walk(8)]))
    assert len(scene.shots) == 8


def test_like_sides_do_not_fold_a_ring_of_photos(tmp_path):
    poses = footage.orbit(32)
    scene = prepare(save_photos(tmp_path / "in", [footage.box(pose, twin_sides=True) for pose in poses], "png"))
    assert len(scene.shots) >= 30 and errors(scene, poses).max() < 2


def test_a_can_with_its_label_twice_is_circled_without_a_jump(real_data, tmp_path):
    scene = prepare_scene([str(real_data / "captures" / "can" / "images")], tmp_path / "out", 1600)
    backs = np.array([scene.shots[name].view.pose[:, 2] for name in sorted(scene.shots)])
    assert len(backs) == 71 and np.sum(backs[1:] * backs[:-1], axis=1).min() > np.cos(np.radians(30))


def test_cut_outs_of_a_nearly_symmetric_toy_are_posed_rightly_or_left_out(real_data, tmp_path):
    frames = json.loads((real_data / "lego" / "transforms_train.json").read_text())["frames"]
    poses = {frame["file_path"]: np.array(frame["transform_matrix"])[:3] for frame in frames}
    ring = [name for name, pose in poses.items() if 0.37 < pose[2, 2] < 0.74]
    ring.sort(key=lambda name: np.arctan2(*poses[name][1::-1, 3]))
    source = save_photos(tmp_path / "in", [Image.open(real_data / "lego" / f"{name}.png") for name in ring], "png")
    scene = prepare_scene([str(source)], tmp_path / "out", 1600)
    assert len(scene.shots) >= 15 and errors(scene, [(poses[name][:, :3] * (1, -1, -1),) for name in ring]).max() < 5
    assert len(scene.shots) + len(unplaced(scene)) == len(ring)


def test_no_pair_of_photos_stops_the_matching():
    import pycolmap

    from nerfw_ns.preparation.matching import Sighting, verify

    camera, random = pycolmap.Camera.create_from_model_name(1, "SIMPLE_RADIAL", 400, 400, 300), np.random.default_rng(0)
    spread, matches = random.uniform(0, 300, (40, 2)), np.tile(np.arange(40)[:, None], 2)
    shapes = [spread, spread + 9, np.full((40, 2), 7.0), spread[:, [0, 0]], np.repeat(spread[:4], 10, axis=0)]
    counts = [len(verify(matches, Sighting(camera, a, 1), Sighting(camera, b, 1))) for a in shapes for b in shapes]
    assert not any(counts[:: len(shapes) + 1])  # Nothing moves between a photo and itself.


def test_a_log_file_hears_of_long_work(capsys, monkeypatch):
    import time

    from nerfw_ns.preparation import progress

    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.01)
    with progress.progress_bar("Placing photos", 10) as report:
        report(3)
        log, ends = "", time.monotonic() + 60
        while "30%" not in log and time.monotonic() < ends:
            log += capsys.readouterr().err
        assert "Placing photos" in log and "30%" in log


@pytest.mark.parametrize("crop", [None, (40, 0, 340, 300)])
def test_no_generated_split_trains_on_a_held_out_photos_twin(tmp_path, crop):
    (tmp_path / "images").mkdir()
    frames, (left, _, right, _) = [], crop or (0, 0, 400, 300)
    for at, ((turn, position), picture) in enumerate(zip(path(12), walk(), strict=True)):
        matrix = np.vstack([np.column_stack([turn * (1, -1, -1), position]), (0, 0, 0, 1)]).tolist()
        picture.save(tmp_path / "images" / f"a{at:02}.jpg", quality=95)
        picture.crop(crop).save(tmp_path / "images" / f"b{at:02}.jpg", quality=50)
        frames.append({"file_path": f"images/a{at:02}.jpg", "transform_matrix": matrix, "w": 400, "cx": 200})
        frames.append(frames[-1] | {"file_path": f"images/b{at:02}.jpg", "w": right - left, "cx": 200 - left})
    (tmp_path / "transforms.json").write_text(json.dumps({"h": 300, "fl_x": FOCAL, "frames": frames}))
    scene = read_collection(tmp_path, validation_every=7)
    held_out = {number_of(name) for name in scene.split.test + scene.split.val}
    assert len(held_out) >= 3 and {number_of(name) for name in scene.split.train} == set(range(12)) - held_out
    assert any("held-out photo's picture" in warning for warning in scene.warnings())

    (tmp_path / "test_list.txt").write_text("a03.jpg\n")
    assert "b03.jpg" in read_collection(tmp_path).split.train
