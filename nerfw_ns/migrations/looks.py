"""Stored appearance codes: a run's own, and its saved looks."""

import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from nerfw_ns.fields.response import CameraResponse
from nerfw_ns.models.base import WildModel


def upgrade_look(code: Float[Tensor, "*look code"], version: int, model: WildModel) -> Float[Tensor, "*look code"]:
    """The first response had no exposure at the end of the look. One of zero changes nothing."""
    has_exposure = isinstance(getattr(model, "response", None), CameraResponse)
    if version < 3 and has_exposure and code.shape[-1:] == (model.config.appearance_size,):
        return F.pad(code, (0, CameraResponse.LOOK_SIZE))
    return code
