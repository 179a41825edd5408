"""The vertices of a .ply point cloud.

No library serves. Training must do without Open3D, plyfile's licence is the GPL, and trimesh refuses whole files for
what follows the vertices, such as a last line break or polygons of mixed size.
"""

from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8

from nerfw_ns.capture.colmap_tables import check_limit, damaged
from nerfw_ns.capture.limits import MAX_MODEL_BYTES, MAX_POINTS
from nerfw_ns.capture.text import _read_bytes

_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}


def read_ply(path: Path) -> tuple[Float[np.ndarray, "point 3"], UInt8[np.ndarray, "point 3"]]:
    """The finite points and their colours, which are grey if the file has none."""
    try:
        columns = _vertex_columns(_read_bytes(path, MAX_MODEL_BYTES), path)
        points = np.column_stack([columns[axis] for axis in "xyz"]).astype(np.float64)
    except (ValueError, KeyError, IndexError, TypeError, OverflowError) as error:
        raise damaged(path, "it is cut short, or is no .ply file with x, y and z") from error
    grey = np.full(len(points), 128)
    colors = np.column_stack([columns.get(n, columns.get(f"diffuse_{n}", grey)) for n in ("red", "green", "blue")])
    colors = colors * 255.0 if colors.max(initial=0) <= 1 else colors
    finite = (np.abs(points) < 1e15).all(axis=1)
    return points[finite], np.nan_to_num(colors[finite]).clip(0, 255).astype(np.uint8)


def _vertex_columns(data: bytes, path: Path) -> dict[str, np.ndarray]:
    start = data.index(b"\n", data.index(b"end_header")) + 1
    head, vertex, *_ = data[:start].decode("latin-1").split("\nelement ")
    lines = [line.split() for line in vertex.splitlines()]
    if lines[0][0] != "vertex":
        raise ValueError("the vertices do not come first")
    count = int(lines[0][1])
    if not 0 <= count <= len(data):
        raise ValueError("more vertices than bytes")
    check_limit(path, count, MAX_POINTS, "points")
    types = {line[2]: _TYPES.get(line[1], line[1]) for line in lines if line[:1] == ["property"]}
    if "format ascii" in head:
        size = count * len(types)
        table = np.array(data[start:].split(maxsplit=size)[:size], dtype=np.float64).reshape(count, len(types))
        return dict(zip(types, table.T, strict=True))
    layout = np.dtype(list(types.items())).newbyteorder(">" if "big_endian" in head else "<")
    rows = np.frombuffer(data, layout, count, start)
    return {name: rows[name] for name in types}
