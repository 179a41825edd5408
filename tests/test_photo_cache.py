"""The memory-mapped cache of decoded photos."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import REPOSITORY
from PIL import Image
from tiny_scenes import gradient

from nerfw_ns.capture.photos import load_photo
from nerfw_ns.capture.records import Photo
from nerfw_ns.data import cache
from nerfw_ns.data.cache import open_photo_cache
from nerfw_ns.errors import InputError

CHILD = """
import os, resource, signal, sys, time
from pathlib import Path
from nerfw_ns.data import cache
from nerfw_ns.capture.records import Photo
from nerfw_ns.errors import exit_on_input_error

def load(photo, load=cache.load_photo):
    os.write(1, b"decoded ")
    if photo.name == "2.bmp":
        {on_third_photo}
    return load(photo)

cache.load_photo = load
{setup}
photos = [Photo(f"{{n}}.bmp", Path(sys.argv[1]) / f"{{n}}.bmp", 20 + n, 10) for n in range(4)]
with exit_on_input_error():
    print(cache.open_photo_cache(photos).pixels.sum())
"""


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setenv("NERFW_CACHE_DIR", str(tmp_path / "cache"))
    for index in range(4):
        gradient().save(tmp_path / f"{index}.bmp")
    return [Photo(f"{index}.bmp", tmp_path / f"{index}.bmp", 20 + index, 10) for index in range(4)]


def child(folder, on_third_photo="pass", setup=""):
    command = [sys.executable, "-c", CHILD.format(on_third_photo=on_third_photo, setup=setup), str(folder)]
    return subprocess.Popen(command, cwd=REPOSITORY, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def assert_holds(opened, photos):
    assert opened.unreadable == {}
    for index, photo in enumerate(photos):
        np.testing.assert_array_equal(opened.image(index), load_photo(photo))


@pytest.mark.filterwarnings("error")
def test_torch_shares_the_mapped_pixels(photos):
    opened = open_photo_cache(photos)
    assert_holds(opened, photos)
    assert opened.offsets.tolist() == [0, 200, 410, 630, 860]
    assert isinstance(opened.pixels, np.memmap)
    assert torch.from_numpy(opened.pixels).data_ptr() == opened.pixels.ctypes.data


def test_a_warm_cache_decodes_nothing(photos, monkeypatch):
    open_photo_cache(photos).pixels[:] = 0
    monkeypatch.setattr(cache, "load_photo", None)
    assert_holds(open_photo_cache(photos), photos)


def test_a_changed_photo_replaces_the_entry_and_spares_its_readers(photos):
    before = open_photo_cache(photos)
    path, status = photos[1].path, photos[1].path.stat()
    Image.new("RGB", gradient().size, "blue").save(draft := path.with_name("draft.bmp"))
    os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))
    draft.replace(path)
    assert_holds(open_photo_cache(photos), photos)
    assert len(list(cache.cache_folder().glob("*.rgba"))) == 1
    assert before.image(1)[..., 0].max() > 200


def test_another_size_or_mask_is_another_entry(photos, tmp_path):
    open_photo_cache(photos)
    Image.new("L", gradient().size).save(tmp_path / "mask.png")
    for changes in ({"width": 7}, {"mask_path": tmp_path / "mask.png"}):
        changed = [replace(photo, **changes) for photo in photos]
        assert_holds(open_photo_cache(changed), changed)


def test_an_unreadable_photo_is_named_on_every_start(photos):
    photos[2].path.write_bytes(photos[2].path.read_bytes()[:500])
    for _ in range(2):
        opened = open_photo_cache(photos)
        assert list(opened.unreadable) == [2]
        assert "2.bmp" in opened.unreadable[2]
        assert not opened.image(2).any()


@pytest.mark.parametrize("pattern", ["*.rgba", "*.json"])
def test_a_damaged_entry_is_rebuilt(photos, pattern):
    open_photo_cache(photos)
    os.truncate(next(cache.cache_folder().glob(pattern)), 5)
    assert_holds(open_photo_cache(photos), photos)


def test_a_zeroed_stretch_is_rebuilt(photos):
    open_photo_cache(photos)
    with next(cache.cache_folder().glob("*.rgba")).open("r+b") as file:
        file.seek(1000)
        file.write(bytes(64))
    assert_holds(open_photo_cache(photos), photos)


def test_the_cache_drops_the_entries_that_were_used_longest_ago(photos, monkeypatch):
    monkeypatch.setenv("NERFW_CACHE_GB", "2.6e-6")  # Room for three photos of about 850 bytes.
    files = [Path(open_photo_cache([photo]).pixels.filename) for photo in photos[:3]]
    for age, file in enumerate(files):
        os.utime(file, (age, age))
    (stranger := cache.cache_folder() / "holiday.rgba").write_bytes(bytes(9000))
    open_photo_cache(photos[:1])
    monkeypatch.setenv("NERFW_CACHE_GB", "2.7e-6")
    open_photo_cache(photos[3:])
    assert [file.exists() for file in (*files, stranger)] == [True, False, True, True]


def test_a_killed_build_is_not_trusted(photos, tmp_path):
    process = child(tmp_path, on_third_photo="os.kill(os.getpid(), signal.SIGKILL)")
    process.communicate(timeout=60)
    assert process.returncode == -signal.SIGKILL
    assert list(cache.cache_folder().glob("*.rgba"))
    assert_holds(open_photo_cache(photos), photos)


def test_two_processes_build_once(photos, tmp_path):
    processes = [child(tmp_path, on_third_photo="time.sleep(0.5)") for _ in range(2)]
    outputs = [process.communicate(timeout=60)[0].split() for process in processes]
    assert sorted(words.count("decoded") for words in outputs) == [0, 4]
    assert {int(words[-1]) for words in outputs} == {sum(int(load_photo(photo).sum()) for photo in photos)}


def test_a_full_disk_is_a_clear_error_and_leaves_nothing(photos, tmp_path):
    process = child(tmp_path, setup="resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))")
    assert "NERFW_CACHE_DIR" in process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert not list(cache.cache_folder().glob("*-*"))


def test_a_cache_folder_that_cannot_be_made_is_named(photos, monkeypatch):
    monkeypatch.setenv("NERFW_CACHE_DIR", str(photos[0].path))
    with pytest.raises(InputError, match=r"photo cache in .*0\.bmp"):
        open_photo_cache(photos)
