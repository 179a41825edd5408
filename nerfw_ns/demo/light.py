"""One photo's weather and camera response."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from nerfw_ns.demo.materials import Samples, blend, colour, noise
from nerfw_ns.demo.solids import Point, Triple, normalised, vector


@dataclass(frozen=True)
class Weather:
    sun: Triple
    ambient: Triple
    zenith: Triple
    horizon: Triple
    cloud: Triple
    sun_elevation: float
    """In radians."""


_DAY = Weather((0.95, 0.88, 0.72), (0.36, 0.41, 0.52), (0.05, 0.19, 0.66), (0.50, 0.68, 0.90), (0.92, 0.92, 0.95), 0.8)
_OVERCAST = Weather((0.1, 0.1, 0.1), (0.62, 0.65, 0.70), (0.42, 0.46, 0.52), (0.72, 0.74, 0.77), (0.7, 0.71, 0.74), 1.0)
_DUSK = Weather((1.15, 0.50, 0.17), (0.17, 0.15, 0.27), (0.04, 0.05, 0.21), (0.90, 0.38, 0.17), (0.6, 0.24, 0.24), 0.2)
WEATHERS = (_DAY, _OVERCAST, _DUSK)


@dataclass(frozen=True)
class Light:
    weather: Weather
    towards_sun: Point
    gain: Float[np.ndarray, "3 1"]
    """Exposure times white balance."""

    @classmethod
    def random(cls, rng: np.random.Generator, weather: Weather) -> "Light":
        azimuth, elevation = rng.uniform(-1, 1), weather.sun_elevation * rng.uniform(0.8, 1.2)
        warmth, stops = rng.uniform(-0.13, 0.13), rng.uniform(-0.6, 0.35)
        towards_sun = normalised(vector(np.sin(azimuth), -np.cos(azimuth), np.tan(elevation)))
        return cls(weather, towards_sun, colour((1 + warmth, 1, 1 - warmth)) * 2**stops)

    def shade(self, albedo: Samples, normals: Samples) -> Samples:
        """Diffuse light that wraps softly round each form. Nothing casts a shadow."""
        sunlight = ((self.towards_sun @ normals + 0.3) / 1.3).clip(0, 1)
        return albedo * (colour(self.weather.sun) * sunlight + colour(self.weather.ambient) * (0.8 + 0.3 * normals[2]))

    def backdrop(self, directions: Samples) -> Samples:
        """Sky, clouds and a line of hazy hills."""
        x, y, up = directions
        weather, height = self.weather, np.maximum(up, 0)
        sky = blend(colour(weather.horizon), colour(weather.zenith), height * 1.5 / (0.35 + height))
        spread = 0.13 / (height + 0.25)
        sky = blend(sky, colour(weather.cloud), 0.35 * (noise(x * spread, y * spread) - 0.3))
        hills = colour(weather.horizon) * 0.22 + colour(weather.ambient) * colour((0.08, 0.17, 0.12))
        ridge = 0.04 + 0.018 * np.sin(7 * x + 2 * y) + 0.01 * np.sin(15 * y - 9 * x)
        return blend(sky, hills, 150 * (ridge - up))

    def develop(self, radiance: Float[np.ndarray, "3 height width"]) -> Float[np.ndarray, "3 height width"]:
        """Linear light to display values in [0, 1]."""
        return (radiance * self.gain[:, None]).clip(0, 1) ** (1 / 2.2)
