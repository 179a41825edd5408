"""A mesh's texture. Each texel is a blend of the few relit photos that show it largest, and without occluders."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
import torch.nn.functional as F
import trimesh
from jaxtyping import Float, UInt8
from torch import Tensor

from nerfw_ns.evaluation.scoring import to_uint8
from nerfw_ns.export.atlas import Corners, caster_of, faces_at
from nerfw_ns.export.mesh import Mesh
from nerfw_ns.export.references import Reference
from nerfw_ns.kernels.splatting import to_picture
from nerfw_ns.rendering.progress import with_progress


@dataclass(frozen=True)
class TextureSettings:
    photos: int = 4
    """So many are blended at a vertex. More would blur, as the mesh is not exact."""
    hidden: float = 1.5
    """A photo shows a vertex unless the mesh lies so many cells before it."""
    least_cosine: float = 0.1
    """A photo that sees a surface at a lower angle counts as if it saw it at this one."""
    fading: float = 0.05
    """A photo's weight falls to nothing over this share of it, towards its edges."""
    distrusted: float = 0.02
    """The weight of a pixel that has no trust, and so is the field's."""


TEXTURE = TextureSettings()
_ROWS = 256
"""Of the texture, which are looked up at a time."""


def bake_texture(
    mesh: Mesh, corners: Corners, photos: Sequence[Reference], side: int
) -> UInt8[np.ndarray, "side side 3"]:
    texels, faces, shares = _texels(corners, side)
    counts = torch.bincount(faces, minlength=len(mesh.faces))
    starts, weights = counts.cumsum(0) - counts, _weights(mesh, photos)
    triangles, sums = mesh.vertices[mesh.faces], torch.zeros(len(texels), 4)
    for number in with_progress(range(len(photos)), "Baking the texture"):
        at_corners = weights[number][mesh.faces]
        own = counts * (at_corners.amax(-1) > 0)
        face = torch.repeat_interleave(own)
        at = torch.arange(len(face)) + (starts - own.cumsum(0) + own)[face]
        places, trust = _looked_up(photos[number], (shares[at, :, None] * triangles[face]).sum(1))
        colours = _sampled(to_picture(photos[number].pixels).float(), places)
        sums.index_add_(0, at, colours * (trust * (shares[at] * at_corners[face]).sum(-1))[:, None])
    texture, empty = torch.full((side * side, 3), 128, dtype=torch.uint8), torch.ones(side * side, dtype=torch.uint8)
    known = sums[:, 3] > 0
    texture[texels[known]], empty[texels[known]] = to_uint8(sums[known, :3] / sums[known, 3:]), 0
    _, nearest = cv2.distanceTransformWithLabels(
        empty.view(side, side).numpy(), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return texture[empty == 0].numpy()[nearest - 1]


def _texels(corners: Corners, side: int) -> tuple[Tensor, Tensor, Float[Tensor, "texel 3"]]:
    """The numbers of those in use, face by face, with their faces and their barycentric shares.

    A face that holds no texel's centre would have another chart's colour, so each also has the texel of its own centre.
    """
    caster, centres = caster_of(np.pad(corners, ((0, 0), (0, 0), (0, 1)))), corners.mean(1).astype(np.int64)
    found = []
    for top in range(0, side, _ROWS):
        numbers = np.arange(top * side, min(top + _ROWS, side) * side)
        faces, shares = faces_at(caster, np.stack([numbers % side, numbers // side], -1) + 0.5)
        found.append((numbers[faces >= 0], faces[faces >= 0], shares[faces >= 0]))
    bare = np.flatnonzero(faces_at(caster, centres + 0.5)[0] < 0)
    found.append((centres[bare] @ (1, side), bare, np.full((len(bare), 2), 1 / 3, np.float32)))
    texels, owners, two = (torch.from_numpy(np.concatenate(parts)) for parts in zip(*found, strict=True))
    owners, order = owners.sort()
    return texels[order], owners, torch.cat([1 - two.sum(-1, keepdim=True), two], -1)[order]


def _weights(mesh: Mesh, photos: Sequence[Reference]) -> Float[Tensor, "photo vertex"]:
    """They fall to 0 as another photo takes a photo's place among the best, so there is no seam."""
    caster = caster_of(mesh.vertices[mesh.faces].numpy())
    normals = torch.tensor(trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).vertex_normals).float()
    scores = torch.zeros(len(photos) + TEXTURE.photos, len(mesh.vertices))
    for score, photo in zip(scores, photos, strict=False):
        origin, trust = photo.pinhole.pose[:, 3], _looked_up(photo, mesh.vertices)[1]
        inside = trust.nonzero()[:, 0]
        distances = (offsets := mesh.vertices[inside] - origin).norm(dim=-1)
        directions = offsets / distances[:, None]
        met = caster.cast_rays(torch.cat([origin.expand_as(offsets), directions], -1).numpy())["t_hit"].numpy()
        shown = torch.from_numpy(met) > distances - TEXTURE.hidden * mesh.cell_sizes[inside]
        cosines = (normals[inside] * directions).sum(-1).abs().clamp(min=TEXTURE.least_cosine)
        score[inside] = trust[inside] * (shown + 1e-4) * cosines * photo.pinhole.focal / distances
    ranked = scores.topk(TEXTURE.photos + 1, 0).values
    return (scores[: len(photos)] - 0.999 * ranked[-1]).clamp(min=0) / ranked[0].clamp(min=1e-20)


def _looked_up(photo: Reference, points: Float[Tensor, "point 3"]) -> tuple[Float[Tensor, "point 2"], Tensor]:
    """Their places in the photo from −1 to 1, and how much it counts there."""
    x, y, depth = photo.pinhole.project(points)
    places = torch.stack([2 * x / photo.pinhole.width - 1, 2 * y / photo.pinhole.height - 1], -1)
    inside = ((1 - places[:, 0].abs().maximum(places[:, 1].abs())) / (2 * TEXTURE.fading)).clamp(0, 1) * (depth > 0)
    return places, inside * (_sampled(photo.trust[None], places)[:, 0] + TEXTURE.distrusted)


def _sampled(planes: Float[Tensor, "channel y x"], places: Float[Tensor, "point 2"]) -> Float[Tensor, "point channel"]:
    return F.grid_sample(planes[None], places[None, None], padding_mode="border", align_corners=False)[0, :, 0].T
