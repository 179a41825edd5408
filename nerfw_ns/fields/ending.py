"""The one term that says where a ray ends.

Each ray has a distance at which it is expected to end, and a price for ending before it, beyond it, or not at all. The
prices say how sure that expectation is. A ray that shows the sky has a price for any density instead.

Photos say nothing of the space that they do not look into, and a hash grid fills it with fog. So some rays of each
batch are *strays*: they come from beside and above their camera, and aim at the point that their pixel shows. They
have no colour to match, and expect the same end as their pixel, faintly. What no photo holds up gives way to them.
As many other rays stay where they are, but are coloured for a stray's direction, so that the colours hold from there.
"""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from nerfw_ns.fields.estimate import HORIZON, place_and_sky
from nerfw_ns.fields.ground import distance_to_plane
from nerfw_ns.fields.parts import Batch, Expectation, Prior, Step
from nerfw_ns.fields.photo_grid import read_cells
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.kernels.spacing import dot
from nerfw_ns.scene import Scene
from nerfw_ns.settings import Positive, Range, Share, Weight


@dataclass
class EndingSettings:
    guide_until: Positive = 0.3
    """The price of missing a distance that is only guessed fades over this share of the run."""
    guide_floor: Share = 0.03
    """What is then left of it. It still places a plain wall."""
    guide_tolerance: Share = 0.05
    """A ray may end this far from such a distance for nothing, in the logarithm of the distance."""
    guide_early_cost: Share = 0.2
    """The price of ending too soon, against too late. It is low, as poles and chairs often have no sparse points."""
    guide_plain_contrast: Positive = 0.05
    """That discount sets in with so much contrast around the pixel. On plain pixels it would let fog form."""
    guide_far_from_points: Share = 0.3
    """The price on pixels far from any sparse point, against those on one."""
    ground_tolerance: Share = 0.1
    """As `guide_tolerance`, for the distance to the terrain."""
    point_most_sky: Share = 0.3
    """A sparse point is ignored on a pixel with more belief in the sky. A feature can be a gap between two things, and
    its point would fill that gap with a crust."""
    stray_share: Share = 0.04
    """Of each batch."""
    stray_reach: Annotated[float, Range(0.0, 10.0)] = 0.4
    """The standard deviation of a stray's origin from its camera, as a share of the distance to the place."""


@dataclass
class EndingWeights:
    """The prices in the `ending` term, by what is known of the ray."""

    depth: Weight = 0.04
    """Of missing the sparse point that a ray goes through, for all such rays of a batch together."""
    guide: Weight = 0.01
    """Of missing the distance that the sparse points around a pixel suggest."""
    open_ground: Weight = 0.02
    """Of missing the terrain, on a pixel that shows the ground."""
    solid: Weight = 5e-3
    """Of never ending, on a pixel that shows the place."""
    clearing: Weight = 0.015
    """Of density, on a pixel that shows the sky."""
    stray: Weight = 0.01
    """Of a stray's ending too soon. Also of its meeting density if it aims at the sky, or passing the ground."""


class Prices(NamedTuple):
    early: Float[Tensor, " ray"]
    late: Float[Tensor, " ray"]
    never: Float[Tensor, " ray"]
    dense: Float[Tensor, " ray"]


def _either(condition: Bool[Tensor, " ray"], these: Prices, others: Prices) -> Prices:
    return Prices(*(torch.where(condition, *pair) for pair in zip(these, others, strict=True)))


class Ending(nn.Module):
    distance_maps: Tensor
    support_maps: Tensor
    open_sky: Tensor
    plane: Tensor | None

    def __init__(self, config: Any, scene: Scene, plane: Float[Tensor, " 4"] | None) -> None:
        """`plane` is the ground that stops rays, if any does."""
        super().__init__()
        self.config, self.bounded = config, scene.bounded
        self.register_buffer("distance_maps", scene.distance_maps.float(), persistent=False)
        self.register_buffer("support_maps", scene.support_maps.float(), persistent=False)
        self.register_buffer("open_sky", scene.open_sky, persistent=False)
        self.register_buffer("plane", plane, persistent=False)

    def aim(
        self, origins: Tensor, directions: Tensor, photos: Tensor, pixels: Tensor, prior: Prior | None
    ) -> tuple[Float[Tensor, "ray 3"], Float[Tensor, "ray 3"], Expectation]:
        """A batch's rays with some made strays, and what is expected of each."""
        share, maps = 0.0 if self.bounded else float(self.config.stray_share), (self.distance_maps, self.support_maps)
        given = (origins, directions, photos, pixels, prior, torch.rand_like(pixels))
        return _aim(self.config, *given, share, maps=maps, plane=self.plane)

    def forward(self, step: Step, batch: Batch, trust: Float[Tensor, "ray 1"], unmasked: Tensor) -> Float[Tensor, ""]:
        """`trust` is the weight of each pixel, which is 0 on occluders and strays. `unmasked` is 0 only on masks."""
        rays, sparse = len(trust), len(batch.distance)
        distance = nn.functional.pad(batch.distance, (0, rays - sparse)) if sparse else None
        given = (step, batch, trust, unmasked, distance, rays / max(sparse, 1), self.bounded)
        return _ending(self.config, self.config.loss, *given, open_sky=self.open_sky)


def ending_cost(
    distances: Float[Tensor, "ray sample"],
    weights: Float[Tensor, "ray sample"],
    expected: Float[Tensor, " ray"],
    tolerance: Float[Tensor, " ray"],
    prices: Prices,
) -> Float[Tensor, " ray"]:
    """Σ_i w_i (early or late) · min(1, |log t_i / expected| − tolerance)₊ + never · T − dense · log T.

    T = 1 − Σ_i w_i is the light that passes every sample. The logarithm keeps its slope once a wall has formed.
    """
    early, late, never, dense = prices
    beyond = (distances / expected.clamp(min=1e-6)[:, None]).log()
    off = (beyond.abs() - tolerance[:, None]).clamp(0, 1) * torch.where(beyond < 0, early[:, None], late[:, None])
    passing = 1 - weights.sum(-1)
    return (weights * off).sum(-1) + never * passing - dense * ((passing + 0.01) / 1.01).log()


@fused
def _aim(
    settings: EndingSettings, origins: Tensor, directions: Tensor, photos: Tensor, pixels: Tensor, prior: Prior | None,
    noise: Tensor, share: float, *, maps: tuple[Tensor, Tensor], plane: Tensor | None,
) -> tuple[Tensor, Tensor, Expectation]:  # fmt: skip
    (distance, support), fixed = (read_cells(of, photos, pixels) for of in maps), directions.detach()
    ground = 0 * support
    if prior is not None:
        ground = (2 * prior.ground.sigmoid() - 1).clamp(min=0)[:, 0] * prior.known[:, 0]
        distance = torch.where(ground > 0, prior.ground_distance[:, 0], distance)
    if plane is not None:
        distance = torch.minimum(distance, distance_to_plane(plane, origins.detach(), fixed))
    stray, glances = ((noise[:, 3] < times * share) & (distance > 0) for times in (1, 2))
    aside = torch.cat([2 * noise[:, :2] - 1, noise[:, 2:3]], -1) * (3**0.5 * settings.stray_reach * distance[:, None])
    towards = fixed * distance[:, None] - aside
    reach = dot(towards, towards).sqrt().clamp(min=1e-6)
    glance = torch.where(glances[:, None], towards / reach[:, None], fixed)
    expected = Expectation(torch.where(stray, reach, distance), support, ground, stray, fixed[:, 2] > HORIZON, glance)
    return origins + aside * stray[:, None], torch.where(stray[:, None], glance, directions), expected


@fused
def _ending(
    settings: Any, loss: EndingWeights, step: Step, batch: Batch, trust: Tensor, unmasked: Tensor,
    to_point: Tensor | None, rarity: float, bounded: bool, *, open_sky: Tensor,
) -> Float[Tensor, ""]:  # fmt: skip
    """`to_point` is the distance to each ray's sparse point, or 0. There are `rarity` rays for each that has one."""
    assert step.expected is not None
    distance, support, ground, stray, rises, _ = step.expected
    grounded = step.rays.grounded
    place, sky = place_and_sky(settings, step, batch, open_sky[step.photos] | bounded)
    place, sky = torch.where(rises | bounded, place, 1), sky * (rises | bounded)
    tolerance = settings.guide_tolerance + (settings.ground_tolerance - settings.guide_tolerance) * (ground > 0)

    guide = loss.guide * (1 - step.progress / settings.guide_until).clamp(min=settings.guide_floor)
    guide = guide * (settings.guide_far_from_points + (1 - settings.guide_far_from_points) * support)
    guide, terrain = guide * place * (distance > 0), loss.open_ground * ground
    plain = ((batch.darkest - batch.brightest).mean(-1) / settings.guide_plain_contrast).exp()
    early = guide * (settings.guide_early_cost + (1 - settings.guide_early_cost) * plain)
    of_pixel = (early + terrain, guide + terrain, guide + terrain + loss.solid * place, loss.clearing * sky * ~grounded)
    prices = Prices(*(trust[:, 0] * price for price in of_pixel))
    if to_point is not None:
        on_point, sure = (
            (to_point > 0) & ~stray & (sky < settings.point_most_sky),
            loss.depth * rarity * batch.counts[:, 0] / 2,
        )
        distance, tolerance = torch.where(on_point, to_point, distance), tolerance * ~on_point
        prices = _either(on_point, Prices(sure, sure, sure / 2, 0 * sure), prices)
    faint = loss.stray * (unmasked[:, 0] > 0)
    prices = _either(stray, Prices(faint, faint * ground, faint * ground, faint * sky), prices)

    # What passes every sample of a grounded ray ends on the plane.
    overshoot = ((step.rays.far.detach() / distance.clamp(min=1e-6)).log() - tolerance).clamp(0, 1)
    prices = prices._replace(never=torch.where(grounded, prices.late * overshoot, prices.never))
    return ending_cost(step.hits.samples.distances, step.hits.weights, distance, tolerance, prices).mean()
