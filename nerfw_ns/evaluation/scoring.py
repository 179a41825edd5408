"""Scoring held-out photos, and the table of scores that is kept with a run."""

import csv
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev

import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from nerfw_ns.evaluation.metrics import MS_SSIM_MIN_SIDE, score_image
from nerfw_ns.files import spreadsheet_safe, staged_file

TITLES = {"psnr": ("PSNR", 2), "ssim": ("SSIM", 3), "ms_ssim": ("MS-SSIM", 3), "lpips": ("LPIPS", 3)}
"""Each metric's title, and the decimals that are worth showing."""
METRICS = tuple(TITLES)
_MOST_LISTED = 30
PROTOCOLS = {
    "right-half": "look fitted on columns [0, W // 2), scored on [W // 2, W), both images truncated to uint8",
    "whole-image": "whole image in the look of the nearest training photo, both images truncated to uint8",
    "first-look": "whole image in the look of training image 0, both images truncated to uint8",
}


@dataclass
class PhotoScore:
    name: str
    width: int
    height: int
    scores: dict[str, float]


def score_photo(
    render: Float[Tensor, "height width 3"],
    pixels: UInt8[Tensor, "height width 4"],
    protocol: str,
    lpips: Callable[[Tensor, Tensor], float] | None = None,
) -> dict[str, float]:
    """Masks are ignored, as they are in published scores."""
    first = pixels.shape[1] // 2 if protocol == "right-half" else 0
    render, photo = render[:, first:], pixels[:, first:, :3].to(render.device) / 255
    scores = score_image(render, photo)
    if lpips is not None:
        scores["lpips"] = lpips(render, photo)
    return scores


def summarise(rows: list[PhotoScore], with_spread: bool) -> dict[str, float]:
    """Means of the metrics that every photo has: a mean over only some photos could not be compared."""
    summary = {}
    for metric in METRICS:
        values = [row.scores[metric] for row in rows if metric in row.scores]
        if values and len(values) == len(rows):
            summary[metric] = fmean(values)
            if with_spread:
                summary[f"{metric}_std"] = stdev(values) if len(values) > 1 else 0.0
    return summary


def ms_ssim_note(rows: list[PhotoScore]) -> str | None:
    small = sum("ms_ssim" not in row.scores for row in rows)
    if not small:
        return None
    return (
        f"MS-SSIM has no mean: it needs the scored part of a photo to be at least {MS_SSIM_MIN_SIDE} px wide and high, "
        f"and in {small} of the {len(rows)} photos it is not."
    )


def tabulate_scores(rows: list[PhotoScore]) -> str:
    """A line for each photo, unless there are very many, and one for the means."""
    means = summarise(rows, False)
    listed = [(row.name, row.scores) for row in rows if len(rows) <= _MOST_LISTED]
    lines = [("", *(TITLES[metric][0] for metric in means))]
    for name, scores in (*listed, (f"Mean of {len(rows)}", means)):
        lines.append((name, *(f"{scores[metric]:.{TITLES[metric][1]}f}" for metric in means)))
    width = max(len(line[0]) for line in lines)
    return "\n".join(f"{name:<{width}}" + "".join(f"{cell:>9}" for cell in cells) for name, *cells in lines)


def write_scores(run: Path, rows: list[PhotoScore], facts: dict[str, object]) -> None:
    """`scores.csv` has a row per photo; `scores.json` adds the means and how they were obtained."""
    photos = [{"name": row.name, "width": row.width, "height": row.height, **row.scores} for row in rows]
    with staged_file(run / "scores.json") as draft:
        draft.write_text(json.dumps({**facts, "mean": summarise(rows, False), "photos": photos}, indent=2), "utf8")
    with staged_file(run / "scores.csv") as draft, draft.open("w", newline="", encoding="utf8") as file:
        table = csv.DictWriter(file, ["name", "width", "height", *METRICS])
        table.writeheader()
        table.writerows({**photo, "name": spreadsheet_safe(str(photo["name"]))} for photo in photos)


def to_uint8(image: Float[Tensor, "*shape"]) -> UInt8[Tensor, "*shape"]:
    return (image.detach().clamp(0, 1) * 255).round().to(torch.uint8).cpu()
