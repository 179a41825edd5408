"""The .ply file of 3D Gaussian splatting. It is one table of floats, so no library is needed to write it."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation

from nerfw_ns.export.coordinates import Frame
from nerfw_ns.export.splats import HARMONICS, SH_FLOOR, Splats, harmonics

_CONSTANT_HARMONIC = 0.28209479
_STORED_HARMONICS = 15
"""Some readers insist on degree 3, so it is there, and zero."""


def write_ply(path: Path, splats: Splats, frame: Frame) -> None:
    """The splats must have one look."""
    directions = F.normalize(torch.randn(64, 3, generator=torch.Generator().manual_seed(0)).double(), dim=-1)
    turned = harmonics(directions @ torch.from_numpy(frame.rotation).T)
    turning = torch.linalg.lstsq(turned, harmonics(directions)).solution.float()
    sh = turning @ (splats.sh.unflatten(1, (HARMONICS, 3)) * (splats.colours[:, None] + SH_FLOOR))
    proper = frame.rotation * np.sign(np.linalg.det(frame.rotation))  # A Gaussian is its own mirror image.
    rotations = Rotation.from_matrix(proper) * Rotation.from_quat(splats.rotations.roll(-1, -1).numpy())
    columns = {
        "x y z": frame.points(splats.centres.numpy()),
        "nx ny nz": np.zeros_like(splats.centres.numpy()),
        "f_dc": ((splats.colours - 0.5) / _CONSTANT_HARMONIC).numpy(),
        "f_rest": F.pad(sh.mT, (0, _STORED_HARMONICS - HARMONICS)).flatten(1).numpy(),
        "opacity": splats.logits.numpy(),
        "scale": splats.log_sizes.numpy() + np.log(frame.scale),
        "rot": np.roll(rotations.as_quat(), 1, -1),
    }
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(splats.centres)}"]
    for name, values in columns.items():
        numbered = [f"{name}_{at}" for at in range(values.shape[1])]
        header += [
            f"property float {each}" for each in (name.split() if len(name.split()) == len(numbered) else numbered)
        ]
    with path.open("wb") as file:
        file.write("\n".join([*header, "end_header\n"]).encode())
        file.write(np.concatenate([*columns.values()], 1, dtype="<f4").data)
