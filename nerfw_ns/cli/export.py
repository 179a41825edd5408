"""`nerfw export`"""

import math
from dataclasses import dataclass
from pathlib import Path

import nerfw_ns
from nerfw_ns.errors import InputError
from nerfw_ns.export.options import Coordinates, Quality, check_export

Triple = tuple[float, float, float]


@dataclass
class Export:
    """Write the scene as a page that anyone can open and relight, as Gaussian splats, or as a textured mesh."""

    load_config: Path
    """The run's config.yml."""
    output_path: Path
    """An .html (a page), a .ply or an .spz (splats), or a .glb (a mesh)."""
    looks: tuple[str, ...] = ()
    """Words such as `sunset`, photo names, saved looks or `default`. Only a page holds several, by default five."""
    obb_center: Triple | None = None
    """The centre of a box to crop to, in scene space, as the viewer shows it. A crop has no sky."""
    obb_rotation: Triple | None = None
    """Its roll, pitch and yaw, in radians."""
    obb_scale: Triple | None = None
    """Its sides."""
    coordinates: Coordinates | None = None
    """By default, a .ply is in the input's coordinates, and the others are upright."""
    quality: Quality = "normal"
    """A draft takes seconds. Normal takes under three minutes on two cores, and high several times as long."""
    title: str | None = None
    """What a page is called. By default, the name of the data's folder."""
    credit: str | None = None
    """A line at the foot of a page, such as who took the photos."""

    def main(self) -> None:
        worded = bool(self.title or self.credit)
        check_export(self.output_path.expanduser(), len(set(self.looks)), self.coordinates, self.quality, worded)
        centre, rotation, scale = self.obb_center or (0.0,) * 3, self.obb_rotation or (0.0,) * 3, self.obb_scale
        if scale is None and (self.obb_center or self.obb_rotation):
            raise InputError("A crop needs its size. Give --obb-scale too.")
        if scale is not None and not (min(scale) > 0 and math.isfinite(sum(centre + rotation + scale))):
            raise InputError("The crop is no box. Give finite numbers, and an --obb-scale above 0.")

        from nerfstudio.data.scene_box import OrientedBox

        crop = None if scale is None else OrientedBox.from_params(centre, rotation, scale)
        run = nerfw_ns.open_run(self.load_config)
        run.export(self.output_path, self.looks, crop, self.coordinates, self.quality, self.title, self.credit)
        print(f"Wrote {self.output_path}: {self.output_path.expanduser().stat().st_size / 1e6:.1f} MB.")
