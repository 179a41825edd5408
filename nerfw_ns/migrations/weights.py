"""A checkpoint's weights, and its optimisers' state."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from nerfw_ns.fields.estimate import UNRECOGNISED, PhotoRecognition, stored_odds
from nerfw_ns.fields.occluders import COLOUR_GAIN, DENSITY_GAIN, TransientField
from nerfw_ns.fields.parts import Sight
from nerfw_ns.fields.photo_grid import read_grids
from nerfw_ns.fields.sky import Sky
from nerfw_ns.fields.static import DIRECTION_GAIN, GridField
from nerfw_ns.kernels.layout import GridLayout
from nerfw_ns.kernels.reference import TorchBackend
from nerfw_ns.migrations.looks import upgrade_look
from nerfw_ns.models.base import WildModel
from nerfw_ns.models.nerfw import NerfwModel

Weights = dict[str, Tensor]

_RENAMED = {
    1: {"geometry.": "field.geometry.", "proposal": "field.proposal", "surface.": "field.surface."},
    2: {"sky.": "background.", "open_ground.": "ground.", "transient.": "occluders."},
}
"""The beginnings of the fast model's names in each format, and in the next."""
_OWN_RECOGNISER = ("occluders.taught", "occluders.suspicion", "occluders.recogniser.")
"""Format 2 fitted a recogniser to each run. Its answers are kept, and today's recogniser takes its place."""
_ATLAS_GAIN, _ATLAS_MARGIN, _ATLAS_FEATURES = 2.5, 0.04, 4


def upgrade_weights(state: Weights, version: int, model: WildModel) -> Weights:
    """For `model`, which was built from the run's upgraded settings. The paper's model has never changed."""
    if version >= 3 or not isinstance(model, NerfwModel):
        return state
    for earlier in range(version, 3):
        state = _renamed(state, _RENAMED[earlier])
    state["looks.codes"] = upgrade_look(state["looks.codes"], version, model)
    state["light_share.value"] = torch.ones(1)
    if isinstance(model.field, GridField) and "field.centre" not in state:
        state |= _from_first_field(state)
    if isinstance(model.field, GridField):
        state |= {"field.mean_demand": torch.ones(()), "field.searched": torch.tensor(False)}
    if isinstance(model.background, Sky) and model.background.grids is not None:
        state.setdefault("background.grids", torch.zeros_like(model.background.grids))
    if isinstance(part := model.occluders, TransientField) and "occluders.fine.table" in state:
        state = _from_atlases(state, part, model.kernels())
    if model.recognition is not None:
        state |= model.recognition.state_dict(prefix="recognition.")
    if isinstance(model.occluders, TransientField):
        suspicion = state.get("occluders.suspicion")
        state = {name: value for name, value in state.items() if not name.startswith(_OWN_RECOGNISER)}
        if suspicion is not None and suspicion.any() and isinstance(model.recognition, PhotoRecognition):
            state["recognition.maps"] = _from_suspicion(suspicion, state, model)
    return state


def upgrade_optimizer(stored: dict[str, Any], name: str, parameters: Sequence[Tensor], version: int) -> dict[int, Any]:
    """One group's state, by parameter. What the upgrade has added or reshaped starts afresh."""
    if version >= 3:
        return stored[name]["state"]
    states = stored.get(name, {"state": {}})["state"]
    return {
        at: states[at]
        for at, value in enumerate(parameters)
        if at in states and states[at].get("exp_avg", value).shape == value.shape
    }


def _renamed(state: Weights, beginnings: dict[str, str]) -> Weights:
    for then, now in beginnings.items():
        state = {now + name[len(then) :] if name.startswith(then) else name: value for name, value in state.items()}
    return state


@torch.no_grad()
def _from_suspicion(suspicion: Float[Tensor, "1 photo row column"], state: Weights, model: NerfwModel) -> Tensor:
    """Pictures showed the larger of its square and the layer's opacity. Today's prior raises the layer to that."""
    maps, layers, device = state["recognition.maps"].clone(), model.occluders, model.device
    assert layers is not None
    layers.load_state_dict({name: state[f"occluders.{name}"] for name in layers.state_dict()})
    along = torch.linspace(0, 1, maps.shape[-1], device=device)
    places = torch.cartesian_prod(along, along).flip(-1)
    nothing = places.new_zeros(len(places), model.config.hidden_size)
    for photo in range(maps.shape[1]):
        photos = torch.full((len(places),), photo, device=device)
        sight = Sight(photos, F.pad(places, (0, 2), value=1), nothing, nothing[:, :1])
        own = layers.see(sight, model.kernels()).optical_depth.expm1().log()
        lift = read_grids(suspicion.to(device), photos, places).square().logit(1e-6) - own
        maps[0, photo] = stored_odds(UNRECOGNISED + lift.clamp(min=0)).view_as(maps[0, photo])
    return maps


def _from_first_field(state: Weights) -> Weights:
    """It worked in scene space, and its colour network read the bare direction."""
    weight = state["field.surface.from_surface.weight"]
    weight = torch.cat([weight[:, :-3], F.pad(weight[:, -3:] / DIRECTION_GAIN, (0, 6))], 1)
    return {"field.surface.from_surface.weight": weight, "field.centre": torch.zeros(3), "field.radius": torch.ones(())}


@torch.no_grad()
def _from_atlases(state: Weights, part: TransientField, backend: TorchBackend) -> Weights:
    """The first occluders tiled all photos into two hashed atlases. Fit each photo's own grids to their sum."""
    device, photos, samples = part.fine.device, part.fine.shape[1], 3 * part.fine.shape[-1] // 2
    atlases = []
    for name in ("occluders.coarse", "occluders.fine"):
        table, scales, offsets = (state.pop(f"{name}.{of}") for of in ("table", "scales", "offsets"))
        atlases.append((table.to(device), GridLayout(tuple(scales.tolist()), tuple(offsets.tolist()), _ATLAS_FEATURES)))
    along, tiles = (torch.arange(samples, device=device) + 0.5) / samples, math.ceil(math.sqrt(photos))
    in_tile = _ATLAS_MARGIN + (1 - 2 * _ATLAS_MARGIN) * torch.cartesian_prod(along, along).flip(-1)

    def read(photo: int) -> Float[Tensor, "feature row column"]:
        places = (in_tile + in_tile.new_tensor([photo % tiles, photo // tiles])) / tiles
        values = [
            backend.encode(F.pad(places, (0, 1), value=0.5 / layout.scales[0]), table, layout)[:, 0]
            for table, layout in atlases
        ]
        return _ATLAS_GAIN * torch.stack(values).sum(0).T.reshape(-1, samples, samples)

    up = [_interpolation(along, grid.shape[-1]) for grid in (part.coarse, part.fine, part.colours)]
    to_coarse, to_fine, to_colours = (torch.linalg.pinv(matrix.cpu()).to(device) for matrix in up)
    grids = []
    for photo in range(photos):
        density, rgb = read(photo).split([1, 3])
        coarse = to_coarse @ density @ to_coarse.T
        fine = to_fine @ (density - up[0] @ coarse @ up[0].T) @ to_fine.T
        grids.append((coarse / DENSITY_GAIN, fine / DENSITY_GAIN, to_colours @ rgb @ to_colours.T / COLOUR_GAIN))
    joined = (torch.stack(column, 1) for column in zip(*grids, strict=True))
    return state | dict(zip(("occluders.coarse", "occluders.fine", "occluders.colours"), joined, strict=True))


def _interpolation(places: Float[Tensor, " sample"], cells: int) -> Float[Tensor, "sample cell"]:
    """The matrix that reads a row of a photo's grid at places in [0, 1]."""
    return (1 - (places[:, None] * (cells - 1) - torch.arange(cells, device=places.device)).abs()).clamp(min=0)
