"""Small places made of boxes, photographed without light or shade, whose true depth is known at every pixel."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

WIDTH, HEIGHT, FOCAL = 64, 48, 56.0


@dataclass
class Box:
    low: tuple
    high: tuple
    paint: object
    """A colour, or a function from points to colours."""
    points: int = 0
    """How many sparse points each photo finds on it."""


def mottled(base, contrast, size):
    waves = np.random.default_rng(0).normal(size=(3, 9)) / size
    return lambda points: base + contrast * np.sin(points @ waves).reshape(-1, 3, 3).mean(-1)


STONE = mottled(np.array([0.55, 0.45, 0.35]), 0.4, 0.3)


def tiles(points):
    return np.where((points[:, :2] % 1 < 0.15).any(-1, keepdims=True), 0.35, 0.7) * np.ones(3)


def trace(boxes, origin, rotation, pixels):
    """The box, the distance and the point that each pixel sees. Beyond all boxes the distance is infinite."""
    directions = np.column_stack([(pixels - (WIDTH / 2, HEIGHT / 2)) / FOCAL, np.ones(len(pixels))]) @ rotation
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    distances = []
    for box in boxes:
        ends = (np.array([box.low, box.high])[:, None] - origin) / (directions + 1e-12)
        near, far = ends.min(0).max(-1), ends.max(0).min(-1)
        distances.append(np.where((near > 0) & (near < far), near, np.inf))
    distance = np.min(distances, 0)
    owner = np.where(np.isfinite(distance), np.argmin(distances, 0), -1)
    return owner, distance, origin + directions * np.minimum(distance, 1e3)[:, None]


def grid(samples):
    x, y = np.meshgrid(*((np.arange(side * samples) + 0.5) / samples for side in (WIDTH, HEIGHT)))
    return np.column_stack([x.ravel(), y.ravel()])


def photograph(folder, boxes, origins, targets, up=(0, 0, 1)):
    """Write a COLMAP scene. Returns, by photo name, the box and the distance that each pixel sees."""
    (folder / "images").mkdir(parents=True)
    (folder / "sparse").mkdir()
    random, truth, images, points = np.random.default_rng(0), {}, "", []
    for number, (origin, target) in enumerate(zip(np.array(origins), np.array(targets), strict=True), 1):
        forward = (target - origin) / np.linalg.norm(target - origin)
        right = np.cross(forward, up) / np.linalg.norm(np.cross(forward, up))
        rotation, name = np.stack([right, np.cross(forward, right), forward]), f"{number:02}.png"
        owner, _, hits = trace(boxes, origin, rotation, grid(2))
        colours = np.tile([0.5, 0.7, 0.95], (len(owner), 1))
        for index, box in enumerate(boxes):
            colours[owner == index] = box.paint(hits[owner == index]) if callable(box.paint) else box.paint
        picture = colours.reshape(HEIGHT, 2, WIDTH, 2, 3).mean((1, 3)).clip(0, 1)
        Image.fromarray((255 * picture).round().astype(np.uint8)).save(folder / "images" / name)

        owner, distance, hits = trace(boxes, origin, rotation, grid(1))
        truth[name] = owner.reshape(HEIGHT, WIDTH), distance.reshape(HEIGHT, WIDTH)
        seen = [
            at for i, box in enumerate(boxes) for at in random.permutation(np.flatnonzero(owner == i))[: box.points]
        ]
        x, y, z, w = Rotation.from_matrix(rotation).as_quat()
        images += " ".join(map(str, (number, w, x, y, z, *-rotation @ origin, 1, name))) + "\n"
        images += " ".join(f"{x} {y} {len(points) + k + 1}" for k, (x, y) in enumerate(grid(1)[seen])) + "\n"
        points += [f"{' '.join(map(str, hits[at]))} 128 128 128 0.5 {number} {k}" for k, at in enumerate(seen)]
    (folder / "sparse/cameras.txt").write_text(f"1 SIMPLE_PINHOLE {WIDTH} {HEIGHT} {FOCAL} {WIDTH / 2} {HEIGHT / 2}\n")
    (folder / "sparse/images.txt").write_text(images)
    (folder / "sparse/points3D.txt").write_text("".join(f"{n} {row}\n" for n, row in enumerate(points, 1)))
    return truth
