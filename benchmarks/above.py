"""Pictures of a run from above its photos' cameras, for judging by eye."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from cases import Result
from nerfstudio.data.scene_box import OrientedBox
from PIL import Image
from scores import last_run

from nerfw_ns.rendering.views import rays_of

HEIGHTS, EYE_HEIGHT = (3, 6, 15), 1.6
"""In metres. The median camera is taken to be at eye height."""
WIDTH, HEIGHT = 800, 500
BEHIND_CROP = (0.15, 0.15, 0.2)


def draw(folder: Path, trained: Path) -> Result:
    """The home view from each height; and from the lowest, cropped to the scene's cube before a dark colour."""
    run = last_run(trained)
    model, plane = run.pipeline.model, run.pipeline.scene.ground
    eye = (model.scene.cameras.camera_to_worlds[:, :, 3] @ plane[:3] + plane[3]).median()
    cube, pictures = OrientedBox(torch.eye(3), torch.zeros(3), torch.full((3,), 2.0)), []
    for metres, crop in (*((metres, None) for metres in HEIGHTS), (HEIGHTS[0], cube)):
        camera = run.camera("home", WIDTH, HEIGHT)
        _, _, back, origin = camera.camera_to_worlds[0].T
        target, origin = origin - back * origin.norm(), origin.clone()
        origin[2] += eye * metres / EYE_HEIGHT - (origin @ plane[:3] + plane[3])
        back = F.normalize(origin - target, dim=0)
        right = F.normalize(torch.linalg.cross(torch.tensor([0.0, 0, 1]), back), dim=0)
        camera.camera_to_worlds = torch.stack([right, torch.linalg.cross(back, right), back, origin], -1)[None]
        layers = model.render(rays_of(model, camera, crop), model.looks.default())
        pictures.append(torch.lerp(torch.tensor(BEHIND_CROP), layers["rgb"], layers["accumulation"] if crop else 1.0))
    sheet = np.vstack([np.hstack(pictures[:2]), np.hstack(pictures[2:])])
    Image.fromarray((255 * sheet).round().astype(np.uint8)).save(folder / "above.jpg", quality=88)
    return {}
