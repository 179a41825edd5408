"""Random training pixels."""

import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.cameras.rays import RayBundle
from torch import Tensor

from nerfw_ns.data.cache import PhotoCache
from nerfw_ns.data.rays import RayCaster
from nerfw_ns.dataparsers.records import Observations
from nerfw_ns.errors import InputError


class WildPixelSampler:
    """Draws every photo equally often, with no wait for the GPU while the photos fit on it.

    The batch holds `image` [ray, 3]; `counts` [ray, 1], which is 0 on masked pixels; `indices` [ray, 3] of photo,
    row and column; and `distance` [n], the distance to the sparse point that each of the first n rays goes through.
    """

    def __init__(
        self,
        cache: PhotoCache,
        cameras: Cameras,
        observations: Observations | None,
        num_rays_per_batch: int,
        sparse_share: float,
        device: torch.device,
    ) -> None:
        self.num_rays_per_batch, self.device = num_rays_per_batch, device
        self.cast = RayCaster(cameras.to(device))
        self.sizes = torch.cat([cameras.width, cameras.height], -1).to(device)
        self.offsets = torch.tensor(cache.offsets[:-1], device=device)
        self.pixels = torch.from_numpy(cache.pixels)
        if device.type == "cuda" and self.pixels.nbytes < torch.cuda.mem_get_info(device)[0] // 3:
            self.pixels = self.pixels.to(device)

        readable = torch.ones(len(cameras), dtype=torch.bool)
        readable[list(cache.unreadable)] = False
        if not readable.any():
            raise InputError(f"No training photo can be read. The first: {cache.unreadable[0]}")
        self.photos = readable.nonzero()[:, 0].to(device)

        self.sparse_share = 0.0
        if observations is not None and readable[observations.photo].any():
            kept = readable[observations.photo]
            self.sparse_share = sparse_share
            self.sparse_photos = observations.photo[kept].to(device)
            self.sparse_pixels = observations.pixel[kept].to(device)
            self.sparse_distances = observations.distance[kept].to(device)

    def sample(self) -> tuple[RayBundle, dict[str, Tensor]]:
        count, device = self.num_rays_per_batch, self.device
        photos = self.photos[torch.randint(len(self.photos), (count,), device=device)]
        sparse = int(count * self.sparse_share)
        distances = torch.empty(0, device=device)
        if sparse:
            chosen = torch.randint(len(self.sparse_photos), (sparse,), device=device)
            photos[:sparse], distances = self.sparse_photos[chosen], self.sparse_distances[chosen]
        sizes = self.sizes.index_select(0, photos)
        positions = torch.rand(count, 2, device=device) * sizes
        if sparse:
            positions[:sparse] = self.sparse_pixels[chosen]
        cells = torch.minimum(positions.long(), sizes - 1)

        flat = self.offsets[photos] + cells[:, 1] * sizes[:, 0] + cells[:, 0]
        values = self.pixels.index_select(0, flat.to(self.pixels.device)).to(device) / 255
        centres = cells + 0.5
        origins, directions = self.cast(photos, centres)
        rays = RayBundle(
            origins=origins,
            directions=directions,
            pixel_area=torch.ones(count, 1, device=device),
            camera_indices=photos[:, None],
            metadata={"pixel": torch.cat([centres / sizes, sizes], -1)},
        )
        indices = torch.cat([photos[:, None], cells.flip(-1)], -1)
        return rays, {"image": values[:, :3], "counts": values[:, 3:], "indices": indices, "distance": distances}
