"""Laying a mesh out flat, in charts that keep apart in mipmaps. xatlas takes many minutes over so rough a mesh.

A chart is a connected piece that faces one of six directions, and is projected along it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import trimesh
from jaxtyping import Float, Int
from scipy import sparse

GUTTER = 4
"""Texels around each chart."""
CELL = 2 * GUTTER
"""Charts start and end on multiples of this, so that no texel of the first three mipmaps holds two."""
_SMOOTHING = 12
"""Rounds of averaging the faces' normals with their neighbours', which gives fewer and larger charts."""
_LEAST_COSINE = 0.15
"""Between a face's own normal and its chart's direction."""
_LAYERS = 3
"""Faces that others of their chart cover go into further charts, up to so many times."""
_DIRECTIONS = np.concatenate([np.eye(3), -np.eye(3)])
Corners = Float[np.ndarray, "face 3 2"]


def unwrap(vertices: Float[np.ndarray, "vertex 3"], faces: Int[np.ndarray, "face 3"], side: int) -> Corners:
    """Each corner's x and y in a texture of `side` texels, from its top left. All charts have one scale."""
    mesh = trimesh.Trimesh(vertices, faces, process=False)
    pairs, smooth = mesh.face_adjacency, mesh.face_normals * mesh.area_faces[:, None]
    beside = _graph(pairs, len(faces))
    for _ in range(_SMOOTHING):
        smooth = (smooth + beside @ smooth + beside.T @ smooth) / 4
    facing = np.where(mesh.face_normals @ _DIRECTIONS.T > _LEAST_COSINE, smooth @ _DIRECTIONS.T, -np.inf).argmax(1)
    flat = np.take_along_axis(mesh.triangles, (facing[:, None, None] + np.array([1, 2, 0])) % 3, 2)
    for layer in range(_LAYERS + 1):
        joined = pairs[facing[pairs[:, 0]] == facing[pairs[:, 1]]]
        count, charts = sparse.csgraph.connected_components(_graph(joined, len(faces)), directed=False)
        corners = _packed(flat[..., :2], charts, count, side)
        if layer == _LAYERS or not (covered := _covered(corners, flat[..., 2])).any():
            break
        facing = facing + len(_DIRECTIONS) * covered
    return corners


def caster_of(triangles: Float[np.ndarray, "face 3 3"]) -> Any:
    import open3d as o3d

    caster, vertices = o3d.t.geometry.RaycastingScene(), triangles.reshape(-1, 3).astype(np.float32)
    faces = np.arange(len(vertices), dtype=np.uint32).reshape(-1, 3)
    caster.add_triangles(*map(o3d.core.Tensor.from_numpy, (vertices, faces)))
    return caster


def faces_at(caster: Any, places: Float[np.ndarray, "place 2"]) -> tuple[Int[np.ndarray, " place"], np.ndarray]:
    """The uppermost face at each place or −1, and two barycentric shares. The faces lie between heights 0 and 1."""
    rays = np.empty((len(places), 6), np.float32)
    rays[:, :2], rays[:, 2:] = places, (2, 0, 0, -1)
    hits = caster.cast_rays(rays)
    return hits["primitive_ids"].numpy().astype(np.int32), hits["primitive_uvs"].numpy()


def _covered(corners: Corners, heights: Float[np.ndarray, "face 3"]) -> np.ndarray:
    heights = (heights - heights.min()) / (np.ptp(heights) + 1e-9)
    uppermost, _ = faces_at(caster_of(np.dstack([corners, heights])), corners.mean(1))
    return (uppermost >= 0) & (uppermost != np.arange(len(corners)))


def _graph(pairs: Int[np.ndarray, "pair 2"], size: int) -> Any:
    return sparse.csr_matrix((np.ones(len(pairs)), pairs.T), (size, size))


def _packed(flat: Corners, charts: Int[np.ndarray, " face"], count: int, side: int) -> Corners:
    """As large as fits, on shelves, with every chart lying on its longer side."""
    low, high = np.full((count, 2), np.inf), np.full((count, 2), -np.inf)
    np.minimum.at(low, charts, flat.min(1))
    np.maximum.at(high, charts, flat.max(1))
    flat, sizes = flat - low[charts, None], high - low
    flat = np.where((sizes[:, 1] > sizes[:, 0])[charts, None, None], flat[..., ::-1], flat)
    sizes = np.sort(sizes)[:, ::-1]
    scale = min(side / (sizes.prod(1).sum() + 1e-9) ** 0.5, (side - 2 * CELL) / sizes.max())
    for _ in range(200):
        cells = np.ceil((scale * sizes + 2 * GUTTER) / CELL).astype(int)
        if (origins := _on_shelves(cells, side // CELL)) is not None:
            return CELL * origins[charts, None] + GUTTER + scale * flat
        scale *= 0.96
    raise ValueError(f"{count} charts do not fit a texture of {side} texels a side")


def _on_shelves(cells: Int[np.ndarray, "chart 2"], side: int) -> Int[np.ndarray, "chart 2"] | None:
    """The tallest go first, each into the first strip that has room. What it leaves below it is a strip too."""
    origins, strips, top = np.zeros_like(cells), list[list[int]](), 0
    for chart in np.argsort(-cells[:, 1], kind="stable").tolist():
        width, height = cells[chart].tolist()
        strip = next((strip for strip in strips if strip[2] >= width and strip[3] >= height), None)
        if strip is None:
            strips.append(strip := [0, top, side, height])
            if (top := top + height) > side:
                return None
        origins[chart] = x, y = strip[:2]
        if strip[3] > height:
            strips.append([x, y + height, strip[2], strip[3] - height])
        strip[:] = x + width, y, strip[2] - width, height
        if not strip[2]:
            del strips[strips.index(strip)]
    return origins
