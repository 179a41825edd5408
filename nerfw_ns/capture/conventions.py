"""The ways in which tools write a camera's pose. A file seldom says which it follows."""

from dataclasses import dataclass, replace
from itertools import permutations, product
from pathlib import Path

import numpy as np
from jaxtyping import Float

from nerfw_ns.capture.reconstruction import Reconstruction

_DIRECTIONS = {
    "right": (1, 0, 0),
    "left": (-1, 0, 0),
    "up": (0, 1, 0),
    "down": (0, -1, 0),
    "back": (0, 0, 1),
    "forward": (0, 0, -1),
}
_OPENGL, _OPENCV = ("right", "up", "back"), ("right", "down", "forward")
_TOOLS = {
    _OPENGL: "OpenGL",
    _OPENCV: "OpenCV",
    ("left", "up", "forward"): "PyTorch3D",
    ("down", "right", "back"): "LLFF",
    ("forward", "left", "up"): "ROS",
    ("right", "up", "forward"): "Unity",
    ("forward", "right", "up"): "Unreal",
}
_MIRROR = np.diag([-1.0, 1, 1, 1])


@dataclass(frozen=True)
class Convention:
    """How a file's poses differ from what its format prescribes."""

    axes: tuple[str, ...]
    """Where the camera's x, y and z point, in the poses as we read them."""
    inverted: bool = False
    """The file maps the world to the camera where it should map the camera to the world, or the reverse."""

    def poses(self, poses: Float[np.ndarray, "photo 3 4"], source: Path) -> Float[np.ndarray, "photo 3 4"]:
        """What poses that were read from `source` should have been."""
        rotations, positions = poses[:, :, :3], poses[:, :, 3:]
        if self.inverted:
            flip = _matrix(_format_axes(source))  # The reader applied it to the file's own matrix.
            rotations = flip @ rotations.swapaxes(1, 2)
            rotations, positions = rotations @ flip, -rotations @ positions
        return np.concatenate([rotations @ _matrix(self.axes).T, positions], axis=2)

    def applied(self, reconstruction: Reconstruction) -> Reconstruction:
        """A left-handed world is mirrored too, or else every new view would be."""
        if self == AS_WRITTEN:
            return reconstruction
        with np.errstate(all="ignore"):
            poses = self.poses(np.array([view.pose for view in reconstruction.views]), reconstruction.source)
            left_handed = 2 * (np.linalg.det(poses[:, :, :3]) < 0).sum() > len(poses)
        world = _MIRROR if left_handed else np.eye(4)
        return replace(
            reconstruction,
            views=[replace(v, pose=world[:3, :3] @ p) for v, p in zip(reconstruction.views, poses, strict=True)],
            points=reconstruction.points @ world[:3, :3],
            applied_transform=world @ reconstruction.applied_transform,
        )

    def warning(self, source: Path, symptom: str = "do not fit the sparse points") -> str:
        flip, names = _matrix(_format_axes(source)), {vector: name for name, vector in _DIRECTIONS.items()}
        x, y, z = axes = tuple(names[tuple(column)] for column in (_matrix(self.axes) @ flip).T)
        causes = []
        if self.inverted:
            causes.append("map the camera to the world" if _is_colmap(source) else "map the world to the camera")
        if self.axes != _OPENGL:
            tool = f"{_TOOLS[axes]}'s " if axes in _TOOLS else ""
            causes.append(f"have {tool}camera axes (x {x}, y {y}, z {z})")
        return (
            f"As they are written, the cameras in {source} {symptom}. They do if their poses {' and '.join(causes)}, "
            "so they are read that way."
        )


def _matrix(axes: tuple[str, ...]) -> Float[np.ndarray, "3 3"]:
    return np.array([_DIRECTIONS[axis] for axis in axes], dtype=np.float64).T


def _is_colmap(source: Path) -> bool:
    return source.suffix.lower() in (".bin", ".txt")


def _format_axes(source: Path) -> tuple[str, ...]:
    return _OPENCV if _is_colmap(source) else _OPENGL


AS_WRITTEN = Convention(_OPENGL)
COMMON_CONVENTIONS = (Convention(_OPENCV), Convention(_OPENCV, inverted=True), Convention(_OPENGL, inverted=True))
_ALL_AXES = [
    axes for lines in permutations([("right", "left"), ("up", "down"), ("back", "forward")]) for axes in product(*lines)
]
CONVENTIONS = tuple(
    dict.fromkeys(
        [
            AS_WRITTEN,
            *COMMON_CONVENTIONS,
            *(Convention(axes, inverted) for axes in (*_TOOLS, *_ALL_AXES) for inverted in (False, True)),
        ]
    )
)
"""All of them, the likeliest first."""
TURNS = [matrix for matrix in map(_matrix, _ALL_AXES[1:]) if np.linalg.det(matrix) > 0]
"""The rotations that only swap and reverse axes."""
