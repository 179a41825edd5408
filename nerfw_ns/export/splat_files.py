"""Splats in one look, as the .ply of 3D Gaussian splatting or as Niantic's .spz."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation

from nerfw_ns.export.coordinates import Frame
from nerfw_ns.export.splats import HARMONICS, SH_FLOOR, Splats, harmonics

_CONSTANT_HARMONIC = 0.28209479
_STORED_HARMONICS = 15
"""Some readers of a .ply insist on degree 3, so it is there, and zero."""
_SPZ_BITS = 23
"""Of a coordinate in an .spz, beside its sign."""


def write_ply(path: Path, splats: Splats, frame: Frame) -> None:
    """It is one table of floats. gsply's writer would leave out the normals, which readers by position expect."""
    given = _in_frame(splats, frame)
    columns = {
        "x y z": given["means"],
        "nx ny nz": np.zeros_like(given["means"]),
        "f_dc": given["sh0"],
        "f_rest": np.pad(given["shN"], ((0, 0), (0, _STORED_HARMONICS - HARMONICS), (0, 0))).swapaxes(1, 2),
        "opacity": given["opacities"],
        "scale": given["scales"],
        "rot": given["quats"],
    }
    columns = {name: values.reshape(len(values), -1) for name, values in columns.items()}
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(splats.centres)}"]
    for name, values in columns.items():
        numbered = [f"{name}_{at}" for at in range(values.shape[1])]
        header += [
            f"property float {each}" for each in (name.split() if len(name.split()) == len(numbered) else numbered)
        ]
    with path.open("wb") as file:
        file.write("\n".join([*header, "end_header\n"]).encode())
        file.write(np.concatenate([*columns.values()], 1, dtype="<f4").data)


def write_spz(path: Path, splats: Splats, frame: Frame) -> None:
    """Its coordinates have a fixed point, which is put where they all just fit."""
    import gsply

    given = _in_frame(splats, frame)
    bits = _SPZ_BITS - math.ceil(math.log2(float(np.abs(given["means"]).max()) + 1))
    gsply.write_spz(path, gsply.GSData.from_arrays(**given, format="ply"), fractional_bits=bits)


def _in_frame(splats: Splats, frame: Frame) -> dict[str, Any]:
    """The numbers that both formats store, under gsply's names."""
    directions = F.normalize(torch.randn(64, 3, generator=torch.Generator().manual_seed(0)).double(), dim=-1)
    turned = harmonics(directions @ torch.from_numpy(frame.rotation).T)
    turning = torch.linalg.lstsq(turned, harmonics(directions)).solution.float()
    proper = frame.rotation * np.sign(np.linalg.det(frame.rotation))  # A Gaussian is its own mirror image.
    rotations = Rotation.from_matrix(proper) * Rotation.from_quat(splats.rotations.roll(-1, -1).numpy())
    given = {
        "means": frame.points(splats.centres.numpy()),
        "scales": splats.log_sizes + math.log(frame.scale),
        "quats": np.roll(rotations.as_quat(), 1, -1),
        "opacities": splats.logits[:, 0],
        "sh0": (splats.colours - 0.5) / _CONSTANT_HARMONIC,
        "shN": (splats.sh @ turning.T)[:, :, None] * (splats.colours[:, None] + SH_FLOOR),
    }
    return {name: np.ascontiguousarray(values, np.float32) for name, values in given.items()}
