"""Whether a run is good, in plain words, and what to do if it is not. The limits here are rules of thumb."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nerfw_ns.messages import some


@dataclass(frozen=True)
class VerdictLimits:
    good_margin: float = 4.0
    """A good run's PSNR leads the baseline by at least this many dB."""
    good_ssim: float = 0.75
    """It also has at least this SSIM."""
    poor_margin: float = 1.0
    """A run that leads by less is poor."""
    poor_ssim: float = 0.55
    """So is one with a lower SSIM."""
    level_gain: float = 0.4
    """A run has levelled off if doubling its steps gains fewer dB than this."""
    gain_from: float = 1 / 3
    """That gain is measured after this share of the run. Before it, the occluders are still being found."""
    gain_until: float = 0.6
    """And up to this share. After it the learning rate falls, which lifts the curve and then flattens it in any run."""
    fewest_records: int = 40
    """With fewer logged steps in that stretch, the run is too short to tell."""
    longer: float = 3
    """A run that had not levelled off is advised to take so many times as long."""
    thin_share: float = 0.1
    """More photos are advised if few see this share of the surface."""
    small_side: int = 500
    """Larger photos are advised if they were shrunk to fewer pixels than this."""


LIMITS = VerdictLimits()


class Findings(NamedTuple):
    psnr: float | None
    ssim: float | None
    baseline: float | None
    """The PSNR of the nearest training photos in the place of the renders."""
    gain: float | None
    """From `gain_by_doubling`."""
    thin_share: float
    """Of the surface, which few photos see."""
    misplaced: list[str]
    """Training photos whose poses seem wrong."""
    side: int
    """The usual longer side of the photos as they were trained on."""
    good_side: int | None
    """The longer side up to which the test photos' renders have their detail, if there is one."""
    test_side: int | None
    """The usual longer side of the test photos that are at hand."""
    downscale_factor: float

    @property
    def levelled_off(self) -> bool:
        return self.gain is not None and self.gain < LIMITS.level_gain


def gain_by_doubling(history: list[dict[str, float]]) -> float | None:
    """In dB, or None if the run is too short to tell.

    A crowd would hide the gain from the PSNR, so the error on trusted pixels is used where it was logged.
    """
    last = max((row["step"] for row in history), default=0)
    rows = [row for row in history if LIMITS.gain_from * last < row["step"] <= LIMITS.gain_until * last]
    if len(rows) < LIMITS.fewest_records:
        return None
    scores = [-10 * np.log10(row["static_colour"] + 1e-12) if "static_colour" in row else row["psnr"] for row in rows]
    return float(np.polyfit(np.log2([row["step"] for row in rows]), scores, 1)[0])


def grade(found: Findings) -> str:
    """`good`, `fair`, `poor` or `unknown`."""
    if found.psnr is None or found.ssim is None:
        return "unknown"
    margin = np.inf if found.baseline is None else found.psnr - found.baseline
    if margin < LIMITS.poor_margin or found.ssim < LIMITS.poor_ssim:
        return "poor"
    detailed = found.good_side is not None or found.test_side is None
    return "good" if margin >= LIMITS.good_margin and found.ssim >= LIMITS.good_ssim and detailed else "fair"


def next_command(found: Findings, method: str, run: Path, minutes: float) -> tuple[str, str]:
    """What it does, and the command."""
    load, longer = ["--load-config", str(run / "config.yml")], str(max(1, round(LIMITS.longer * minutes)))
    if not found.levelled_off:
        beside = ["--output-dir", ".."] if run == Path() else []  # Or the new run would lie within this one.
        return "Train it further", shlex.join(
            ["ns-train", method, "--load-dir", str(run), *beside, "--max-minutes", longer]
        )
    if grade(found) == "poor":
        return "See where it fails", shlex.join(["ns-viewer", *load])
    return "Make a page of it to hand over", shlex.join(["nerfw", "export", *load, "--output-path", "scene.html"])


def advice(found: Findings) -> list[str]:
    """The most promising first."""
    steps = []
    if found.misplaced:
        steps.append(
            f"The poses of these photos seem wrong: {some(found.misplaced, 30)}. Pose them again, or remove them."
        )
    if not found.levelled_off:
        steps.append("Train for longer. The run had not levelled off.")
    if found.thin_share >= LIMITS.thin_share:
        steps.append("Add photos of the parts that are orange under “Coverage”, from several places each.")
    if found.side < LIMITS.small_side and found.downscale_factor > 1:
        steps.append(
            f"For more detail, train on larger photos, with a lower --downscale-factor. These had {found.side} px."
        )
    if not steps and grade(found) in ("poor", "fair"):
        steps.append("Run `nerfw check` on the scene to test its poses, and try the larger `nerfw-big` on a GPU.")
    return steps
