"""LPIPS, version 0.1 (Zhang et al. 2018). torchmetrics ships its linear heads; the backbones are torchvision's.

The variants give different numbers. NerfBaselines scores Phototourism with AlexNet, and Blender and Mip-NeRF 360
with VGG.
"""

import socket
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from nerfw_ns.errors import unwinding
from nerfw_ns.evaluation.metrics import quantised_pair
from nerfw_ns.pretrained.hub import HubWeights, Unavailable, announce_download, failed_download, offline

BACKBONE_URLS = {
    "alex": "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
    "vgg": "https://download.pytorch.org/models/vgg16-397923af.pth",
}
"""torchvision's own files. Each name ends with the start of the file's SHA-256."""
VGG_WEIGHTS = HubWeights("timm/vgg16.tv_in1k", 553, "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8")
"""torchvision's VGG, as timm publishes it on the Hugging Face Hub."""
_MIN_SIDE = 32
"""Anything smaller vanishes in the backbones' pooling."""
_ALEXNET_MEGABYTES = 244
_SILENCE_SECONDS = 10
"""A download that hears nothing for so long is given up."""

Lpips = Callable[[Float[Tensor, "height width 3"], Float[Tensor, "height width 3"]], float]


class LpipsUnavailable(Exception):
    """The backbone's weights cannot be had. The message is one line."""


def load_lpips(net: Literal["alex", "vgg"]) -> Lpips:
    """A function of a render and a photo in [0, 1]. It truncates both to 8 bits and runs on the render's device."""
    path = _backbone_file(net)
    # The public class downloads in its constructor, with no time limit and no way to refuse.
    from torchmetrics.functional.image.lpips import _NoTrainLpips

    with torch.random.fork_rng(devices=[]):
        network = _NoTrainLpips(net=net, pnet_rand=True)
    try:
        weights = _read_weights(path)
        # torchvision's `features.3.bias` is `slice2.3.bias` here.
        network.net.load_state_dict(
            {key: weights["features." + key.partition(".")[2]] for key in network.net.state_dict()}
        )
    except Exception as error:  # Neither loader has one error for a bad file.
        raise LpipsUnavailable(f"{path.resolve()} is damaged. Delete it, and it will be downloaded again.") from error

    @torch.no_grad()
    def lpips(render: Float[Tensor, "height width 3"], photo: Float[Tensor, "height width 3"]) -> float:
        pair = quantised_pair(render, photo.to(render.device))
        margins = (0, max(0, _MIN_SIDE - render.shape[1]), 0, max(0, _MIN_SIDE - render.shape[0]))
        padded = (pad(image, margins, mode="replicate") for image in pair)
        return network.to(render.device)(*padded, normalize=True).item()

    return lpips


def _read_weights(path: Path) -> dict[str, Tensor]:
    if path.suffix != ".safetensors":
        return torch.load(path, map_location="cpu", weights_only=True)
    from safetensors.torch import load_file

    return load_file(path)


def _backbone_file(net: str) -> Path:
    """The file in torch's cache, or else one from the Hugging Face Hub or torchvision's address."""
    url = BACKBONE_URLS[net]
    path = Path(torch.hub.get_dir()) / "checkpoints" / url.rpartition("/")[2]
    if path.is_file():
        return path
    try:
        return VGG_WEIGHTS.fetch() if net == "vgg" else _download_alexnet(url, path)
    except Unavailable as reason:
        raise LpipsUnavailable(f"{reason}. Or save {url} as {path}.") from reason


def _download_alexnet(url: str, path: Path) -> Path:
    if offline():
        raise Unavailable("AlexNet has not been downloaded and NERFW_OFFLINE is set")
    announce_download("AlexNet", _ALEXNET_MEGABYTES)
    usual_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_SILENCE_SECONDS)  # torch.hub sets none, and would wait for ever behind a firewall.
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with unwinding():
            torch.hub.download_url_to_file(url, str(path), hash_prefix=path.stem.rpartition("-")[2])
    except (OSError, HTTPException, RuntimeError) as error:
        raise Unavailable(failed_download("AlexNet", error)) from error
    finally:
        socket.setdefaulttimeout(usual_timeout)
    return path
