"""Telling the owner of an NVIDIA card why torch cannot use it."""

import re
import shutil

import torch

from nerfw_ns.errors import InputError

_BUILDS = "pytorch.org/get-started lists the builds."


def unused_card() -> str | None:
    """Why there is no GPU, on a machine that has NVIDIA's driver."""
    if torch.cuda.is_available() or shutil.which("nvidia-smi") is None:
        return None
    if torch.version.cuda is None:
        cure = f"torch {torch.__version__} is built without CUDA. Install a CUDA build of torch"
    else:
        cure = (
            f"torch {torch.__version__} needs a driver for CUDA {torch.version.cuda}, and a visible card. Update the "
            "driver, or install the build of torch for the CUDA version that `nvidia-smi` shows"
        )
    return f"This machine has NVIDIA's driver, but torch finds no GPU: {cure}. {_BUILDS}"


def check_card(device: torch.device | str) -> None:
    """Refuse a card for which torch has no code, which would otherwise fail with "no kernel image"."""
    card = torch.cuda.get_device_capability(device)
    found = (re.match(r"(sm|compute)_(\d+)", name) for name in torch.cuda.get_arch_list())
    builds = [(match[1], divmod(int(match[2]), 10)) for match in found if match]
    if not builds or any(built <= card and (kind == "compute" or built[0] == card[0]) for kind, built in builds):
        return
    older = card < min(built for _, built in builds)
    raise InputError(
        f"torch {torch.__version__} has no code for the {torch.cuda.get_device_name(device)} (sm_{card[0]}{card[1]}). "
        f"Install torch's build for {'CUDA 12.6 or older' if older else 'a newer CUDA'}, or give "
        f"`--machine.device-type cpu`. {_BUILDS}"
    )
