"""The tables in docs/benchmarks.md, each between `<!-- name -->` and `<!-- end -->`."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Any

Results = dict[str, dict[str, Any]]
Rows = list[Sequence[object]]

ROUNDS = (1, 2, 3)
"""Timings are repeated, because the same work can take a third longer from one minute to the next."""


def rounds(results: Results, name: str) -> list[dict[str, Any]]:
    return [results[name.format(turn)] for turn in ROUNDS]


def spread(values: list[float], style: str, unit: str) -> str:
    """The median, then the range."""
    return f"{median(values):{style}} {unit} ({min(values):{style}} to {max(values):{style}})"


def quality(results: Results) -> Rows:
    seeds = [results["10min-seed1"], results["10min-seed2"]]
    runs = {
        "NeRF-W, 10 minutes, mean of two seeds": {key: fmean(seed[key] for seed in seeds) for key in seeds[0]},
        "… seed 1": seeds[0],
        "… seed 2": seeds[1],
        "NeRF-A, 10 minutes, seed 1": results["10min-nerf-a"],
        "NeRF-W on every sixth training photo, 5 minutes": results["few"],
    }
    rows = [(name, f"{run['psnr']:.2f}", f"{run['ssim']:.3f}", f"{run['steps']:,.0f}") for name, run in runs.items()]
    return [("run", "PSNR", "SSIM", "steps"), *rows]


def variants(results: Results) -> Rows:
    runs = [results[name] for name in ("1min-nerf", "1min-nerf-a", "1min-nerf-u", "speed-round1")]
    return [
        ("1 minute", "NeRF", "NeRF-A", "NeRF-U", "NeRF-W"),
        ("PSNR", *(f"{run['psnr']:.2f}" for run in runs)),
        ("SSIM", *(f"{run['ssim']:.3f}" for run in runs)),
    ]


def lego(results: Results) -> Rows:
    runs = [results[f"lego-{name}"] for name in ("clean", "colour", "occluders", "both")]
    return [
        ("PSNR at 200×200", "clean, NeRF", "colour, NeRF-A", "occluders, NeRF-U", "both, NeRF-W"),
        (f"`nerfw`, {runs[0]['minutes']:g} minutes each", *(f"{run['psnr']:.2f}" for run in runs)),
        ("nerf_pl, from its README", "30.93", "28.20", "28.60", "24.86"),
    ]


def removal(results: Results) -> Rows:
    names = {"lego-occluders": "lego with occluders", "lego-both": "lego with both", "demo": "demo scene, 2 minutes"}
    rows = [(f"matte IoU, {name}", f"{results[key]['iou']:.2f}") for key, name in names.items()]
    floaters = (
        "pixels with a floater, from the cameras left out of the small run",
        f"{results['few']['floaters']:.2%}",
    )
    return [("measure", "value"), *rows, floaters]


def speed(results: Results) -> Rows:
    runs, long = rounds(results, "speed-round{}"), results["10min-seed1"]

    def measured(key: str, style: str = ",.0f", unit: str = "rays/s") -> str:
        return spread([run[key] for run in runs], style, unit)

    def ratio(key: str, base: str, style: str) -> str:
        return spread([run[key] / run[base] for run in runs], style, "times")

    return [
        ("measure", "value"),
        ("training, stock `phototourism`", measured("stock_rays_per_second")),
        ("training, `nerfw`", measured("rays_per_second")),
        ("… against stock", ratio("rays_per_second", "stock_rays_per_second", ".0f")),
        ("rendering colour, depth and accumulation", measured("render_rays_per_second")),
        ("… against training", ratio("render_rays_per_second", "rays_per_second", ".2f")),
        ("… with normals too", ratio("normals_rays_per_second", "rays_per_second", ".2f")),
        ("a change of look in the viewer, 320×240", measured("look_seconds", ".2f", "s")),
        ("`nerfw render`, 120 frames at 320×240, start to finish", measured("flight_seconds", ".0f", "s")),
        ("`ns-eval`, start to finish", measured("eval_seconds", ".0f", "s")),
        ("peak memory of a 10-minute run", f"{long['peak_gb']:.1f} GB"),
    ]


def scale(results: Results) -> Rows:
    sizes = [rounds(results, "scale-round{}-x1"), rounds(results, "scale-round{}-x10")]

    def measured(key: str, style: str, unit: str) -> list[str]:
        return [spread([run[key] for run in runs], style, unit) for runs in sizes]

    slowing = [large["step_ms"] / small["step_ms"] for small, large in zip(*sizes, strict=True)]
    return [
        ("photos", "380", "3,800"),
        ("step", *measured("step_ms", ".1f", "ms")),
        ("… against 380 photos", "", spread(slowing, ".2f", "times")),
        ("private memory", *measured("private_gb", ".1f", "GB")),
        ("start with a warm cache, final save and exit", *measured("overhead_seconds", ".0f", "s")),
        ("building the cache", *measured("cache_seconds", ".1f", "s")),
    ]


def official(results: Results) -> Rows:
    metrics = ("psnr", "ssim", "ms_ssim", "lpips")
    rows = [
        (name.removeprefix("official-"), *(f"{run[key]:.3f}" if key in run else "" for key in metrics))
        for name, run in results.items()
        if name.startswith("official-")
    ]
    return [("scene", "PSNR", "SSIM", "MS-SSIM", "LPIPS"), *rows] if rows else []


def rewrite(page: Path, results: Results) -> None:
    text = page.read_text("utf8")
    for table in (quality, variants, lego, removal, speed, scale, official):
        try:
            rows = table(results)
        except KeyError:
            rows = []
        lines = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
        body = "\n".join([lines[0], "| --- " * len(rows[0]) + "|", *lines[1:]]) if rows else "Not measured."
        text = re.sub(rf"(?s)(?<=<!-- {table.__name__} -->\n).*?(?=<!-- end -->)", body + "\n", text, count=1)
    page.write_text(text, "utf8")
