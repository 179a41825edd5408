"""Static and transient samples composited together."""

from jaxtyping import Float
from torch import Tensor

from nerfw_ns.kernels.reference import TorchBackend


def composite_jointly(
    backend: TorchBackend,
    static_depths: Float[Tensor, "ray sample"],
    static_rgb: Float[Tensor, "ray sample 3"],
    transient_depths: Float[Tensor, "ray sample"],
    transient_rgb: Float[Tensor, "ray sample 3"],
    transient_beta: Float[Tensor, "ray sample"],
    beta_min: float,
    background: float,
) -> dict[str, Tensor]:
    """C = Σ T_k (α(σ_k δ_k) c_k + α(σ'_k δ_k) c'_k) and β = Σ T_k α(σ'_k δ_k) β'_k + β_min, from optical depths σδ."""
    static, transient = backend.composite(static_depths, transient_depths)
    assert transient is not None
    rgb_transient = (transient[..., None] * transient_rgb).sum(1)
    escaped = (-(static_depths + transient_depths).sum(-1, keepdim=True)).exp()
    return {
        "rgb_full": (static[..., None] * static_rgb).sum(1) + rgb_transient + background * escaped,
        "rgb_transient": rgb_transient,
        "transient_alpha": transient.sum(-1, keepdim=True),
        "beta": (transient * transient_beta).sum(-1, keepdim=True) + beta_min,
    }
