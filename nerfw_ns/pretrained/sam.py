"""The outline of the thing at some points or in a box, by SAM 2.1 with its smallest encoder (Ravi et al. 2024)."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor

from nerfw_ns.pretrained.hub import HubWeights, Unavailable

WEIGHTS = HubWeights(
    "facebook/sam2.1-hiera-tiny", 156, "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7"
)
CELLS = 256
"""An outline has this many cells along each side of the picture."""
_SIDE, _TOKENS, _HEAD_WIDTH, _DECODER_HEADS = 1024, 64, 96, 8
_WINDOWS = (8, 8, 4, 4, 14, 64, 14, 64, 14, 64, 14, 7)
"""The side of the squares within which each block of the encoder attends."""
_MEAN, _SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_INSIDE, _CORNERS = 1, [2, 3]
_DECODER = "mask_decoder.transformer"


class Embedding(NamedTuple):
    """Of one picture. Making it takes as long as some fifty outlines."""

    fine: Float[Tensor, "32 256 256"]
    middle: Float[Tensor, "64 128 128"]
    coarse: Float[Tensor, "256 64 64"]


class Sam:
    def __init__(self, weights: dict[str, Tensor]) -> None:
        self.weights = weights
        cells = torch.cartesian_prod(*[(torch.arange(_TOKENS) + 0.5) / _TOKENS] * 2).flip(-1)
        self._places = self._placed(cells.to(weights["no_memory_embedding"]))

    @torch.no_grad()
    def embed(self, picture: UInt8[np.ndarray, "height width 3"]) -> Embedding:
        name = "vision_encoder.backbone"
        places, tile = self.weights[f"{name}.pos_embed"], self.weights[f"{name}.pos_embed_window"]
        image = (torch.tensor(picture).to(tile) / 255 - tile.new_tensor(_MEAN)) / tile.new_tensor(_SPREAD)
        image = F.interpolate(image.permute(2, 0, 1)[None], _SIDE, mode="bilinear", antialias=True)
        tokens = F.conv2d(image, *self._of(f"{name}.patch_embed.projection"), stride=_SIDE // CELLS, padding=3)
        tokens += F.interpolate(places, CELLS, mode="bicubic") + tile.tile(CELLS // 8, CELLS // 8)
        tokens, stages = tokens.permute(0, 2, 3, 1), {}
        for block, window in enumerate(_WINDOWS):
            tokens = self._encode(tokens, f"{name}.blocks.{block}", window)
            stages[tokens.shape[1]] = tokens.permute(0, 3, 1, 2)
        top, coarse, middle, fine = (
            F.conv2d(stages[side], *self._of(f"vision_encoder.neck.convs.{level}"))
            for level, side in enumerate(sorted(stages))
        )
        unprompted = self.weights["no_memory_embedding"] + self.weights["prompt_encoder.no_mask_embed.weight"]
        return Embedding(
            F.conv2d(fine, *self._of("mask_decoder.conv_s0"))[0],
            F.conv2d(middle, *self._of("mask_decoder.conv_s1"))[0],
            (coarse + F.interpolate(top, _TOKENS))[0] + unprompted.view(-1, 1, 1),
        )

    @torch.no_grad()
    def outlines(
        self, embedding: Embedding, points: Float[np.ndarray, "point 2"], box: Float[np.ndarray, "2 2"] | None = None
    ) -> tuple[Float[np.ndarray, "4 row column"], Float[np.ndarray, " 4"]]:
        """The log odds of four readings of the prompt, and the IoU that each is expected to have.

        Places are (x, y) in [0, 1]². The first reading is for a prompt that is not ambiguous.
        """
        fine, middle, coarse = embedding
        tokens, image = self._decode(self._prompt(points, box), coarse.flatten(1).T, self._places)
        grown = F.conv_transpose2d(image.T.reshape(coarse.shape), *self._of("mask_decoder.upscale_conv1"), stride=2)
        grown = F.gelu(self._normed((grown + middle).permute(1, 2, 0), "mask_decoder.upscale_layer_norm"))
        grown = F.conv_transpose2d(grown.permute(2, 0, 1), *self._of("mask_decoder.upscale_conv2"), stride=2)
        readers = [self._head(tokens[2 + at], f"output_hypernetworks_mlps.{at}") for at in range(4)]
        odds = torch.einsum("kc,cyx->kyx", torch.stack(readers), F.gelu(grown + fine))
        return odds.cpu().numpy(), self._head(tokens[1], "iou_prediction_head").sigmoid().cpu().numpy()

    def _encode(self, tokens: Float[Tensor, "1 y x in"], name: str, window: int) -> Float[Tensor, "1 row column out"]:
        normed, halves = self._normed(tokens, f"{name}.layer_norm1"), f"{name}.proj.weight" in self.weights
        count = math.ceil(tokens.shape[1] / window)
        extra = count * window - tokens.shape[1]
        squares = F.pad(normed, (0, 0, 0, extra, 0, extra)).view(count, window, count, window, -1).transpose(1, 2)
        query, key, value = self._linear(squares.flatten(0, 1), f"{name}.attn.qkv").chunk(3, -1)
        if halves:
            tokens, query, window = _halved(self._linear(normed, f"{name}.proj")), _halved(query), window // 2
        heard = _attend(*(part.flatten(1, 2) for part in (query, key, value)), heads=key.shape[-1] // _HEAD_WIDTH)
        heard = heard.view(count, count, window, window, -1).transpose(1, 2).flatten(2, 3).flatten(0, 1)
        tokens = tokens + self._linear(heard[: tokens.shape[1], : tokens.shape[2]], f"{name}.attn.proj")
        hidden = F.gelu(self._linear(self._normed(tokens, f"{name}.layer_norm2"), f"{name}.mlp.proj_in"))
        return tokens + self._linear(hidden, f"{name}.mlp.proj_out")

    def _prompt(
        self, points: Float[np.ndarray, "point 2"], box: Float[np.ndarray, "2 2"] | None
    ) -> Float[Tensor, "token 256"]:
        kinds = self.weights["prompt_encoder.point_embed.weight"]
        tokens = [self.weights[f"mask_decoder.{of}.weight"] for of in ("obj_score_token", "iou_token", "mask_tokens")]
        if box is not None:
            tokens.append(self._placed(kinds.new_tensor(box)) + kinds[_CORNERS])
        tokens.append(self._placed(kinds.new_tensor(points)) + kinds[_INSIDE])
        return torch.cat([*tokens, self.weights["prompt_encoder.not_a_point_embed.weight"]])

    def _decode(
        self, prompt: Float[Tensor, "token 256"], image: Float[Tensor, "cell 256"], places: Float[Tensor, "cell 256"]
    ) -> tuple[Float[Tensor, "token 256"], Float[Tensor, "cell 256"]]:
        """The prompt and the picture attend to each other in turn."""

        def heard(name: str, *parts: Tensor) -> Tensor:
            projected = (self._linear(part, f"{name}.{of}_proj")[None] for of, part in zip("qkv", parts, strict=True))
            return self._linear(_attend(*projected, heads=_DECODER_HEADS)[0], f"{name}.o_proj")

        tokens = prompt
        for layer in range(2):
            name, asking = f"{_DECODER}.layers.{layer}", tokens + layer * prompt
            tokens = layer * tokens + heard(f"{name}.self_attn", asking, asking, tokens)
            tokens = self._normed(tokens, f"{name}.layer_norm1")
            tokens = tokens + heard(f"{name}.cross_attn_token_to_image", tokens + prompt, image + places, image)
            tokens = self._normed(tokens, f"{name}.layer_norm2")
            tokens = tokens + self._linear(self._linear(tokens, f"{name}.mlp.proj_in").relu(), f"{name}.mlp.proj_out")
            tokens = self._normed(tokens, f"{name}.layer_norm3")
            image = image + heard(f"{name}.cross_attn_image_to_token", image + places, tokens + prompt, tokens)
            image = self._normed(image, f"{name}.layer_norm4")
        tokens = tokens + heard(f"{_DECODER}.final_attn_token_to_image", tokens + prompt, image + places, image)
        return self._normed(tokens, f"{_DECODER}.layer_norm_final_attn"), image

    def _placed(self, points: Float[Tensor, "point 2"]) -> Float[Tensor, "point 256"]:
        angles = 2 * math.pi * (2 * points - 1) @ self.weights["shared_image_embedding.positional_embedding"]
        return torch.cat([angles.sin(), angles.cos()], -1)

    def _head(self, token: Float[Tensor, " 256"], name: str) -> Float[Tensor, " out"]:
        for layer in ("proj_in", "layers.0"):
            token = self._linear(token, f"mask_decoder.{name}.{layer}").relu()
        return self._linear(token, f"mask_decoder.{name}.proj_out")

    def _linear(self, tokens: Float[Tensor, "*token in"], name: str) -> Float[Tensor, "*token out"]:
        return F.linear(tokens, *self._of(name))

    def _normed(self, tokens: Float[Tensor, "*token width"], name: str) -> Float[Tensor, "*token width"]:
        return F.layer_norm(tokens, tokens.shape[-1:], *self._of(name), eps=1e-6)

    def _of(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]


def _attend(*parts: Float[Tensor, "group token width"], heads: int) -> Float[Tensor, "group token width"]:
    """`parts` are the queries, the keys and the values."""
    query, key, value = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
    return F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)


def _halved(tokens: Float[Tensor, "group y x width"]) -> Float[Tensor, "group row column width"]:
    return F.max_pool2d(tokens.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)


def load_sam(device: torch.device, fetch: bool = False) -> Sam | str:
    """The network, or the reason why it cannot be had. It is downloaded only with `fetch`."""
    try:
        path = WEIGHTS.fetch() if fetch else WEIGHTS.cached()
    except Unavailable as reason:
        return str(reason)
    from safetensors.torch import load_file

    return Sam(load_file(path, str(device)))
