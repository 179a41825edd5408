"""Random training pixels."""

from functools import reduce
from typing import NamedTuple

import torch
from jaxtyping import Float, Int32, Int64
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.cameras.rays import RayBundle
from torch import Tensor

from nerfw_ns.capture.records import Observations
from nerfw_ns.data.cache import PhotoCache
from nerfw_ns.data.resident_photos import Rotation
from nerfw_ns.errors import InputError
from nerfw_ns.kernels.fusion import fused, fusing
from nerfw_ns.kernels.select import select_backend
from nerfw_ns.rays import RayCaster

_CPU_ROOM = 1200 << 20
"""Bytes of photos that are in memory at a time. More than that take turns."""


class _Photos(NamedTuple):
    pixels: Int32[Tensor, " pixel"]
    """Four bytes at once are much quicker to gather."""
    offsets: Int64[Tensor, " photo"]
    sizes: Int64[Tensor, "photo 2"]
    readable: Int64[Tensor, " readable"]


class _Sparse(NamedTuple):
    chosen: Int64[Tensor, " sure"]
    """The observation that each of the first rays goes through."""
    photos: Int64[Tensor, " observation"]
    pixels: Float[Tensor, "observation 2"]
    distances: Float[Tensor, " observation"]


class WildPixelSampler:
    """Draws every photo equally often, with no wait for the GPU.

    With several `candidates` for each ray, pixels on edges and texture are preferred: a plain wall is soon learnt.
    The batch holds the fields of `fields.parts.Batch`, and `indices` [ray, 3] of photo, row and column.
    """

    def __init__(
        self,
        cache: PhotoCache,
        cameras: Cameras,
        observations: Observations | None,
        num_rays_per_batch: int,
        sparse_share: float,
        device: torch.device,
        candidates: int = 1,
        staged: bool = True,
    ) -> None:
        """Photos can take turns on the device only if every batch is `staged`."""
        self.num_rays_per_batch, self.device, self.candidates = num_rays_per_batch, device, candidates
        readable = torch.ones(len(cameras), dtype=torch.bool)
        readable[list(cache.unreadable)] = False
        if not readable.any():
            raise InputError(f"No training photo can be read. The first: {cache.unreadable[0]}")
        photos = readable.nonzero()[:, 0]
        kept = torch.zeros(0, dtype=torch.bool) if observations is None else readable[observations.photo]
        observed = photos[:0] if observations is None else observations.photo[kept]

        self.pixels, self._rotation = torch.from_numpy(cache.pixels), None
        if cache.pixels.nbytes <= (room := _room(device)):
            self.pixels = self.pixels.to(device)
        elif staged and (rotation := Rotation.within(room, cache, photos.numpy(), observed.numpy(), device)):
            self.pixels, self._rotation = rotation.pixels, rotation
        home = self.pixels.device
        self.cast = RayCaster(cameras, home)
        self.sizes = torch.cat([cameras.width, cameras.height], -1).to(home)
        self.offsets = self._rotation.offsets if self._rotation else torch.tensor(cache.offsets[:-1], device=home)
        self.photos = photos.to(home)

        self.sparse_share = 0.0
        if observations is not None and len(observed):
            self.sparse_share = sparse_share
            self.sparse_photos = observed.to(home)
            self.sparse_pixels = observations.pixel[kept].to(home)
            self.sparse_distances = observations.distance[kept].to(home)
        self._staged: dict[str, Tensor] | None = None

    def stage(self, step: int = 0) -> None:
        """Queue a step's uploads: the photo whose turn it is or, if they all stay on the host, a batch drawn there.

        From then on `sample` gives the batch that was staged last, always in the same tensors, as a CUDA graph needs.
        """
        if self._rotation is not None:
            self._rotation.turn_to(step)
        elif self.pixels.device.type != self.device.type:
            drawn = self._draw_on_host()
            if self._staged is None:
                self._staged = {name: torch.empty_like(value, device=self.device) for name, value in drawn.items()}
            on_cuda = self.device.type == "cuda"
            for name, value in drawn.items():
                self._staged[name].copy_(value.pin_memory() if on_cuda else value, non_blocking=on_cuda)

    def sample(self) -> tuple[RayBundle, dict[str, Tensor]]:
        if self.pixels.device.type == self.device.type:
            batch = self._draw()
        else:
            batch = dict(self._staged or {name: value.to(self.device) for name, value in self._draw_on_host().items()})
        origins, directions, area, pixel = map(batch.pop, ("origins", "directions", "area", "pixel"))
        photos = batch["indices"][:, :1]
        return RayBundle(origins, directions, area, camera_indices=photos, metadata={"pixel": pixel}), batch

    def _draw_on_host(self) -> dict[str, Tensor]:
        with fusing(select_backend("auto", self.pixels.device).compiler):
            return self._draw()

    def _draw(self) -> dict[str, Tensor]:
        count, device = self.num_rays_per_batch, self.pixels.device
        sure = int(count * self.sparse_share)
        drawn = count + (self.candidates - 1) * (count - sure)
        photos = _Photos(self.pixels.view(torch.int32)[:, 0], self.offsets, self.sizes, (self._rotation or self).photos)
        picks = torch.randint(len(self.photos), (drawn,), device=device)
        seen = torch.randint(len(self.sparse_photos), (sure,), device=device) if sure else picks
        if sure and self._rotation is not None:
            seen = self._rotation.observations[seen]
        sparse = _Sparse(seen, self.sparse_photos, self.sparse_pixels, self.sparse_distances) if sure else None
        numbers, places = torch.arange(drawn, device=device), torch.rand(drawn, 2, device=device)
        indices, distances, contrast = _choose(numbers, picks, places, drawn > count, photos=photos, sparse=sparse)
        weights = None
        if contrast is not None:
            sums = contrast.cumsum(0)
            appeal, ends, marks = _appeal(numbers, contrast, sums, sums[-1:], sure, drawn - sure, self.candidates)
            chosen = torch.searchsorted(ends, marks[:count])
            indices, weights = _keep(
                numbers[:count], chosen, sure, count / (count - sure), indices=indices, appeal=appeal
            )
        batch = _describe(numbers[:count], indices, weights, sure, photos=photos)
        batch["origins"], batch["directions"], batch["area"] = self.cast(indices[:, 0], batch.pop("centres"))
        return batch | {"indices": indices, "distance": distances[:sure]}


def _room(device: torch.device) -> int:
    """How many bytes of photos the device may hold. Apple's lacks operations that the drawing needs."""
    if device.type != "cuda":
        return 0 if device.type == "mps" else _CPU_ROOM
    return torch.cuda.mem_get_info(torch.cuda.current_device() if device.index is None else device.index)[0] // 3


def _read(indices: Int64[Tensor, "ray 3"], photos: _Photos) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each pixel's colour and mask, then the darkest and brightest of it and its unmasked diagonal neighbours."""
    photo, row, column = indices.unbind(-1)
    width, height = photos.sizes[photo].unbind(-1)
    middle = photos.offsets[photo] + row * width + column
    sides, rows = (
        (middle - (column > 0).long(), middle + (column < width - 1)),
        (-width * (row > 0), width * (row < height - 1)),
    )
    own = photos.pixels[middle]
    others = (photos.pixels[side + step] for side in sides for step in rows)
    patch = [own, *(torch.where(other >> 24 != 0, other, own) for other in others)]
    colours = [torch.stack([pixel >> shift & 255 for shift in (0, 8, 16)], -1) / 255 for pixel in patch]
    return colours[0], (own[:, None] >> 24 & 255) / 255, reduce(torch.minimum, colours), reduce(torch.maximum, colours)


@fused
def _choose(
    numbers: Tensor, picks: Tensor, places: Tensor, judged: bool, *, photos: _Photos, sparse: _Sparse | None
) -> tuple[Int64[Tensor, "ray 3"], Float[Tensor, " ray"], Int64[Tensor, " ray"] | None]:
    """Pixels, of which the first show sparse points; their distances; and the others' contrast, in levels of 255."""
    photo, distance = photos.readable[picks], torch.zeros_like(places[:, 0])
    position, sure = places * photos.sizes[photo], 0 if sparse is None else sparse.chosen.shape[0]
    if sparse is not None:
        seen, first = sparse.chosen[numbers.clamp(max=sure - 1)], numbers < sure
        photo, distance = torch.where(first, sparse.photos[seen], photo), sparse.distances[seen]
        position = torch.where(first[:, None], sparse.pixels[seen], position)
    column, row = torch.minimum(position.long().clamp(min=0), photos.sizes[photo] - 1).unbind(-1)
    indices = torch.stack([photo, row, column], -1)
    if not judged:
        return indices, distance, None
    _, counts, darkest, brightest = _read(indices, photos)
    contrast = (255 * (brightest[:, 1] - darkest[:, 1]) + 0.5).long()  # Of green.
    return indices, distance, contrast * ((counts[:, 0] > 0) & (numbers >= sure))


@fused
def _appeal(
    numbers: Tensor, contrast: Tensor, sums: Tensor, total: Tensor, sure: int, count: int, spacing: int
) -> tuple[Int64[Tensor, " candidate"], Int64[Tensor, " candidate"], Int64[Tensor, " candidate"]]:
    """Each candidate's appeal, the running sum of those, and even marks along it, one to every `spacing` candidates.

    Appeal is contrast, plus half the mean contrast, plus a quarter of a level. It is scaled by 8 × `count` to whole
    numbers: a GPU's sums of floats vary in their last bits, and then one seed would not always choose the same pixels.
    """
    floor, place = 4 * total + 2 * count, numbers - sure
    ends = (8 * count * sums + (place + 1) * floor) * (place >= 0)
    return 8 * count * contrast + floor, ends, (2 * place + 1) * spacing * (6 * total + count)


@fused
def _keep(
    numbers: Tensor, chosen: Tensor, sure: int, rarity: float, *, indices: Tensor, appeal: Tensor
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """The candidates that are kept, and weights that undo the fourth root of the preference, with their mean."""
    kept = torch.where(numbers < sure, numbers, chosen.clamp(sure, appeal.shape[0] - 1))
    weights = torch.where(numbers < sure, 0, appeal[kept].float().sqrt().rsqrt())
    return indices[kept], (weights, rarity * weights.mean())


@fused
def _describe(
    numbers: Tensor, indices: Tensor, weights: tuple[Tensor, Tensor] | None, sure: int, *, photos: _Photos
) -> dict[str, Tensor]:
    image, counts, darkest, brightest = _read(indices, photos)
    if weights is not None:
        counts = counts * torch.where(numbers < sure, 1, weights[0] / weights[1])[:, None]
    centres, sizes = torch.stack([indices[:, 2], indices[:, 1]], -1) + 0.5, photos.sizes[indices[:, 0]].float()
    batch = {"image": image, "counts": counts, "darkest": darkest, "brightest": brightest, "centres": centres}
    return batch | {"pixel": torch.cat([centres / sizes, sizes], -1)}
