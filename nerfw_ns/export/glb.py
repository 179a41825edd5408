"""A textured mesh and the photos' cameras as binary glTF."""

from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from jaxtyping import Float, UInt8
from PIL import Image

from nerfw_ns.export.cameras import PlacedCamera, add_cameras
from nerfw_ns.export.coordinates import Frame

_UNLIT = "KHR_materials_unlit"
_FLOAT = 5126
_MIPMAPPED = {"magFilter": 9729, "minFilter": 9987, "wrapS": 33071, "wrapT": 33071}


def write_glb(
    path: Path,
    corners: Float[np.ndarray, "face 3 3"],
    uv: Float[np.ndarray, "face 3 2"],
    texture: UInt8[np.ndarray, "side side 3"],
    frame: Frame,
    cameras: list[PlacedCamera],
) -> None:
    """The frame's origin goes into the node, where it keeps all its digits. Vertices have only 32 bits."""
    vertices = frame.points(corners.reshape(-1, 3)) - frame.origin
    material = trimesh.visual.material.PBRMaterial(
        baseColorTexture=Image.fromarray(texture), metallicFactor=0.0, roughnessFactor=1.0, doubleSided=True
    )
    visual = trimesh.visual.TextureVisuals(uv.reshape(-1, 2) * (1, -1) + (0, 1), material)  # Its v runs upward.
    mesh = trimesh.Trimesh(vertices, np.arange(len(vertices)).reshape(-1, 3), visual=visual, process=False)
    mesh.merge_vertices(digits_vertex=12, digits_uv=6)

    def finish(tree: dict[str, Any]) -> None:
        """The texture has the light in it already."""
        tree["extensionsUsed"] = [*tree.get("extensionsUsed", ()), _UNLIT]
        tree["materials"][0]["extensions"] = {_UNLIT: {}}
        tree["samplers"], tree["textures"][0]["sampler"] = [_MIPMAPPED], 0
        next(node for node in tree["nodes"] if "mesh" in node)["translation"] = frame.origin.tolist()

    def extend(buffers: dict[Any, bytes], tree: dict[str, Any]) -> None:
        def accessor(rows: Float[np.ndarray, "row column"]) -> int:
            key, rows = f"track {len(buffers)}", rows.astype("<f4")
            kind = "SCALAR" if rows.shape[1] == 1 else f"VEC{rows.shape[1]}"
            entry = {"bufferView": len(buffers), "componentType": _FLOAT, "count": len(rows), "type": kind}
            tree["accessors"][key] = entry | {"min": rows.min(axis=0).tolist(), "max": rows.max(axis=0).tolist()}
            buffers[key] = rows.tobytes()
            return len(tree["accessors"]) - 1

        add_cameras(tree, cameras, frame, accessor)

    hooks = {"buffer_postprocessor": extend, "tree_postprocessor": finish}
    path.write_bytes(trimesh.exchange.gltf.export_glb(trimesh.Scene(mesh), include_normals=False, **hooks))
