"""The blocks of docs/benchmarks.md, each between `<!-- name -->` and `<!-- end -->`. What has no result is left out."""

import re
from collections.abc import Sequence
from pathlib import Path

from cases import ABLATED, ABLATIONS, CAPTURES, CURVES, EXPORTED, LANDMARK, PASTED, PUBLISHED, Result

Results = dict[str, Result]


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def cells(result: Result, *templates: str) -> list[str]:
    return [template.format(**result) for template in templates]


def measures(result: Result | None, templates: dict[str, str]) -> str:
    rows = [(title, template.format(**result)) for title, template in templates.items()] if result else []
    return table(("measure", "value"), rows)


def machines(results: Results) -> str:
    """Ablations go by steps, so it does not matter which of them ran where."""
    kinds: dict[str, set[str]] = {}
    for name, result in results.items():
        kinds.setdefault(result["machine"], set()).add(
            f"`{name.partition('-')[0] if name.startswith('parts-') else name}`"
        )
    return table(("machine", "cases"), [(machine, ", ".join(sorted(kinds[machine]))) for machine in sorted(kinds)])


def scores(results: Results) -> str:
    columns = {
        "minutes": "{minutes:g}",
        "size": "{width}×{height}",
        "PSNR": "{psnr:.2f}",
        "SSIM": "{ssim:.3f}",
        "holes": "{holes:.1%}",
        "steps": "{steps:,}",
        "peak memory": "{peak_gb:.1f} GB",
    }
    measured = {scene: results.get(f"scores-{scene}") for scene in (*PUBLISHED, LANDMARK, *CAPTURES)}
    rows = [(f"`{scene}`", *cells(result, *columns.values())) for scene, result in measured.items() if result]
    return table(("scene", *columns), rows)


def published(results: Results) -> str:
    measured = {scene: results[name] for scene in PUBLISHED if (name := f"scores-{scene}") in results}
    rows = [(f"`{scene}`", f"{result['psnr']:.2f}", PUBLISHED[scene]) for scene, result in measured.items()]
    return table(("PSNR", "here", "published"), rows)


def curve(results: Results) -> str:
    rows = []
    for scene in CURVES:
        others = [result for name, result in results.items() if name.startswith(f"curve-{scene}-")]
        runs = [*others, results[f"scores-{scene}"]] if others and f"scores-{scene}" in results else others
        for run in sorted(runs, key=lambda run: run["minutes"]):
            rows.append((f"`{scene}`", *cells(run, "{minutes:g}", "{psnr:.2f}", "{ssim:.3f}")))
    return table(("scene", "minutes", "PSNR", "SSIM"), rows)


def rim(results: Results) -> str:
    if not (result := results.get(f"scores-{LANDMARK}")):
        return ""
    rows = [
        cells(result, "with the rim", "{psnr:.2f}", "{ssim:.3f}"),
        cells(result, "without it", "{rimless_psnr:.2f}", "{rimless_ssim:.3f}"),
    ]
    return table((f"`{LANDMARK}`", "PSNR", "SSIM"), rows)


def crowds(results: Results) -> str:
    rows = {
        "share of the photos in the mattes": "{matte:.1%}",
        "… of the labelled pixels": "{covered:.1%}",
        "labelled figures and groups of which 95% is": "{whole:.0%}",
        "people that the detector finds in the photos": "{people}",
        "… and in the plates": "{left}",
        "share of the photos that is `unseen`": "{unseen:.1%}",
        "plates that are said to need a look": "{flagged} of {photos}",
        "time for a photo, as a median": "{seconds:.0f} s",
    }
    large = {
        "time for a new photo of {megapixels:.0f} megapixels": "{seconds:.0f} s",
        "peak memory": "{peak_gb:.1f} GB",
    }
    cases = ((results.get("plates-crowds"), rows), (results.get("plates-large"), large))
    return table(("measure", "value"), [cells(result, *row) for result, own in cases if result for row in own.items()])


def by_scene(results: Results, case: str, scenes: Sequence[str], templates: dict[str, str]) -> str:
    measured = {scene: results[name] for scene in scenes if (name := f"{case}-{scene}") in results}
    rows = [(f"`{scene}`", *cells(result, *templates.values())) for scene, result in measured.items()]
    return table(("scene", *templates), rows)


def pasted(results: Results) -> str:
    columns = {"IoU": "{iou:.2f}", "hidden PSNR": "{hidden_psnr:.1f} dB", "detail": "{detail:.2f}"}
    return by_scene(results, "pasted", PASTED, columns)


def mattes(results: Results) -> str:
    return by_scene(results, "mattes", CAPTURES, {"matte": "{matte:.2%}", "time between steps": "{aside:.0%}"})


def posing(results: Results) -> str:
    columns = {
        "placed": "{placed} of {photos}",
        "time": "{seconds:.0f} s",
        "median": "{degrees:.2f}°",
        "over 5°": "{far_off}",
    }
    return by_scene(results, "posing", CAPTURES, columns)


def official(results: Results) -> str:
    metrics = {"PSNR": ("psnr", 2), "SSIM": ("ssim", 3), "MS-SSIM": ("ms_ssim", 3), "LPIPS": ("lpips", 3)}
    rows = []
    for name, result in sorted(results.items()):
        if name.startswith("official-"):
            values = (f"{result[key]:.{decimals}f}" if key in result else "" for key, decimals in metrics.values())
            rows.append((f"`{name.partition('-')[2]}`", *cells(result, "{width}×{height}", "{steps:,}"), *values))
    return table(("scene", "size", "steps", *metrics), rows)


def parts(results: Results) -> str:
    rows, steps = [], set()
    for row, (title, _, _) in ABLATIONS.items():
        runs = [results.get(f"parts-{row}-{scene}") for scene in ABLATED]
        steps |= {f"{run['steps']:,}" for run in runs if run}
        if any(runs):
            rows.append((title, *("{psnr:.2f}, {ssim:.3f}, {holes:.0%}".format(**run) if run else "" for run in runs)))
    title = f"PSNR, SSIM and holes after {' or '.join(sorted(steps))} steps"
    return table((title, *(f"`{scene}`" for scene in ABLATED)), rows)


def speed(results: Results) -> str:
    if result := results.get("speed"):
        result = result | {"times_stock": result["rays_per_second"] / result["stock_rays_per_second"]}
    rows = {
        "a training step": "{fused_ms:.0f} ms",
        "training, in rays a second": "{rays_per_second:,.0f}",
        "… times nerfstudio's `phototourism`": "{times_stock:.0f}",
    }
    return measures(result, rows)


def frames(results: Results) -> str:
    measured = {scene: results.get(f"scores-{scene}") for scene in (*PUBLISHED, LANDMARK, *CAPTURES)}
    templates = ("{frame_seconds:.1f} s", "{traced_seconds:.1f} s", "{agreement:.0f} dB")
    rows = [(f"`{scene}`", *cells(result, *templates)) for scene, result in measured.items() if result]
    return table(("a megapixel of", "as a picture", "ray by ray", "PSNR of one against the other"), rows)


def fusion(results: Results) -> str:
    result, rows = results.get("speed", {}), []
    titles = {
        "fused": "as fused kernels",
        "plain": "as plain torch",
        "compiled": "through `torch.compile`, after {compile_seconds:.0f} s of compiling",
    }
    for mode, title in titles.items():
        if f"{mode}_ms" in result:
            quartiles = result.get(f"{mode}_quartiles")
            ratio = "{1:.2f} ({0:.2f} to {2:.2f})".format(*quartiles) if quartiles else "1"
            rows.append((title.format(**result), f"{result[f'{mode}_ms']:.0f} ms", ratio))
    return table(("the functions run", "a step", "times the fused step: median (quartiles)"), rows)


def locating(results: Results) -> str:
    rows = {
        "test photos that are located": "{located} of {photos}",
        "their mean PSNR from the true poses": "{true_psnr:.2f} dB",
        "… from the poses that are found": "{found_psnr:.2f} dB",
        "the largest loss": "{worst_loss:.2f} dB",
        "time for the first photo": "{first_seconds:.1f} s",
        "… for each further one, as a median": "{seconds:.1f} s",
        "photos of Sacré-Cœur that are refused": "{refused} of {others}",
    }
    return measures(results.get("locating"), rows)


def exports(results: Results) -> str:
    columns = {
        "field": "{field_psnr:.2f}, {field_ssim:.3f}",
        "splats": "{splat_psnr:.2f}, {splat_ssim:.3f}",
        "their number": "{splats:,}",
        "time": "{seconds:.0f} s",
        "peak memory": "{peak_gb:.1f} GB",
    }
    rows = [
        (f"`{scene}`", f"`{quality}`" + ", with no photos" * (not photos), *cells(result, *columns.values()))
        for name, (scene, quality, photos) in EXPORTED.items()
        if (result := results.get(f"exports-{name}"))
    ]
    return table(("PSNR and SSIM", "quality", *columns), rows)


_BLOCKS = (machines, scores, published, curve, rim, official, parts, speed, frames, fusion, locating, exports)
BLOCKS = {block.__name__: block for block in (*_BLOCKS, crowds, pasted, mattes, posing)}


def rewrite(page: Path, results: Results) -> None:
    def filled(block: re.Match[str]) -> str:
        return f"<!-- {block[1]} -->\n{BLOCKS[block[1]](results)}<!-- end -->"

    page.write_text(re.sub(r"(?s)<!-- (\w+) -->\n.*?<!-- end -->", filled, page.read_text("utf8")), "utf8")
