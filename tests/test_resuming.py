"""A run owns its folder, its frame, its split and its settings."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from filelock import FileLock
from PIL import Image
from run_copies import read_config
from tiny_runs import contents, tiny_run
from tiny_scenes import tiny_scene
from training import TINY, config_for, ns_train

from nerfw_ns.engine.checkpoints import list_checkpoints
from nerfw_ns.engine.runs import open_run, train


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tiny_run(tmp_path)


def newest(run):
    (other,) = set(run.parent.iterdir()) - {run}
    return other


@pytest.mark.parametrize("resume", [False, True])
def test_load_config_trains_in_a_new_folder_and_takes_other_flags(run, resume, capsys):
    before, steps = contents(run), 103 if resume else 3
    flags = ("--max-num-iterations", steps, "--optimizers.codes.optimizer.lr", 0.002)
    ns_train("nerfw", "--load-config", run / "config.yml", *flags, *(("--load-dir", run) if resume else ()))
    assert contents(run) == before
    config = read_config(newest(run) / "config.yml")
    assert (config.optimizers["codes"]["optimizer"].lr, config.pipeline.model.levels) == (0.002, 2)
    assert list(list_checkpoints(newest(run) / "nerfstudio_models")) == [steps - 1]
    assert ("Resuming after step 99" in capsys.readouterr().out) == resume


def test_a_timestamp_that_is_taken_is_refused(run, tmp_path):
    before = contents(tmp_path)
    with pytest.raises(SystemExit, match=r"already holds a run.*--timestamp"):
        ns_train("nerfw", "--data", "scene", "--timestamp", "run", "--max-num-iterations", 1)
    assert contents(tmp_path) == before


def test_runs_that_start_in_the_same_second_get_a_folder_each(run, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "nerfstudio.engine.trainer.TrainerConfig.set_timestamp", lambda c: vars(c).update(timestamp="t")
    )

    def start(seed):
        config = config_for(tmp_path / "scene", tmp_path / "race", 1)
        config.machine.seed = seed
        config.set_timestamp()
        config.save_config()
        return config.get_base_dir()

    with ThreadPoolExecutor(4) as pool:
        folders = list(pool.map(start, range(4)))
    assert [read_config(folder / "config.yml").machine.seed for folder in folders] == [0, 1, 2, 3]


def test_resuming_in_place_prunes_only_the_checkpoint_that_it_continues(run):
    models = run / "nerfstudio_models"
    shutil.copy(models / "step-000000099.ckpt", models / "step-000000050.ckpt")
    with pytest.raises(SystemExit, match="already holds a run"):
        ns_train("nerfw", "--load-dir", run, "--timestamp", "run", "--load-step", 50)
    ns_train("nerfw", "--load-dir", run, "--timestamp", "run", "--max-num-iterations", 102)
    assert sorted(list_checkpoints(models)) == [50, 101]


def test_a_resume_keeps_its_settings_but_for_those_given(run, capsys):
    rays, decay = "--pipeline.datamanager.train-num-rays-per-batch", "--optimizers.grids.optimizer.weight-decay"
    ns_train("nerfw", "--load-dir", run, "--max-num-iterations", 102, "--machine.seed", 42, rays, 99, decay, 0.5)
    config = read_config(newest(run) / "config.yml")
    assert (config.optimizers["networks"]["optimizer"].lr, config.pipeline.model.loss.depth) == (4e-3, 0.03)
    assert (config.machine.seed, config.pipeline.datamanager.train_num_rays_per_batch) == (42, 99)
    (checkpoint,) = newest(run).glob("*/*.ckpt")
    assert torch.load(checkpoint)["optimizers"]["grids"]["param_groups"][0]["weight_decay"] == 0.5
    listed = capsys.readouterr().out
    assert "--machine.seed: 7 -> 42" in listed and f"{rays}: 256 -> 99" in listed and "optimizer.lr" not in listed
    assert "sized-for-steps" not in listed


def test_steps_that_are_given_replace_inherited_minutes(run):
    (run / "config.yml").write_text((run / "config.yml").read_text().replace("max_minutes: null", "max_minutes: 5.0"))
    ns_train("nerfw", "--load-dir", run, "--max-num-iterations", 101)
    assert list(list_checkpoints(newest(run) / "nerfstudio_models")) == [100]


@pytest.mark.parametrize(
    ("method", "flags", "message"),
    [
        ("nerfw", ("--pipeline.model.levels", 8), "levels cannot change on resuming"),
        ("nerfw", ("nerfw-data", "--train-every", 2), "--train-every asks for another split"),
        ("nerfw-paper", (), "is not a run of nerfw-paper"),
    ],
)
def test_what_cannot_change_is_refused(run, method, flags, message):
    with pytest.raises(SystemExit, match=message):
        ns_train(method, "--load-dir", run, *flags)
    assert [path.name for path in run.parents[1].glob("*/*")] == ["run"]


def test_a_lone_checkpoint_resumes_and_says_what_it_lacks(run, tmp_path, capsys):
    lone = shutil.copy(run / "nerfstudio_models/step-000000099.ckpt", tmp_path / "scene.ckpt")
    flags = ("--max-num-iterations", 101, "--vis", "tensorboard", "--pipeline.model.backend", "torch")
    ns_train("nerfw", "--data", "scene", "--load-checkpoint", lone, *flags)
    assert "has no config.yml with it" in capsys.readouterr().out
    before, after = (open_run(folder).render_photo(1)["rgb"] for folder in (run, newest(run)))
    assert (before - after).abs().mean() < 3 / 255


@pytest.fixture
def posed(tmp_path):
    """Twelve photos with no split file, and a run on the first eight."""
    scene = tiny_scene(photos=12, points=80)

    def write(name, photos=8, points=slice(None)):
        part = type(scene)(**vars(scene))
        part.names, part.rotations, part.centres = (
            scene.names[:photos],
            scene.rotations[:photos],
            scene.centres[:photos],
        )
        part.points, part.colors, part.keypoints = (
            scene.points[points],
            scene.colors[points],
            scene.keypoints[:photos, points],
        )
        return part.write(tmp_path / name)

    first = open_run(train(config_for(write("first"), tmp_path / "runs", 3, rays=64, backend="torch", **TINY)))
    return scene, write, first


def resume(first, data, output):
    config = config_for(data, output, 5)
    config.load_dir = first.run
    config.save_config()
    trainer = config.setup()
    trainer.setup()
    return trainer.pipeline


def point_at(first, data):
    text = (first.run / "config.yml").read_text()
    (first.run / "config.yml").write_text(text.replace("- first\n", f"- {data.name}\n"))
    return open_run(first.run)


def test_other_sparse_points_leave_the_cameras_where_they_were(posed, tmp_path):
    scene, write, first = posed
    data = write("second", points=scene.points[:, 0] > 10)
    resumed = resume(first, data, tmp_path / "resumed")
    for pipeline in (resumed, point_at(first, data)):
        assert torch.equal(pipeline.scene.cameras.camera_to_worlds, first.scene.cameras.camera_to_worlds)
        assert torch.equal(pipeline.render_photo(1)["rgb"], first.render_photo(1)["rgb"])
    rays, batch = resumed.datamanager.next_train(0)
    count = len(batch["distance"])
    ends = rays.origins[:count] + rays.directions[:count] * batch["distance"][:, None]
    assert torch.cdist(ends, first.scene.points).amin(1).max() < 0.06


def test_other_poses_are_refused(posed, tmp_path):
    scene, write, first = posed
    scene.centres[3] += np.array([0, 0, 0.3])
    data = write("second")
    for use in (lambda: resume(first, data, tmp_path / "resumed"), lambda: point_at(first, data)):
        with pytest.raises(SystemExit, match=r"are not those that the run was trained with: p03\.png"):
            use()
    assert not (tmp_path / "resumed").exists()


def test_photos_added_later_leave_the_split_alone(posed, tmp_path):
    _, write, first = posed
    scores = first.get_average_eval_image_metrics(0)
    data = write("first", photos=12)
    assert open_run(first.run).get_average_eval_image_metrics(0) == scores
    assert resume(first, data, tmp_path / "resumed").scene.names == first.scene.names


def test_a_photo_that_lost_its_pose_is_named(posed, tmp_path):
    _, write, first = posed
    with pytest.raises(SystemExit, match=r"another set of photos.*p07\.png"):
        resume(first, write("second", photos=7), tmp_path / "resumed")


def test_the_config_of_a_resumed_run_starts_afresh(run, capsys):
    ns_train("nerfw", "--load-dir", run, "--timestamp", "run", "--max-num-iterations", 101)
    ns_train("nerfw", "--load-config", run / "config.yml", "--max-num-iterations", 2)
    assert list(list_checkpoints(newest(run) / "nerfstudio_models")) == [1]
    assert "starts afresh" in capsys.readouterr().out


def test_a_run_that_is_still_training_is_not_resumed_in_place(run):
    before = (run / "config.yml").read_text()
    with FileLock(run / ".training"), pytest.raises(SystemExit, match="is still training"):
        ns_train("nerfw", "--load-dir", run, "--timestamp", "run", "--max-num-iterations", 101)
    assert (run / "config.yml").read_text() == before
    assert list(list_checkpoints(run / "nerfstudio_models")) == [99]


@pytest.fixture
def synthetic(tmp_path, monkeypatch):
    """A Blender scene whose splits use the same names, each split in a colour of its own."""
    monkeypatch.chdir(tmp_path)
    for number, split in enumerate(("train", "val", "test")):
        (tmp_path / "toy" / split).mkdir(parents=True)
        frames = []
        for index in range(2):
            Image.new("RGBA", (32, 32), (100 * number, 0, 0, 255)).save(tmp_path / "toy" / split / f"r_{index}.png")
            pose = np.eye(4)
            pose[:3, 3] = (index, number, 4)
            frames.append({"file_path": f"./{split}/r_{index}", "transform_matrix": pose.tolist()})
        (tmp_path / f"toy/transforms_{split}.json").write_text(json.dumps({"camera_angle_x": 0.7, "frames": frames}))

    def train_and_resume(parser, *flags):
        small = ("--pipeline.model.log2-entries", 6, "--pipeline.datamanager.train-num-rays-per-batch", 16)
        quiet = ("--pipeline.model.backend", "torch", "--vis", "tensorboard", "--timestamp", "first")
        ns_train("nerfw", "--data", "toy", *small, *quiet, "--max-num-iterations", 1, parser, *flags)
        ns_train(
            "nerfw", "--load-dir", "outputs/toy/nerfw/first", "--timestamp", "next", "--max-num-iterations", 2, parser
        )
        return open_run(tmp_path / "outputs/toy/nerfw/next")

    return train_and_resume


def test_naming_the_dataparser_again_resets_none_of_its_settings(synthetic):
    parser = synthetic("nerfw-blender", "--perturb", "color", "--downscale-factor", 2).config.datamanager.dataparser
    assert (parser.perturb, parser.downscale_factor) == (("color",), 2)


def test_photos_of_one_name_in_several_splits_are_told_apart(synthetic):
    resumed = synthetic("blender-data")
    reds = {split: int(resumed.pixels(photos[0])[0, 0, 0]) for split, photos in resumed.scene.splits.items()}
    assert reds == {"train": 0, "val": 100, "test": 200}
