"""Working out a step's gradients by replaying a CUDA graph, once that is shown to give what the plain step gives."""

import gc
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nerfw_ns.kernels.reference import TorchBackend

TOLERANCE = 0.05
"""Of a gradient's length. Atomic sums and float16 stay far below it; other rays or a stale input go far above."""
_WARM_UP = 2
"""Plain steps before a capture, in which kernels are compiled and libraries allocate."""


class Losses(NamedTuple):
    total: Tensor
    terms: dict[str, Tensor]
    metrics: dict[str, Tensor]


class _Outcome(NamedTuple):
    losses: Losses
    gradients: list[Tensor | None]


def capture_on_cuda(work: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
    """What replays the work, and the work's result, whose tensors each replay fills."""
    gc.collect()  # A compiler's tracebacks can hold earlier steps, whose autograd nodes belong to another stream.
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        work()  # A rehearsal: cuBLAS allocates when it first meets a stream.
        try:
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):  # The viewer has threads.
                result = work()
        except Exception:
            # torch's random numbers stay in the mode for capturing until a capture ends well.
            with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=side, capture_error_mode="thread_local"):
                torch.rand(1, device=side.device)
            raise
    torch.cuda.current_stream().wait_stream(side)
    return graph.replay, result


class Replays:
    """`work` fills the parameters' gradients from the random state, which `seed` sets anew for the present step.

    There is a graph for each phase. It is captured at one step and checked at the next of its phase, so that anything
    frozen into it shows. All that goes wrong is told to `warn`, and training goes on with plain steps.
    """

    def __init__(
        self,
        work: Callable[[], Losses],
        seed: Callable[[], None],
        parameters: Sequence[Tensor],
        warn: Callable[[str], None],
    ) -> None:
        self._work, self._seed, self._parameters, self._warn = work, seed, parameters, warn
        self._steps: dict[Hashable, int] = {}
        self._graphs: dict[Hashable, tuple[Callable[[], None], _Outcome]] = {}
        self._trusted: set[Hashable] = set()
        self.failure: str | None = None

    @property
    def active(self) -> bool:
        return bool(self._trusted)

    def check_fusion(self, backend: TorchBackend) -> None:
        """Hold a step with the backend's fused kernels against one without, and do without them if they differ."""
        compiler, backend.compiler = backend.compiler, None
        if compiler is None:
            return
        expected = self._plain()
        backend.compiler = compiler
        try:
            problem = _difference(self._plain(), expected)
        except Exception as error:  # Compilers fail with errors of every type.
            problem = _in_one_line(error)
        if problem is not None:
            backend.compiler = None
            self._warn(f"The fused kernels are not used, so training is slower: {problem}. Please report this.")

    def run(self, phase: Hashable) -> Losses:
        if phase in self._trusted:
            return self._adopt(self._replay(phase), copy=True)
        outcome = self._plain()
        if phase is not None and self.failure is None:
            self._steps[phase] = self._steps.get(phase, 0) + 1
            try:
                self._advance(phase, outcome)
            except Exception as error:  # Whatever a part does that a capture forbids.
                self.failure = _in_one_line(error)
            if self.failure is not None:
                self._graphs, self._trusted = {}, set()
                self._warn(f"Steps are not replayed as a CUDA graph, so training is slower: {self.failure}.")
        return self._adopt(outcome, copy=False)

    def _advance(self, phase: Hashable, plain: _Outcome) -> None:
        if phase not in self._graphs:
            if self._steps[phase] > _WARM_UP:
                self._graphs[phase] = capture_on_cuda(self._fresh)
        elif all(value.isfinite().all() for value in (plain.losses.total, *plain.gradients) if value is not None):
            self.failure = _difference(self._replay(phase), plain)
            self._trusted.add(phase)

    def _fresh(self) -> _Outcome:
        for value in self._parameters:
            value.grad = None
        return _Outcome(self._work(), [value.grad for value in self._parameters])

    def _plain(self) -> _Outcome:
        self._seed()
        return self._fresh()

    def _replay(self, phase: Hashable) -> _Outcome:
        replay, outcome = self._graphs[phase]
        self._seed()
        replay()
        return outcome

    def _adopt(self, outcome: _Outcome, copy: bool) -> Losses:
        for value, gradient in zip(self._parameters, outcome.gradients, strict=True):
            value.grad = gradient
        if not copy:
            return outcome.losses
        total, terms, metrics = outcome.losses  # The next replay overwrites these.
        values = iter(torch.stack([total, *terms.values(), *metrics.values()]).unbind())
        return Losses(next(values), {name: next(values) for name in terms}, {name: next(values) for name in metrics})


def _difference(actual: _Outcome, expected: _Outcome) -> str | None:
    """What overflowed in the expected step says nothing."""
    terms = actual.losses.terms
    pairs = {f"the term {name}": (terms.get(name), value) for name, value in expected.losses.terms.items()}
    for number, pair in enumerate(zip(actual.gradients, expected.gradients, strict=True)):
        pairs[f"the gradient of parameter {number}"] = pair  # type: ignore[assignment]
    largest = max(
        (float(value.norm().nan_to_num(0, 0)) for value in expected.gradients if value is not None), default=0
    )
    for name, (found, wanted) in pairs.items():
        if found is None or wanted is None:
            if found is not wanted:
                return f"{name} is missing from one of two steps that should be equal"
        elif (size := float(wanted.norm())) < float("inf"):
            # A gradient that is a sum of much larger numbers is mostly rounding.
            slack = 1e-6 if wanted.dim() == 0 else 1e-4 * largest
            if not (error := float((found - wanted).norm())) <= TOLERANCE * size + slack:
                return f"{name} differs from a plain step's by {error / (size + slack):.0%}"
    return None


def _in_one_line(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return (
        f"{type(error).__name__}: {lines[0 if isinstance(error, RuntimeError) else -1][:200]}" if lines else repr(error)
    )
