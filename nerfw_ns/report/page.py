"""One HTML page about a run, with its pictures inside it. Its words and layout are in `report.html`."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import UInt8
from torch import Tensor

from nerfw_ns.evaluation.metrics import MS_SSIM_MIN_SIDE
from nerfw_ns.evaluation.pictures import panels
from nerfw_ns.evaluation.scoring import METRICS, TITLES, to_uint8
from nerfw_ns.files import output_file
from nerfw_ns.messages import counted
from nerfw_ns.models.base import Outputs, WildModel
from nerfw_ns.models.nerfw import NerfwModel
from nerfw_ns.rendering.data_urls import jpeg_url
from nerfw_ns.rendering.looks import DEFAULT, LookBook
from nerfw_ns.rendering.opened_run import OpenedRun
from nerfw_ns.rendering.orbit import Orbit
from nerfw_ns.rendering.progress import with_progress
from nerfw_ns.rendering.templates import fill
from nerfw_ns.rendering.views import ViewRenderer, evenly_spaced, rays_of, render_photo
from nerfw_ns.report import charts, verdict
from nerfw_ns.report.closeups import Comparison
from nerfw_ns.report.coverage import FEWEST_PHOTOS
from nerfw_ns.report.diagnostics import Diagnostics
from nerfw_ns.report.photo_checks import CAUSES

PICTURE_SIDE = 400
OFF_PATH_SIDE = 1000
LOOK_SIZE = (320, 240)
CURVE_POINTS = 200
_OWN_FOLDERS = 4
"""The output folder, the experiment, the method and the time."""
_LABELS = {name: title for name, (title, _) in TITLES.items()}
_LABELS |= {"beta": "β", "lpips_alex": "LPIPS (AlexNet)", "lpips_vgg": "LPIPS (VGG)"}
_Picture = UInt8[np.ndarray, "height width 3"]


def write_report(pipeline: OpenedRun, path: Path, num_photos: int, num_looks: int) -> None:
    run = pipeline.run
    assert run is not None
    with output_file(path) as draft:
        record, diagnostics, book = pipeline.training_record(), Diagnostics(pipeline), LookBook(pipeline.model, run)
        scores, (saved, damaged) = _scores(diagnostics, run), book.readable()
        rows, tests = [scores["mean"], *scores["photos"]] if scores else [], diagnostics.tests(scores)
        found = diagnostics.findings(scores, record.history, list(tests.values()))
        # The page may be passed on, so it names only the folders that training made.
        made = Path(*run.resolve().parts[-_OWN_FOLDERS:])
        folder = made if made.resolve() == run.resolve() and not made.is_absolute() else Path()
        method = "nerfw" if isinstance(pipeline.model, NerfwModel) else "nerfw-paper"  # `nerfw` resumes `nerfw-big`.
        for problem in damaged.values():
            print(f"Warning: {problem}")
        page = fill(
            "report/report.html",
            title=pipeline.datamanager.get_datapath().name,
            scene=pipeline.scene,
            protocol=pipeline.protocol,
            config=pipeline.model.config,
            record=record,
            found=found,
            verdict=verdict,
            diagnostics=diagnostics,
            scores=scores,
            metrics=[metric for metric in METRICS if any(metric in row for row in rows)],
            tests=_tests(tests, scores, pipeline.protocol),
            off_path=_off_path(pipeline.model),
            command=verdict.next_command(found, method, folder, record.seconds / 60),
            in_folder=folder == Path(),
            worst=_worst(diagnostics),
            coverage=_coverage(diagnostics),
            curves=_curves(record.history),
            strips=_strips(diagnostics, num_photos),
            looks=_looks(book, saved, num_looks) if num_looks else [],
            damaged=list(damaged),
            labels=_LABELS | {"lpips": _LABELS[f"lpips_{(scores or {}).get('lpips_net', 'alex')}"]},
            limits={"few": FEWEST_PHOTOS, "ms_ssim": MS_SSIM_MIN_SIDE},
            counted=counted,
        )
        draft.write_text(page, "utf8")


def _scores(diagnostics: Diagnostics, run: Path) -> dict[str, Any] | None:
    """The stored scores if they are current, else new ones, which need every test photo."""
    pipeline, tests = diagnostics.pipeline, diagnostics.scene.splits["test"]
    scores = _current_scores(pipeline, run)
    if scores or not tests or len(diagnostics.baselines) < len(tests):
        return scores
    mean = pipeline.get_average_eval_image_metrics()
    return _current_scores(pipeline, run) or {"mean": mean, "photos": [], "lpips_net": pipeline.model.config.lpips_net}


def _current_scores(pipeline: OpenedRun, run: Path) -> dict[str, Any] | None:
    """What `ns-eval` wrote, unless it is of another step, size or set of photos."""
    scene = pipeline.scene
    try:
        scores = json.loads((run / "scores.json").read_text("utf8"))
        stored = (scores["step"], scores["downscale_factor"], [photo["name"] for photo in scores["photos"]])
    except (OSError, ValueError, KeyError, TypeError):
        return None
    present = (pipeline.model.step, scene.downscale_factor, [scene.names[photo] for photo in scene.splits["test"]])
    return scores if stored == present else None


def _tests(tests: dict[str, Comparison], scores: dict[str, Any] | None, protocol: str) -> list[dict[str, Any]]:
    psnrs = {row["name"]: row["psnr"] for row in scores["photos"]} if scores else {}

    def figures(pair: Comparison, suffix: str = "") -> list[dict[str, str]]:
        return [_figure(picture.numpy(), name + suffix) for name, picture in pair._asdict().items()]

    return [
        {
            "name": name,
            "psnr": psnrs.get(name),
            "pictures": figures(pair),
            "crops": figures(pair.crop(protocol == "right-half"), " at 100%"),
        }
        for name, pair in tests.items()
    ]


def _off_path(model: WildModel) -> str:
    """As a data URL."""
    orbit = Orbit(model.scene)
    camera = orbit.off_path(*orbit.frame_size(min(OFF_PATH_SIDE, max(orbit.frame_size()))))
    return jpeg_url(ViewRenderer(model, max_bytes=0).picture(camera, model.looks.default()), OFF_PATH_SIDE)


def _worst(diagnostics: Diagnostics) -> list[dict[str, Any]]:
    return [
        {
            "name": diagnostics.scene.names[check.photo],
            "psnr": check.psnr,
            "cause": CAUSES[cause],
            "pictures": _pair(diagnostics, check.photo, diagnostics.picture(check.photo)),
        }
        for check, cause in diagnostics.worst
    ]


def _pair(diagnostics: Diagnostics, photo: int, pixels: UInt8[Tensor, "height width 3"]) -> list[dict[str, str]]:
    render = to_uint8(_rendered(diagnostics.pipeline.model, photo)["rgb"])
    return [_figure(pixels.numpy(), "photo"), _figure(render.numpy(), "render")]


def _rendered(model: WildModel, photo: int) -> Outputs:
    camera = model.scene.camera(photo)
    return render_photo(model, photo, min(PICTURE_SIDE, max(int(camera.width), int(camera.height))))


def _coverage(diagnostics: Diagnostics) -> list[dict[str, str]]:
    """The place from above, and views along the default flight, with what few photos see in a colour."""
    model, scene, figures = diagnostics.pipeline.model, diagnostics.scene, []
    flight = Orbit(scene).cameras(4, *LOOK_SIZE)
    positions = scene.cameras.camera_to_worlds[: len(scene.train_names), :, 3]
    plan = charts.plan(diagnostics.coverage, positions.numpy(), flight.camera_to_worlds[0, :, 0].numpy())
    for at in (3, 1):
        outputs = model.render(rays_of(model, flight[at : at + 1]), model.looks.default())
        picture, thin = to_uint8(outputs["rgb"]), diagnostics.thin_pixels(flight[at : at + 1], outputs)
        picture[thin] = picture[thin] // 2 + torch.tensor(charts.THIN_COLOUR, dtype=torch.uint8) // 2
        figures.append(_figure(picture.numpy(), "from the default flight"))
    return [{"url": charts.url_of(plan), "caption": "from above", "inset": ""}, *figures]


def _curves(history: list[dict[str, float]]) -> dict[str, str]:
    """A chart of each logged quantity, as a data URL."""
    names = [name for name in dict.fromkeys(name for row in history for name in row) if name not in ("step", "seconds")]
    return {name: charts.url_of(charts.curve(history, name, CURVE_POINTS)) for name in names}


def _strips(diagnostics: Diagnostics, count: int) -> list[dict[str, Any]]:
    """Evenly spread training photos, each beside the layers that the model separates it into."""
    strips, photos = [], evenly_spaced(len(diagnostics.scene.train_names), count)
    for photo in with_progress(photos, "Rendering photos", transient=True):
        layers = panels(_rendered(diagnostics.pipeline.model, photo))
        pictures = [_figure(diagnostics.picture(photo).numpy(), "photo")]
        pictures += [_figure(to_uint8(layer).numpy(), _LABELS.get(key, key)) for key, layer in layers.items()]
        strips.append({"name": diagnostics.scene.names[photo], "pictures": pictures})
    return strips


def _looks(book: LookBook, saved: list[str], count: int) -> list[dict[str, str]]:
    """One view in the default look, then in the saved ones, then in those of the most varied photos."""
    model, scene = book.model, book.model.scene
    renderer, home = ViewRenderer(model), Orbit(scene).cameras(1, *LOOK_SIZE)

    def view(name: str) -> _Picture:
        return renderer.picture(home, book.find(name))

    figures = [_figure(view(DEFAULT), DEFAULT)]
    if model.config.use_appearance:
        figures += [_figure(view(name), name) for name in saved[: count - 1]]
        words = {photos[0]: f"{word}: " for word, photos in book.words().items()}
        for photo in book.groups().varied(count)[: count - len(figures)]:
            name = scene.names[photo]
            figures.append(_figure(view(name), words.get(photo, "") + name, scene.thumbnail(photo)))
    return figures


def _figure(picture: _Picture, caption: str, inset: _Picture | None = None) -> dict[str, str]:
    inset_url = "" if inset is None else jpeg_url(inset, PICTURE_SIDE)
    return {"url": jpeg_url(picture, PICTURE_SIDE), "caption": caption, "inset": inset_url}
