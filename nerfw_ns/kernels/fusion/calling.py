"""Calling a fused function: tracing it once for each form of its arguments, and joining its kernels to autograd."""

from __future__ import annotations

import math
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import is_dataclass
from functools import wraps
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from nerfw_ns.kernels.fusion.program import Kernel, Kind, Place, Program, Runner, Write
from nerfw_ns.kernels.fusion.symbols import Symbol, Table

Compiler = Callable[[Kernel], Runner]
_Function = TypeVar("_Function", bound=Callable[..., Any])
_DTYPES = {"bool": torch.bool, "int": torch.int64, "float": torch.float32}
_MOST_VALUES = 4000
"""Of a function, which is about 90 samples' worth. Triton's time to compile grows faster than their number."""
_compiler: ContextVar[Compiler | None] = ContextVar("compiler", default=None)
_zeros: ContextVar[list[Tensor] | None] = ContextVar("zeros", default=None)
"""Cleared room for small sums, so that one launch serves all the means of a step."""
_tracing = threading.RLock()


@contextmanager
def fusing(compiler: Compiler | None) -> Iterator[None]:
    """In this thread, fused functions run as a backend's kernels. With None, or outside this, they run as written."""
    given, pool = _compiler.set(compiler), _zeros.set([] if _zeros.get() is None else _zeros.get())
    try:
        yield
    finally:
        _compiler.reset(given)
        _zeros.reset(pool)


def fused(function: _Function) -> _Function:
    """Marks a pure function that treats each ray by itself.

    Positional tensors have a row for each ray, or one row for all. Keyword tensors are shared, and can be indexed with
    the rays' integers. Both may come in tuples. A float may change from call to call, and so may those of a dataclass;
    other arguments are fixed in the kernel. Results have a row for each ray, or are a `.mean()` over all of them.
    """
    plans: dict[tuple, _Plan | None] = {}

    @wraps(function)
    def call(*arguments: Any, **shared: Any) -> Any:
        compiler = _compiler.get()
        if compiler is None:
            return function(*arguments, **shared)
        given = _Arguments(arguments, shared)
        key = (compiler, *given.form)
        if key not in plans:
            with _tracing, fusing(None):
                try:
                    plans[key] = _Plan(compiler, function, arguments, shared, given)
                except NotImplementedError as error:
                    warnings.warn(f"{function.__name__} runs unfused, because it uses {error}.", stacklevel=2)
                    plans[key] = None
        if (plan := plans[key]) is None or not given.rays:
            return function(*arguments, **shared)
        tensors = [given.tensors[at] for at in plan.used]
        results = iter(_Fused.apply(plan, given, *tensors) if plan.learning else plan.forward(given, tensors))
        return _rebuilt(plan.results, lambda leaf: next(results) if isinstance(leaf, Symbol) else leaf)

    return cast(_Function, call)


class _Arguments:
    """A call's tensors and numbers in order, and all else about it that a kernel depends on."""

    def __init__(self, arguments: tuple, shared: dict[str, Any]) -> None:
        self.tensors: list[Tensor] = []
        self.numbers: list[float] = [0.0]
        self.form: list[Any] = [*shared]
        self._take(arguments)
        self.own = len(self.tensors)
        self._take(tuple(shared.values()))
        shapes, learning = [tensor.shape for tensor in self.tensors], torch.is_grad_enabled()
        self.rays = rays = max([shape[0] for shape in shapes[: self.own] if shape])
        self.numbers[0] = 1 / max(rays, 1)
        for at, (tensor, shape) in enumerate(zip(self.tensors, shapes, strict=True)):
            if at < self.own and shape:
                layout: Any = (shape[0] == rays, shape[0] == 1, shape[1:], tensor.stride())
            else:
                self.tensors[at], layout = tensor.contiguous(), shape
            self.form.append((layout, tensor.dtype, learning and tensor.requires_grad))

    def _take(self, values: tuple) -> None:
        for value in values:
            if isinstance(value, Tensor):
                self.tensors.append(value)
                self.form.append(Tensor)
            elif isinstance(value, float):
                self.numbers.append(value)
                self.form.append(float)
            elif isinstance(value, tuple):
                self.form.append((type(value), len(value)))
                self._take(value)
            elif is_dataclass(value):
                numbers = _numbers_in(value)
                self.numbers += numbers.values()
                self.form.append(tuple(numbers))  # Their order differs in one that was read from a file.
            else:
                self.form.append(value)


def _numbers_in(settings: Any) -> dict[str, float]:
    return {name: value for name, value in vars(settings).items() if isinstance(value, int | float)}


def _rebuilt(tree: Any, replace: Callable[[Any], Any]) -> Any:
    if isinstance(tree, dict):
        return {name: _rebuilt(part, replace) for name, part in tree.items()}
    if isinstance(tree, tuple):
        parts = [_rebuilt(part, replace) for part in tree]
        return tree._make(parts) if hasattr(tree, "_make") else tuple(parts)
    return replace(tree)


class _Buffer(NamedTuple):
    """A tensor that a kernel writes."""

    shape: tuple[int, ...]
    """Without the rays, unless it is `summed`."""
    dtype: torch.dtype
    summed: bool


def _allocate(buffers: Sequence[_Buffer], rays: int, like: Tensor) -> list[Tensor]:
    """Those that are summed into are cleared together. Each starts on a multiple of 16 bytes."""
    sizes = [-(-math.prod(buffer.shape) // 4) * 4 for buffer in buffers if buffer.summed]
    cleared = iter(_cleared(sum(sizes), like).split(sizes) if sizes else ())
    return [
        next(cleared)[: math.prod(shape)].view(shape) if summed else like.new_empty((rays, *shape), dtype=dtype)
        for shape, dtype, summed in buffers
    ]


def _cleared(size: int, like: Tensor) -> Tensor:
    pool = _zeros.get()
    if pool is None or size > 32:
        return like.new_zeros(size, dtype=torch.float32)
    if not pool or pool[-1].device != like.device:
        pool[:] = like.new_zeros((16, 32), dtype=torch.float32).unbind()
    return pool.pop().data[:size]


class _Plan:
    """A function, traced for one form of its arguments."""

    def __init__(self, compiler: Compiler, function: Any, arguments: tuple, shared: dict, given: _Arguments) -> None:
        self._compiler, self._program = compiler, Program()
        self._positions: dict[int, int] = {}
        """Where in its ray's row each `read` lies, whatever the tensor's strides."""
        self._inputs: list[_Buffer] = []
        """The form of each tensor's gradient."""
        numbers, tensors = iter(range(1, len(given.numbers))), iter(enumerate(given.tensors))

        def number() -> Symbol:
            return Symbol(self._program, self._program.add("number", "float", detail=next(numbers)))

        # It must not call itself. That cycle would keep this call's tensors, and with them autograd's nodes of the
        # parameters, which belong to this call's stream and so break the capture of a CUDA graph on another.
        def stand_in(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                at, tensor = next(tensors)
                return self._input(at, tensor, given.rays if at < given.own and tensor.dim() else None)
            if isinstance(leaf, float):
                return number()
            return SimpleNamespace(**{name: number() for name in _numbers_in(leaf)}) if is_dataclass(leaf) else leaf

        self.results = function(*_rebuilt(arguments, stand_in), **_rebuilt(shared, stand_in))
        self._outputs: list[Symbol] = []
        _rebuilt(self.results, lambda leaf: self._outputs.append(leaf) if isinstance(leaf, Symbol) else None)
        self._dtypes = [tensor.dtype for tensor in given.tensors]
        self._buffers, writes = self._write_outputs()
        needed = self._program.needed(writes)
        if len(needed) > _MOST_VALUES:
            raise NotImplementedError("too many numbers for one ray")
        self.used = sorted({value.detail.tensor for value in needed.values() if value.op in ("read", "gather")})
        self._forward = self._compile(writes, [buffer.dtype for buffer in self._buffers])
        learnt = {at for at in self.used if given.tensors[at].requires_grad and torch.is_grad_enabled()}
        self._wanted = self._program.dependants(learnt)
        self.constant = [self._wanted.isdisjoint(output.numbers.flat) for output in self._outputs]
        self.learning = not all(self.constant)
        self._backward: dict[tuple, tuple[Runner, dict[int, _Buffer]]] = {}

    def _input(self, at: int, tensor: Tensor, rays: int | None) -> Symbol | None:
        kind: Kind = "float" if tensor.is_floating_point() else "bool" if tensor.dtype == torch.bool else "int"
        own = rays is not None and len(tensor) == rays
        self._inputs.append(_Buffer(tuple(tensor.shape[own:]), tensor.dtype if own else torch.float32, not own))
        if rays is None:
            return Table(self._program, at, kind, tensor.shape)
        if len(tensor) not in (rays, 1):
            return None
        reads = self._reads(at, kind, tensor.shape[1:], (tensor.stride(0) * own, *tensor.stride()[1:]))
        if len(set(reads)) < len(reads) and tensor.requires_grad:
            raise NotImplementedError("an expanded tensor")
        self._positions |= {number: position for position, number in enumerate(reads)}
        return Symbol(self._program, np.reshape(reads, (1, *tensor.shape[1:])))

    def _reads(self, at: int, kind: Kind, shape: Sequence[int], strides: Sequence[int]) -> list[int]:
        offsets = (
            sum(i * stride for i, stride in zip(index, strides[1:], strict=True)) for index in np.ndindex(*shape)
        )
        return [self._program.add("read", kind, detail=Place(at, strides[0], offset)) for offset in offsets]

    def _write_outputs(self) -> tuple[list[_Buffer], list[Write]]:
        program, buffers, writes = self._program, [], []
        for at, output in enumerate(self._outputs, len(self._dtypes)):
            numbers = output.numbers.ravel().tolist()
            if output.averaged:
                buffers.append(_Buffer((), torch.float32, True))
                writes.append(Write("sum", Place(at), self._over_rays(numbers[0])))
            elif output.shape[:1] == (1,):
                kind = program.widest(numbers)
                buffers.append(_Buffer(output.shape[1:], _DTYPES[kind], False))
                places = (Place(at, len(numbers), offset) for offset in range(len(numbers)))
                writes += [Write("store", to, program.cast(x, kind)) for to, x in zip(places, numbers, strict=True)]
            else:
                raise NotImplementedError("a result without a row for each ray")
        return buffers, writes

    def _over_rays(self, x: int) -> int:
        return self._program.apply("mul", x, self._program.add("number", "float", detail=0))

    def _compile(self, writes: list[Write], further: list[torch.dtype]) -> Runner:
        """The kernel takes only the tensors that are used, and then the further ones."""
        needed, count = self._program.needed(writes), len(self._dtypes)
        order = {at: new for new, at in enumerate([*self.used, *range(count, count + len(further))])}

        def moved(place: Any) -> Any:
            return place._replace(tensor=order[place.tensor]) if isinstance(place, Place) else place

        values = {number: value._replace(detail=moved(value.detail)) for number, value in needed.items()}
        dtypes = [*(self._dtypes[at] for at in self.used), *further]
        return self._compiler(Kernel(values, [write._replace(place=moved(write.place)) for write in writes], dtypes))

    def forward(self, given: _Arguments, tensors: Sequence[Tensor]) -> list[Tensor]:
        results = _allocate(self._buffers, given.rays, given.tensors[0])
        self._forward(given.rays, [*tensors, *results], given.numbers)
        return results

    def backward(
        self, rays: int, numbers: list[float], tensors: Sequence[Tensor], slopes: Sequence[Tensor | None]
    ) -> list[Tensor | None]:
        form = tuple(None if slope is None else slope.stride() for slope in slopes)
        if form not in self._backward:
            with _tracing:
                self._backward[form] = self._differentiate(form)
        run, buffers = self._backward[form]
        gradients = dict(zip(buffers, _allocate(list(buffers.values()), rays, tensors[0]), strict=True))
        run(rays, [*tensors, *(slope for slope in slopes if slope is not None), *gradients.values()], numbers)
        return [gradients.get(at) for at in self.used]

    def _differentiate(self, form: tuple) -> tuple[Runner, dict[int, _Buffer]]:
        """The kernel works the forward pass out again, which costs less than storing it."""
        program = self._program
        seeds: list[tuple[int, int]] = []
        given = [(output, strides) for output, strides in zip(self._outputs, form, strict=True) if strides is not None]
        for at, (output, strides) in enumerate(given, len(self._dtypes)):
            reads = self._reads(at, "float", output.shape[1:], strides or (0,))
            slopes = map(self._over_rays, reads) if output.averaged else reads
            seeds += zip(output.numbers.ravel().tolist(), slopes, strict=True)
        by_tensor: dict[int, dict[int, int]] = {}
        for number, slope in program.differentiate(seeds, self._wanted).items():
            by_tensor.setdefault(program.values[number].detail.tensor, {})[number] = slope
        buffers, writes = {at: self._inputs[at] for at in by_tensor}, []
        for to, (at, found) in enumerate(by_tensor.items(), len(self._dtypes) + len(given)):
            if buffers[at].summed:
                for number, slope in found.items():
                    read = program.values[number]
                    place = Place(to, 0, self._positions.get(number, read.detail.offset))
                    writes.append(Write("scatter" if read.operands else "sum", place, slope, *read.operands))
            else:
                row = [program.constant(0.0)] * math.prod(buffers[at].shape)
                for number, slope in found.items():
                    row[self._positions[number]] = slope
                writes += [Write("store", Place(to, len(row), offset), slope) for offset, slope in enumerate(row)]
        further = [torch.float32] * len(given) + [buffer.dtype for buffer in buffers.values()]
        return self._compile(writes, further), buffers


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: _Plan, given: _Arguments, *tensors: Tensor) -> tuple[Tensor, ...]:
        results = plan.forward(given, tensors)
        ctx.plan, ctx.rays, ctx.numbers = plan, given.rays, given.numbers
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(result for result, fixed in zip(results, plan.constant, strict=True) if fixed))
        return tuple(results)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *slopes: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.plan.backward(ctx.rays, ctx.numbers, ctx.saved_tensors, slopes)
