"""What a report finds out about a run: the evidence for its verdict."""

from __future__ import annotations

from statistics import fmean
from typing import Any

import torch
from jaxtyping import Bool, UInt8
from nerfstudio.cameras.cameras import Cameras
from torch import Tensor

from nerfw_ns.errors import InputError
from nerfw_ns.evaluation.scoring import to_uint8
from nerfw_ns.rendering.opened_run import OpenedRun
from nerfw_ns.rendering.progress import with_progress
from nerfw_ns.rendering.views import SOLID, evenly_spaced, rays_of
from nerfw_ns.report.baseline import baseline_psnr, nearest_training_photo
from nerfw_ns.report.closeups import Comparison, good_side, usual_side
from nerfw_ns.report.coverage import coverage_of, is_thin
from nerfw_ns.report.misfits import disagreeing_photos
from nerfw_ns.report.photo_checks import PhotoCheck, check_photo
from nerfw_ns.report.verdict import Findings, gain_by_doubling

MOST_PHOTOS = 600
TESTS = 12
"""So many test photos are shown, and say up to what size the run is good."""
WORST = 5
"""How many of the training photos with the lowest scores are shown, each with its likely cause."""


class Diagnostics:
    """Of more than `MOST_PHOTOS` training photos, it looks at an even sample."""

    def __init__(self, pipeline: OpenedRun) -> None:
        self.pipeline, self.scene, count = pipeline, pipeline.scene, len(pipeline.scene.train_names)
        photos = evenly_spaced(count, MOST_PHOTOS)
        self.checks = [
            check_photo(pipeline.model, photo, self.picture(photo))
            for photo in with_progress(photos, "Examining photos", transient=True)
        ]
        self.views = [check.view for check in self.checks]
        self.coverage = coverage_of(self.views)
        ranked = sorted(self.checks, key=lambda check: check.psnr)
        self.median_psnr = ranked[len(ranked) // 2].psnr
        self.worst = [(check, self._cause(check)) for check in ranked[:WORST]]
        self.baselines = {
            self.scene.names[photo]: baseline_psnr(
                self.picture(nearest_training_photo(self.scene, photo)), pixels, self.pipeline.protocol
            )
            for photo in self.scene.splits["test"]
            if (pixels := self.pixels(photo)) is not None
        }

    def pixels(self, photo: int) -> UInt8[Tensor, "height width 4"] | None:
        try:
            return self.pipeline.pixels(photo)
        except InputError:
            return None

    def picture(self, photo: int) -> UInt8[Tensor, "height width 3"]:
        """A training photo, or its thumbnail if it is gone."""
        return self._masked_picture(photo)[..., :3]

    def _masked_picture(self, photo: int) -> UInt8[Tensor, "height width channel"]:
        pixels = self.pixels(photo)
        return torch.from_numpy(self.scene.thumbnail(photo)) if pixels is None else pixels

    def tests(self, scores: dict[str, Any] | None) -> dict[str, Comparison]:
        """Test photos with their renders at full size, the worst first. Of many, an even spread."""
        scene, model = self.scene, self.pipeline.model
        psnrs = {row["name"]: row["psnr"] for row in scores["photos"]} if scores else {}
        photos = [photo for photo in scene.splits["test"] if scene.names[photo] in self.baselines]
        photos.sort(key=lambda photo: psnrs.get(scene.names[photo], 0))
        tests, chosen = {}, [photos[at] for at in evenly_spaced(len(photos), TESTS)]
        for photo in with_progress(chosen, "Rendering test photos", transient=True):
            render = model.render(rays_of(model, scene.camera(photo)), model.look_of(photo), photo)["rgb"]
            tests[scene.names[photo]] = Comparison(self.pipeline.pixels(photo)[..., :3], to_uint8(render))
        return tests

    def thin_pixels(self, camera: Cameras, outputs: dict[str, Tensor]) -> Bool[Tensor, "height width"]:
        """Of a render."""
        rays = rays_of(self.pipeline.model, camera)
        points = (rays.origins + rays.directions * outputs["depth"]).flatten(0, 1).cpu()
        return is_thin(points, self.views).view(rays.shape) & (outputs["accumulation"][..., 0].cpu() > SOLID)

    def findings(
        self, scores: dict[str, Any] | None, history: list[dict[str, float]], tests: list[Comparison]
    ) -> Findings:
        means, cameras = scores["mean"] if scores else {}, self.scene.cameras
        complete = self.baselines and len(self.baselines) == len(self.scene.splits["test"])
        photos = with_progress([check.photo for check in self.checks], "Checking poses", transient=True)
        return Findings(
            psnr=means.get("psnr"),
            ssim=means.get("ssim"),
            baseline=fmean(self.baselines.values()) if complete else None,
            gain=gain_by_doubling(history),
            thin_share=_share(self.coverage.thin),
            misplaced=disagreeing_photos(self.pipeline.model, self._masked_picture, photos),
            side=int(torch.maximum(cameras.width, cameras.height).median()),
            good_side=good_side(tests) if tests else None,
            test_side=usual_side(tests) if tests else None,
            downscale_factor=self.scene.downscale_factor,
        )

    def _cause(self, check: PhotoCheck) -> str:
        return check.cause(_share(is_thin(check.view.points(2), self.views)))


def _share(flags: Bool[Tensor, " flag"]) -> float:
    return int(flags.sum()) / max(1, len(flags))
