"""Step time, memory and start-up with ten times the photos."""

import os
import shutil
import struct
import time
from pathlib import Path
from typing import Any

import harness

from nerfw_ns.data.cache import open_photo_cache
from nerfw_ns.dataparsers.outputs import records_of
from nerfw_ns.dataparsers.wild import NerfwDataParserConfig


def multiply_scene(source: Path, target: Path, copies: int) -> None:
    """A Phototourism scene with every photo in it `copies` times, each under a name of its own."""
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source / "dense/sparse", target / "sparse", copy_function=shutil.copyfile)
    (target / "sparse").chmod(0o755)
    data = (source / "dense/sparse/images.bin").read_bytes()
    records, at = [], 8
    while at < len(data):
        name_end = data.index(b"\0", at + 64)
        end = name_end + 9 + 24 * struct.unpack_from("<Q", data, name_end + 1)[0]
        records.append((data[at + 4 : at + 64], data[at + 64 : end]))
        at = end
    with (target / "sparse/images.bin").open("wb") as file:
        file.write(struct.pack("<Q", copies * len(records)))
        for copy in range(copies):
            shutil.copytree(source / "dense/images", target / f"images/{copy}", copy_function=shutil.copyfile)
            (target / f"images/{copy}").chmod(0o755)
            for number, (pose, rest) in enumerate(records, 1 + copy * len(records)):
                file.write(struct.pack("<I", number) + pose + f"{copy}/".encode() + rest)


def measure(source: Path, folder: Path, copies: int) -> dict[str, Any]:
    scene, cache = folder / "scene", folder / "cache"
    multiply_scene(source, scene, copies)
    shutil.rmtree(cache, ignore_errors=True)
    before = os.environ.copy()
    os.environ["NERFW_CACHE_DIR"] = str(cache)
    try:
        parser = NerfwDataParserConfig(data=scene.absolute(), downscale_factor=2).setup()
        photos = records_of(parser.get_dataparser_outputs("train")).photos
        started = time.perf_counter()
        open_photo_cache(photos)
        build_seconds = time.perf_counter() - started
        result = harness.train(
            folder, scene, "--max-num-iterations", 500, parser=("nerfw-data", "--downscale-factor", 2)
        )
    finally:
        os.environ.clear()
        os.environ.update(before)
        shutil.rmtree(scene)
        shutil.rmtree(cache, ignore_errors=True)
    return result | {"cache_seconds": build_seconds}
