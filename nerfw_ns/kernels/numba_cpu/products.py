"""Products of matrices that are small enough to stay in a core's first-level cache."""

from numba.core.codegen import get_host_cpu_features

from nerfw_ns.kernels.numba_cpu.simd import inlined, load, shifted, store
from nerfw_ns.kernels.numba_cpu.tasks import Floats

_COLUMNS = 32 if "+avx512f" in get_host_cpu_features() else 16
"""Four rows of this many sums are enough to keep a core's multipliers busy, and fit in its registers."""


def padded(columns: int) -> int:
    return -(-columns // _COLUMNS) * _COLUMNS


@inlined
def product(
    rows: int, columns: int, depth: int, a: Floats, down: int, across: int, b: Floats, c: Floats, step: int, out: Floats
) -> None:
    """out = a · b + c. Rows are rounded up to 4, and columns must be `padded`.

    `a` has the strides `down` and `across`. The rows of `c` lie `step` apart, so with 0 it is a bias.
    """
    for column in range(0, columns, _COLUMNS):
        for row in range(0, rows, 4):
            start, factors = shifted(c, row * step + column), shifted(a, row * down)
            first, second = load(start, 0, _COLUMNS), load(start, step, _COLUMNS)
            third, fourth = load(start, 2 * step, _COLUMNS), load(start, 3 * step, _COLUMNS)
            for k in range(depth):
                vector = load(b, k * columns + column, _COLUMNS)
                first = first + factors[k * across] * vector
                second = second + factors[k * across + down] * vector
                third = third + factors[k * across + 2 * down] * vector
                fourth = fourth + factors[k * across + 3 * down] * vector
            for at, sums in enumerate((first, second, third, fourth)):
                store(out, (row + at) * columns + column, sums)
