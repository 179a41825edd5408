"""Commands that are stopped by a signal or a full disk."""

import errno
import os
import signal
from types import SimpleNamespace

import pytest
from run_copies import nerfw
from tiny_runs import tiny_run

from nerfw_ns.errors import InputError
from nerfw_ns.export import writer as export
from nerfw_ns.files import output_file
from nerfw_ns.plates import writer as plates

PHOTOS = ("--photos", "train_000", "train_001", "train_002")


def terminate(*_):
    assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL, "It would end the process on the spot."
    signal.raise_signal(signal.SIGTERM)


@pytest.fixture
def make_plates(tmp_path, monkeypatch):
    """Returns the photos that it worked on. With `stop`, SIGTERM comes while the third's plates are written."""
    run, save = tiny_run(tmp_path), plates._save

    def make(*flags, stop=False):
        made = set()

        def watched(plate, path, options):
            save(plate, path, options)
            made.add(path.stem)
            if stop and path.stem == "train_002":
                terminate()

        monkeypatch.setattr(plates, "_save", watched)
        nerfw("plates", run, tmp_path / "plates", *PHOTOS, *flags)
        return sorted(made)

    with pytest.raises(SystemExit, match="143"):
        make(stop=True)
    return make


def test_stopped_plates_leave_whole_ones_and_carry_on(make_plates, tmp_path):
    assert not list(tmp_path.rglob(".partial-*")) and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    left = sorted(path.stem for path in (tmp_path / "plates").rglob("*.*"))
    assert left == ["train_000"] * 5 + ["train_001"] * 5
    assert make_plates() == ["train_002"]
    assert len(make_plates()) == 3, "Finished work is done again when it is asked for again."


def test_stopped_plates_are_made_again_for_other_flags(make_plates):
    assert len(make_plates("--full-size")) == 3


def test_stopped_plates_are_made_again_if_a_photo_or_a_plate_has_changed(make_plates, tmp_path):
    os.utime(next((tmp_path / "scene").rglob("train_000.png")), (0, 0))
    (tmp_path / "plates" / "depth" / "train_001.npy").unlink()
    assert len(make_plates()) == 3


def test_a_stopped_export_leaves_nothing(tmp_path, monkeypatch):
    run = tiny_run(tmp_path)
    monkeypatch.setattr(export, "bake_splats", terminate)
    (tmp_path / "to send").mkdir()
    with pytest.raises(SystemExit, match="143"):
        nerfw("export", run, tmp_path / "to send" / "scene.html")
    assert not list((tmp_path / "to send").iterdir())


@pytest.mark.parametrize(
    ("error", "free", "said"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), 1 << 30, "the disk is full"),
        (OSError("4096 requested and 0 written"), 0, "the disk is full"),
        (RuntimeError("encoder error -2"), 0, "the disk is full"),
        (OSError(errno.EACCES, "Permission denied"), 1 << 30, "Permission denied. Choose another place"),
    ],
)
def test_a_full_disk_is_named_whatever_the_writer_calls_it(tmp_path, monkeypatch, error, free, said):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=free))
    with pytest.raises(InputError, match=rf"a\.npy: {said}"), output_file(tmp_path / "a.npy"):
        raise error
    assert not list(tmp_path.iterdir())
