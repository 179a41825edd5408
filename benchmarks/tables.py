"""The tables in docs/benchmarks.md, each between `<!-- name -->` and `<!-- end -->`."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

Results = dict[str, dict[str, Any]]
Rows = list[Sequence[object]]

CAPTURES = {"bonsai": 3, "can": 4, "courthouse": 2, "drone": 3, "office": 2, "south-building": 3}
"""Each with the downscale factor that brings it to about 260 px."""
ABLATED = ("courthouse", "office")
ABLATIONS = {
    "all": ("all parts", ()),
    "field": (
        "a field that is not fitted to the photos, and no guide",
        ("parts.field", "nerfw_ns.fields.static:GridField"),
    ),
    "guide": ("no guide", ("loss.guide", 0)),
    "background": ("no background", ("parts.background", "off")),
    "clouds": ("no clouds", ("cloud-resolution", 0)),
    "ground": ("no ground", ("parts.ground", "off")),
    "response": ("no camera response", ("parts.response", "off")),
    "occluders": ("no occluders", ("parts.occluders", "off")),
    "poses": ("poses refined", ("parts.poses", "nerfw_ns.fields.poses:RigidPoses")),
}
"""Each row's title, and its flag under --pipeline.model."""
OUTDOORS = ("clouds", "ground")
"""Indoors these parts are not built, so there is nothing to switch off."""
RACED = {"brandenburg": 2} | CAPTURES
EXPORTED = ("brandenburg", "drone", "office")
RACES = (("release", 5), ("current", 1), ("current", 2))
"""Whose code trains, and for how many minutes."""
ROUNDS = (1, 2, 3)
"""Timings are repeated, because the same work can take a third longer from one minute to the next."""


def rounds(results: Results, name: str) -> list[dict[str, Any]]:
    return [results[name.format(turn)] for turn in ROUNDS if turn == 1 or name.format(turn) in results]


def spread(values: list[float], style: str, unit: str) -> str:
    """The median, then the range."""
    if len(values) == 1:
        return f"{values[0]:{style}} {unit}"
    return f"{median(values):{style}} {unit} ({min(values):{style}} to {max(values):{style}})"


def captures(results: Results) -> Rows:
    styles = {"psnr": ".2f", "ssim": ".3f", "holes": ".1%", "matte": ".1%", "steps": ",.0f"}
    rows = [
        (f"`{name}`", *(f"{results[f'capture-{name}'][key]:{style}}" for key, style in styles.items()))
        for name in CAPTURES
    ]
    return [("3 minutes", "PSNR", "SSIM", "holes", "matte", "steps"), *rows]


def ablation(results: Results) -> Rows:
    def cell(run: dict[str, Any] | None) -> str:
        return "" if run is None else f"{run['psnr']:.2f} dB, {run['ssim']:.3f}, {run['holes']:.0%}"

    rows = [
        (title, *(cell(results.get(f"ablation-{name}-{scene}")) for scene in ABLATED))
        for name, (title, _) in ABLATIONS.items()
    ]
    return [("PSNR, SSIM, holes", *(f"`{scene}`" for scene in ABLATED)), *rows]


def quality(results: Results) -> Rows:
    titles = {
        "10min-default": "NeRF-W, 10 minutes",
        "10min-seed1": "… with another seed",
        "10min-nerf-a": "NeRF-A, 10 minutes",
        "few": "NeRF-W on every sixth training photo, 5 minutes",
    }
    runs = {title: results[name] for name, title in titles.items() if name in results}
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
    titles = {
        "clean": "clean, NeRF",
        "colour": "colour, NeRF-A",
        "occluders": "occluders, NeRF-U",
        "both": "both, NeRF-W",
    }
    runs = {title: results[f"lego-{name}"] for name, title in titles.items() if f"lego-{name}" in results}
    rows = [
        (title, f"{run['minutes']:g}", f"{run['psnr']:.2f}", f"{run['iou']:.2f}" if "iou" in run else "")
        for title, run in runs.items()
    ]
    return [("perturbation and variant", "minutes", "PSNR", "matte IoU"), *rows] if rows else []


def removal(results: Results) -> Rows:
    run = results["plates"]
    rows = [
        ("IoU of the matte with the people", f"{run['iou']:.2f}"),
        ("PSNR of the cleaned photo where they stood", f"{run['hidden_psnr']:.1f} dB"),
        ("its mean gradient there, as a share of the true one", f"{run['detail']:.2f}"),
        ("`nerfw plates` on one 12-megapixel photo, start to finish", f"{run['large_seconds']:.0f} s"),
        ("… and its peak memory", f"{run['large_gb']:.2f} GB"),
    ]
    if "few" in results:
        rows.append(
            ("pixels with a floater, from the cameras left out of the small run", f"{results['few']['floaters']:.2%}")
        )
    return [("measure", "value"), *rows]


def sooner(results: Results) -> Rows:
    rows = []
    for name in RACED:
        goal, first, second = (
            results.get(f"sooner-{name}-{side}-{minutes}min", {}).get("psnr") for side, minutes in RACES
        )
        if goal is None or first is None:
            continue
        if first >= goal:
            ratio = "5 times or more"
        elif second is None:
            ratio = "under 5 times"
        else:  # A score rises with about the logarithm of the time.
            ratio = "under 2.5 times" if second < goal else f"{5 / 2 ** ((goal - first) / (second - first)):.1f} times"
        rows.append((f"`{name}`", ratio, *("" if psnr is None else f"{psnr:.2f}" for psnr in (goal, first, second))))
    return [("scene", "sooner by", "0.1, 5 minutes", "1 minute", "2 minutes"), *rows] if rows else []


def pace(results: Results) -> Rows:
    run = results["pace"]

    def row(title: str, style: str, value: Callable[[str], float]) -> Sequence[str]:
        then, now = value("release"), value("current")
        return title, f"{then:{style}}", f"{now:{style}}", f"{now / then:.2f}"

    return [
        ("measure", "0.1", "this version", "ratio"),
        row("training, rays/s", ",.0f", lambda side: run[f"{side}_rays_per_second"]),
        row(
            "… times stock `phototourism`",
            ".0f",
            lambda side: run[f"{side}_rays_per_second"] / run["stock_rays_per_second"],
        ),
        row(
            f"… on {run['current_threads']} threads, times one thread",
            ".2f",
            lambda side: run[f"{side}_one_thread_step_ms"] / run[f"{side}_step_ms"],
        ),
        row("a frame of 320×240, ms", ".0f", lambda side: run[f"{side}_frame_ms"]),
        row("from the command to the first step's end, cold, s", ".1f", lambda side: run[f"{side}_cold_seconds"]),
        row("… warm, s", ".1f", lambda side: run[f"{side}_start_seconds"]),
        row("… of which importing nerfstudio and the plugin, s", ".1f", lambda side: run[f"{side}_import_seconds"]),
    ]


def profile(results: Results) -> Rows:
    run = results["pace"]
    parts = {
        "sampling": ("placing samples, and the proposal's loss", "reading the proposal grid's values"),
        "grid": ("hash grid and its gradient", "moving the table and the encoding"),
        "density": ("density network and compositing", "its matrix products, for every sample"),
        "products": ("the other networks", "their matrix products"),
        "fused": ("fused arithmetic: pixels, rays, sky, occluders, losses", "one operation for each instruction"),
        "adam": ("Adam", "seven passes over the parameters"),
    }
    rows = [
        (title, f"{run[f'current_{part}_ms']:.1f}", f"{run[f'current_{part}_limit_ms']:.1f}", limit)
        for part, (title, limit) in parts.items()
    ]
    rest = ("Python, and torch's other operations", f"{run['current_rest_ms']:.1f}", "", "")
    return [("part of a step", "ms", "limit, ms", "what the limit counts"), *rows, rest]


def locating(results: Results) -> Rows:
    run = results["locating"]
    return [
        ("measure", "value"),
        ("mean PSNR from the true poses", f"{run['posed_psnr']:.2f} dB"),
        ("… from the poses that are found", f"{run['found_psnr']:.2f} dB"),
        ("photos within 0.5 dB of their true pose", f"{run['within']} of {run['photos']}"),
        ("the largest loss", f"{run['worst_loss']:.2f} dB"),
        ("processor time for the first photo", f"{run['first_seconds']:.1f} s"),
        ("… for each further one, as a median", f"{run['seconds']:.1f} s"),
        ("photos of Sacré-Cœur that are refused", f"{run['refused']} of {run['others']}"),
    ]


def exports(results: Results) -> Rows:
    styles = {"field_psnr": ".2f", "splat_psnr": ".2f", "splats": ",.0f", "seconds": ".0f"}
    rows = [
        (f"`{name}`", *(f"{results[f'exports-{name}'][key]:{style}}" for key, style in styles.items()))
        for name in EXPORTED
    ]
    return [("scene", "field, PSNR", "splats, PSNR", "splats", "seconds on one core"), *rows]


def speed(results: Results) -> Rows:
    runs = rounds(results, "speed-round{}")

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
        ("peak memory of training", measured("peak_gb", ".1f", "GB")),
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
    scores = (captures, ablation, quality, variants, lego, removal, locating, exports, official)
    for table in (*scores, sooner, pace, profile, speed, scale):
        try:
            rows = table(results)
        except KeyError:
            rows = []
        lines = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
        body = "\n".join([lines[0], "| --- " * len(rows[0]) + "|", *lines[1:]]) if rows else "Not measured."
        text = re.sub(rf"(?s)(?<=<!-- {table.__name__} -->\n).*?(?=<!-- end -->)", body + "\n", text, count=1)
    page.write_text(text, "utf8")
