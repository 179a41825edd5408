from torch import Tensor

from nerfw_ns.models.base import WildModel


def upgrade_look(code: Tensor, version: int, model: WildModel) -> Tensor:
    return code
