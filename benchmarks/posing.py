"""`nerfw prepare` beside an earlier release: processor time, photos placed, and errors against known poses.

    python benchmarks/posing.py WORK SOURCE... [--release CHECKOUT] [--first 25]

A source is a folder of photos, or a COLMAP scene whose poses are the reference. Without those, the release's are.
An error is given as the median photo's and the worst one's.
The release's scenes and times are kept in WORK, and used again.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pycolmap
import tyro
from scipy.spatial.transform import Rotation

_PREPARE = "import tyro; from nerfw_ns.cli.prepare import Prepare; tyro.cli(Prepare).main()"


def prepare(code: Path, photos: Path, out: Path) -> None:
    """Pose the photos with the package in `code`, and note the processor time, imports included."""
    shutil.rmtree(out, ignore_errors=True)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with out.with_suffix(".log").open("w") as log:
        line, environment = [sys.executable, "-c", _PREPARE, photos, out], os.environ | {"PYTHONPATH": str(code)}
        subprocess.run(line, cwd=code, env=environment, stdout=log, stderr=log, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    (out / "seconds.json").write_text(json.dumps(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime))


def read_model(scene: Path) -> pycolmap.Reconstruction:
    return pycolmap.Reconstruction(min(scene.glob("sparse/**/cameras.*")).parent)


def pose_errors(model: pycolmap.Reconstruction, reference: pycolmap.Reconstruction) -> tuple[np.ndarray, np.ndarray]:
    """Each shared photo's error in degrees, and in percent of the cameras' spread, after the best similarity."""
    known = {image.name: image for image in reference.images.values()}
    pairs = [(image, known[image.name]) for image in model.images.values() if image.name in known]
    ours, theirs = (
        Rotation.from_matrix([image.cam_from_world().rotation.matrix() for image in images])
        for images in zip(*pairs, strict=True)
    )
    turns = theirs.inv() * ours
    degrees = np.degrees((turns * turns.mean().inv()).magnitude())
    here, there = (np.array([image.projection_center() for image in images]) for images in zip(*pairs, strict=True))
    here, there = here - here.mean(0), there - there.mean(0)
    here = Rotation.align_vectors(there, here)[0].apply(here)
    misses = np.linalg.norm(here * (here * there).sum() / (here * here).sum() - there, axis=1)
    return degrees, 100 * misses / np.sqrt((there * there).sum(1).mean())


@dataclass
class Posing:
    work: tyro.conf.Positional[Path]
    sources: tyro.conf.Positional[list[Path]]
    release: Path | None = None
    """A checkout of the release to compare with."""
    first: int | None = None
    """Use only this many photos of each source, consecutive by name."""

    def main(self) -> None:
        print("| photos | code | processor s | faster | placed | points | error in degrees | error in position, % |")
        print("| --- " * 8 + "|")
        for source in self.sources:
            self.measure(source.resolve())

    def measure(self, source: Path) -> None:
        posed = (source / "sparse").is_dir()
        files = sorted((source / "images" if posed else source).iterdir())[: self.first]
        folder = self.work.resolve() / f"{source.name}-{len(files)}"
        if not folder.is_dir():
            (folder / "photos").mkdir(parents=True)
            for file in files:
                shutil.copyfile(file, folder / "photos" / file.name)
        codes = {"release": self.release.resolve()} if self.release else {}
        codes["this"] = Path(__file__).resolve().parents[1]
        reference, seconds = source if posed else folder / next(iter(codes)), {}
        for name, code in codes.items():
            out = folder / name
            if name == "this" or not (out / "seconds.json").is_file():
                prepare(code, folder / "photos", out)
            seconds[name], model = json.loads((out / "seconds.json").read_text()), read_model(out)
            faster = f"{seconds['release'] / seconds[name]:.1f} times" if len(seconds) > 1 else ""
            cells = [source.name, name, f"{seconds[name]:.1f}", faster]
            cells += [f"{model.num_reg_images()} of {len(files)}", f"{model.num_points3D():,}"]
            for errors in pose_errors(model, read_model(reference)):
                cells.append("" if out == reference else f"{np.median(errors):.2f} / {errors.max():.2f}")
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    tyro.cli(Posing).main()
