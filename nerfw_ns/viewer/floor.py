"""Keeping the viewer's camera above the ground. Zooming out from a view that looks upward would take it below."""

import numpy as np
import viser
from jaxtyping import Float
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO

from nerfw_ns.scene import Scene

HIGHEST = 0.05
"""How high above the ground the floor may lie, in scene space."""
_HEIGHT_SHARE = 0.7
"""Nor does it lie above this share of the photos' median height."""
_STRAY_PHOTOS, _STRAY_POINTS = 0.05, 0.02
"""The shares of the photos that may lie below the floor, and of the sparse points that may lie below the ground."""


def floor_of(scene: Scene) -> Float[np.ndarray, " 4"] | None:
    """A plane as `Scene.ground`, a little above the ground or the lowest points, and below nearly every photo."""
    if scene.bounded or (scene.ground is None and not len(scene.points)):
        return None
    if scene.ground is None:
        plane = np.array([0, 0, 1, -np.quantile(scene.points[:, 2], _STRAY_POINTS)])
    else:
        plane = scene.ground.numpy()
    heights = scene.cameras.camera_to_worlds[:, :, 3].numpy() @ plane[:3] + plane[3]
    return plane - (0, 0, 0, min(HIGHEST, _HEIGHT_SHARE * np.median(heights), np.quantile(heights, _STRAY_PHOTOS)))


def keep_above_ground(client: viser.ClientHandle, scene: Scene) -> None:
    if (floor := floor_of(scene)) is None:
        return

    @client.camera.on_update
    def _(camera: viser.CameraHandle) -> None:
        depth = -(camera.position @ floor[:3] + floor[3] * VISER_NERFSTUDIO_SCALE_RATIO)
        if depth > 1e-3:
            with client.atomic():
                look_at = camera.look_at
                camera.position = camera.position + depth * floor[:3]
                camera.look_at = look_at
