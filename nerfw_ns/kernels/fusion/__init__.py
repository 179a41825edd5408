"""Running a function of single rays as one kernel, and its gradient as another.

Most of a step is arithmetic on a few numbers per ray. As torch operations that is hundreds of launches on a GPU, and
as many serial passes over memory on a CPU. `@fused` leaves such a function as it is written, so it is its own twin.
"""

from nerfw_ns.kernels.fusion.calling import fused, fusing
from nerfw_ns.kernels.fusion.program import Kernel, Runner

__all__ = ["Kernel", "Runner", "fused", "fusing"]
