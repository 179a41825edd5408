"""The photos' cameras as glTF nodes: one for each photo, and an animated one for each video."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from nerfw_ns.capture.lenses import DISTORTION_NAMES, Lens
from nerfw_ns.export.coordinates import Frame
from nerfw_ns.models.base import WildModel
from nerfw_ns.scene import view_of

Json = dict[str, Any]
_POINTER = "KHR_animation_pointer"
_NEAR = 0.01
"""In scene space."""
_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)")
_FRAME_STEM = re.compile(r"(.*/)?(frame[-_ ]?)?|(.*/)?([^/]+)/\4_", re.IGNORECASE)
"""What comes before a frame's number: nothing, `frame_`, or its folder's name as `nerfw prepare` has it."""
_FRAME_RATE = 30
"""Of frames whose times are not known."""


class PlacedCamera(NamedTuple):
    name: str
    lens: Lens
    position: Float[np.ndarray, " 3"]
    """From the export's origin."""
    turn: Float[np.ndarray, " 4"]
    """A quaternion (x, y, z, w). In glTF too, a camera has x right, y up and z back."""
    seconds: float | None


def placed_cameras(model: WildModel, frame: Frame) -> list[PlacedCamera]:
    """Of all the run's photos, by name."""
    scene, cameras = model.scene, []
    for photo, name in enumerate(scene.names):
        camera = scene.camera(photo)
        pose = _refined(model, photo, camera.camera_to_worlds.reshape(3, 4)).double().cpu().numpy()
        turn = Rotation.from_matrix(_right_handed(frame.rotation @ pose[:, :3])).as_quat()
        lens = view_of(camera, int(camera.width), int(camera.height)).lens
        cameras.append(PlacedCamera(name, lens, frame.points(pose[:, 3]) - frame.origin, turn, scene.seconds.get(name)))
    return sorted(cameras, key=lambda camera: camera.name)


def add_cameras(tree: Json, cameras: list[PlacedCamera], frame: Frame, accessor: Callable[[np.ndarray], int]) -> None:
    """`accessor` stores rows of numbers in the file, and returns their index."""
    nodes, lenses = tree["nodes"], tree.setdefault("cameras", [])

    def add_node(**node: Any) -> int:
        nodes.append(node)
        return len(nodes) - 1

    def add_camera(name: str, camera: PlacedCamera) -> int:
        lenses.append({"name": name, **_perspective(camera.lens, _NEAR * frame.scale)})
        return add_node(
            name=name, camera=len(lenses) - 1, translation=camera.position.tolist(), rotation=camera.turn.tolist()
        )

    children = []
    for name, times, frames in _videos(cameras):
        children.append(node := add_camera(name, frames[0]))
        turns = np.array([each.turn for each in frames])
        turns[1:] *= np.cumprod(np.where(np.sum(turns[1:] * turns[:-1], axis=1) < 0, -1, 1))[:, None]
        tracks = [
            ({"node": node, "path": "translation"}, np.array([each.position for each in frames])),
            ({"node": node, "path": "rotation"}, turns),
        ]
        if np.ptp(angles := np.array([[_angle(each.lens)] for each in frames])) > 0:
            pointer = {_POINTER: {"pointer": f"/cameras/{len(lenses) - 1}/perspective/yfov"}}
            tracks.append(({"path": "pointer", "extensions": pointer}, angles))
            tree["extensionsUsed"] = sorted({*tree.get("extensionsUsed", ()), _POINTER})
        clock = accessor(times[:, None])
        samplers = [{"input": clock, "output": accessor(values)} for _, values in tracks]
        channels = [{"sampler": at, "target": target} for at, (target, _) in enumerate(tracks)]
        tree.setdefault("animations", []).append({"name": name, "samplers": samplers, "channels": channels})
    children.append(add_node(name="Photos", children=[add_camera(camera.name, camera) for camera in cameras]))
    tree["scenes"][0]["nodes"].append(add_node(name="Cameras", translation=frame.origin.tolist(), children=children))


def _videos(cameras: list[PlacedCamera]) -> Iterator[tuple[str, Float[np.ndarray, " frame"], list[PlacedCamera]]]:
    """Frames differ only in the last number of their names."""
    videos: dict[tuple[str, str], dict[np.float32, PlacedCamera]] = defaultdict(dict)
    for camera in cameras:
        if numbered := _NUMBERED.fullmatch(camera.name):
            stem, number, end = numbered.groups()
            if camera.seconds is not None or (_FRAME_STEM.fullmatch(stem) and len(number) < 8):
                seconds = int(number) / _FRAME_RATE if camera.seconds is None else max(camera.seconds, 0)
                videos[stem, end.rpartition(".")[0]][np.float32(seconds)] = camera
    for (stem, end), frames in videos.items():
        if len(times := sorted(frames)) > 1:
            name = (stem.rpartition("/")[0] or "Video") + end
            yield name, np.array(times), [frames[time] for time in times]


def _perspective(lens: Lens, near: float) -> Json:
    """glTF knows only a centred pinhole, so the whole lens goes into the extras."""
    extras = {name: getattr(lens, name) for name in ("width", "height", "fx", "fy", "cx", "cy", "fisheye")}
    shape = (lens.width / lens.fx) / (lens.height / lens.fy)
    return {
        "type": "perspective",
        "perspective": {"yfov": _angle(lens), "aspectRatio": shape, "znear": near},
        "extras": extras | dict(zip(DISTORTION_NAMES, lens.distortion, strict=True)),
    }


def _angle(lens: Lens) -> float:
    return 2 * math.atan(lens.height / 2 / lens.fy)


def _right_handed(axes: Float[np.ndarray, "3 3"]) -> Float[np.ndarray, "3 3"]:
    """In the coordinates of a mirrored input, a camera can keep only its up and its line of sight."""
    return axes * (np.sign(np.linalg.det(axes)), 1, 1)


@torch.no_grad()
def _refined(model: WildModel, photo: int, pose: Float[torch.Tensor, "3 4"]) -> Float[torch.Tensor, "3 4"]:
    if model.poses is None or photo >= model.num_train_data:
        return pose
    pose, correction = (
        pose.to(model.device),
        model.poses.corrections(torch.full((1,), photo, device=model.device), None),
    )
    origins, axes = model.poses(pose[:, 3].expand(3, 3), pose[:, :3].T, correction)
    return torch.cat([axes.T, origins[0, :, None]], 1)
