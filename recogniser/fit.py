"""Fit the recogniser's head, and print its scores on the tenth of the photos that it did not learn from.

docs/development.md says where the data comes from.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from PIL import Image
from rich.progress import track
from safetensors.torch import save_file
from sources import MOVABLE, SKY, Labelled, ade20k, camvid, coco
from torch import Tensor

from nerfw_ns.pretrained.dino import Dino, load_dino
from nerfw_ns.pretrained.recogniser import CELLS_PER_PATCH, HEAD_FILE, KINDS, Head

PATCHES = (130, 800)
"""The least and the most of a training picture."""
PICTURES_PER_STEP, RATE = 4, 2e-3


class Described(NamedTuple):
    features: Float[Tensor, "feature row column"]
    labels: Float[Tensor, "kind down across"]


def with_crowd(photo: Labelled, people: list[Image.Image], rng: np.random.Generator) -> Labelled:
    """People who stand below a horizon, in perspective. The data sets have no crowd as dense as a landmark's."""
    picture, covered = Image.fromarray(photo.picture), Image.new("L", photo.picture.shape[1::-1])
    horizon, farthest = rng.uniform(0.55, 0.9), rng.uniform(0.025, 0.08)
    for share in np.sort(farthest / rng.uniform(0.06, 1, rng.integers(5, 50))).clip(max=0.7):
        person, tall = people[rng.integers(len(people))], max(6, round(share * picture.height))
        person = person.resize((max(2, tall * person.width // person.height), tall), Image.Resampling.LANCZOS)
        corner = (
            rng.integers(-person.width // 2, picture.width),
            round(horizon * picture.height - rng.normal(0.1, 0.1) * tall),
        )
        picture.paste(person, corner, person)
        covered.paste(255, corner, person)
    return Labelled(np.array(picture), np.where(np.array(covered)[..., None] > 127, (1, 0, 0), photo.labels))


def in_other_light(photo: Labelled, rng: np.random.Generator) -> Labelled:
    """Over- or underexposed and tinted, or at dusk or night if its sky is labelled."""
    rgb, sky = photo.picture / 255, photo.labels[..., SKY, None]
    if np.nansum(sky) > 0 and rng.random() < 0.4:
        tint = rng.uniform(0, 0.7) ** 2 * rng.uniform((0.3, 0.3, 0.5), (1.2, 0.8, 1.5))
        rgb = rgb * np.where(sky > 0.5, tint, rng.uniform((0.9, 0.7, 0.3), (1.3, 1, 0.8))) ** np.where(
            sky > 0.5, 1, 1.5
        )
    rgb = (rgb * rng.lognormal(0, 0.25) * rng.lognormal(0, 0.06, 3)).clip(0, 1) ** rng.lognormal(0, 0.25)
    rgb = rgb.mean(-1, keepdims=True).repeat(3, -1) if rng.random() < 0.07 else rgb
    return photo._replace(
        picture=(255 * rgb + rng.normal(0, rng.uniform(0, 3), rgb.shape)).clip(0, 255).astype(np.uint8)
    )


def cropped(photo: Labelled, rng: np.random.Generator) -> Labelled:
    size = np.array(photo.picture.shape[:2])
    height, width = kept = (size * rng.uniform(0.55, 1.25, 2).clip(max=1)).astype(int)
    (top, left), side = rng.integers(size - kept + 1), rng.choice([-1, 1])
    return Labelled(*(part[top : top + height, left : left + width][:, ::side].copy() for part in photo))


def describe(dino: Dino, photo: Labelled, patches: int) -> Described:
    features = dino(photo.picture, patches)
    cells = [CELLS_PER_PATCH * side for side in features.shape[1:]]
    return Described(
        features.half(), F.adaptive_avg_pool2d(torch.from_numpy(photo.labels).permute(2, 0, 1), cells).float()
    )


def fit(pictures: list[Described], steps: int) -> Head:
    head = Head()
    adam = torch.optim.AdamW(head.parameters(), weight_decay=0.1)
    for step in track(range(steps), "Fitting"):
        adam.param_groups[0]["lr"] = RATE * min(step / 30, 1 - step / steps)
        for at in torch.randint(len(pictures), (PICTURES_PER_STEP,)):
            features, labels = pictures[at]
            odds = head(F.dropout2d(features[None].float(), 0.15))[0]
            F.binary_cross_entropy_with_logits(odds, labels.nan_to_num(), ~labels.isnan()).backward()
        adam.step()
        adam.zero_grad()
    return head


@torch.no_grad()
def without_movables(head: Head, picture: Described) -> Described:
    """Where they are not labelled, what a first head takes for none is none. Rooms and landscapes need that."""
    labels, odds = picture.labels.clone(), head(picture.features[None].float())[0, MOVABLE]
    labels[MOVABLE][labels[MOVABLE].isnan() & (F.max_pool2d(odds[None], 9, 1, 4)[0] < 1)] = 0
    return picture._replace(labels=labels)


@torch.no_grad()
def overlaps(head: Head, pictures: list[Described]) -> dict[str, float]:
    """Each kind's intersection over union."""
    found = torch.cat([head(features[None].float())[0].flatten(1) > 0 for features, _ in pictures], 1)
    labels = torch.cat([picture.labels.flatten(1) for picture in pictures], 1)
    found, true = found & ~labels.isnan(), labels > 0.5
    return dict(zip(KINDS, ((found & true).sum(1) / (found | true).sum(1)).tolist(), strict=True))


def gather(given: argparse.Namespace) -> tuple[list[Described], list[Described]]:
    """The pictures to learn from, and those to score on."""
    if isinstance(dino := load_dino(torch.device("cpu"), fetch=True), str):
        raise SystemExit(f"The head cannot be fitted, because {dino}.")
    rng, (things, people) = np.random.default_rng(0), coco(*given.coco)
    training, held_out = [], []
    sources = {
        "COCO": (things, 2, 0.15),
        "ADE20K": (ade20k(*given.ade20k), 3, 0.5),
        "CamVid": (camvid(given.camvid), 1, 0.5),
    }
    for name, (photos, copies, crowded) in sources.items():
        for number, photo in enumerate(track(photos, name)):
            if number % 10 == 0:
                held_out.append(describe(dino, photo, PATCHES[1]))
            for _ in range(copies if number % 10 else 0):
                varied = cropped(photo, rng)
                varied = with_crowd(varied, people, rng) if rng.random() < crowded else varied
                varied = in_other_light(varied, rng) if rng.random() < 0.7 else varied
                training.append(describe(dino, varied, round(np.exp(rng.uniform(*np.log(PATCHES))))))
    return training, held_out


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--coco", type=Path, nargs=2, metavar=("IMAGES", "INSTANCES"), required=True)
    options.add_argument("--ade20k", type=Path, nargs=2, metavar=("SKIES", "ROOMS"), required=True)
    options.add_argument("--camvid", type=Path, required=True)
    training, held_out = gather(options.parse_args())
    torch.manual_seed(0)
    first = fit(training, 300)
    head = fit([without_movables(first, picture) for picture in training], 2000)
    save_file({name: value.half() for name, value in head.state_dict().items()}, HEAD_FILE)
    print(overlaps(head, held_out))


if __name__ == "__main__":
    main()
