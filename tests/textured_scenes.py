"""A small scene whose photos really show its points, for the checks that compare the two. It uses none of our code."""

import json
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

WIDTH, HEIGHT, FOCAL = 240, 180, 220.0
OPENGL = np.diag([1.0, -1, -1])
"""Takes OpenCV's camera axes to OpenGL's, and back."""
_CORNER = np.array([3.0, 5, 1])
"""Where a floor and two walls meet. z is up."""


@dataclass(frozen=True)
class Room:
    names: list[str]
    rotations: np.ndarray
    """Camera to world, in OpenCV's axes."""
    centres: np.ndarray
    pictures: list[Image.Image]
    points: np.ndarray
    colors: np.ndarray

    def moved(self, matrix, shift=0.0):
        """In another frame: `matrix` is a rotation times a scale."""
        rotation = matrix / np.cbrt(np.linalg.det(matrix))
        centres, points = (part @ matrix.T + shift for part in (self.centres, self.points))
        return replace(self, rotations=rotation @ self.rotations, centres=centres, points=points)

    def matrices(self, axes=OPENGL):
        poses = np.concatenate([self.rotations @ axes, self.centres[:, :, None]], axis=2)
        return np.concatenate([poses, np.tile([[[0, 0, 0, 1]]], (len(poses), 1, 1))], axis=1)

    def write_photos(self, folder: Path):
        folder.mkdir(parents=True, exist_ok=True)
        for name, picture in zip(self.names, self.pictures, strict=True):
            picture.save(folder / name, quality=95)

    def write_ply(self, path: Path):
        head = f"ply\nformat ascii 1.0\nelement vertex {len(self.points)}\n"
        head += "".join(f"property double {axis}\n" for axis in "xyz")
        head += "".join(f"property uchar {channel}\n" for channel in ("red", "green", "blue"))
        rows = "".join("{} {} {} {} {} {}\n".format(*p, *c) for p, c in zip(self.points, self.colors, strict=True))
        path.write_text(f"{head}end_header\n{rows}")

    def document(self, matrices=None, folder="images/", **extra):
        matrices = self.matrices() if matrices is None else matrices
        frames = [
            {"file_path": folder + name, "transform_matrix": matrix.tolist()}
            for name, matrix in zip(self.names, matrices, strict=True)
        ]
        return {"w": WIDTH, "h": HEIGHT, "fl_x": FOCAL, "cx": WIDTH / 2, "cy": HEIGHT / 2, "frames": frames, **extra}

    def write_json(self, root: Path, ply="points.ply", **options):
        self.write_photos(root / "images")
        if ply:
            self.write_ply(root / ply)
        (root / "transforms.json").write_text(json.dumps(self.document(**{"ply_file_path": ply, **options})))
        return root

    def write_model(self, folder: Path, shift=0.0, inverted=False, camera=None, encoding="utf-8"):
        """`shift` moves the keypoints."""
        folder.mkdir(parents=True, exist_ok=True)
        camera = camera or f"SIMPLE_PINHOLE {WIDTH} {HEIGHT} {FOCAL} {WIDTH / 2} {HEIGHT / 2}"
        (folder / "cameras.txt").write_text(f"1 {camera}\n")
        lines = []
        for number, (name, pose) in enumerate(zip(self.names, self.matrices(np.eye(3)), strict=True)):
            local = (self.points - pose[:3, 3]) @ pose[:3, :3]
            pixels = FOCAL * local[:, :2] / local[:, 2:] + (WIDTH / 2, HEIGHT / 2)
            seen = np.flatnonzero(((pixels > 0) & (pixels < (WIDTH, HEIGHT))).all(axis=1))
            written = pose if inverted else np.linalg.inv(pose)
            x, y, z, w = Rotation.from_matrix(written[:3, :3]).as_quat()
            lines.append(" ".join(map(str, (number, w, x, y, z, *written[:3, 3], 1, name))))
            lines.append(" ".join(f"{pixels[at, 0] + shift:.2f} {pixels[at, 1]:.2f} {at}" for at in seen))
        (folder / "images.txt").write_text("\n".join(lines) + "\n", encoding)
        rows = enumerate(zip(self.points, self.colors, strict=True))
        (folder / "points3D.txt").write_text(
            "".join("{} {} {} {} {} {} {} 0\n".format(n, *p, *c) for n, (p, c) in rows)
        )

    def write_colmap(self, root: Path, **options):
        self.write_photos(root / "images")
        self.write_model(root / "sparse/0", **options)
        return root


@cache
def room(photos=7) -> Room:
    random = np.random.default_rng(0)
    tiles = random.integers(0, 256, (3, 64, 64, 3), dtype=np.uint8)
    angles = np.linspace(0.3, 1.25, photos)
    backs = np.column_stack([np.cos(angles), np.sin(angles), random.uniform(0.3, 0.6, photos)])
    centres = _CORNER + backs * random.uniform(4, 5, (photos, 1))
    forwards = _unit(-backs + random.uniform(-0.08, 0.08, (photos, 3)) + (0, 0, 0.1))
    rights = _unit(np.cross(forwards, (0, 0, 1)))
    rotations = np.stack([rights, np.cross(forwards, rights), forwards], axis=2)

    columns, rows = np.meshgrid(np.arange(WIDTH) + 0.5 - WIDTH / 2, np.arange(HEIGHT) + 0.5 - HEIGHT / 2)
    local = np.stack([columns, rows, np.full_like(rows, FOCAL)], axis=-1).reshape(-1, 3)
    pictures, points, colors = [], [], []
    for rotation, centre in zip(rotations, centres, strict=True):
        rays = local @ rotation.T
        steps = np.where(rays < 0, (_CORNER - centre) / rays, np.inf)
        wall, hits = steps.argmin(axis=1), centre + rays * steps.min(axis=1, keepdims=True)
        cells = np.floor((hits - _CORNER) * 5).astype(int) % 64
        every = np.arange(len(wall))
        pixels = tiles[wall, cells[every, (wall + 1) % 3], cells[every, (wall + 2) % 3]]
        pictures.append(Image.fromarray(pixels.reshape(HEIGHT, WIDTH, 3)))
        chosen = random.choice(every, 100)
        points.append(hits[chosen]), colors.append(pixels[chosen])
    names = [f"p{number}.jpg" for number in range(photos)]
    return Room(names, rotations, centres, pictures, np.concatenate(points), np.concatenate(colors))


def _unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
