"""Small linear maps that differ from ray to ray."""

from jaxtyping import Float
from torch import Tensor


def times(matrices: Float[Tensor, "#ray entry"], vectors: Float[Tensor, "ray column"]) -> Float[Tensor, "ray row"]:
    """Flat row-major matrices, one for each ray or one for all, times the rays' vectors."""
    matrices = matrices.unflatten(1, (-1, vectors.shape[1]))
    if isinstance(vectors, Tensor) and len(matrices) == 1 and vectors.device.type == "cpu":  # Unfused, it is faster.
        return vectors @ matrices[0].T
    return (matrices * vectors[:, None]).sum(-1)
