"""Camera models, in the one form that nerfstudio's `generate_rays` understands.

The host's distortion is (k1, k2, k3, k4, p1, p2), where OpenCV's is (k1, k2, p1, p2, k3, ...), and its k4 multiplies
r⁸, where FULL_OPENCV's divides. For a fisheye the same polynomial acts on the angle from the axis.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float

from nerfw_ns.errors import InputError

DISTORTION_NAMES = ("k1", "k2", "k3", "k4", "p1", "p2")

COLMAP_MODELS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 divisor1 divisor2 divisor3",
    "FOV": None,
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
    "THIN_PRISM_FISHEYE": None,
    "RAD_TAN_THIN_PRISM_FISHEYE": None,
    "SIMPLE_DIVISION": None,
    "DIVISION": None,
    "SIMPLE_FISHEYE": "f cx cy",
    "FISHEYE": "fx fy cx cy",
    "EUCM": None,
    "EQUIRECTANGULAR": None,
}
"""In the order of their ids, with the parameters of those that are supported."""


@dataclass(frozen=True)
class Lens:
    """Intrinsics in pixels, for a photo of the given size."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = (0.0,) * 6
    fisheye: bool = False

    @property
    def size(self) -> Float[np.ndarray, " 2"]:
        return np.array([self.width, self.height], dtype=np.float64)

    @property
    def is_sound(self) -> bool:
        numbers = (self.width, self.height, self.fx, self.fy, self.cx, self.cy, *self.distortion)
        return min(self.width, self.height, self.fx, self.fy) > 1e-6 and all(abs(number) < 1e12 for number in numbers)

    @property
    def folds_over(self) -> bool:
        """Whether the distortion turns back before it reaches the photo's corners, which then have no ray."""
        if min(self.distortion[:4]) >= 0:
            return False
        corner = np.hypot(max(self.cx, self.width - self.cx) / self.fx, max(self.cy, self.height - self.cy) / self.fy)
        radii = np.linspace(0, 3 * corner, 64)
        distorted = radii * self._radial_gain(radii**2)
        falling = np.flatnonzero(np.diff(distorted) < 0)
        return len(falling) > 0 and bool(distorted[falling[0]] < corner)

    def resized(self, width: int, height: int) -> "Lens":
        x, y = width / self.width, height / self.height
        return replace(self, width=width, height=height, fx=self.fx * x, fy=self.fy * y, cx=self.cx * x, cy=self.cy * y)

    def project(self, points: Float[np.ndarray, "point 3"]) -> Float[np.ndarray, "point 2"]:
        """Pixels of points in camera space (x right, y up, z back). NaN behind a camera that is no fisheye."""
        x, y, depth = points[:, 0], -points[:, 1], -points[:, 2]
        with np.errstate(all="ignore"):
            if self.fisheye:
                off_axis = np.maximum(np.hypot(x, y), 1e-30)
                gain = np.arctan2(off_axis, depth) / off_axis
            else:
                gain = np.where(depth > 0, 1 / depth, np.nan)
            x, y = x * gain, y * gain
            if any(self.distortion):
                x, y = self._distorted(x, y)
            return np.stack([self.fx * x + self.cx, self.fy * y + self.cy], axis=1)

    def rays(self, pixels: Float[np.ndarray, "pixel 2"]) -> Float[np.ndarray, "pixel 3"]:
        """The unit vectors in camera space that `project` takes to these pixels."""
        seen = place = ((pixels - (self.cx, self.cy)) / (self.fx, self.fy)).T
        with np.errstate(all="ignore"):
            for _ in range(20 if any(self.distortion) else 0):
                place = place + 0.8 * (seen - self._distorted(*place))
            radius = np.maximum(np.hypot(*place), 1e-30)
            angle = radius if self.fisheye else np.arctan(radius)
            x, y = place * np.sin(angle) / radius
            return np.stack([x, -y, -np.cos(angle)], axis=1)

    def _distorted(self, x: Float[np.ndarray, " point"], y: Float[np.ndarray, " point"]) -> tuple[np.ndarray, ...]:
        p1, p2 = self.distortion[4:]
        squared = x * x + y * y
        gain = self._radial_gain(squared)
        return (
            x * gain + 2 * p1 * x * y + p2 * (squared + 2 * x * x),
            y * gain + 2 * p2 * x * y + p1 * (squared + 2 * y * y),
        )

    def _radial_gain(self, squared: Float[np.ndarray, " point"]) -> Float[np.ndarray, " point"]:
        k1, k2, k3, k4 = self.distortion[:4]
        return 1 + squared * (k1 + squared * (k2 + squared * (k3 + squared * k4)))


def unsupported_model(model: str, source: Path) -> InputError:
    if any(word in model.upper() for word in ("EQUIRECT", "LATLONG", "SPHER", "PANO")):
        return InputError(
            f"{source} has a camera of the model {model}, which is not supported: its photos are 360° panoramas. Give "
            "the folder that holds only the photos to `nerfw prepare`, which poses them and cuts them into views."
        )
    return InputError(
        f"{source} has a camera of the model {model}, which is not supported. Pinhole, radial, OpenCV and fisheye "
        "cameras are. Undistort the photos first, for example with `colmap image_undistorter`."
    )


def parameter_names(model: str, source: Path) -> list[str]:
    """The parameters of a COLMAP camera model, in the file's order."""
    names = COLMAP_MODELS.get(model)
    if names is None:
        raise unsupported_model(model, source)
    return names.split()


def colmap_lens(model: str, width: int, height: int, parameters: Sequence[float], source: Path) -> Lens:
    values = dict(zip(parameter_names(model, source), parameters, strict=True))
    if any(value for name, value in values.items() if name.startswith("divisor")):
        raise unsupported_model(f"{model} with k4, k5 or k6", source)
    fx, fy = (values["f"], values["f"]) if "f" in values else (values["fx"], values["fy"])
    distortion = tuple(values.get(name, 0.0) for name in DISTORTION_NAMES)
    return Lens(width, height, fx, fy, values["cx"], values["cy"], distortion, fisheye="FISHEYE" in model)
