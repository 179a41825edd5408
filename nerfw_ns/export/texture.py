"""A mesh's texture, read from the field by a short ray for each texel.

Faces lie in pairs in square tiles, larger ones in larger tiles. xatlas would take many minutes over so rough a mesh.
"""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int64, UInt8
from torch import Tensor

from nerfw_ns.evaluation.scoring import to_uint8
from nerfw_ns.export.mesh import MESHING, Mesh
from nerfw_ns.models.base import WildModel
from nerfw_ns.rendering.looks import Look
from nerfw_ns.rendering.progress import with_progress
from nerfw_ns.rendering.views import SOLID

TILES = (4, 8, 16, 32, 64, 128)
"""Their sides, in texels."""
_RAY_LENGTH = 6
"""A texel's ray starts one truncation distance outside the mesh, and is this many long."""
_CORNERS = torch.tensor([[0.0, 0], [1, 0], [0, 1]])


def bake_texture(
    model: WildModel, mesh: Mesh, directions: Float[Tensor, "vertex 3"], look: Look, side: int
) -> tuple[Float[Tensor, "face 3 2"], UInt8[np.ndarray, "side side 3"]]:
    """Each corner's place in the texture, from its top left and in [0, 1], and the texture."""
    tiles = _tile_sides(mesh, side)
    corners = torch.cat([mesh.vertices, directions, mesh.cell_sizes[:, None]], -1)[mesh.faces]
    normals = torch.linalg.cross(*corners[..., :3].diff(dim=1).unbind(1))
    corners = torch.cat([corners, normals[:, None].expand(-1, 3, -1)], -1)
    uv, texels, samples, used = torch.zeros(len(tiles), 3, 2), [], [], 0
    for tile in reversed(TILES):
        faces = (tiles == tile).nonzero()[:, 0]
        number = torch.arange(len(faces))
        origins, second = _on_z_curve(used + number // 2 * tile**2)[:, None], (number % 2 == 1)[:, None, None]
        used += (len(faces) + 1) // 2 * tile**2
        # A face has the texels on its side of the diagonal, and ends a texel short of the last, for filtering.
        own = (torch.arange(tile)[:, None] + torch.arange(tile) < tile - 1).nonzero()
        ends, shares = _CORNERS * (tile - 3), own / (tile - 3)
        uv[faces] = (origins + 0.5 + torch.where(second, tile - 1 - ends, ends)) / side
        texels.append((origins + torch.where(second, tile - 1 - own, own)).flatten(0, 1))
        samples.append((torch.cat([1 - shares.sum(-1, keepdim=True), shares], -1) @ corners[faces]).flatten(0, 1))
    chunks = torch.cat(samples).split(model.config.eval_num_rays_per_chunk)
    colours = [_colours(model, chunk, look) for chunk in with_progress(chunks, "Baking the texture")]
    texture, (columns, rows) = torch.full((side, side, 3), 128, dtype=torch.uint8), torch.cat(texels).T
    texture[rows, columns] = torch.cat(colours)
    return uv, texture.numpy()


def _tile_sides(mesh: Mesh, side: int) -> Int64[Tensor, " face"]:
    """In proportion to the faces' sizes in cells, and as large as fit."""
    corners = mesh.vertices[mesh.faces]
    wanted = (corners - corners.roll(1, 1)).norm(dim=-1).mean(-1) / mesh.cell_sizes[mesh.faces].mean(-1)
    for zoom in 2 ** -torch.arange(-5, 20, 0.125):
        tiles = 2 ** (zoom * wanted + 3).log2().round().clamp(np.log2(TILES[0]), np.log2(TILES[-1])).long()
        if sum((int((tiles == tile).sum()) + 1) // 2 * tile**2 for tile in TILES) <= side**2:
            return tiles
    raise ValueError(f"{len(wanted)} faces do not fit a texture of {side} texels a side")


def _on_z_curve(index: Int64[Tensor, " tile"]) -> Int64[Tensor, "tile 2"]:
    """Squares whose sides are powers of two pack without a gap along this curve, if the larger come first."""
    bits = torch.arange(16)
    return torch.stack([((index[:, None] >> (2 * bits + axis) & 1) << bits).sum(-1) for axis in (0, 1)], -1)


@torch.no_grad()
def _colours(model: WildModel, samples: Float[Tensor, "texel 10"], look: Look) -> UInt8[Tensor, "texel 3"]:
    """A ray along the view direction can skim over its surface. That texel is read again, head on."""
    points, directions, sizes, normals = samples.to(model.device).split([3, 3, 1, 3], -1)
    colours, opacity = _read(model, points, directions, sizes, look)
    if (missed := opacity < SOLID).any():
        again, met = _read(model, points[missed], normals[missed], sizes[missed], look)
        colours[missed] = torch.where((met > opacity[missed])[:, None], again, colours[missed])
    return to_uint8(colours)


def _read(model: WildModel, points: Tensor, outward: Tensor, sizes: Tensor, look: Look) -> tuple[Tensor, Tensor]:
    """The colour of what short rays through the points meet, with no sky behind it, and its opacity."""
    outward, reach = F.normalize(outward, dim=-1), MESHING.truncation * sizes.abs()
    marched = model.march(points + outward * reach, -outward, torch.zeros_like(reach[:, 0]), _RAY_LENGTH * reach[:, 0])
    return model.shade(marched | {"accumulation": torch.ones_like(reach)}, look[None]), marched["accumulation"][:, 0]
