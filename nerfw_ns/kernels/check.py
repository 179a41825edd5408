"""Comparing a backend with the reference, so that a wrong kernel cannot train silently."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from nerfw_ns.kernels.fusion import fused, fusing
from nerfw_ns.kernels.layout import GridLayout
from nerfw_ns.kernels.reference import DensityNetwork, Proposal, TorchBackend, Touched
from nerfw_ns.kernels.spacing import Samples, Spacing

TOLERANCE = 2e-3
HALF_TOLERANCE = 2e-2
"""For results that pass through float16. Both are shares of the largest expected value."""


@dataclass(frozen=True)
class Sizes:
    """The defaults leave tiles partly empty. Triton also compiles another kernel if a size is a multiple of 16."""

    rays: int = 37
    samples: int = 29
    bins: int = 180
    hidden: int = 64
    layout: GridLayout = GridLayout.build(levels=4, features=4, base_resolution=5, growth=2.3, log2_entries=11)  # noqa: RUF009


class Difference(NamedTuple):
    kernel: str
    error: float
    """The worst over the kernel's values and gradients. Infinite if any is NaN or has the wrong shape."""
    tolerance: float


class WrongKernel(Exception):
    """A backend disagrees with the reference."""


class _Case(NamedTuple):
    kernel: str
    run: Callable[..., Sequence[Tensor | None]]
    """Takes a backend, then `variables`, then `constants`."""
    variables: Sequence[Tensor]
    constants: Sequence[Tensor] = ()
    autocasts: bool = False


def verify(backend: TorchBackend, device: torch.device, sizes: Sizes | None = None) -> None:
    for kernel, error, tolerance in compare(backend, device, sizes or Sizes()):
        if error > tolerance:
            raise WrongKernel(f"its {kernel} differs from the reference by {error:.2g} (allowed: {tolerance:g})")


def verify_splatting(backend: TorchBackend, device: torch.device) -> None:
    """Apart from the rest, as only exports need it, and its fault must not stop training."""
    footprints = torch.rand(150, 10, generator=torch.Generator().manual_seed(0))
    footprints = footprints * torch.tensor([40, 30, 0.5, 0.04, 0.5, 1, 1, 1, 1, 5]) + torch.tensor(
        [-2, -2, *[0.03] * 8]
    )
    case = _Case("blending of splats", lambda b, given: [b.blend(given, 6, 9)], [footprints])
    pairs = zip(
        _results(case, backend, device, False), _results(case, TorchBackend(), footprints.device, False), strict=True
    )
    if (
        error := max(relative_error(*pair) for pair in pairs)
    ) > HALF_TOLERANCE:  # A pixel may lie on a splat's very rim.
        raise WrongKernel(f"its {case.kernel} differs from the reference by {error:.2g}")


def compare(backend: TorchBackend, device: torch.device, sizes: Sizes) -> list[Difference]:
    """Every kernel on `device` against the reference on the CPU. Uses no global random state, and works in any mode."""
    differences, has_half = [], device.type != "cpu" or torch.__version__ >= "2.2"
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        for case in _cases(sizes):
            expected = _results(case, TorchBackend(), torch.device("cpu"), half=False)
            for half in (False, True) if case.autocasts and has_half else (False,):
                actual = _results(case, backend, device, half)
                error = max(relative_error(*pair) for pair in zip(actual, expected, strict=True))
                name, tolerance = (f"{case.kernel} in float16", HALF_TOLERANCE) if half else (case.kernel, TOLERANCE)
                differences.append(Difference(name, error, tolerance))
    return differences


def relative_error(actual: Tensor, expected: Tensor) -> float:
    if actual.shape != expected.shape or not actual.isfinite().all():
        return float("inf")
    return float((actual.to(expected) - expected).abs().max() / expected.abs().max())


def _results(case: _Case, backend: TorchBackend, device: torch.device, half: bool) -> list[Tensor]:
    variables = [value.detach().to(device).requires_grad_() for value in case.variables]
    with torch.autocast(device.type, torch.float16 if half else None, enabled=half, cache_enabled=False):
        outputs = case.run(backend, *variables, *(value.to(device) for value in case.constants))
    results = [value for value in outputs if value is not None]
    if variables:
        generator = torch.Generator().manual_seed(1)
        slopes = [(torch.rand(value.shape, generator=generator) * 2 - 0.5).to(value) for value in results]
        with torch.autocast(device.type, enabled=False):
            results += torch.autograd.grad(results, variables, slopes)
    return [value.detach() for value in results]


def _cases(sizes: Sizes) -> Iterator[_Case]:
    generator = torch.Generator().manual_seed(0)
    rays, samples, layout = sizes.rays, sizes.samples, sizes.layout

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator)

    # The slope jumps at a cell's face, so there a last digit could change it.
    positions = uniform(rays * samples, 3)
    within = (positions[..., None] * torch.tensor(layout.scales) + 0.5).frac()
    positions = positions[((within - 0.5).abs() < 0.49).flatten(1).all(1)]
    if rays * samples % 16 == 0:
        positions = positions[: len(positions) // 16 * 16]
    table = normal(layout.num_parameters)
    yield _Case("hash grid", lambda b, *inputs: [b.encode(*inputs, layout)], [positions, table], autocasts=True)

    depths = [uniform(rays, samples) ** 4 * (8 / samples) for _ in range(2)]
    yield _Case("compositing", lambda b, static: b.composite(static), depths[:1])
    yield _Case("joint compositing", lambda b, *both: b.composite(*both), depths)

    origins = normal(rays, 3) * 1.5
    directions = F.normalize(normal(rays, 3) * 0.7 - origins, dim=-1)
    spacing = Spacing.plan(origins, directions, uniform(rays) * 0.3, torch.full((rays,), 16.0), uniform(rays) * 0.01)
    grid, jitter = normal(16, 16, 16), uniform(rays)

    def sample(backend: TorchBackend, grid: Tensor, jitter: Tensor, *spacing: Tensor) -> Samples:
        return backend.sample(Spacing(*spacing), Proposal(grid, sizes.bins, 2.0), jitter, samples)

    yield _Case("sampling", sample, [], [grid - 1, jitter, *spacing])

    def loss(backend: TorchBackend, grid: Tensor, jitter: Tensor, edges: Tensor, *rest: Tensor) -> Sequence[Tensor]:
        return [backend.proposal_loss(Spacing(*rest[1:]), Proposal(grid, sizes.bins, 2.0), jitter, edges, rest[0])]

    edges, weights = uniform(rays, samples + 1).sort().values, normal(rays, samples + 1).softmax(-1)[:, :-1]
    yield _Case("proposal loss", loss, [grid], [jitter, edges, weights, *spacing])

    def integrate(backend: TorchBackend, encoded: Tensor, *rest: Tensor) -> Sequence[Tensor]:
        return backend.integrate(encoded, rest[-1], DensityNetwork(*rest[:-1]))

    # Multiples of 1/4 and 1/16 multiply exactly in float16 and TF32, so no rounding can flip a ReLU.
    encoded = (normal(rays * samples, layout.levels, layout.features) * 4).round() / 4
    hidden_weight = (normal(layout.levels * layout.features, sizes.hidden) * 3).round() / 16
    hidden_bias = (normal(sizes.hidden) * 16).round() / 64 + 1 / 128
    network = [hidden_weight, hidden_bias, normal(sizes.hidden) * sizes.hidden**-0.5, torch.zeros(1)]
    lengths = uniform(rays, samples) * (2 / samples)
    lengths[1::3, -1] = 1e9  # These rays end on the ground.
    yield _Case("density network", integrate, [encoded, *network], [lengths], autocasts=True)

    def trace(backend: TorchBackend, table: Tensor, positions: Tensor, *rest: Tensor) -> Sequence[Tensor]:
        lengths, widths, *network = rest
        return backend.trace(
            Samples(lengths, lengths, lengths, positions, widths), None, table, layout, DensityNetwork(*network)
        )

    # No unit of this network is near its ReLU's corner.
    network[1], widths = 8 * hidden_bias.sign(), uniform(rays, samples) ** 2 * (3 / layout.scales[0])
    network[2] = network[2] / 16
    yield _Case("fading of levels", trace, [table], [uniform(rays, samples, 3), lengths, widths, *network])

    def rowwise(backend: TorchBackend, *inputs: Tensor) -> Sequence[Tensor]:
        with fusing(backend.compiler):
            return _of_every_kind(inputs[0], inputs[2], table=inputs[1])

    yield _Case("fused arithmetic", rowwise, [normal(rays, 3), normal(5, 3)], [(uniform(rays) * 5).long()])

    def touched(backend: TorchBackend, *inputs: Tensor) -> Sequence[Tensor]:
        grid = Touched(*(value.clone() for value in inputs[:4]))
        step, scale, skip = inputs[4]
        backend.update_touched(grid, step, scale, skip, 0.3, 0.01, 1e-15, 1e-3)
        return grid.values, grid.squares, grid.last_steps

    state = [normal(4096), 8 * normal(4096) * (uniform(4096) < 0.3), uniform(4096) * 0.1, (uniform(4096) * 40).floor()]
    yield _Case("update of touched entries", touched, [], [*state, torch.tensor([40.0, 8.0, 0.0])])


@fused
def _of_every_kind(x: Tensor, rows: Tensor, *, table: Tensor) -> tuple[Tensor, ...]:
    """Reads, gathers, stores, sums and scatters, and every operation on a number."""
    y = torch.where(
        (x > 0) & (x <= 1) | (rows[:, None] >> 1 != 1), x.sin() * table[rows], x.cos() / (2 + table[0].abs())
    )
    z = (y * y + 1).sqrt().log() - y.sigmoid().exp() + x.floor() + ((4 * x).long() & 3)
    return z, z.square().mean()
