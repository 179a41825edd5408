"""Passers-by, placed anew for each photo."""

import colorsys

import numpy as np

from nerfw_ns.demo.landmark import Part
from nerfw_ns.demo.materials import Material, plain
from nerfw_ns.demo.solids import Ellipsoid, Triple, normalised
from nerfw_ns.demo.tracer import Canvas

_MAX_PEOPLE = 14
_SKINS = ((0.75, 0.47, 0.34), (0.50, 0.27, 0.15), (0.20, 0.10, 0.06))
_HAIRS = ((0.02, 0.015, 0.01), (0.12, 0.05, 0.02), (0.55, 0.38, 0.13), (0.5, 0.5, 0.5))


def add_crowd(canvas: Canvas, rng: np.random.Generator, coverage: float) -> None:
    """Stand people between the camera and the temple until they cover that share of the picture."""
    camera = canvas.camera
    room = float(np.linalg.norm(camera.position[:2])) - 9
    zoom = camera.focal / min(camera.width, camera.height)
    for _ in range(_MAX_PEOPLE):
        if canvas.transient_mask().mean() >= coverage:
            break
        bearing = camera.directions(np.array([rng.uniform(0.03, 0.97) * camera.width]), np.array([camera.height / 2]))
        distance = min(room, zoom * 2.2 * 2.6 ** rng.random())
        x, y = camera.position[:2] + distance * normalised(bearing[:2, 0])
        canvas.add_transient(_person(rng, float(x), float(y), float(np.arctan2(y, x))))


def _person(rng: np.random.Generator, x: float, y: float, away_from_temple: float) -> list[Part]:
    size, heading = rng.uniform(0.92, 1.14), away_from_temple + rng.uniform(-0.7, 0.7) + np.pi * rng.integers(2)
    cos, sin = float(np.cos(heading)), float(np.sin(heading))
    coat = plain(colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.75, 1), rng.uniform(0.3, 0.9)))
    trousers = plain(colorsys.hsv_to_rgb(rng.uniform(0.5, 1), rng.uniform(0.4, 0.9), rng.uniform(0.03, 0.2)))
    skin, hair = plain(_SKINS[rng.integers(len(_SKINS))]), plain(_HAIRS[rng.integers(len(_HAIRS))])

    def limb(place: Triple, girth: float, half_length: float, material: Material) -> Part:
        ahead, aside, up = (size * length for length in place)
        centre = (x + ahead * cos - aside * sin, y + ahead * sin + aside * cos, up)
        return Part(Ellipsoid(centre, (size * girth, size * girth, size * half_length)), material)

    parts = [
        limb((0, 0, 1.17), 0.21, 0.38, coat),
        limb((0, 0, 1.64), 0.105, 0.13, skin),
        limb((-0.025, 0, 1.675), 0.11, 0.115, hair),
    ]
    for side in (-1, 1):
        parts += [
            limb((0, 0.1 * side, 0.52), 0.105, 0.55, trousers),
            limb((0, 0.13 * side, 1.36), 0.13, 0.13, coat),
            limb((0, 0.25 * side, 1.13), 0.07, 0.32, coat),
            limb((0, 0.26 * side, 0.8), 0.045, 0.07, skin),
        ]
    return parts
