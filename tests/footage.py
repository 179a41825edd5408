"""Photos and videos of a generated room, with their true poses. It uses none of our code."""

import re
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.spatial.transform import Rotation

SIZE, FOCAL = (400, 300), 280.0


@cache
def mural(seed, side=640):
    """Blobs of all sizes."""
    random, picture = np.random.default_rng(seed), np.full((side, side, 3), 128, np.uint8)
    for size in np.geomspace(70, 3, 700):
        corners = random.uniform(0, side, 2) + random.normal(0, size, (4, 2))
        cv2.fillPoly(picture, [corners.astype(np.int32)], random.integers(20, 235, 3).tolist(), cv2.LINE_AA)
    return cv2.GaussianBlur(picture, (0, 0), 1)


def offsets(size=SIZE):
    return np.meshgrid(*(np.arange(side) + 0.5 - side / 2 for side in size))


def pinhole(focal=FOCAL, size=SIZE):
    x, y = offsets(size)
    return np.dstack([x, y, np.full_like(x, focal)])


def fisheye(focal):
    x, y = offsets()
    radii = np.hypot(x, y)
    return np.dstack([x / radii * np.sin(radii / focal), y / radii * np.sin(radii / focal), np.cos(radii / focal)])


def sphere(width):
    east, south = (offset * 2 * np.pi / width for offset in offsets((width, width // 2)))
    return np.dstack([np.sin(east) * np.cos(south), np.sin(south), np.cos(east) * np.cos(south)])


def path(count, radius=0.45, degrees=70):
    """Camera-to-world rotations and positions along an arc, in OpenCV's axes."""
    angles = np.radians(np.linspace(10, 10 + degrees, count))
    turns = Rotation.from_euler("YX", np.column_stack([angles, 0.07 * np.sin(9 * angles)])).as_matrix()
    return list(
        zip(turns, radius * np.column_stack([-np.sin(angles), 0.3 * np.cos(5 * angles), -np.cos(angles)]), strict=True)
    )


def _painted(points, axes, murals):
    """The colours of points on a cube of side 2, each on a face across that axis."""
    picture = np.zeros((*axes.shape, 3), np.uint8)
    for face, texture in enumerate(murals):
        axis, sign = face // 2, face % 2 * 2 - 1
        u, v = ((np.delete(points, axis, 2).transpose(2, 0, 1) + 1) * (len(texture) - 1) / 2).astype(np.float32)
        if (on_it := (axes == axis) & (points[..., axis] * sign > 0)).any():
            picture[on_it] = cv2.remap(texture, u, v, cv2.INTER_LINEAR)[on_it]
    return picture


def view(pose, rays=None):
    rays, position = (pinhole() if rays is None else rays) @ pose[0].T + 1e-9, pose[1]
    steps = (np.sign(rays) - position) / rays
    points = position + rays * steps.min(axis=2, keepdims=True)
    return Image.fromarray(_painted(points, steps.argmin(axis=2), [mural(face) for face in range(6)]))


@cache
def walk(count=12):
    """Copy a picture before drawing on it."""
    return [view(pose) for pose in path(count)]


def orbit(count):
    """Poses on a whole ring round the origin, looking down at it."""
    angles = np.linspace(0.1, 2 * np.pi + 0.1, count, endpoint=False)
    turns = Rotation.from_euler("YX", np.column_stack([angles, -0.5 + 0.05 * np.sin(7 * angles)])).as_matrix()
    return [(turn, -4.2 * turn[:, 2]) for turn in turns]


def box(pose, twin_sides=False):
    """A painted cube on alpha. With `twin_sides` it looks the same after half a turn, but for its lid."""
    rays, position = pinhole(1.2 * FOCAL) @ pose[0].T + 1e-9, pose[1]
    near, far = (-np.sign(rays) - position) / rays, (np.sign(rays) - position) / rays
    murals = [cv2.resize(mural(10 + face), (200, 200), interpolation=cv2.INTER_AREA) for face in range(6)]
    if twin_sides:
        murals[1], murals[5] = murals[0][:, ::-1].copy(), murals[4][:, ::-1].copy()
    colours = _painted(position + rays * near.max(axis=2, keepdims=True), near.argmax(axis=2), murals)
    return Image.fromarray(np.dstack([colours, (near.max(axis=2) < far.min(axis=2)) * np.uint8(255)]))


def captioned(picture, text, place=(12, 262)):
    copy = picture.copy()
    ImageDraw.Draw(copy).text(place, text, "white", ImageFont.load_default(20), stroke_width=1, stroke_fill="black")
    return copy


def save_photos(folder: Path, pictures, suffix="jpg"):
    folder.mkdir(parents=True, exist_ok=True)
    for number, picture in enumerate(pictures):
        picture.save(folder / f"{number:02}.{suffix}", quality=95)
    return folder


def save_video(file: Path, pictures, rate=25):
    file.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(file), "w") as container:
        stream = container.add_stream("mpeg4", rate)
        (stream.width, stream.height), stream.bit_rate = pictures[0].size, 8_000_000
        for picture in [*map(av.VideoFrame.from_image, pictures), None]:
            container.mux(stream.encode(picture))
    return file


def number_of(name):
    return int(re.findall(r"\d+", name)[-1])


def turn_errors(found, true):
    """In degrees, for camera-to-world rotations in two frames."""
    between = Rotation.from_matrix(np.array(true) @ np.array(found).swapaxes(1, 2))
    return min((np.degrees((between * one.inv()).magnitude()) for one in between), key=np.median)
