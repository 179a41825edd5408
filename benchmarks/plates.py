"""Clean plates of real photos: what their mattes take, who is left in them, and what they cost."""

import time
import warnings
from pathlib import Path

import numpy as np
from cases import Result
from detector import Detector
from PIL import Image
from scipy import ndimage
from scores import last_run, peak_gb

import nerfw_ns
from nerfw_ns.storage import load_file

LEAST_FIGURE, WHOLE = 200, 0.95
"""The pixels of the smallest figure, and the share of one that makes it whole."""


def spread_out(run: nerfw_ns.Run, count: int) -> list[str]:
    names = run.photos("train")
    return names[:: max(1, len(names) // count)][:count]


def taken(folder: Path, trained: Path, count: int) -> Result:
    run = last_run(trained)
    mattes = [run.plate(name, full_size=True)["matte"] > 127 for name in spread_out(run, count)]
    checkpoint = load_file(max(run.folder.glob("nerfstudio_models/*.ckpt")))
    return {"matte": np.mean([one.mean() for one in mattes]), "aside": checkpoint["aside"] / checkpoint["seconds"]}


def crowds(folder: Path, trained: Path, masks: Path, count: int) -> Result:
    """Of the photos that have a mask. Their plates are left in the folder, to be looked at."""
    run, detector, rows, areas, inside = last_run(trained), Detector(), [], [], []
    for name, file in _labelled(run, masks)[:count]:
        started = time.perf_counter()
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            plate = run.plate(name, full_size=True)
        seconds, concerns = time.perf_counter() - started, [str(one.message) for one in said]
        Image.fromarray(plate["cleaned"]).save(folder / f"{file.stem}.png")
        people, left = (detector.tiled(picture) for picture in (np.array(Image.open(file)), plate["cleaned"]))
        print(name, len(people), left.round().tolist(), *concerns, flush=True)
        matte, flagged = plate["matte"] > 127, any("needs a look" in one for one in concerns)
        rows.append([len(people), len(left), flagged, matte.mean(), (plate["unseen"] > 0).mean(), seconds])
        figures = ndimage.label(np.array(Image.open(masks / f"{file.stem}.png").convert("L")) > 127)[0].ravel()
        areas += np.bincount(figures)[1:].tolist()
        inside += np.bincount(figures, matte.ravel())[1:].tolist()
    shares = np.divide(inside, areas)[np.array(areas) >= LEAST_FIGURE]
    return (
        dict(zip(("people", "left", "flagged"), map(int, np.sum(rows, 0)), strict=False))
        | dict(zip(("matte", "unseen"), np.mean(rows, 0)[3:], strict=False))
        | {"covered": sum(inside) / sum(areas), "whole": np.mean(shares >= WHOLE)}
        | {"photos": len(rows), "seconds": np.median(rows, 0)[-1]}
    )


def large(folder: Path, trained: Path, masks: Path, pixels: int) -> Result:
    """A crowded photo, enlarged, from its file to its plates' files. A small one has loaded the weights before."""
    run = last_run(trained)
    (_, first), (_, second) = _labelled(run, masks)[:2]
    for name, file, area in (("small.jpg", second, pixels // 60), ("large.jpg", first, pixels)):
        photo = Image.open(file)
        size = np.rint(np.multiply(photo.size, (max(area, 200_000) / np.prod(photo.size)) ** 0.5)).astype(int)
        photo.resize(tuple(size), Image.Resampling.LANCZOS).save(folder / name, quality=92)
        started = time.perf_counter()
        run.write_plates(folder / "plates", new_photos=[folder / name])
    return {"megapixels": np.prod(size) / 1e6, "seconds": time.perf_counter() - started, "peak_gb": peak_gb()}


def _labelled(run: nerfw_ns.Run, masks: Path) -> list[tuple[str, Path]]:
    """The names and the files of the training photos that have a mask."""
    names = [name for name in run.photos("train") if (masks / f"{Path(name).stem}.png").exists()]
    return [(name, masks.parent / "dense" / "images" / name) for name in names]
