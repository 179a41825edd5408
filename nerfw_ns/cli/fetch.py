"""`nerfw fetch`: an official Phototourism scene with its split file."""

import shlex
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from nerfw_ns.errors import InputError
from nerfw_ns.files import staged_file

_ARCHIVES = "https://www.cs.ubc.ca/research/kmyi_data/imw2020/TrainingData"
_SPLITS = "https://nerf-w.github.io/data/selected_images"
_SPLIT_FILES = {
    "brandenburg-gate": "brandenburg.tsv",
    "sacre-coeur": "sacre.tsv",
    "taj-mahal": "taj_mahal.tsv",
    "trevi-fountain": "trevi.tsv",
}


@dataclass
class Fetch:
    """Download a Phototourism scene with NeRF-W's split file. If interrupted, run it again to carry on."""

    scene: tyro.conf.Positional[Literal["brandenburg-gate", "sacre-coeur", "taj-mahal", "trevi-fountain"]]
    """Each is several gigabytes."""
    out: tyro.conf.Positional[Path | None] = None
    """A new or empty folder. By default data/phototourism/SCENE."""
    mirror: str | None = None
    """A URL or folder that holds the archive and the split file under their official names, to take them from there."""

    def main(self) -> None:
        from nerfw_ns.capture.collection import read_collection
        from nerfw_ns.cli.prepare import Prepare
        from nerfw_ns.preparation.pipeline import prepare_scene
        from nerfw_ns.preparation.progress import say

        out = (self.out or Path("data/phototourism", self.scene)).expanduser()
        archives, splits = (_ARCHIVES, _SPLITS) if self.mirror is None else (self.mirror.rstrip("/"),) * 2
        table = out / _SPLIT_FILES[self.scene]
        try:
            split = _split_file(f"{splits}/{table.name}")  # First, so that its failure costs no long download.
            if table.is_file() and table.read_bytes() != split:
                raise InputError(f"{table} is not the official split, and nothing is overwritten. Move it away.")
            prepare_scene([f"{archives}/{self.scene.replace('-', '_')}.tar.gz"], out, Prepare.feature_size)
        except KeyboardInterrupt:
            say("Stopped. Run the same command again to carry on.")
            raise SystemExit(130) from None
        with staged_file(table) as draft:
            draft.write_bytes(split)

        scene = read_collection(out)
        for warning in scene.warnings():
            say(f"Warning: {warning}")
        if errors := scene.errors():
            raise InputError(f"{out} is written, but cannot be trained yet. " + " ".join(errors))
        say(f"{out} is ready, with {len(scene.part('train'))} training and {len(scene.part('test'))} test photos.")
        say("Train it at the size of published results with:")
        say(f"  ns-train nerfw --data {shlex.quote(str(out))} nerfw-data --downscale-factor 2")


def _split_file(address: str) -> bytes:
    import fsspec

    from nerfw_ns.capture.splits import read_split
    from nerfw_ns.preparation.sources import fetching, storage_options

    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "split.tsv")
        with fetching(address):
            remote, path = fsspec.url_to_fs(address, **storage_options(address))
            remote.get_file(path, str(copy))
        try:
            read_split(copy)
        except InputError as error:
            raise InputError(
                f"{address} is no split file. Check the address, and any proxy, and run it again."
            ) from error
        return copy.read_bytes()
