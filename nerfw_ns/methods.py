"""The methods that `ns-train` offers."""

import torch
from nerfstudio.plugins.types import MethodSpecification

from nerfw_ns.presets import big_config, nerfw_config, paper_config

_CUDA = torch.cuda.is_available()

nerfw = MethodSpecification(nerfw_config(_CUDA), "NeRF-W for tourist photos: fast, and sized for the device it finds.")
nerfw_big = MethodSpecification(big_config(_CUDA), "NeRF-W at its best quality, for a large GPU.")
nerfw_paper = MethodSpecification(paper_config(_CUDA), "NeRF-W as published: coarse and fine MLPs. Slow.")
