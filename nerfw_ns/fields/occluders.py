"""Occluders: what only one photo saw, such as passers-by. Training decides what they are in this file.

The static field learns of them only through the trust that `TransientField.judge` gives each pixel. It comes from:

1. The transient layer. Each training photo has one thin layer in front of it, which is fitted to explain where the
   static render misses (`_judge`). One photo cannot place an occluder in depth, but it can in the picture.
2. The recogniser. No miss betrays somebody whom the field has already taken in: a figure where only one photo looks, or
   the crowd at a landmark's foot. So once in a run, a classifier on DINOv2's features learns what the occluders found
   so far look like (`_Labeller`), and marks them in every photo.

Clean plates start from both, and refine the outlines in `plates/matting.py`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from scipy import ndimage
from torch import Tensor, nn

from nerfw_ns.fields.losses import clipped_miss, ramp, uncertainty_terms
from nerfw_ns.fields.parts import Batch, Occluders, Sight, Step, Terms, Training, TransientLayer
from nerfw_ns.fields.patches import PatchClassifier, Patches, epipolar_similarity
from nerfw_ns.fields.photo_grid import read_grids
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.kernels.reference import TorchBackend
from nerfw_ns.pretrained.dino import MODEL, WIDTH, Dino, load_dino
from nerfw_ns.pretrained.hub import offline
from nerfw_ns.scene import Scene
from nerfw_ns.settings import SIZE, Positive, Range, Share, Weight

COARSE_CELLS, RECOGNISED_CELLS = 14, 40
"""Across each photo: in the layer's coarse grid, and in the grid of the recogniser's answers."""
DENSITY_GAIN, COLOUR_GAIN = 2.5, 5.0
"""On the layer's grids. A cell is met by few rays in a whole run, so it must learn faster than the scene's."""


@dataclass
class OccluderSettings:
    transient_resolution: Annotated[int, Range(2, 4096), SIZE] = 64
    """Cells across a photo in the transient field's finest level."""
    transient_log2_entries: Annotated[int, Range(5, 26), SIZE] = 19
    """Cells of the transient field that all photos share out, before each falls back on its least."""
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
    """A place in which occluders cover under this share of the pixels is empty."""
    occluder_crowd_ramp: Positive = 0.012
    """With this share more, it is crowded."""
    occluder_distrust_from: Share = 0.2
    """A pixel that the render misses is still trusted if the layer is less opaque than this."""
    occluder_distrust_ramp: Positive = 0.5
    """It is ignored where the layer is more opaque by this much."""
    occluder_warmup: Positive = 0.15
    """Distrust sets in over this share of the run, because at first the static render misses everything."""
    recogniser_start: Share = 0.3
    """The share of the run after which the render shows occluders up, with time left to forget them."""
    recogniser_min_crowd: Share = 0.015
    """The recogniser is used only if occluders are found in this share of pixels. Below it, most finds are mistakes."""
    recogniser_distrust_from: Share = 0.2
    """A pixel is still trusted if the recogniser gives it a probability below this."""
    recogniser_distrust_ramp: Positive = 0.45
    """It has the least trust where that is higher by this much."""
    recogniser_min_trust: Annotated[float, Range(1e-6, 1.0)] = 0.02
    """It is above 0, so that something real which looks like an occluder in every photo is still learnt."""


@dataclass
class OccluderWeights:
    matte: Weight = 1.0
    """Likelihood of the static render's miss, as the place's or an occluder's. It trains the transient density."""
    uncertainty: Weight = 0.2
    """NeRF-W's likelihood of the joint render. It trains the transient colour and β."""
    clutter: Annotated[float, Range(1e-3, 1e3)] = 1.5
    """Probability density of an occluder's colour. Higher finds fainter occluders, and mistakes more for them."""


class TransientField(Occluders):
    """Every photo has grids of its own, so none can crowd out another's."""

    RATES: ClassVar = {"layers": 0.03}
    USES_PICTURES: ClassVar = True
    """Whether it looks at whole photos: to recognise occluders, and to outline them in renders."""
    recogniser_fitted: Tensor
    recognised: Float[Tensor, "1 photo row column"]
    """The recogniser's answers for the training photos. They are 0 until it is fitted."""

    def __init__(self, config: Any, scene: Scene) -> None:
        super().__init__()
        self.config, self.scene, photos = config, scene, len(scene.train_names)
        # With very many photos few rays meet each, so their grids are coarser, down to a limit.
        code, finest = config.transient_size, config.transient_resolution
        even_share = int((2**config.transient_log2_entries / photos) ** 0.5)
        fine, colours = (min(finest, max(2, finest // fewer, even_share * 4 // fewer)) for fewer in (2, 4))
        self.codes = nn.Embedding(photos, code)
        nn.init.normal_(self.codes.weight, std=0.01)
        self.coarse = nn.Parameter(torch.zeros(1, photos, COARSE_CELLS, COARSE_CELLS))
        self.fine = nn.Parameter(torch.zeros(1, photos, fine, fine))
        self.colours = nn.Parameter(torch.zeros(3, photos, colours, colours))
        self.layer = nn.Sequential(nn.Linear(code + 2, 16), nn.ReLU(True), nn.Linear(16, 5))
        self.noise = nn.Sequential(nn.Linear(config.hidden_size + 1 + code, 16), nn.ReLU(True), nn.Linear(16, 1))
        self.recogniser, self._recogniser_tried = PatchClassifier(WIDTH), False
        self.register_buffer("recogniser_fitted", torch.tensor(False))
        self.register_buffer("recognised", torch.zeros(1, photos, RECOGNISED_CELLS, RECOGNISED_CELLS))

    def groups(self) -> dict[str, list[nn.Parameter]]:
        return {
            "codes": [*self.codes.parameters()],
            "layers": [self.coarse, self.fine, self.colours],
            "networks": [*self.layer.parameters(), *self.noise.parameters()],
        }

    def see(self, sight: Sight, backend: TorchBackend) -> TransientLayer:
        codes = self.codes.weight.index_select(0, sight.photos)
        layer = self.layer[0](torch.cat([codes, sight.pixels[:, :2]], -1))
        noise = self.noise[0](torch.cat([sight.features * sight.opacity, sight.opacity, codes], -1))
        heads = tuple((network[-1].weight, network[-1].bias) for network in (self.layer, self.noise))
        grids = (self.coarse, self.fine, self.colours)
        return _layer(self.config, sight, (layer, noise), not self.scene.bounded, heads=heads, grids=grids)

    def judge(self, step: Step, batch: Batch) -> tuple[Terms, Tensor]:
        config, log_min_trust = self.config, math.log(self.config.recogniser_min_trust)
        return _judge(config, config.loss, step, batch, log_min_trust, recognised=self.recognised)

    def portray(self, sight: Sight, layer: TransientLayer, rgb: Float[Tensor, "ray 3"]) -> TransientLayer:
        """The grids say only roughly where occluders are. The photo's thumbnail gives them outlines and colours."""
        if not self.USES_PICTURES:
            return layer
        even_odds, most_log_odds = 4, 2  # A miss of so many times the noise says nothing, and none says more than this.
        photo = torch.from_numpy(self.scene.thumbnail(int(sight.photos[0]))).to(rgb).permute(2, 0, 1)[None] / 255
        places = sight.pixels[:, :2]
        colour = F.grid_sample(photo, 2 * places[None, None] - 1, padding_mode="border", align_corners=False)[0, :, 0].T
        found, recognised = -torch.expm1(-layer.optical_depth), read_grids(self.recognised, sight.photos, places)
        prior = torch.maximum(found, recognised**2).clamp(1e-4, 0.99)
        miss = (colour - rgb.clamp(0, 1)).norm(dim=-1, keepdim=True) / layer.noise
        log_odds = prior.logit() + (miss - even_odds).clamp(-most_log_odds, most_log_odds)
        return layer._replace(optical_depth=F.softplus(log_odds), rgb=colour)

    def patch_classifier(self) -> nn.Module | None:
        return self.recogniser if self.recogniser_fitted else None

    def before_training(self, run: Training) -> None:
        """Download DINOv2 now, off the clock, if this run might use it."""
        if offline() or not self._patches_per_photo(run):
            return
        if isinstance(reason := load_dino(torch.device("cpu"), fetch=True), str):
            run.say(f"Warning: Training goes on without recognising occluders, because {reason}.")

    def after_step(self, run: Training) -> None:
        if not self._recogniser_tried and run.progress >= self.config.recogniser_start:
            self._recogniser_tried = True
            if patches := self._patches_per_photo(run):
                self._recognise(run, _Labeller(run, self.scene, patches))

    def _patches_per_photo(self, run: Training) -> int:
        """As many as there is time to describe, or 0 if the recogniser is not to be fitted."""
        rule = LabelRule()
        if not self.USES_PICTURES or self.recogniser_fitted or len(run.photos) < rule.test_photos:
            return 0
        affordable = rule.max_patches if run.steps is None else rule.patches_per_step * run.steps // len(run.photos)
        return min(affordable, rule.max_patches) if affordable >= rule.min_patches else 0

    def _recognise(self, run: Training, labeller: _Labeller) -> None:
        rule, least = labeller.rule, self.config.recogniser_min_crowd
        tested, labelled = _evenly(run.photos, rule.test_photos), _evenly(run.photos, rule.labelled_photos)
        if np.mean([labeller.compare(photo)[0].mean().item() for photo in tested]) < least:
            return
        if isinstance(dino := load_dino(self.recognised.device), str):
            return run.say(f"Occluders are found only by how the photos differ, because {dino}.")
        differs, real, _ = labeller.labels(dino, tested, "Looking for a crowd")
        if (differs * (1 - real - rule.unconfirmed_share * real)).mean() < least:
            return

        run.say(f"The place is crowded, so occluders are also recognised by their features in {MODEL}.")
        differs, real, miss = labeller.labels(dino, labelled, "Learning what occluders look like")
        # A patch that the render misses may hold an occluder that was not found, so its label counts less.
        well_rendered = 1 / (1 + (miss / (rule.doubtful_miss * miss.median() + 1e-4)) ** 4)
        occluded, clear_weight = differs * (1 - real), torch.maximum(real, well_rendered).clamp(min=rule.min_weight)
        features = torch.cat([labeller.describe(dino, photo).features.flatten(0, 1) for photo in labelled])
        self.recogniser.fit(features, occluded, torch.maximum(rule.occluder_weight * occluded, clear_weight))

        for photo in run.track(run.photos, "Recognising occluders"):
            if run.stopping:  # A resumed run starts again.
                return
            answers = self.recogniser(labeller.describe(dino, photo).features)[None, None]
            self.recognised[0, photo] = F.interpolate(answers, (RECOGNISED_CELLS,) * 2, mode="bilinear")[0, 0]
            del labeller.described[photo]
        self.recogniser_fitted.fill_(True)


class PhotoLayers(TransientField):
    """The transient layers alone, with no pretrained model."""

    USES_PICTURES: ClassVar = False


@fused
def _layer(
    settings: OccluderSettings, sight: Sight, hidden: tuple, has_sky: bool, *, heads: tuple, grids: tuple
) -> TransientLayer:
    """`hidden` and `heads` are the two networks' first results, and the weights and biases of their last layers."""
    layer, noise = (
        (first.float().relu()[:, None] * weight).sum(-1) + bias
        for first, (weight, bias) in zip(hidden, heads, strict=True)
    )
    coarse, fine, colours = (read_grids(grid, sight.photos, sight.pixels[:, :2]) for grid in grids)
    density, rgb, beta = layer.split([1, 3, 1], -1)
    density, rgb = density + DENSITY_GAIN * (coarse + fine), rgb + COLOUR_GAIN * colours
    noise = settings.occluder_min_noise + settings.occluder_noise_span * noise.sigmoid()
    if has_sky:
        noise = noise + settings.occluder_sky_noise * (1 - sight.opacity)
    return TransientLayer(F.softplus(density - 3), rgb.sigmoid(), F.softplus(beta - 2), noise)  # It starts out faint.


def crowding(settings: OccluderSettings, step: Step, batch: Batch) -> Float[Tensor, ""]:
    """From 0 in an empty place to 1 in a crowded one, by the share of the step's pixels that occluders cover."""
    return _crowding(settings, step, batch).clamp(0, 1)  # A fused function cannot clamp its own mean.


@fused
def _crowding(settings: OccluderSettings, step: Step, batch: Batch) -> Float[Tensor, ""]:
    assert step.occlusion is not None
    covered = (batch.counts.square() * (step.occlusion.transient_alpha > 0.5)).mean()
    return (covered - settings.occluder_crowd_from) / settings.occluder_crowd_ramp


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
    occluded = torch.log(clutter * (1e-6 - torch.expm1(-optical_depth)))
    return -torch.logaddexp(clear, occluded), torch.sigmoid(occluded - clear).detach()


@fused
def _judge(
    settings: Any, loss: OccluderWeights, step: Step, batch: Batch, log_min_trust: float, *, recognised: Tensor
) -> tuple[Terms, Float[Tensor, "ray 1"]]:
    """The layer's terms, and the trust in each pixel.

    The trust takes the place of the paper's 1/β², because β also rises on fine detail, which would never be learnt.
    """
    layer, counts, rgb = step.occlusion, batch.counts, step.rgb.detach()
    assert layer is not None and step.crowding is not None

    # How much of the miss can be no blur?
    miss = clipped_miss(rgb, batch.image)
    no_blur = (rgb - rgb.clamp(batch.darkest, batch.brightest)).abs() / settings.occluder_blur_share
    unblurred = (no_blur.sum(-1, True) / (miss.abs().sum(-1, True) + 1e-4)).clamp(max=1)
    unblurred = unblurred.clamp(min=settings.occluder_blur_floor)
    miss = torch.lerp(miss.clamp(-no_blur, no_blur), miss, step.crowding)

    matte, occluded = matte_loss(miss, layer.transient_depth, layer.noise, loss.clutter)
    colour, log_beta = uncertainty_terms(layer.rgb_full, batch.image, layer.beta)
    terms = {
        "matte": loss.matte * (counts * matte * (1 - occluded * (1 - unblurred))).mean(),
        "transient_colour": loss.uncertainty * (counts * colour).mean(),
        "log_beta": loss.uncertainty * (counts * log_beta).mean(),
        "transient_density": settings.transient_weight * layer.transient_depth.mean(),
    }

    distrust = occluded * ramp(layer.transient_alpha, settings.occluder_distrust_from, settings.occluder_distrust_ramp)
    trust = 1 - (step.progress / settings.occluder_warmup).clamp(max=0.99) * distrust
    answer = read_grids(recognised, step.photos, step.pixels[:, :2])
    recognised_distrust = ramp(answer, settings.recogniser_distrust_from, settings.recogniser_distrust_ramp)
    return terms, trust * (log_min_trust * recognised_distrust).exp()


@dataclass(frozen=True)
class LabelRule:
    """How the recogniser's training labels are made."""

    test_photos: int = 10
    """Photos that tell whether the place is crowded."""
    labelled_photos: int = 48
    """Photos that the recogniser learns from."""
    min_patches: int = 250
    max_patches: int = 640
    """Of each photo. A run that cannot afford the least does without the recogniser."""
    patches_per_step: int = 50
    """On a CPU, so many take under a fifth of a step's time, and so describing the photos under a fifth of a run."""
    render_side: int = 128
    photo_side: int = 512
    """In pixels: of the renders that photos are compared with, and of the photos that DINOv2 is given."""
    light_tolerance: float = 0.1
    """Pixels that differ from the render by less than about this say how the photo's light differs."""
    tolerance: float = 0.035
    """Of a difference in colour, on plain surfaces."""
    texture_tolerance: float = 0.25
    """Added for each unit of the render's local contrast, which a shadow may change."""
    sky_tolerance: float = 0.1
    """Added in the sky, for clouds."""
    certain: float = 2.0
    """A region that differs by one tolerance all over, and by this many somewhere, is an occluder."""
    layer_from: float = 0.2
    layer_ramp: float = 0.4
    """So is what the transient layer covers, from this opacity on and fully at this much more."""
    neighbours: int = 3
    """A patch is looked for in so many photos with similar poses. If two of them show it, it is real."""
    depths: int = 24
    """At which a patch's ray is looked for in another photo, evenly in inverse distance."""
    ray_tolerance: float = 1.5
    """A patch there lies on the ray if it is within so many patches of it."""
    mutual_share: float = 0.9
    """A match counts only if it has this share of the similarity of the matched patch's own best match."""
    match_from: float = 0.5
    match_ramp: float = 0.18
    """A match is chance below this cosine between features, and certain at this much more."""
    unconfirmed_share: float = 0.25
    """For each real thing that other photos confirm, this much more is real and goes unconfirmed."""
    doubtful_miss: float = 2.0
    """A clear patch's label has half its weight if the render misses it by this many times the median..."""
    min_weight: float = 0.1
    """...and never less than this."""
    occluder_weight: float = 4.0
    """The weight of an occluder's label. They are few."""


class _Labels(NamedTuple):
    """Of patches, each from 0 to 1."""

    differs: Float[Tensor, " patch"]
    """How much of it differs from the render as an occluder does."""
    real: Float[Tensor, " patch"]
    """Whether other photos show it too. A chair that the field has not learnt differs just as a passer-by does."""
    miss: Float[Tensor, " patch"]


class _Labeller:
    def __init__(self, run: Training, scene: Scene, patches: int) -> None:
        self.run, self.scene, self.patches, self.rule = run, scene, patches, LabelRule()
        self.compare = cache(self._compare)
        self.described: dict[int, Patches] = {}

    def labels(self, dino: Dino, photos: list[int], title: str) -> _Labels:
        rows = []
        for photo in self.run.track(photos, title):
            patches, (others, distance) = self.describe(dino, photo), self._neighbours(photo)
            real = seen_by_others(patches, [self.describe(dino, other) for other in others], distance, self.rule)
            differs, miss = F.interpolate(self.compare(photo)[None], real.shape, mode="area")[0].to(real)
            rows.append(torch.stack([differs, real, miss]).flatten(1))
        return _Labels(*torch.cat(rows, 1))

    def describe(self, dino: Dino, photo: int) -> Patches:
        if photo not in self.described:
            features = dino(self.run.pixels(photo, self.rule.photo_side)[..., :3].numpy(), self.patches)
            rays = self.run.rays(photo, features.shape[1], features.shape[0])
            self.described[photo] = Patches(features, rays.origins[0, 0].to(features), rays.directions.to(features))
        return self.described[photo]

    def _neighbours(self, photo: int) -> tuple[list[int], float]:
        """The photos with the most similar poses, and how far off the place is in this one."""
        distance, poses = (
            float(self.scene.distance_maps[photo].float().median()) or 1.0,
            self.scene.cameras.camera_to_worlds,
        )
        others = [other for other in self.run.photos if other != photo]
        _, _, turned, moved = (poses[others] - poses[photo]).norm(dim=1).T
        return [others[at] for at in (moved / distance + turned / 2).argsort()[: self.rule.neighbours]], distance

    def _compare(self, photo: int) -> Float[Tensor, "2 height width"]:
        """Where a photo differs from its render as an occluder does, and by how much the render misses a surface."""
        rule, outputs = self.rule, self.run.render(photo, self.rule.render_side)
        render, opacity, alpha = (
            outputs[name].cpu().permute(2, 0, 1) for name in ("rgb", "accumulation", "transient_alpha")
        )
        pixels = self.run.pixels(photo).permute(2, 0, 1)[None] / 255
        rgb, counts = F.interpolate(pixels, render.shape[1:], mode="area")[0].split([3, 1])
        differs = torch.maximum(
            _differences(rgb, render, opacity, alpha, rule), ramp(alpha, rule.layer_from, rule.layer_ramp)
        )
        return torch.cat([differs * counts, (rgb - render).abs().mean(0, keepdim=True) * (opacity > 0.5)])


def seen_by_others(
    patches: Patches, others: list[Patches], distance: float, rule: LabelRule
) -> Float[Tensor, "row column"]:
    """From 0 to 1: whether two other photos show a patch and those around it, anywhere along their rays."""
    limits = (rule.depths, rule.ray_tolerance, rule.mutual_share)
    similarities = torch.stack([epipolar_similarity(patches, other, distance, *limits) for other in others])
    matches = similarities.topk(2, 0).values.mean(0)
    return ramp(F.avg_pool2d(matches[None], 3, 1, 1, count_include_pad=False)[0], rule.match_from, rule.match_ramp)


def _differences(
    photo: Float[Tensor, "3 height width"],
    render: Float[Tensor, "3 height width"],
    opacity: Float[Tensor, "1 height width"],
    alpha: Float[Tensor, "1 height width"],
    rule: LabelRule,
) -> Float[Tensor, "height width"]:
    """1 on regions whose colour the render has nowhere near them, even after allowing for the light."""
    agreeing = torch.exp(-(photo - render).square().mean(0, keepdim=True) / rule.light_tolerance**2)
    agreeing, black = agreeing * (1 - alpha) + 1e-3, 0.05  # The offset keeps the ratio tame in shadows.
    light = _blurred(agreeing * (photo + black), 6) / _blurred(agreeing * (render + black), 6)
    render = (render + black) * light - black
    (miss, contrast), (hidden, _) = _beyond_range(photo, render), _beyond_range(render, photo)
    tolerance = rule.tolerance + rule.texture_tolerance * _blurred(contrast, 1.5) + rule.sky_tolerance * (1 - opacity)
    evidence, hiding = ((_blurred(part, 0.8) / tolerance * (1 + alpha))[0].numpy() for part in (miss, hidden))
    # Detail that the render lacks leaves the render's colour near by in the photo. An occluder hides it.
    certain = (evidence > rule.certain) & (hiding > 1)
    certain[[0, -1]] = certain[:, [0, -1]] = False  # Undistortion leaves a dark rim.
    return torch.from_numpy(ndimage.binary_propagation(certain, np.ones((3, 3)), evidence > 1)).float()


def _beyond_range(
    image: Float[Tensor, "3 height width"], other: Float[Tensor, "3 height width"]
) -> tuple[Float[Tensor, "1 height width"], Float[Tensor, "1 height width"]]:
    """How far each pixel lies outside the colours that the other picture has around it, and how far those range."""
    darkest, brightest = (sign * F.max_pool2d(sign * other, 3, 1, 1) for sign in (-1, 1))
    miss = (image - image.clamp(darkest, brightest)).square().mean(0, keepdim=True).sqrt()
    return miss, (brightest - darkest).mean(0, keepdim=True)


def _blurred(image: Float[Tensor, "channel height width"], sigma: float) -> Float[Tensor, "channel height width"]:
    return torch.from_numpy(ndimage.gaussian_filter(image.numpy(), (0, sigma, sigma)))


def _evenly(photos: list[int], count: int) -> list[int]:
    return [photos[at] for at in np.unique(np.linspace(0, len(photos) - 1, count).astype(int))]
