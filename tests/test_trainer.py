"""Budgets, repeats, resumes, and everything that must not lose a run."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training import TINY, config_for

from nerfw_ns.engine.checkpoints import find_checkpoint, list_checkpoints
from nerfw_ns.engine.runs import open_run, train
from nerfw_ns.engine.schedule import Schedule
from nerfw_ns.storage import FORMAT_VERSION


@pytest.fixture
def tiny(demo_scene, tmp_path):
    def make(name, steps, scene=demo_scene, **trainer):
        config = config_for(scene, tmp_path / name, steps, rays=128, **TINY)
        vars(config).update(trainer)
        return config

    return make


def started(config):
    config.save_config()
    torch.manual_seed(config.machine.seed)
    trainer = config.setup()
    trainer.setup()
    return trainer


def checkpoint(config):
    return torch.load(find_checkpoint(config.get_checkpoint_dir(), None)[1], weights_only=True)


def same_weights(first, second):
    return all(torch.equal(value, second["pipeline"][name]) for name, value in first["pipeline"].items())


def at_steps(trainer, steps, action):
    """Call `action(losses)` during the given steps."""
    model, original = trainer.pipeline.model, trainer.pipeline.model.get_loss_dict

    def get_loss_dict(*arguments):
        losses = original(*arguments)
        if model.step in steps:
            action(losses)
        return losses

    model.get_loss_dict = get_loss_dict


def poison(losses):
    losses["static_colour"] = losses["static_colour"] * torch.nan


def test_a_seed_repeats_and_another_does_not(tiny):
    configs = [tiny(name, 10) for name in "abc"]
    configs[2].machine.seed += 1
    for config in configs:
        train(config)
    first, again, other = map(checkpoint, configs)
    assert same_weights(first, again)
    assert not same_weights(first, other)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_resumed_run_equals_an_unbroken_one(tiny, number):
    whole, broken = tiny("whole", 24), tiny("broken", 24)
    train(whole)
    trainer = started(broken)
    at_steps(trainer, {11}, lambda losses: os.kill(os.getpid(), number))
    with pytest.raises(SystemExit) as stop:
        trainer.train()
    assert stop.value.code == 128 + number
    assert checkpoint(broken)["step"] == 11

    (broken.get_checkpoint_dir() / ".DS_Store").touch()
    assert open_run(broken.get_base_dir()).model.step == 11
    resumed = tiny("resumed", 24, load_dir=broken.get_checkpoint_dir())
    resumed.pipeline.model.log2_entries = 14  # Another machine's preset.
    train(resumed)
    assert checkpoint(resumed)["step"] == 23
    assert same_weights(checkpoint(whole), checkpoint(resumed))


def test_max_minutes_sets_the_length_and_stretches_the_schedule(tiny, monkeypatch):
    trainer = started(tiny("timed", 5, max_minutes=1.0))
    clock = type("Clock", (), {"monotonic": staticmethod(lambda: 2.0 * trainer.step)})
    monkeypatch.setattr("nerfw_ns.engine.budget.time", clock)
    tick = trainer.budget.tick
    monkeypatch.setattr(trainer.budget, "tick", lambda aside: tick())  # By this clock the parts' work takes no time.
    trainer.train()
    assert trainer.step == 30
    adam, schedule = trainer.config.optimizers["grids"].values()
    last_rate = trainer.optimizers.optimizers["grids"].param_groups[0]["lr"]
    assert last_rate == pytest.approx(adam.lr * schedule.factor(30, 58 / 60))


def test_schedules_by_hand():
    assert [Schedule("plateau", 0.2, 0).factor(9, at) for at in (0.5, 0.8, 1)] == pytest.approx([1, 0.6, 0.2])
    assert Schedule(final=0.2, warmup_steps=3).factor(1, 0.5) == pytest.approx(0.5 * 0.6)
    assert Schedule("exponential", final=0.01, warmup_steps=0).factor(9, 0.5) == pytest.approx(0.1)


def test_tensorboard_gets_every_term_and_the_pictures(demo_run):
    events = EventAccumulator(str(demo_run.parent)).Reload().Tags()
    terms = {"static_colour", "transient_colour", "log_beta", "transient_density", "matte", "ending", "distortion"}
    assert {f"Train Loss Dict/{term}" for term in terms} <= set(events["scalars"])
    assert {f"Eval Images/train {name}" for name in ("static", "transient", "beta")} <= set(events["images"])


def test_a_non_finite_loss_skips_its_step(tiny):
    trainer = started(tiny("nan", 8))
    at_steps(trainer, {3, 4}, poison)
    trainer.train()
    saved = checkpoint(trainer.config)
    assert saved["step"] == 7
    assert saved["optimizers"]["grids"]["state"][0]["step"] == 6
    assert all(value.isfinite().all() for value in saved["pipeline"].values())


def test_a_lasting_non_finite_loss_stops_with_its_cause_and_keeps_the_checkpoint(tiny):
    trainer = started(tiny("nan", 100, steps_per_save=5))
    at_steps(trainer, range(7, 100), poison)
    with pytest.raises(SystemExit, match=r"static_colour.*not finite.*step-000000005\.ckpt"):
        trainer.train()
    assert open_run(trainer.base_dir).model.step == 5


def test_non_finite_weights_are_never_saved(tiny):
    trainer = started(tiny("nan", 100, steps_per_save=5))
    at_steps(trainer, {10}, lambda losses: trainer.pipeline.model.field.proposal.register_hook(lambda g: g * torch.nan))
    with pytest.raises(SystemExit, match="proposal is no longer finite"):
        trainer.train()
    assert checkpoint(trainer.config)["step"] == 5


@pytest.fixture
def disk():
    """`disk(n)` lets no file grow past n bytes, and `disk(None)` makes room again."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    yield lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, limits if size is None else (size, limits[1]))
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_disk_that_stays_full_keeps_the_last_checkpoint(tiny, disk, monkeypatch):
    monkeypatch.setattr("nerfw_ns.engine.trainer._PATIENCE_SECONDS", 0)
    monkeypatch.setattr("sys.stdin", None)
    trainer = started(tiny("full", 20, steps_per_save=5))
    at_steps(trainer, {7}, lambda losses: disk(1_000_000))
    with pytest.raises(SystemExit, match=r"Cannot write .*step-000000019\.ckpt.*Free some space"):
        trainer.train()
    disk(None)
    assert not list(trainer.base_dir.glob(".partial-*"))
    assert open_run(trainer.base_dir).model.step == 5


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_training_outlasts_a_full_disk_and_saves_once_there_is_room(tiny, disk, monkeypatch, capsys):
    monkeypatch.setattr("nerfw_ns.engine.trainer._RETRY_STEPS", 3)
    config = tiny("full", 40, steps_per_save=20, steps_per_eval_image=4, save_only_latest_checkpoint=False)
    config.logging.steps_per_log = 1
    trainer = started(config)
    at_steps(trainer, {2}, lambda losses: disk(1))
    at_steps(trainer, {25}, lambda losses: disk(None))
    trainer.train()
    assert sorted(list_checkpoints(trainer.checkpoint_dir)) == [26, 39]
    warnings = capsys.readouterr().err
    assert warnings.count("TensorboardWriter failed") == warnings.count("saves as soon as it can") == 1


def test_the_last_checkpoint_waits_for_room(tiny, disk, monkeypatch):
    trainer = started(tiny("full", 3))
    at_steps(trainer, {2}, lambda losses: disk(1_000_000))
    monkeypatch.setattr("time.sleep", lambda seconds: disk(None))
    trainer.train()
    assert checkpoint(trainer.config)["step"] == 2


@pytest.mark.parametrize("work", ["_log", "_update_viewer_state", "_log_pictures", "_init_viewer_state"])
def test_work_beside_the_training_may_fail(tiny, work, capsys):
    def fail(*arguments):
        raise MemoryError("no room")

    trainer = started(tiny("run", 6, steps_per_eval_image=2))
    setattr(trainer, work, fail)
    trainer.train()
    assert checkpoint(trainer.config)["step"] == 5
    assert capsys.readouterr().err.count("failed, and training goes on: no room") == 1


def test_logged_pictures_are_small_whatever_the_photos(tiny, demo_scene, tmp_path):
    scene = shutil.copytree(demo_scene, tmp_path / "scene")
    for name in ("train_000.png", "test_000.png"):
        photo = Image.open(scene / "dense/images" / name)
        photo.resize((photo.width * 20, photo.height * 20)).save(scene / "dense/images" / name, compress_level=0)
    pipeline = started(tiny("run", 1, scene=scene)).pipeline
    assert pipeline.pixels(0).shape[:2].numel() > 1e6
    scores, pictures = pipeline.get_eval_image_metrics_and_images(0)
    assert max(pictures["train static"].shape) == 512 and pictures["held out"].shape[0] <= 512
    assert scores["psnr"] > 3


@pytest.mark.parametrize("file", ["nerfstudio_models/step-000000001.ckpt", "scene.pt"])
def test_a_zeroed_stretch_is_found_and_named(tiny, file):
    path = train(tiny("run", 2)).parent / file
    content = bytearray(path.read_bytes())
    at = next(at for at in range(len(content) // 3, len(content)) if 0 not in content[at : at + 16])
    content[at : at + 16] = bytes(16)
    path.write_bytes(content)
    for use in (lambda run: open_run(run), lambda run: train(tiny("resumed", 4, load_dir=run))):
        with pytest.raises(SystemExit, match=f"{file} is damaged"):
            use(tiny("run", 2).get_base_dir())


KILLED_WHILE_SAVING = """
import os, pathlib, signal, sys
from training import TINY, config_for
from nerfw_ns.engine.runs import train

write = pathlib.Path.write_bytes
def die_halfway(path, data):
    if path.name == "step-000000010.ckpt":
        write(path, data[: len(data) // 2])
        os.kill(os.getpid(), signal.SIGKILL)
    return write(path, data)
pathlib.Path.write_bytes = die_halfway

config = config_for(*map(pathlib.Path, sys.argv[1:]), 100, rays=128, **TINY)
config.steps_per_save = 5
train(config)
"""


def test_a_kill_during_a_save_keeps_the_last_checkpoint(tiny, demo_scene, tmp_path):
    line = [sys.executable, "-c", KILLED_WHILE_SAVING, demo_scene, tmp_path / "killed"]
    assert subprocess.run(line, cwd=Path(__file__).parent, capture_output=True).returncode == -signal.SIGKILL
    config = tiny("killed", 8)
    assert list(config.get_base_dir().glob(".partial-*/*.ckpt"))
    assert open_run(config.get_base_dir()).model.step == 5
    config.load_dir = config.get_checkpoint_dir()
    train(config)
    assert checkpoint(config)["step"] == 7
    assert not list(config.get_base_dir().glob(".partial-*"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: state.update(format_version=torch.tensor(FORMAT_VERSION + 1)), "newer.*Upgrade"),
        (lambda state: state.pop("format_version"), "not written by nerfw"),
        (lambda state: state.pop("_model.field.proposal"), "does not fit.*proposal"),
        (None, r"step-000000001\.ckpt is damaged"),
    ],
)
def test_a_checkpoint_that_cannot_be_trusted_is_refused(tiny, damage, message):
    config = tiny("run", 2)
    path, state = train(config), checkpoint(config)
    file = find_checkpoint(config.get_checkpoint_dir(), None)[1]
    if damage is None:
        file.write_bytes(file.read_bytes()[:5000])
    else:
        damage(state["pipeline"])
        torch.save(state, file)
    with pytest.raises(SystemExit, match=message):
        open_run(path)


@pytest.mark.parametrize(
    ("gone", "named"),
    [(".", "scene"), ("dense/sparse/images.bin", "images"), ("dense/images/train_003.png", "train_003.png")],
)
def test_missing_input_ends_in_one_message(tiny, demo_scene, tmp_path, gone, named):
    scene = shutil.copytree(demo_scene, tmp_path / "scene")
    shutil.rmtree(scene) if gone == "." else (scene / gone).unlink()
    with pytest.raises(SystemExit) as stop:
        train(tiny("run", 2, scene=scene))
    assert stop.value.code.startswith("nerfw: ") and named in stop.value.code
    assert not (tmp_path / "run").exists()
