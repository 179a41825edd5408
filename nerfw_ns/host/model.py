"""How the host's commands ask a model for pictures and points, put in terms of our renderer."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.models.base_model import Model
from torch import Tensor

from nerfw_ns.errors import InputError, exit_on_input_error


class HostedModel(Model):
    viewer_frame: Callable[[Cameras, OrientedBox | None], dict[str, Tensor]] | None = None
    """The host's viewer can only ask the model for a frame, so an open viewer's panel takes that call over."""
    cast_rays: Callable[[Cameras, OrientedBox | None], RayBundle] | None = None
    """A camera's rays, made on the model's device. The host would make them on the camera's."""

    @abstractmethod
    def render_for_host(self, rays: RayBundle, photo: int | None, look_of: int | None) -> dict[str, Tensor]:
        """An image of rays. `photo` is the one whose view this is, and `look_of` the one whose look to use."""

    def get_outputs_for_camera(self, camera: Cameras, obb_box: OrientedBox | None = None) -> dict[str, Tensor]:
        if self.viewer_frame is not None:
            return self.viewer_frame(camera, obb_box)
        if self.cast_rays is not None:
            outputs = self._render(self.cast_rays(camera, obb_box), camera.metadata)
            return {name: value.to(camera.device) for name, value in outputs.items()}
        return self._render(camera.generate_rays(camera_indices=0, keep_shape=True, obb_box=obb_box), camera.metadata)

    def get_outputs_for_camera_ray_bundle(self, camera_ray_bundle: RayBundle) -> dict[str, Tensor]:
        return self._render(camera_ray_bundle, camera_ray_bundle.metadata)

    @exit_on_input_error()
    def _render(self, rays: RayBundle, metadata: dict[str, Any] | None) -> dict[str, Tensor]:
        """Our datasets' cameras say which `photo` they took; the host's `cam_idx` asks for a training photo's look."""
        values = ((metadata or {}).get(key) for key in ("photo", "cam_idx"))
        photo, chosen = (None if value is None else int(torch.as_tensor(value).flatten()[0]) for value in values)
        if chosen is not None and not 0 <= chosen < self.num_train_data:
            raise InputError(f"There is no camera {chosen}. Give a --camera-idx from 0 to {self.num_train_data - 1}.")
        outputs = self.render_for_host(rays, photo, photo if chosen is None else chosen)
        return {name: value.to(rays.origins.device) for name, value in outputs.items()}

    def get_rgba_image(self, outputs: dict[str, Tensor], output_name: str = "rgb") -> Tensor:
        return torch.cat([outputs[output_name], outputs["accumulation"]], -1)
