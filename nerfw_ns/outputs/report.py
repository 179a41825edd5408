"""One HTML page about a run, with its pictures inside it."""

import html
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from rich.console import Console
from rich.progress import track
from torch import Tensor

from nerfw_ns.dataparsers.text import counted
from nerfw_ns.engine.checkpoints import find_checkpoint
from nerfw_ns.engine.config import NerfwTrainerConfig
from nerfw_ns.engine.pipeline import NerfwPipeline
from nerfw_ns.errors import InputError
from nerfw_ns.evaluation.pictures import panels
from nerfw_ns.evaluation.scoring import METRICS, to_uint8
from nerfw_ns.files import staged_file
from nerfw_ns.outputs.data_urls import data_url, jpeg_url
from nerfw_ns.outputs.looks import LookBook, varied_photos
from nerfw_ns.outputs.naming import printable
from nerfw_ns.outputs.orbit import Orbit
from nerfw_ns.outputs.views import ViewRenderer, shrunk_into
from nerfw_ns.storage import load_file

PICTURE_SIDE = 400
LOOK_SIZE = (320, 240)
CURVE_POINTS = 200
_LABELS = {"psnr": "PSNR", "ssim": "SSIM", "ms_ssim": "MS-SSIM", "lpips": "LPIPS", "beta": "β"}
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1e21; max-width: 1100px; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ddd } h3 { font-size: 1em; margin: 1.2rem 0 .3rem }
h1, h3, td, figcaption { overflow-wrap: anywhere } p, figcaption { color: #555 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .9rem; text-align: right; border-bottom: 1px solid #eee } tr > :first-child { text-align: left }
tfoot { font-weight: bold } figure { margin: 0; position: relative } figcaption { font-size: 13px }
img { width: 100%; display: block } figure img { outline: 1px solid #eee }
.strip { display: grid; grid-auto-flow: column; grid-auto-columns: minmax(0, 1fr); gap: 6px }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(240px, 1fr)); gap: 10px }
img.inset { position: absolute; top: 5px; left: 5px; width: auto; height: 22%; outline: 2px solid white }
"""


def write_report(pipeline: NerfwPipeline, path: Path, num_photos: int = 6, num_looks: int = 12) -> None:
    run, scene = pipeline.run, pipeline.scene
    assert run is not None
    with staged_file(path) as draft:
        state = load_file(find_checkpoint(run / NerfwTrainerConfig.relative_model_dir, None)[1], lazily=True)
        facts = [
            counted(len(scene.train_names), "training photo"),
            counted(len(scene.splits["test"]), "test photo"),
            f"downscale factor {scene.downscale_factor:g}",
            f"{counted(state['step'] + 1, 'step')} in {state['seconds'] / 60:.1f} minutes",
        ]
        title = _tag("title", f"NeRF-W: {pipeline.datamanager.get_datapath().name}")
        page = [
            '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
            '<meta http-equiv="Content-Security-Policy"',
            """ content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">""",
            f"{title}<style>{_STYLE}</style>",
            _tag("h1", pipeline.datamanager.get_datapath().name),
            _tag("p", " · ".join(facts)),
            *_scores(pipeline, run),
            *_curves(json.loads(state["history"])),
            *_strips(pipeline, num_photos),
            *_looks(pipeline, run, num_looks),
            "</html>",
        ]
        draft.write_text("\n".join(page), "utf8")


def _scores(pipeline: NerfwPipeline, run: Path) -> list[str]:
    heading, tests = _tag("h2", "Scores on test photos"), pipeline.scene.splits["test"]
    if not tests:
        return [heading, _tag("p", "The run has no test photos.")]
    scores = _current_scores(pipeline, run)
    if scores is None:
        if any(_pixels(pipeline, photo) is None for photo in tests):
            return [heading, _tag("p", "Not scored: that needs the test photos, which are not where they were.")]
        mean = pipeline.get_average_eval_image_metrics()
        scores = _current_scores(pipeline, run)
        if scores is None:
            scores = {"mean": mean, "photos": [], "notes": ["Scores per photo need a run folder that can be written."]}
    metrics = [metric for metric in METRICS if any(metric in row for row in (scores["mean"], *scores["photos"]))]

    def row(name: str, size: str, values: dict[str, float]) -> str:
        numbers = (f"{values[m]:.{2 if m == 'psnr' else 3}f}" if m in values else "" for m in metrics)
        return f"<tr>{''.join(_tag('td', cell) for cell in (name, size, *numbers))}</tr>"

    head = "".join(_tag("th", cell) for cell in ("Photo", "Size", *(_LABELS[metric] for metric in metrics)))
    body = "".join(row(photo["name"], f"{photo['width']}×{photo['height']}", photo) for photo in scores["photos"])
    protocol = [f"Protocol: {scores['protocol']}."] if "protocol" in scores else []
    return [
        heading,
        f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody>",
        f"<tfoot>{row('Mean', '', scores['mean'])}</tfoot></table>",
        *(_tag("p", note) for note in (*protocol, *scores["notes"])),
    ]


def _current_scores(pipeline: NerfwPipeline, run: Path) -> dict[str, Any] | None:
    """What `ns-eval` wrote, unless it is of another step, size or set of photos."""
    scene = pipeline.scene
    try:
        scores = json.loads((run / "scores.json").read_text("utf8"))
        stored = (scores["step"], scores["downscale_factor"], [photo["name"] for photo in scores["photos"]])
    except (OSError, ValueError, KeyError, TypeError):
        return None
    present = (pipeline.model.step, scene.downscale_factor, [scene.names[photo] for photo in scene.splits["test"]])
    return scores if stored == present else None


def _curves(history: list[dict[str, float]]) -> list[str]:
    names = [name for name in dict.fromkeys(name for row in history for name in row) if name not in ("step", "seconds")]
    if not names:
        return []
    rows = -(-len(names) // 4)
    figure = Figure(figsize=(11, 1.9 * rows), layout="constrained")
    for number, name in enumerate(sorted(names, key=lambda name: name != "psnr"), 1):
        samples = np.array([(row["step"], row[name]) for row in history if name in row])
        steps, values = np.array([part.mean(0) for part in np.array_split(samples, min(len(samples), CURVE_POINTS))]).T
        axes = figure.add_subplot(rows, 4, number)
        axes.plot(steps, values, linewidth=1, marker="." if len(steps) == 1 else "")
        if name != "psnr" and values.min() > 0 and values.max() > 30 * values.min():
            axes.set_yscale("log")
        axes.set_title("training PSNR" if name == "psnr" else name.replace("_", " "), fontsize=10)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return [
        _tag("h2", "Training"),
        _tag("p", "Each term of the loss, weighted, by step. The log β term may be negative."),
        f'<img alt="Loss curves" src="{data_url(buffer.getvalue(), "image/svg+xml")}">',
    ]


def _strips(pipeline: NerfwPipeline, count: int) -> list[str]:
    model, scene = pipeline.model, pipeline.scene
    strips, thumbnails = [], False
    photos = torch.linspace(0, len(scene.train_names) - 1, min(count, len(scene.train_names))).round().long().tolist()
    for photo in track(photos, "Rendering photos", console=Console(stderr=True), transient=True):
        camera = scene.camera(photo)
        if max(int(camera.width), int(camera.height)) > PICTURE_SIDE:
            camera = shrunk_into(camera, PICTURE_SIDE, PICTURE_SIDE)
        outputs = model.render(camera.generate_rays(camera_indices=0, keep_shape=True), model.look_of(photo), photo)
        pixels = _pixels(pipeline, photo)
        thumbnails |= pixels is None
        pictures = {"photo": scene.thumbnail(photo) if pixels is None else pixels[..., :3].numpy()}
        pictures |= {name: to_uint8(picture).numpy() for name, picture in panels(outputs).items()}
        figures = "".join(_figure(picture, _LABELS.get(name, name)) for name, picture in pictures.items())
        strips += [_tag("h3", scene.names[photo]), f'<div class="strip">{figures}</div>']
    notes = ["Static is the scene without passers-by, in the photo's own look."]
    if model.config.use_transient:
        notes.append("Transient is what only this photo holds. β is the uncertainty, from black at 0 to yellow at 0.3.")
    else:
        notes.append("The run has no transient field.")
    if thumbnails:
        notes.append("The photos are not where they were, so the run's thumbnails stand in.")
    return [_tag("h2", "Training photos"), _tag("p", " ".join(notes)), *strips] if strips else []


def _looks(pipeline: NerfwPipeline, run: Path, count: int) -> list[str]:
    model, scene = pipeline.model, pipeline.scene
    if not count:
        return []
    renderer, home, book = ViewRenderer(model), Orbit(scene).cameras(1, *LOOK_SIZE), LookBook(model, run)

    def view(look: Tensor) -> np.ndarray:
        return to_uint8(renderer.render(home, look)["rgb"]).numpy()

    figures = [_figure(view(model.looks.default()), "default")]
    note = "The run has no appearance codes, so it has one look."
    if model.config.use_appearance:
        note = "One new view in varied looks, each with the photo it comes from. Captions are names for nerfw render."
        figures += [_figure(view(book.find(name)), name) for name in book.saved_names()[: count - 1]]
        for photo in varied_photos(model, count)[: count - len(figures)]:
            figures.append(_figure(view(model.looks.of(photo)), scene.names[photo], [scene.thumbnail(photo)]))
    return [_tag("h2", "Looks"), _tag("p", note), f'<div class="grid">{"".join(figures)}</div>']


def _pixels(pipeline: NerfwPipeline, photo: int) -> Tensor | None:
    try:
        return pipeline.pixels(photo)
    except InputError:
        return None


def _figure(picture: np.ndarray, caption: str, insets: Sequence[np.ndarray] = ()) -> str:
    images = [f'<img alt="" src="{jpeg_url(picture, PICTURE_SIDE)}">']
    images += [f'<img alt="" class="inset" src="{jpeg_url(inset, PICTURE_SIDE)}">' for inset in insets]
    return f"<figure>{''.join(images)}{_tag('figcaption', caption)}</figure>"


def _tag(name: str, text: str) -> str:
    """The only way by which text gets into the page."""
    return f"<{name}>{html.escape(printable(text))}</{name}>"
