"""The methods that `ns-train` offers."""

import torch
from nerfstudio.plugins.types import MethodSpecification

from nerfw_ns.engine.config import NerfwTrainerConfig
from nerfw_ns.host.command_line import check_opened_config
from nerfw_ns.host.help import for_help
from nerfw_ns.presets import big_config, nerfw_config, paper_config

check_opened_config()
_CUDA = torch.cuda.is_available()


def _method(config: NerfwTrainerConfig, description: str) -> MethodSpecification:
    return MethodSpecification(for_help(config), f"{description} `--help all` lists every flag.")


nerfw = _method(nerfw_config(_CUDA), "NeRF-W for tourist photos: fast, and sized for the device it finds.")
nerfw_big = _method(big_config(_CUDA), "NeRF-W at its best quality, for a large GPU.")
nerfw_paper = _method(paper_config(_CUDA), "NeRF-W as published: coarse and fine MLPs. Slow.")
