"""A textured mesh as binary glTF."""

from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from jaxtyping import Float, UInt8
from PIL import Image

from nerfw_ns.export.coordinates import Frame

_UNLIT = "KHR_materials_unlit"
_LINEAR = 9729


def write_glb(
    path: Path,
    corners: Float[np.ndarray, "face 3 3"],
    uv: Float[np.ndarray, "face 3 2"],
    texture: UInt8[np.ndarray, "side side 3"],
    frame: Frame,
) -> None:
    """The frame's origin goes into the node, where it keeps all its digits. Vertices have only 32 bits."""
    vertices = frame.points(corners.reshape(-1, 3)) - frame.origin
    material = trimesh.visual.material.PBRMaterial(
        baseColorTexture=Image.fromarray(texture), metallicFactor=0.0, roughnessFactor=1.0, doubleSided=True
    )
    visual = trimesh.visual.TextureVisuals(uv.reshape(-1, 2) * (1, -1) + (0, 1), material)  # Its v runs upward.
    mesh = trimesh.Trimesh(vertices, np.arange(len(vertices)).reshape(-1, 3), visual=visual, process=False)

    def finish(tree: dict[str, Any]) -> None:
        """The texture has the light in it already. Mipmaps would blend tiles of faces that lie far apart."""
        tree["extensionsUsed"], tree["materials"][0]["extensions"] = [_UNLIT], {_UNLIT: {}}
        tree["samplers"], tree["textures"][0]["sampler"] = [{"magFilter": _LINEAR, "minFilter": _LINEAR}], 0
        next(node for node in tree["nodes"] if "mesh" in node)["translation"] = frame.origin.tolist()

    path.write_bytes(
        trimesh.exchange.gltf.export_glb(trimesh.Scene(mesh), include_normals=False, tree_postprocessor=finish)
    )
