"""Whether a run is good, in plain words, and what to do if it is not. The limits here are rules of thumb."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

GOOD_MARGIN, POOR_MARGIN = 4.0, 1.0
"""Of PSNR above the nearest training photo's."""
GOOD_SSIM, POOR_SSIM = 0.75, 0.55
LEVEL = 0.4
"""A run has levelled off if doubling its steps gains less PSNR than this."""
THIN = 0.1
SMALL_SIDE = 500


class Findings(NamedTuple):
    psnr: float | None
    ssim: float | None
    yardstick: float | None
    gain: float | None
    """From `gain_by_doubling`."""
    thin_share: float
    misplaced: list[str]
    """Training photos whose poses seem wrong."""
    side: int
    """The usual longer side of the photos as they were trained on."""
    downscale_factor: float


def gain_by_doubling(history: list[dict[str, float]]) -> float | None:
    """In dB, from a third to three fifths of the way through the run, or None if that is too short to tell.

    Before that the occluders are still being found. After it the learning rate falls, which lifts the curve and then
    flattens it in any run. A crowd would hide the gain from the PSNR, so the error on trusted pixels goes first.
    """
    last = max((row["step"] for row in history), default=0)
    rows = [row for row in history if last / 3 < row["step"] <= 0.6 * last]
    if len(rows) < 40:
        return None
    scores = [-10 * np.log10(row["static_colour"] + 1e-12) if "static_colour" in row else row["psnr"] for row in rows]
    return float(np.polyfit(np.log2([row["step"] for row in rows]), scores, 1)[0])


def grade(found: Findings) -> str:
    """`good`, `fair`, `poor` or `unknown`."""
    if found.psnr is None or found.ssim is None:
        return "unknown"
    margin = np.inf if found.yardstick is None else found.psnr - found.yardstick
    if margin < POOR_MARGIN or found.ssim < POOR_SSIM:
        return "poor"
    return "good" if margin >= GOOD_MARGIN and found.ssim >= GOOD_SSIM else "fair"


def advice(found: Findings) -> list[str]:
    """The most promising first."""
    steps = []
    if found.misplaced:
        steps.append("Look at the photos under “Worst photos” whose poses seem wrong. Pose them again, or remove them.")
    if found.gain is None or found.gain >= LEVEL:
        steps.append("Train for longer, with a larger --max-minutes. The run had not levelled off.")
    if found.thin_share >= THIN:
        steps.append("Add photos of the parts that are orange under “Coverage”, from several places each.")
    if found.side < SMALL_SIDE and found.downscale_factor > 1:
        steps.append(
            f"For more detail, train on larger photos, with a lower --downscale-factor. These had {found.side} px."
        )
    if not steps and grade(found) in ("poor", "fair"):
        steps.append("Run `nerfw check` on the scene to test its poses, and try the larger `nerfw-big` on a GPU.")
    return steps
