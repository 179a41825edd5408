"""The vertices of a .ply point cloud. The host reads these with open3d, which training must do without."""

from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8

from nerfw_ns.dataparsers.colmap_tables import check_limit, damaged
from nerfw_ns.dataparsers.limits import MAX_MODEL_BYTES, MAX_POINTS
from nerfw_ns.dataparsers.text import checked_size, unopenable

_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}


def read_ply(path: Path) -> tuple[Float[np.ndarray, "point 3"], UInt8[np.ndarray, "point 3"]]:
    """The finite points and their colours, which are grey if the file has none."""
    try:
        checked_size(path, MAX_MODEL_BYTES)
        columns = _vertex_columns(path.read_bytes(), path)
        points = np.column_stack([columns[axis] for axis in "xyz"]).astype(np.float64)
    except OSError as error:
        raise unopenable(path, error) from error
    except (ValueError, KeyError, IndexError, TypeError, OverflowError) as error:
        raise damaged(path, "it is cut short, or is no .ply file with x, y and z") from error
    colors = np.column_stack([columns.get(name, np.full(len(points), 128)) for name in ("red", "green", "blue")])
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
