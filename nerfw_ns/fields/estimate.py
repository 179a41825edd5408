"""The one estimate of what each pixel of each photo shows: the place, the sky or an occluder.

Its prior is what a pretrained recogniser sees in the photo alone (`Recognition`). Its evidence is agreement with the
other photos, of which the static render and the sparse points are the summary:

- `occluded`: a pixel that the render explains is the place, whatever it looks like. One that it does not explain is
  an occluder, of a known kind or not. The photo's transient layer pools this over neighbouring pixels.
- `place_and_sky`: a pixel with the sky's colour is sky more readily, and a mast in the sky is not.

The estimate weights the colour loss, is the transient layer's opacity, tells `ending.py` where a ray should end, and is
where the mattes of `plates/matting.py` start.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int8, Int64
from torch import Tensor

from nerfw_ns.fields.ground import NO_HIT, distance_to_plane
from nerfw_ns.fields.losses import clipped_miss, ramp
from nerfw_ns.fields.parts import Batch, Prior, Recognition, Step, Training
from nerfw_ns.fields.photo_grid import read_grids
from nerfw_ns.fields.terrain import fit_terrain
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.pretrained.recogniser import KINDS, Recogniser, load_recogniser
from nerfw_ns.rays import RayCaster
from nerfw_ns.scene import Scene
from nerfw_ns.settings import Positive, Range, Share

UNRECOGNISED = -3.0
"""The log odds of an occluder in a pixel that looks like none."""
MOST_ODDS, STORED_STEPS = 7.0, 16
"""Log odds are stored up to this size, in so many steps to a unit."""
HORIZON = -0.02
"""Only a ray whose direction's z is above this can show the sky. It gives the horizon a degree of slack."""


@dataclass
class EstimateSettings:
    recognition_patches_per_step: Annotated[int, Range(0)] = 64
    """The recogniser may describe so many patches for each step of the run. On a CPU that is under a fifth of it."""
    occluder_min_noise: Positive = 0.012
    """The least by which the static render is expected to miss where nothing is in the way."""
    occluder_noise_span: Share = 0.023
    """How much more can be learnt. With no limit, a place that is crowded in every photo would just be called noisy."""
    occluder_sky_noise: Share = 0.04
    """The smooth sky is expected to miss by this much more than a surface, so that clouds are no occluders."""
    occluder_blur_share: Positive = 1 / 3
    """A miss counts in full once this share of it lies outside the colours that the photo has around the pixel. A
    render that is only blurred, or a pixel off, has no such miss, so fine detail is not taken for an occluder."""
    occluder_blur_floor: Share = 0.2
    """How much other misses count in a crowded place, where they may be distant figures. Elsewhere they do not."""
    occluder_crowd_from: Share = 0.006
    """A place in which unrecognised occluders cover under this share of the pixels is empty."""
    occluder_crowd_ramp: Positive = 0.012
    """With this share more, it is crowded."""
    occluder_distrust_from: Share = 0.2
    """A pixel is the place if the layer is less opaque than this, however much the render misses it."""
    occluder_distrust_ramp: Positive = 0.5
    """It can be wholly an occluder where the layer is more opaque by this much."""
    occluder_min_trust: Share = 0.02
    """Of a recognised pixel. It is above 0, so that a statue is learnt and the photos can come to agree on it."""
    evidence_warmup: Positive = 0.15
    """The render's misses come to count over this share of the run, because at first it misses everything."""
    sky_tolerance: Positive = 0.09
    """A pixel that is this far from the sky's colour is no evidence for or against the sky."""
    sky_evidence: Annotated[float, Range(0.0, 20.0)] = 3.0
    """What a pixel of just the sky's colour adds to its log odds."""
    sky_unrecognised: Share = 0.15
    """The most belief in the sky in a photo that was not recognised, in which a wall can have its colour."""


class PhotoRecognition(Recognition):
    """Maps of what the recogniser saw in each training photo. It looks at them early in the run, on its clock."""

    FIRST_STEP = 10
    """By then a run by the clock knows about how many steps it will make."""
    PATCHES = (130, 640)
    """The least and the most of a photo. A run that cannot afford the least for all photos recognises only some."""
    maps: Int8[Tensor, "kind photo row column"]
    """The log odds of each of `KINDS`, and the logarithm of the distance to the ground."""
    done: Bool[Tensor, " photo"]

    def __init__(self, config: Any, scene: Scene) -> None:
        super().__init__()
        photos = len(scene.train_names)
        cells = min(max(math.isqrt(2**23 // photos), 32), 112)
        self.config, self.scene, self._due = config, scene, True
        self.register_buffer("maps", torch.zeros(len(KINDS) + 1, photos, cells, cells, dtype=torch.int8))
        self.register_buffer("done", torch.zeros(photos, dtype=torch.bool))
        self.maps[0] = round(STORED_STEPS * UNRECOGNISED)
        self._steps = 0

    @classmethod
    def build(cls, config: Any, scene: Scene) -> Recognition | None:
        layers_alone = not getattr(config.parts.find("occluders"), "USES_PICTURES", True)
        return None if scene.bounded or layers_alone else cls(config, scene)

    def forward(self, photos: Int64[Tensor, " ray"], pixels: Float[Tensor, "ray 4"]) -> Prior:
        return _read(photos, pixels, maps=self.maps, done=self.done)

    def before_training(self, run: Training) -> None:
        """Download DINOv2 now, off the clock."""
        self._due = not self.done[run.photos].all() and (run.steps is None or run.steps >= self.FIRST_STEP)
        if self._due and isinstance(reason := load_recogniser(torch.device("cpu"), fetch=True), str):
            self._due = False
            run.say(f"Sky and passers-by are found only by how the photos differ, because {reason}.")

    def after_step(self, run: Training) -> None:
        self._steps += 1
        if not self._due or self._steps < self.FIRST_STEP or run.steps is None:
            return
        self._due = False
        allowed = self.config.recognition_patches_per_step * run.steps
        patches = min(max(allowed // len(run.photos), self.PATCHES[0]), self.PATCHES[1])
        chosen = torch.randperm(len(run.photos), generator=torch.Generator().manual_seed(0))[: allowed // patches]
        photos = [run.photos[at] for at in chosen if not self.done[run.photos[at]]]
        if photos and isinstance(recogniser := load_recogniser(self.maps.device), Recogniser):
            for photo in run.track(photos, "Recognising sky, ground and passers-by"):
                if run.stopping:  # A resumed run starts again.
                    return
                odds = recogniser(run.pixels(photo)[..., :3].numpy(), patches)[None]
                self.maps[:-1, photo] = stored_odds(
                    F.interpolate(odds, self.maps.shape[2:], mode="bilinear", antialias=True)[0]
                )
            self._place_the_ground(run, photos)
            self.done[photos] = True

    def _place_the_ground(self, run: Training, photos: list[int]) -> None:
        """A pixel stays ground only where the terrain is known. With no sparse points on it, that is the plane."""
        cameras, maps, terrain = self.scene.cameras[: len(self.done)], self.maps.cpu(), None
        cast, sizes = RayCaster(cameras), torch.cat([cameras.width, cameras.height], -1)
        if (seen := run.observations) is not None:
            on_ground = read_grids(maps[2:3], seen.photo, seen.pixel / sizes[seen.photo])[:, 0] > 0
            origins, directions, _ = cast(seen.photo[on_ground], seen.pixel[on_ground])
            points = origins + directions * seen.distance[on_ground, None]
            terrain = fit_terrain(points, origins, cameras.camera_to_worlds[:, :, 3])
        for photo in photos:
            ground, distances = maps[2, photo], torch.full(maps.shape[2:], NO_HIT)
            cells = F.max_pool2d(ground[None].float(), 3, 1, 1)[0] > 0
            if cells.any():
                pixels = cells.nonzero().flip(-1) / (len(cells) - 1) * sizes[photo]
                origins, directions, _ = cast(torch.full((len(pixels),), photo), pixels)
                if terrain is not None:
                    distances[cells] = terrain.distances(origins[0], directions)
                elif self.scene.ground is not None:
                    distances[cells] = distance_to_plane(self.scene.ground, origins, directions)
            ground[F.max_pool2d(distances[None], 3, 1, 1)[0] >= NO_HIT] = round(-STORED_STEPS * MOST_ODDS)
            maps[3, photo] = stored_odds(distances.log())
        self.maps.copy_(maps)


def stored_odds(values: Float[Tensor, "*cell"]) -> Int8[Tensor, "*cell"]:
    return (STORED_STEPS * values.clamp(-MOST_ODDS, MOST_ODDS)).round().to(torch.int8)


@fused
def _read(photos: Tensor, pixels: Tensor, *, maps: Tensor, done: Tensor) -> Prior:
    movable, sky, ground, log_distance = (read_grids(maps, photos, pixels[:, :2]) / STORED_STEPS).split(1, -1)
    return Prior(movable, sky, ground, log_distance.exp(), done[photos][:, None])


def layer_odds(prior: Prior | None) -> Float[Tensor, "ray 1"] | float:
    """Where a photo's transient layer starts, in log odds. An occluder can be of a kind that nothing recognises."""
    return UNRECOGNISED if prior is None else prior.movable.clamp(min=UNRECOGNISED)


def crowding(settings: EstimateSettings, step: Step, batch: Batch) -> Float[Tensor, ""]:
    """From 0 to 1, by the share of the step's pixels that occluders cover although nothing recognised them."""
    return _crowding(settings, step, batch).clamp(0, 1)  # A fused function cannot clamp its own mean.


@fused
def _crowding(settings: EstimateSettings, step: Step, batch: Batch) -> Float[Tensor, ""]:
    assert step.occlusion is not None
    covered = batch.counts.square() * (step.occlusion.transient_alpha > 0.5) * (1 - _recognised(step.prior))
    return (covered.mean() - settings.occluder_crowd_from) / settings.occluder_crowd_ramp


def _recognised(prior: Prior | None) -> Float[Tensor, "ray 1"] | float:
    """From 0 to 1: whether a pixel looks like a passer-by."""
    return 0.0 if prior is None else ramp(prior.movable, UNRECOGNISED + 1, 2)


def matte_loss(
    miss: Float[Tensor, "ray 3"], optical_depth: Float[Tensor, "ray 1"], noise: Float[Tensor, "ray 1"], clutter: float
) -> tuple[Float[Tensor, "ray 1"], Float[Tensor, "ray 1"]]:
    """Negative log likelihood of a static render's miss, and the probability that an occluder caused it.

    With probability exp(−optical_depth) the pixel shows the place, and the miss has density
    exp(−‖m‖ / noise) / 16π noise³, where m is the miss with its grey part halved, because shadows move brightness
    more than hue. Otherwise it shows an occluder, whose colour has the flat density `clutter`.
    """
    distance = (miss - miss.mean(-1, keepdim=True) / 2).norm(dim=-1, keepdim=True)
    clear = -optical_depth - distance / noise - torch.log(16 * torch.pi * noise**3)
    occluder = torch.log(clutter * (1e-6 - torch.expm1(-optical_depth)))
    return -torch.logaddexp(clear, occluder), torch.sigmoid(occluder - clear).detach()


def occluded(
    settings: EstimateSettings, step: Step, batch: Batch, clutter: float
) -> tuple[Float[Tensor, "ray 1"], Float[Tensor, "ray 1"]]:
    """The loss that fits the transient layer to the evidence, and the probability that each pixel is an occluder."""
    layer, rgb = step.occlusion, step.rgb.detach()
    assert layer is not None and step.crowding is not None
    no_blur = (rgb - rgb.clamp(batch.darkest, batch.brightest)).abs() / settings.occluder_blur_share
    miss = clipped_miss(rgb, batch.image)
    unblurred = (no_blur.sum(-1, True) / (miss.abs().sum(-1, True) + 1e-4)).clamp(settings.occluder_blur_floor, 1)
    miss = torch.lerp(miss.clamp(-no_blur, no_blur), miss, step.crowding)
    loss, missed = matte_loss(miss, layer.transient_depth, layer.noise, clutter)
    loss = loss * (1 - missed * (1 - unblurred))
    missed = missed * (step.progress / settings.evidence_warmup).clamp(max=0.99)
    # A coat can have the colour of what it hides, so one pixel that agrees clears no recognised figure.
    missed = missed.clamp(min=(1 - settings.occluder_min_trust) * _recognised(step.prior))
    pooled = ramp(layer.transient_alpha, settings.occluder_distrust_from, settings.occluder_distrust_ramp)
    return loss, missed * pooled


def place_and_sky(
    settings: EstimateSettings, step: Step, batch: Batch, outdoors: Bool[Tensor, " ray"]
) -> tuple[Float[Tensor, " ray"], Float[Tensor, " ray"]]:
    """The belief in each, for a pixel that is no occluder. Where prior and evidence are at odds, there is none.

    `outdoors` stands in for the prior of a photo that was not recognised.
    """
    distance = (step.background - batch.image).square().mean(-1).sqrt() / settings.sky_tolerance
    evidence = settings.sky_evidence * (1 - distance)
    place, sky = 1 - outdoors.float(), settings.sky_unrecognised * outdoors * evidence.sigmoid()
    if (prior := step.prior) is not None:
        odds, warm = prior.sky[:, 0], (step.progress / settings.evidence_warmup).clamp(max=1)
        recognised, posterior = prior.known[:, 0], (odds + warm * evidence).sigmoid()
        place = torch.where(recognised, 1 - torch.maximum(odds.sigmoid(), posterior), place)
        sky = torch.where(recognised, posterior, sky)
    return place, sky
