"""People in a picture, by DETR (Carion et al. 2020). It judges plates, so the product never uses it."""

import math
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from safetensors.torch import load_file
from torch import Tensor
from torchvision.models import resnet50
from torchvision.ops import box_convert, nms
from torchvision.transforms.functional import normalize

from nerfw_ns.pretrained.hub import HubWeights

WEIGHTS = HubWeights("facebook/detr-resnet-50", 167, "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81")
PERSON, SURE, SIDE, SAME = 1, 0.9, 800, 0.3
"""Its class; the least score; the longer side at which a tile is seen; and the IoU above which two boxes are one."""
_BACKBONE, _LAYERS, _HEADS, _WIDTH = "model.backbone.conv_encoder.model.", 6, 8, 256


class Detector:
    def __init__(self) -> None:
        self.weights, net = load_file(WEIGHTS.fetch()), resnet50().eval()
        own = {name: self.weights.get(_BACKBONE + name, value) for name, value in net.state_dict().items()}
        net.load_state_dict(own)
        self.backbone = torch.nn.Sequential(*list(net.children())[:-2])

    def tiled(self, picture: UInt8[np.ndarray, "height width 3"]) -> Float[Tensor, "person 4"]:
        """The corners of the people in the whole picture, and in nine overlapping tiles of half its sides."""
        height, width, _ = picture.shape
        found = [self(picture)]
        for top, left in product(*((0, side // 4, side // 2) for side in (height, width))):
            tile = picture[top : top + height // 2, left : left + width // 2]
            found.append(self(tile) + torch.tensor([left, top, left, top, 0]))
        boxes, scores = torch.cat(found).split([4, 1], -1)
        return boxes[nms(boxes, scores[:, 0], SAME)]

    @torch.no_grad()
    def __call__(self, picture: UInt8[np.ndarray, "height width 3"]) -> Float[Tensor, "person 5"]:
        """The corners and the score of each."""
        height, width, _ = picture.shape
        image = normalize(torch.tensor(picture).permute(2, 0, 1) / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        image = F.interpolate(image[None], scale_factor=SIDE / max(height, width), mode="bilinear", antialias=True)
        grid = F.conv2d(self.backbone(image), *self._of("model.input_projection"))[0]
        cells, places = grid.flatten(1).T, _places(*grid.shape[1:])
        for name in (f"model.encoder.layers.{layer}" for layer in range(_LAYERS)):
            cells = self._feed(self._attend(f"{name}.self_attn", cells, places, cells, places), name)
        slots = self.weights["model.query_position_embeddings.weight"]
        things = torch.zeros_like(slots)
        for name in (f"model.decoder.layers.{layer}" for layer in range(_LAYERS)):
            things = self._attend(f"{name}.self_attn", things, slots, things, slots)
            things = self._feed(self._attend(f"{name}.encoder_attn", things, slots, cells, places), name)
        boxes = things = F.layer_norm(things, [_WIDTH], *self._of("model.decoder.layernorm"))
        for layer, squash in enumerate((F.relu, F.relu, torch.sigmoid)):
            boxes = squash(F.linear(boxes, *self._of(f"bbox_predictor.layers.{layer}")))
        scores = F.linear(things, *self._of("class_labels_classifier")).softmax(-1)[:, PERSON]
        corners = box_convert(boxes, "cxcywh", "xyxy") * torch.tensor([width, height] * 2)
        return torch.column_stack([corners, scores])[scores > SURE]

    def _attend(self, name: str, asking: Tensor, at: Tensor, answering: Tensor, places: Tensor) -> Tensor:
        parts = {"q": asking + at, "k": answering + places, "v": answering}
        projected = (F.linear(part, *self._of(f"{name}.{of}_proj")) for of, part in parts.items())
        query, key, value = (part.unflatten(-1, (_HEADS, -1)).transpose(0, 1) for part in projected)
        heard = F.scaled_dot_product_attention(query, key, value).transpose(0, 1).flatten(1)
        heard = F.linear(heard, *self._of(f"{name}.out_proj"))
        return F.layer_norm(asking + heard, [_WIDTH], *self._of(f"{name}_layer_norm"))

    def _feed(self, tokens: Float[Tensor, "token 256"], name: str) -> Float[Tensor, "token 256"]:
        fed = F.linear(F.linear(tokens, *self._of(f"{name}.fc1")).relu(), *self._of(f"{name}.fc2"))
        return F.layer_norm(tokens + fed, [_WIDTH], *self._of(f"{name}.final_layer_norm"))

    def _of(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]


def _places(rows: int, columns: int) -> Float[Tensor, "cell 256"]:
    turns = torch.cartesian_prod(*(torch.arange(1, count + 1) / count for count in (rows, columns)))
    angles = 2 * math.pi * turns[..., None] / 10_000 ** (torch.arange(_WIDTH // 4) / (_WIDTH // 4))
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)
