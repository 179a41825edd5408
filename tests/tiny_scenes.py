"""Small scenes with known answers, written without any of the code under test."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pycolmap
import torch
from PIL import Image

from nerfw_ns.dataparsers.outputs import records_of
from nerfw_ns.dataparsers.wild import NerfwDataParserConfig

WIDTH, HEIGHT = 64, 48


@dataclass
class TinyScene:
    """Cameras on an arc that look slightly up at a cloud of points. z is up."""

    names: list[str]
    camera: pycolmap.Camera
    rotations: np.ndarray
    """World to camera, in COLMAP's axes."""
    centres: np.ndarray
    points: np.ndarray
    keypoints: np.ndarray
    colors: np.ndarray

    def write_model(self, folder: Path, text: bool = False) -> Path:
        """Ids are out of order and have gaps, and the camera's id is no image's."""
        folder.mkdir(parents=True, exist_ok=True)
        camera, point_ids = self.camera, 7 * np.arange(len(self.points))[::-1] + 1
        size, parameters = (camera.width, camera.height), camera.params.tolist()
        images = []
        for index, (rotation, centre) in enumerate(zip(self.rotations, self.centres, strict=True)):
            x, y, z, w = pycolmap.Rotation3d(rotation).quat
            seen = [(*pixel, point) for pixel, point in zip(self.keypoints[index], point_ids, strict=True)]
            images.append((2 * index + 3, (w, x, y, z, *-rotation @ centre), self.names[index], [*seen, (1, 1, -1)]))
        points = [
            ((point_ids[at], *self.points[at], *self.colors[at], 0.5), [n for row in images for n in (row[0], at)])
            for at in range(len(self.points))
        ]
        if text:
            tables = {
                "cameras": [_line(90, camera.model.name, *size, *parameters)],
                "images": [_line(i, *pose, 90, name) + _line(*sum(seen, ())) for i, pose, name, seen in images],
                "points3D": [_line(*head, *track) for head, track in points],
            }
            for table, rows in tables.items():
                head = f"# A table\n# Number of {table.removesuffix('3D')}: {len(rows)}\n"
                (folder / f"{table}.txt").write_text(head + "".join(rows), encoding="utf-8")
            return folder
        records = {
            "cameras": [struct.pack(f"<IiQQ{len(parameters)}d", 90, int(camera.model), *size, *parameters)],
            "images": [
                struct.pack("<I7dI", i, *pose, 90)
                + name.encode()
                + struct.pack("<xQ" + "ddq" * len(seen), len(seen), *sum(seen, ()))
                for i, pose, name, seen in images
            ],
            "points3D": [struct.pack(f"<Q3d3BdQ{len(t)}I", *head, len(t) // 2, *t) for head, t in points],
        }
        for table, rows in records.items():
            (folder / f"{table}.bin").write_bytes(struct.pack("<Q", len(rows)) + b"".join(rows))
        return folder

    def write_photos(self, folder: Path) -> Path:
        for name in self.names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            gradient().save(folder / name)
        return folder

    def write(self, root: Path, model: str = "sparse/0", images: str = "images", text: bool = False) -> Path:
        self.write_model(root / model, text)
        self.write_photos(root / images)
        return root

    def write_transforms(self, root: Path, **extra) -> Path:
        self.write_photos(root / "images")
        frames = []
        for name, rotation, centre in zip(self.names, self.rotations, self.centres, strict=True):
            matrix = np.vstack([np.column_stack([rotation.T * [1, -1, -1], centre]), [0, 0, 0, 1]])
            if "applied_transform" in extra:
                matrix[:3] = np.array(extra["applied_transform"]) @ matrix
            frames.append({"file_path": f"./images/{name}", "transform_matrix": matrix.tolist()})
        fx, fy, cx, cy = self.camera.params[:4]
        document = {"w": WIDTH, "h": HEIGHT, "fl_x": fx, "fl_y": fy, "cx": cx, "cy": cy, "frames": frames, **extra}
        (root / "transforms.json").write_text(json.dumps(document))
        return root


def tiny_scene(photos=8, points=40, model="PINHOLE", parameters=(60, 62, 31, 25), seed=0, names=None) -> TinyScene:
    random = np.random.default_rng(seed)
    names = names or [f"p{index:02}.png" for index in range(photos)]
    camera = pycolmap.Camera(model=model, width=WIDTH, height=HEIGHT, params=list(parameters))
    angles = np.linspace(-0.8, 0.8, len(names))
    target = np.array([10.0, 20, 3])
    offsets = np.column_stack([np.sin(angles), -np.cos(angles), np.full(len(names), -0.3)])
    centres = target + offsets * random.uniform(5, 7, (len(names), 1))
    forwards = -offsets / np.linalg.norm(offsets, axis=1, keepdims=True)
    rights = np.column_stack([np.cos(angles), np.sin(angles), np.zeros(len(names))])
    rotations = np.stack([rights, np.cross(forwards, rights), forwards], axis=1)
    cloud = target + random.uniform(-1, 1, (points, 3))
    keypoints = np.array([camera.img_from_cam((cloud - c) @ r.T) for r, c in zip(rotations, centres, strict=True)])
    columns, rows = keypoints[0].astype(int).clip(0, (WIDTH - 1, HEIGHT - 1)).T
    return TinyScene(names, camera, rotations, centres, cloud, keypoints, np.asarray(gradient())[rows, columns])


def gradient(width=WIDTH, height=HEIGHT) -> Image.Image:
    """Red grows to the right and green downward, so that any turn or flip shows."""
    x, y = np.meshgrid(np.linspace(0, 255, width), np.linspace(0, 255, height))
    return Image.fromarray(np.dstack([x, y, np.full_like(x, 90)]).astype(np.uint8))


def parse(data, split="train", **flags):
    outputs = NerfwDataParserConfig(data=data, **flags).setup().get_dataparser_outputs(split)
    return outputs, records_of(outputs)


def names_in(data, split="train", **flags) -> list[str]:
    return [photo.name for photo in parse(data, split, **flags)[1].photos]


def ray_misses(outputs, records, most=400) -> torch.Tensor:
    """How far the host's rays through observed pixels, at the observed distance, end from a point, in pixels."""
    seen = records.observations
    chosen = torch.linspace(0, len(seen.photo) - 1, min(most, len(seen.photo))).long()
    photo, distance = seen.photo[chosen], seen.distance[chosen]
    rays = outputs.cameras.generate_rays(photo[:, None], seen.pixel[chosen].flip(-1))
    ends = rays.origins + rays.directions * distance[:, None]
    gaps = torch.cdist(ends.double(), records.points.double()).min(dim=1).values
    return gaps / distance * outputs.cameras.fx[photo, 0]


def _line(*fields) -> str:
    return " ".join(map(str, fields)) + "\n"
