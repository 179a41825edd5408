"""Which rays give points to an exported cloud."""

from jaxtyping import Bool, Float
from torch import Tensor

from nerfw_ns.errors import InputError, exit_on_input_error

REACH = 2.0
"""Twice the radius that holds the landmark. Further out lie clouds and a backdrop, at no reliable depth."""
OPAQUE = 0.9
MIN_OPAQUE_SHARE = 0.01
"""A model in which fewer rays are that opaque is too young to have surfaces."""
BATCH = 4096
"""So many rays without one surface among them mean that there is none."""


@exit_on_input_error()
def on_surfaces(points: Float[Tensor, "ray 3"], accumulation: Float[Tensor, "ray 1"]) -> Bool[Tensor, "ray 1"]:
    """Opaque hits near the landmark. A model that is too young gives what hits it has."""
    solid = (accumulation > OPAQUE) & (points.norm(dim=-1, keepdim=True) < REACH)
    if solid.float().mean() < MIN_OPAQUE_SHARE:
        solid = accumulation > 0.5
    if len(solid) >= BATCH and not solid.any():  # The host would draw rays for ever.
        raise InputError("This run has no surface to export yet. Train it for longer.")
    return solid
