"""LPIPS, version 0.1. torchmetrics ships its linear heads; the ImageNet backbone comes from torchvision's cache."""

import hashlib
import os
import pickle
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from typing import Literal
from urllib.request import urlopen

import torch
from jaxtyping import Float
from rich.console import Console
from rich.progress import wrap_file
from torch import Tensor
from torch.nn.functional import pad

from nerfw_ns.errors import InputError
from nerfw_ns.evaluation.metrics import quantised_pair
from nerfw_ns.files import staged_file

BACKBONE_URLS = {
    "alex": "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
    "vgg": "https://download.pytorch.org/models/vgg16-397923af.pth",
}
"""torchvision's own files. Each name ends with the start of the file's SHA-256."""
_MIN_SIDE = 32
"""Anything smaller vanishes in the backbones' pooling."""
_TIMEOUT_SECONDS = 5

Lpips = Callable[[Float[Tensor, "height width 3"], Float[Tensor, "height width 3"]], float]


class LpipsUnavailable(Exception):
    """The backbone's weights cannot be had. The message is one line."""


def load_lpips(net: Literal["alex", "vgg"]) -> Lpips:
    """A function of a render and a photo in [0, 1]. It truncates both to 8 bits and runs on the render's device."""
    path = _backbone_file(BACKBONE_URLS[net])
    # The public class downloads in its constructor, with no time limit and no way to refuse.
    from torchmetrics.functional.image.lpips import _NoTrainLpips

    with torch.random.fork_rng(devices=[]):
        network = _NoTrainLpips(net=net, pnet_rand=True)
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
        # torchvision's `features.3.bias` is `slice2.3.bias` here.
        network.net.load_state_dict(
            {key: weights["features." + key.partition(".")[2]] for key in network.net.state_dict()}
        )
    except (OSError, EOFError, KeyError, RuntimeError, pickle.UnpicklingError) as error:
        raise LpipsUnavailable(f"{path} is damaged. Delete it, and it will be downloaded again.") from error

    @torch.no_grad()
    def lpips(render: Float[Tensor, "height width 3"], photo: Float[Tensor, "height width 3"]) -> float:
        pair = quantised_pair(render, photo.to(render.device))
        margins = (0, max(0, _MIN_SIDE - render.shape[1]), 0, max(0, _MIN_SIDE - render.shape[0]))
        padded = (pad(image, margins, mode="replicate") for image in pair)
        return network.to(render.device)(*padded, normalize=True).item()

    return lpips


def _backbone_file(url: str) -> Path:
    path = Path(torch.hub.get_dir()) / "checkpoints" / url.rpartition("/")[2]
    if path.is_file():
        return path
    cure = f"Save {url} as {path}."
    if os.environ.get("NERFW_OFFLINE", "0") not in ("", "0"):
        raise LpipsUnavailable(f"its weights are not cached and NERFW_OFFLINE is set. {cure}")
    try:
        _download(url, path)
    except (OSError, HTTPException, InputError) as error:
        reason = " ".join(str(error.__cause__ or error).split())
        raise LpipsUnavailable(f"its weights could not be downloaded ({reason}). {cure}") from error
    return path


def _download(url: str, path: Path) -> None:
    digest = hashlib.sha256()
    with (
        urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
        wrap_file(
            response, response.length or 1, description="LPIPS weights", console=Console(stderr=True), transient=True
        ) as source,
        staged_file(path) as draft,
        draft.open("wb") as file,
    ):
        while block := source.read(1 << 20):
            digest.update(block)
            file.write(block)
        if not digest.hexdigest().startswith(path.stem.rpartition("-")[2]):
            raise OSError("the checksum is wrong")
