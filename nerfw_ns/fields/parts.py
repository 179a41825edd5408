"""The kinds of part that the fast model is assembled from, and the records that pass between them.

A part owns its settings, its parameters, their optimiser groups and its terms of the loss. It holds no other part.
To replace one, subclass its kind and name the class under `--pipeline.model.parts`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from typing import Any, ClassVar, NamedTuple, Protocol

from jaxtyping import Bool, Float, Int64, UInt8
from nerfstudio.cameras.rays import RayBundle
from torch import Tensor, nn

from nerfw_ns.capture.records import Observations
from nerfw_ns.kernels.beams import Swept
from nerfw_ns.kernels.reference import TorchBackend
from nerfw_ns.kernels.spacing import Samples, Spacing
from nerfw_ns.scene import Scene

Terms = dict[str, Float[Tensor, ""]]
"""Weighted terms of the loss, by the name under which they are logged."""


class Rays(NamedTuple):
    """In scene space."""

    origins: Float[Tensor, "ray 3"]
    directions: Float[Tensor, "ray 3"]
    near: Float[Tensor, " ray"]
    far: Float[Tensor, " ray"]
    grounded: Bool[Tensor, " ray"]
    """Whether the ray ends on the ground, at `far`."""
    landings: Float[Tensor, "ray 3"] | None = None
    """Where grounded rays read the ground's texture."""
    spreads: Float[Tensor, " ray"] | None = None
    """The width of each ray's pixel at a distance of 1. None for rays of no width."""


class Hits(NamedTuple):
    """What the static field finds along rays. It cannot depend on a look."""

    features: Float[Tensor, "ray feature"]
    opacity: Float[Tensor, "ray 1"]
    course: Spacing
    """How distances along the rays map to the `edges` of their samples."""
    samples: Samples
    weights: Float[Tensor, "ray sample"]
    """Of each sample in the colour. In training, that of a sample on the ground is left out."""
    proposal_loss: Float[Tensor, ""] | None = None


class Prior(NamedTuple):
    """What pixels seem to show in their photo alone, the first three as log odds."""

    movable: Float[Tensor, "ray 1"]
    """A person, an animal, a vehicle or a bag. It is an occluder unless other photos show it in the same place."""
    sky: Float[Tensor, "ray 1"]
    ground: Float[Tensor, "ray 1"]
    ground_distance: Float[Tensor, "ray 1"]
    """Where the ray comes down on the ground, if it shows that."""
    known: Bool[Tensor, "ray 1"]
    """False if the photo has not been recognised. Only `movable` then means anything."""


class Expectation(NamedTuple):
    """Where the rays of a training batch should end, by the sparse points around their pixels."""

    distance: Float[Tensor, " ray"]
    """0 if the photo saw none."""
    support: Float[Tensor, " ray"]
    """From 0 far from any sparse point to 1 beside one."""
    ground: Float[Tensor, " ray"]
    """The belief that its pixel shows the ground. If there is any, the distance is the terrain's."""
    stray: Bool[Tensor, " ray"]
    """Whether the ray was moved away from its camera, as `ending.py` explains. Its pixel then counts as masked."""
    rises: Bool[Tensor, " ray"]
    """Whether its pixel lies above the horizon."""
    glance: Float[Tensor, "ray 3"]
    """The direction for which its surface is coloured. For a few rays that are no strays it is a stray's."""


class Sight(NamedTuple):
    """Pixels of training photos, and the static scene in them. No gradient reaches the scene through this."""

    photos: Int64[Tensor, " ray"]
    pixels: Float[Tensor, "ray 4"]
    """(x, y) in [0, 1]², then the photo's width and height."""
    features: Float[Tensor, "ray feature"]
    opacity: Float[Tensor, "ray 1"]
    prior: Prior | None = None


class Likeness(NamedTuple):
    """The training photo whose look this is, or is closest to."""

    photos: Int64[Tensor, " #ray"]
    share: Float[Tensor, "#ray 1"]
    """1 in that photo's own look, falling to 0 half way to the nearest other photo's."""


class TransientLayer(NamedTuple):
    """What stands between a photo's camera and the static scene."""

    optical_depth: Float[Tensor, "ray 1"]
    """σ'δ. The layer's opacity is 1 − exp(−σ'δ)."""
    rgb: Float[Tensor, "ray 3"]
    beta: Float[Tensor, "ray 1"]
    noise: Float[Tensor, "ray 1"]
    """How far the static render is expected to miss where nothing is in the way."""


class Occlusion(NamedTuple):
    """A `TransientLayer` laid over the static render. Its opacity gets a gradient only through `transient_depth`."""

    rgb_full: Float[Tensor, "ray 3"]
    rgb_transient: Float[Tensor, "ray 3"]
    transient_alpha: Float[Tensor, "ray 1"]
    beta: Float[Tensor, "ray 1"]
    transient_depth: Float[Tensor, "ray 1"]
    noise: Float[Tensor, "ray 1"]


class Step(NamedTuple):
    """All that the model made of a training batch."""

    rays: Rays
    hits: Hits
    photos: Int64[Tensor, " ray"]
    pixels: Float[Tensor, "ray 4"]
    """As in `Sight`."""
    look: Float[Tensor, "ray code"]
    rgb: Float[Tensor, "ray 3"]
    """The static render, not clamped."""
    background: Float[Tensor, "ray 3"]
    """What it would be with no surface, without a gradient."""
    occlusion: Occlusion | None
    progress: Float[Tensor, ""]
    """How much of the training is done, from 0 to 1."""
    prior: Prior | None = None
    expected: Expectation | None = None
    crowding: Float[Tensor, ""] | None = None
    """From 0 if unrecognised occluders cover next to none of the batch, to 1 in a crowd. None without occluders."""


class Batch(NamedTuple):
    """What the photos say about a step's rays."""

    image: Float[Tensor, "ray 3"]
    counts: Float[Tensor, "ray 1"]
    """0 on masked pixels. Elsewhere about 1: a little less for the pixels that the sampler prefers."""
    distance: Float[Tensor, " sparse"]
    """To the sparse point that each of the first rays goes through."""
    darkest: Float[Tensor, "ray 3"]
    brightest: Float[Tensor, "ray 3"]
    """The range of each channel over the pixel and its neighbours."""

    @staticmethod
    def of(batch: dict[str, Tensor]) -> Batch:
        return Batch(*(batch[name] for name in Batch._fields))


class Training(Protocol):
    """The run that trains a part."""

    @property
    def photos(self) -> list[int]:
        """The numbers of the training photos that can be read."""

    @property
    def progress(self) -> float: ...

    @property
    def steps(self) -> int | None:
        """How many the whole run is expected to make. A run by the clock cannot tell before it has started."""

    @property
    def stopping(self) -> bool:
        """Whether the user has asked it to stop, so that long work should return."""

    @property
    def observations(self) -> Observations | None:
        """Where the photos saw sparse points, if that is known."""

    @property
    def backend(self) -> TorchBackend: ...

    def prior(self, photo: int, width: int, height: int) -> Prior | None:
        """Of a photo's whole view at this size, row by row. None if the model has no `Recognition`."""

    def pixels(self, photo: int, side: int | None = None) -> UInt8[Tensor, "height width 4"]:
        """A photo at its training size, or with this longer side. The fourth channel is 0 where it is masked."""

    def rays(self, photo: int, width: int, height: int) -> RayBundle:
        """Those of a photo's whole view, at this size."""

    def render(self, photo: int, side: int) -> dict[str, Tensor]:
        """A photo's layers in its own look, with this longer side."""

    def say(self, text: str) -> None: ...

    def track(self, photos: list[int], title: str) -> Iterable[int]:
        """The same photos, with a progress bar."""


class Part(nn.Module, ABC):
    RATES: ClassVar[dict[str, float]] = {}
    """Learning rates of optimiser groups that this part brings, for runs whose `--optimizers` do not list them."""

    @classmethod
    def build(cls, config: Any, scene: Scene) -> Any:
        """The part for the model's configuration, or None if this scene has no use for it."""
        return cls(config, scene)

    def groups(self) -> dict[str, list[nn.Parameter]]:
        """Every parameter, by optimiser group."""
        return {"networks": list(self.parameters())}

    def terms(self, step: Step, batch: Batch) -> Terms:
        return {}

    def before_training(self, run: Training) -> None:
        """Called once on each machine, off the clock: for downloads."""

    def after_step(self, run: Training) -> None:
        """Called after every step, outside its CUDA graph. If it fails, that is said once and training goes on."""


class StaticField(Part):
    """The place itself: its geometry, and the colour of its surfaces in any look."""

    @abstractmethod
    def trace(self, rays: Rays, backend: TorchBackend, step: int | None) -> Hits:
        """`step` is the training step. It is None when rendering, which has no randomness."""

    def sweep(self, rays: Rays, width: int, backend: TorchBackend) -> Swept | None:
        """A faster way to render rays that are whole rows of a picture. With None, they are traced."""
        return None

    def phase(self, step: int) -> Hashable:
        """Equal for steps at which `trace` runs the same operations, so that a GPU may replay them. None forbids it."""
        return None

    @abstractmethod
    def colour(self, features: Tensor, directions: Tensor, look: Tensor) -> Float[Tensor, "ray 3"]:
        """`look` is [ray, code], or [1, code] for all rays, here and in the other parts."""

    @abstractmethod
    def normals(self, points: Float[Tensor, "point 3"], backend: TorchBackend) -> Float[Tensor, "point 3"]: ...


class Background(Part):
    """What rays show that hit no surface."""

    @abstractmethod
    def forward(self, directions: Float[Tensor, "ray 3"], look: Tensor) -> Float[Tensor, "ray 3"]: ...

    def clouds(self, directions: Float[Tensor, "ray 3"], likeness: Likeness) -> Float[Tensor, "ray 3"] | None:
        """What one photo's background has beyond what its look says, to be added to it."""
        return None

    def has_clouds(self) -> bool:
        """If not, rendering need not work out whose look it is given."""
        return type(self).clouds is not Background.clouds


class Ground(Part):
    """A surface that is known beforehand, and that no ray passes."""

    @abstractmethod
    def land(self, rays: Rays, progress: Tensor | None) -> Rays:
        """Cut short the rays that come down on it. `progress` is as in `Step`, and None when rendering."""

    @abstractmethod
    def normals(self, points: Float[Tensor, "point 3"], normals: Float[Tensor, "point 3"]) -> Float[Tensor, "point 3"]:
        """The field's `normals`, corrected at the points that lie on it."""


class Response(Part):
    """What a camera makes of the light that reaches it."""

    LOOK_SIZE: ClassVar[int] = 0
    """Numbers that it adds to the end of every look, and that no other part sees."""

    @abstractmethod
    def forward(self, rgb: Tensor, opacity: Tensor, look: Tensor, pixels: Tensor | None) -> Float[Tensor, "ray 3"]:
        """`pixels` are as in `Sight`, or None for a view that is no photo's."""


class Occluders(Part):
    """What only one photo saw, such as passers-by."""

    @abstractmethod
    def see(self, sight: Sight, backend: TorchBackend) -> TransientLayer: ...

    @abstractmethod
    def judge(self, step: Step, batch: Batch) -> tuple[Terms, Float[Tensor, "ray 1"]]:
        """This part's terms, and how far the static render should trust each pixel, from 0 to 1 with no gradient."""

    def portray(self, sight: Sight, layer: TransientLayer, rgb: Float[Tensor, "ray 3"]) -> TransientLayer:
        """The layer as pictures of one photo show it, given the static render. Training never sees this."""
        return layer


class Recognition(Part):
    """What each training photo seems to show, before it is compared with any other."""

    @abstractmethod
    def forward(self, photos: Int64[Tensor, " ray"], pixels: Float[Tensor, "ray 4"]) -> Prior:
        """`pixels` are as in `Sight`."""


class Poses(Part):
    """Corrections to the photos' poses. A held-out photo's is fitted, so a correction is six numbers near zero."""

    @abstractmethod
    def corrections(self, photos: Int64[Tensor, " #ray"], step: int | None) -> Float[Tensor, "#ray 6"]:
        """Those of training photos. `step` is as for `StaticField.trace`."""

    def phase(self, step: int) -> Hashable:
        """As `StaticField.phase`, for `corrections`."""
        return None

    @abstractmethod
    def forward(self, origins: Tensor, directions: Tensor, corrections: Tensor) -> tuple[Tensor, Tensor]:
        """The rays of the corrected cameras."""
