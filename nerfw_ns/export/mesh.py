"""A mesh from the depth of many views, by fusing them into a truncated signed distance function (TSDF).

A view that sees through a point votes against it, which removes floaters, and whatever stands in the sky from only
some places. Space is contracted as in the field, so that the subject gets most of the cells.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from nerfstudio.data.scene_box import OrientedBox
from torch import Tensor

from nerfw_ns.errors import InputError
from nerfw_ns.export.references import within
from nerfw_ns.kernels.spacing import to_grid
from nerfw_ns.rendering.depth_views import DepthView
from nerfw_ns.rendering.progress import with_progress


@dataclass(frozen=True)
class MeshSettings:
    subject_share: float = 0.6
    """Space is not contracted within the radius that holds this share of the subject."""
    bulk_share: float = 0.8
    """The share of all that the views show which counts as the bulk of the scene."""
    reach: float = 3.0
    """Of the grid, in radii of that bulk. What lies beyond is left out."""
    truncation: float = 3.0
    """Cells before and behind a surface within which a view votes on the distance."""
    fewest_votes: int = 3
    """A cell on which fewer views vote is unknown, and the mesh is open there."""
    most_weight: float = 2
    """A view's vote grows with its pixels to a cell's side, up to this many."""
    least_cosine: float = 0.01
    """A surface that a view sees at a lower angle is taken to be seen at this one."""
    smallest_piece: float = 0.004
    """A loose piece with less than this share of the faces is a floater."""
    attached: float = 6
    """Unless it lies within this many cells of a large one. What held it up, such as a pole, was then too thin."""
    smallest_attached: int = 60
    """A piece with fewer faces is a floater even there."""
    smoothing_steps: int = 3
    """Of Taubin's filter, which does not shrink the surface."""


MESHING = MeshSettings()


class Mesh(NamedTuple):
    """In scene space."""

    vertices: Float[Tensor, "vertex 3"]
    faces: Int64[Tensor, "face 3"]
    cell_sizes: Float[Tensor, " vertex"]
    """How closely the surface was placed there."""
    in_grid: Float[Tensor, "vertex 3"]
    """The vertices in the grid's contracted space, where all cells are of one size."""


class _Grid(NamedTuple):
    centre: Float[Tensor, " 3"]
    radius: float
    """Of the subject, within which space is not contracted."""
    extent: float
    cells: int

    def cell_of(self, points: Float[Tensor, "point 3"]) -> Int64[Tensor, "point 3"]:
        return (to_grid((points - self.centre) / self.radius, self.extent) * (self.cells - 1)).round().long()

    def place(self, indices: Float[Tensor, "point 3"]) -> tuple[Float[Tensor, "point 3"], Float[Tensor, " point"]]:
        """The points, and the cells' sizes there."""
        contracted = (2 * indices / (self.cells - 1) - 1) * self.extent
        norm = contracted.abs().amax(-1, keepdim=True).clamp(min=1)
        size = 2 * self.extent * self.radius / (self.cells - 1) / (2 - norm[:, 0]) ** 1.5
        return self.centre + self.radius * contracted / (norm * (2 - norm)), size


def fuse_depth(views: Sequence[DepthView], cells: int, most_faces: int, crop: OrientedBox | None) -> Mesh:
    """`cells` is the side of the grid."""
    from skimage.measure import marching_cubes

    grid = _grid_for(views, cells, crop)
    indices = _near_surfaces(views, grid).nonzero()
    indices = indices[within(crop, grid.place(indices)[0])]
    distances, votes = _vote(views, *grid.place(indices))
    volume, known = torch.ones((cells,) * 3), torch.zeros((cells,) * 3, dtype=torch.bool)
    volume[indices.unbind(-1)], known[indices.unbind(-1)] = distances, votes >= MESHING.fewest_votes
    _require(bool((volume[known] < 0).any()))
    vertices, faces, *_ = marching_cubes(volume.numpy(), 0, allow_degenerate=False)
    ends = (torch.from_numpy(rounding(vertices)).long().unbind(-1) for rounding in (np.floor, np.ceil))
    faces = faces[torch.logical_and(*(known[end] for end in ends)).numpy()[faces].all(-1)]
    _require(len(faces) > 0)
    vertices, faces = _tidied(vertices, faces, most_faces)
    placed, sizes = grid.place(in_grid := torch.tensor(vertices, dtype=torch.float32).clamp(0, cells - 1))
    return Mesh(placed, torch.tensor(faces, dtype=torch.int64), sizes, in_grid)


def _grid_for(views: Sequence[DepthView], cells: int, crop: OrientedBox | None) -> _Grid:
    """The subject is what the nearer half of each view shows."""
    seen, near = [], []
    for view in views:
        points = view.points(stride=4)
        points = points[within(crop, points)]
        seen.append(points)
        near.append(points[(points - view.pinhole.pose[:, 3]).norm(dim=-1).argsort()[: len(points) // 2]])
    everything, subject = torch.cat(seen), torch.cat(near)
    _require(len(subject) > 0)
    centre = subject.median(0).values
    radius, bulk = (
        float(np.quantile((points - centre).abs().amax(-1).numpy(), share)) + 1e-6
        for points, share in ((subject, MESHING.subject_share), (everything, MESHING.bulk_share))
    )
    return _Grid(centre, radius, 2 - radius / (MESHING.reach * max(bulk, radius)), cells)


def _require(enough: bool) -> None:
    if not enough:
        raise InputError("There is too little surface for a mesh. Train for longer, or move or widen the crop.")


def _near_surfaces(views: Sequence[DepthView], grid: _Grid) -> Bool[Tensor, "cell cell cell"]:
    near = torch.zeros((grid.cells,) * 3, dtype=torch.bool)
    for view in views:
        near[grid.cell_of(view.points()).unbind(-1)] = True
    for axis in range(3):
        near.select(axis, 0).zero_()  # All that lies beyond the grid has landed on its sides.
        near.select(axis, -1).zero_()
    for axis in (0, 1, 2, 0, 1, 2):
        before, after = near.narrow(axis, 0, grid.cells - 1), near.narrow(axis, 1, grid.cells - 1)
        either = before | after
        before |= either
        after |= either
    return near


def _vote(views: Sequence[DepthView], points: Tensor, sizes: Tensor) -> tuple[Float[Tensor, " point"], Tensor]:
    """Each point's signed distance from −1 to 1, and how many views voted on it. Closer views count for more."""
    totals = torch.zeros(len(points), 3)
    for view in with_progress(views, "Fusing depth"):
        inside, ahead, pixel, at = view.look_up(points)
        size, facing = sizes[inside], _facing(view).flatten()[at]
        share = facing * ahead / (MESHING.truncation * torch.maximum(size, pixel))
        voting = (share > -1).float()
        weight = voting * facing * (size / pixel).clamp(max=MESHING.most_weight)
        totals.index_add_(0, inside, torch.stack([weight * share.clamp(-1, 1), weight, voting], -1))
    return torch.where(totals[:, 1] > 0, totals[:, 0] / totals[:, 1], 1), totals[:, 2]


def _facing(view: DepthView) -> Float[Tensor, "height width"]:
    """The cosine between each ray and its surface's normal. Without it, ground seen at a low angle has no inside."""
    return (view.normals() * view.pinhole.directions()).sum(-1).abs().clamp(min=MESHING.least_cosine)


def _tidied(vertices: np.ndarray, faces: np.ndarray, most_faces: int) -> tuple[np.ndarray, np.ndarray]:
    """Without small loose pieces, smoothed and decimated. It works in the grid, where all cells are of one size."""
    import open3d as o3d

    mesh = o3d.geometry.TriangleMesh(
        o3d.utility.Vector3dVector(vertices.astype(float)), o3d.utility.Vector3iVector(faces)
    )
    pieces, counts, _ = map(np.asarray, mesh.cluster_connected_triangles())
    kept = counts >= min(MESHING.smallest_piece * len(faces), counts.max())
    corners, loose = vertices[faces[:, 0]], ~kept[pieces] & (counts[pieces] >= MESHING.smallest_attached)
    # Not by SciPy's k-d tree. With denormals flushed, as `tune_process` has them, it can recurse until it crashes.
    small, large = (
        o3d.geometry.PointCloud(o3d.utility.Vector3dVector(corners[some].astype(float)))
        for some in (loose, kept[pieces])
    )
    kept[pieces[loose][np.asarray(small.compute_point_cloud_distance(large)) < MESHING.attached]] = True
    mesh.remove_triangles_by_mask(~kept[pieces])
    mesh = mesh.remove_unreferenced_vertices().filter_smooth_taubin(MESHING.smoothing_steps)
    mesh = mesh.simplify_quadric_decimation(most_faces).remove_degenerate_triangles().remove_unreferenced_vertices()
    return np.asarray(mesh.vertices), np.asarray(mesh.triangles)
