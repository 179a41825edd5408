"""Plates against the truth: tourists are cut out of one scene's photos, and pasted into another's before training."""

import shutil
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from cases import Budget, Result
from detector import Detector
from PIL import Image
from plates import spread_out

import nerfw_ns
from nerfw_ns.plates.outlines import Outliner
from nerfw_ns.pretrained.sam import load_sam

LEAST_HEIGHT, LEAST_SLIMNESS, LEAST_QUALITY = 110, 2.2, 0.85
"""Of somebody who is cut out: in pixels; over their width; and of their outline."""
CROWD, HEIGHTS = (3, 12), (0.1, 0.55)
"""How many are pasted into a photo, and how tall they are, as shares of its height."""


def measure(folder: Path, scene: Path, tourists: Path, budget: Budget) -> Result:
    people, copy = list(islice(cut_out(tourists / "dense" / "images"), budget.people)), folder / scene.name
    for file in filter(Path.is_file, scene.rglob("*")):  # Not the folders' modes, which may be read-only.
        (target := copy / file.relative_to(scene)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
    random, truths = np.random.default_rng(0), {}
    for file in sorted((copy / "images").iterdir()):
        photo = Image.open(file)
        truths[file.name] = paste(photo, people, random)
        photo.save(file, quality=95)
    run, rows = nerfw_ns.train(copy, output_dir=folder / "runs", max_minutes=budget.capture_minutes), []
    for name in spread_out(run, budget.plates):
        plate, truth = run.plate(name, full_size=True), truths[name]
        Image.fromarray(plate["cleaned"]).save(folder / f"{Path(name).stem}.png")
        matte, pictures = (
            plate["matte"] > 127,
            (plate["cleaned"] / 255, np.array(Image.open(scene / "images" / name)) / 255),
        )
        error = np.square(np.subtract(*pictures)).mean(-1)[truth].sum()
        edges = (np.hypot(*np.gradient(picture.mean(-1)))[truth].sum() for picture in pictures)
        rows.append([(matte & truth).sum(), (matte | truth).sum(), truth.sum(), error, *edges])
    both, either, hidden, error, ours, theirs = np.sum(rows, 0)
    return {"iou": both / either, "hidden_psnr": -10 * np.log10(error / hidden), "detail": ours / theirs}


def cut_out(folder: Path) -> Iterator[Image.Image]:
    """Standing people who lie wholly within their photos, with alpha."""
    detector, sam = Detector(), load_sam(torch.device("cpu"), fetch=True)
    if isinstance(sam, str):
        raise nerfw_ns.InputError(f"Nobody can be cut out, because {sam}.")
    for file in sorted(folder.iterdir()):
        rgb = np.array(Image.open(file).convert("RGB"))
        outliner = Outliner(lambda: sam, rgb / np.float32(255))
        for box in detector(rgb)[:, :4].view(-1, 2, 2).numpy():
            width, height = box[1] - box[0]
            if height > max(LEAST_HEIGHT, LEAST_SLIMNESS * width) and box[1, 1] < len(rgb) - 10:
                where, quality = outliner.at(np.zeros((0, 2)), box)[0]
                if quality > LEAST_QUALITY:
                    person = Image.fromarray(np.dstack([rgb, 255 * where.view(np.uint8)]))
                    yield person.crop(person.getchannel("A").getbbox())


def paste(photo: Image.Image, people: list[Image.Image], random: np.random.Generator) -> np.ndarray:
    """Returns where they stand. The taller one is, the lower their feet are."""
    truth = Image.new("L", photo.size)
    for share in np.sort(np.exp(random.uniform(*np.log(HEIGHTS), random.integers(*CROWD)))):
        person = people[random.integers(len(people))]
        height = round(share * photo.height)
        person = person.resize((max(1, person.width * height // person.height), height), Image.Resampling.LANCZOS)
        feet = random.uniform(0.75, 0.9) + share / 3
        corner = int(random.integers(photo.width) - person.width / 2), round(feet * photo.height) - height
        photo.paste(person, corner, person)
        truth.paste(255, corner, person)
    return np.array(truth) > 127
