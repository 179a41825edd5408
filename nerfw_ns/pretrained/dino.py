"""What each patch of a picture shows, as DINOv2 ViT-S/14 describes it (Oquab et al. 2023)."""

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor

from nerfw_ns.pretrained.hub import HubWeights, Unavailable

MODEL = "facebook/dinov2-small"
WEIGHTS = HubWeights(MODEL, 88, "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1")
_READ_AFTER = (3, 8, 12)
"""Blocks. An early one says where in a patch an outline runs, and the last what lies on each side of it."""
WIDTH = 384 * len(_READ_AFTER)
_PATCH, _HEADS, _TRAINED_SIDE = 14, 6, 37
_MEAN, _SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Dino:
    def __init__(self, weights: dict[str, Tensor]) -> None:
        self.weights = weights

    @torch.no_grad()
    def __call__(
        self, picture: UInt8[np.ndarray, "height width 3"], patches: int
    ) -> Float[Tensor, "feature row column"]:
        """For about that many patches."""
        first, places = self.weights["embeddings.position_embeddings"].split([1, _TRAINED_SIDE**2], 1)
        shape = picture.shape[0] / picture.shape[1]
        rows, columns = (max(2, round((patches * ratio) ** 0.5)) for ratio in (shape, 1 / shape))
        image = (torch.tensor(picture).to(first) / 255 - first.new_tensor(_MEAN)) / first.new_tensor(_SPREAD)
        size = (_PATCH * rows, _PATCH * columns)
        image = F.interpolate(image.permute(2, 0, 1)[None], size, mode="bilinear", antialias=True)
        places = F.interpolate(places.mT.unflatten(-1, (_TRAINED_SIDE, -1)), (rows, columns), mode="bicubic")
        tokens = F.conv2d(image, *self._of("embeddings.patch_embeddings.projection"), stride=_PATCH) + places
        tokens = torch.cat([self.weights["embeddings.cls_token"] + first, tokens.flatten(2).mT], 1)
        read = []
        for block in range(_READ_AFTER[-1]):
            tokens = self._block(tokens, f"encoder.layer.{block}")
            if block + 1 in _READ_AFTER:
                read.append(F.layer_norm(tokens[0, 1:], tokens.shape[-1:]))
        return torch.cat(read, -1).T.unflatten(1, (rows, columns))

    def _block(self, tokens: Float[Tensor, "1 token 384"], name: str) -> Float[Tensor, "1 token 384"]:
        normed = self._normed(tokens, f"{name}.norm1")
        parts = (F.linear(normed, *self._of(f"{name}.attention.attention.{of}")) for of in ("query", "key", "value"))
        query, key, value = (part.unflatten(-1, (_HEADS, -1)).transpose(1, 2) for part in parts)
        heard = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        heard = F.linear(heard, *self._of(f"{name}.attention.output.dense"))
        tokens = tokens + self.weights[f"{name}.layer_scale1.lambda1"] * heard
        hidden = F.gelu(F.linear(self._normed(tokens, f"{name}.norm2"), *self._of(f"{name}.mlp.fc1")))
        return tokens + self.weights[f"{name}.layer_scale2.lambda1"] * F.linear(hidden, *self._of(f"{name}.mlp.fc2"))

    def _normed(self, tokens: Float[Tensor, "1 token 384"], name: str) -> Float[Tensor, "1 token 384"]:
        return F.layer_norm(tokens, tokens.shape[-1:], *self._of(name), eps=1e-6)

    def _of(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]


def load_dino(device: torch.device, fetch: bool = False) -> Dino | str:
    """The network, or the reason why it cannot be had. It is downloaded only with `fetch`."""
    try:
        path = WEIGHTS.fetch() if fetch else WEIGHTS.cached()
    except Unavailable as reason:
        return str(reason)
    from safetensors.torch import load_file

    return Dino(load_file(path, str(device)))
