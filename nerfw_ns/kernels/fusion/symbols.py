"""A stand-in for a tensor that records what is done to one ray. It offers the operations that the parts use.

Its first axis, the rays, has length 1. Any other operation raises `NotImplementedError`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partialmethod, reduce
from typing import Any

import numpy as np
import torch

from nerfw_ns.kernels.fusion.program import Kind, Place, Program


class Symbol:
    def __init__(self, program: Program, numbers: Any, averaged: bool = False) -> None:
        self.program, self.numbers = program, np.asarray(numbers)
        self.averaged = averaged
        """Whether this stands for its mean over the rays."""

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: tuple = (), options: Any = None) -> Any:
        first = arguments[0][0] if isinstance(arguments[0], list | tuple) else arguments[0]
        if not isinstance(first, Symbol):
            raise NotImplementedError(f"{function.__name__} of a tensor that is not an argument")
        return getattr(first, function.__name__)(*arguments[first is arguments[0] :], **(options or {}))

    def __getattr__(self, name: str) -> Any:
        raise (AttributeError if name.startswith("__") else NotImplementedError)(name)

    def __bool__(self) -> bool:
        raise NotImplementedError("a branch on a value")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.numbers.shape

    def _like(self, numbers: Any) -> Symbol:
        return Symbol(self.program, numbers, self.averaged)

    def _lift(self, other: Any) -> Symbol:
        if isinstance(other, torch.Tensor):
            raise NotImplementedError("a tensor that is not an argument")
        return other if isinstance(other, Symbol) else Symbol(self.program, self.program.constant(other))

    def _each(self, make: Callable[..., int], *operands: Symbol) -> Any:
        return np.asarray(np.frompyfunc(make, len(operands), 1)(*(x.numbers for x in operands)), dtype=int)

    def _apply(self, op: str, *others: Any, swap: bool = False) -> Symbol:
        operands = [self, *map(self._lift, others)][:: -1 if swap else 1]
        means, rest = [x for x in operands if x.averaged], [x for x in operands if not x.averaged]
        affine = op in ("add", "sub") or (len(means) == 1 and (op == "mul" or (op == "div" and operands[0].averaged)))
        if means and (not affine or any(self.program.varies[n] for x in rest for n in x.numbers.flat)):
            raise NotImplementedError(f"{op} of a mean over the rays")
        return Symbol(self.program, self._each(lambda *x: self.program.apply(op, *x), *operands), bool(means))

    def _cast(self, kind: Kind) -> Symbol:
        return self._like(self._each(lambda x: self.program.cast(x, kind), self))

    # Moving numbers about.

    def __getitem__(self, key: Any) -> Symbol:
        if any(isinstance(part, Symbol) for part in (key if isinstance(key, tuple) else [key])):
            raise NotImplementedError("a lookup in anything but a keyword argument")
        return self._like(self.numbers[key])

    def unbind(self, dim: int) -> tuple[Symbol, ...]:
        return tuple(map(self._like, np.moveaxis(self.numbers, dim, 0)))

    def split(self, sizes: int | Sequence[int], dim: int) -> tuple[Symbol, ...]:
        cuts = range(sizes, self.shape[dim], sizes) if isinstance(sizes, int) else np.cumsum(sizes)[:-1]
        return tuple(map(self._like, np.split(self.numbers, list(cuts), dim)))

    def cat(self, parts: Sequence[Symbol], dim: int) -> Symbol:
        return self._like(np.concatenate([part.numbers for part in parts], dim))

    def stack(self, parts: Sequence[Symbol], dim: int) -> Symbol:
        return self._like(np.stack([part.numbers for part in parts], dim))

    def roll(self, shift: int, dim: int) -> Symbol:
        return self._like(np.roll(self.numbers, shift, dim))

    def unflatten(self, dim: int, sizes: Sequence[int]) -> Symbol:
        dim %= self.numbers.ndim
        return self._like(self.numbers.reshape(*self.shape[:dim], *sizes, *self.shape[dim + 1 :]))

    def full_like(self, value: Any) -> Symbol:
        return Symbol(self.program, np.broadcast_to(self._lift(value).float().numbers, self.shape))

    def contiguous(self) -> Symbol:
        return self

    def detach(self) -> Symbol:
        return self._like(self._each(lambda x: self.program.add("detach", self.program.values[x].kind, x), self))

    ones_like, zeros_like = partialmethod(full_like, 1), partialmethod(full_like, 0)
    float, long = partialmethod(_cast, "float"), partialmethod(_cast, "int")

    # Operations that the backends provide.

    __add__, __radd__ = partialmethod(_apply, "add"), partialmethod(_apply, "add", swap=True)
    __sub__, __rsub__ = partialmethod(_apply, "sub"), partialmethod(_apply, "sub", swap=True)
    __mul__, __rmul__ = partialmethod(_apply, "mul"), partialmethod(_apply, "mul", swap=True)
    __truediv__, __rtruediv__ = partialmethod(_apply, "div"), partialmethod(_apply, "div", swap=True)
    __lt__, __gt__ = partialmethod(_apply, "lt"), partialmethod(_apply, "lt", swap=True)
    __le__, __ge__ = partialmethod(_apply, "le"), partialmethod(_apply, "le", swap=True)
    __ne__ = partialmethod(_apply, "ne")  # type: ignore[assignment]
    __and__, __or__ = partialmethod(_apply, "and"), partialmethod(_apply, "or")
    __rshift__ = partialmethod(_apply, "shift")
    abs, floor, sqrt = partialmethod(_apply, "abs"), partialmethod(_apply, "floor"), partialmethod(_apply, "sqrt")
    exp, log, sigmoid = partialmethod(_apply, "exp"), partialmethod(_apply, "log"), partialmethod(_apply, "sigmoid")
    maximum, minimum = partialmethod(_apply, "max"), partialmethod(_apply, "min")
    sin, cos, where = partialmethod(_apply, "sin"), partialmethod(_apply, "cos"), partialmethod(_apply, "where")

    # Operations that are made of those.

    def __eq__(self, other: Any) -> Symbol:  # type: ignore[override]
        return ~(self != other)

    def __neg__(self) -> Symbol:
        return 0 - self

    def __invert__(self) -> Symbol:
        return self.where(False, True)

    def __pow__(self, power: int) -> Symbol:
        if not (isinstance(power, int) and power > 0):
            raise NotImplementedError(f"a power of {power}")
        return reduce(lambda a, b: a * b, [self] * power)

    square = partialmethod(__pow__, 2)

    def relu(self) -> Symbol:
        return (self <= 0).where(0, self)

    def rsqrt(self) -> Symbol:
        return 1 / self.sqrt()

    def clamp(self, min: Any = None, max: Any = None) -> Symbol:
        raised = self if min is None else self.maximum(min)
        return raised if max is None else raised.minimum(max)

    def lerp(self, end: Any, weight: Any) -> Symbol:
        return self + weight * (end - self)

    def addcmul(self, first: Any, second: Any) -> Symbol:
        return self + first * second

    def tanh(self) -> Symbol:
        return 2 * (2 * self).sigmoid() - 1

    def expm1(self) -> Symbol:
        x = self.clamp(-0.1, 0.1)
        series = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
        return (self.abs() < 0.1).where(series, self.exp() - 1)

    def softplus(self) -> Symbol:
        x = self.clamp(max=20).exp()
        series = x * (1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4))))
        return (self > 20).where(self, (x < 0.03).where(series, (1 + x).log()))

    def logaddexp(self, other: Symbol) -> Symbol:
        larger = self.maximum(other).detach()
        return larger + ((self - larger).exp() + (other - larger).exp()).log()

    def _reduce(self, join: Callable[[Symbol, Symbol], Symbol], dim: int, keepdim: bool = False) -> Symbol:
        result = reduce(join, self.unbind(dim))
        return self._like(np.expand_dims(result.numbers, dim)) if keepdim else result

    sum = partialmethod(_reduce, lambda a, b: a + b)
    amax, amin = partialmethod(_reduce, lambda a, b: a.maximum(b)), partialmethod(_reduce, lambda a, b: a.minimum(b))

    def mean(self, dim: int | None = None, keepdim: bool = False) -> Symbol:
        if dim is not None:
            return self.sum(dim, keepdim) * (1 / self.shape[dim])
        return Symbol(self.program, self._like(self.numbers.ravel()).float().mean(0).numbers, averaged=True)

    def norm(self, dim: int, keepdim: bool = False) -> Symbol:
        squared = self.square().sum(dim, keepdim)
        return (squared != 0).where((squared != 0).where(squared, 1).sqrt(), 0)

    def cumsum(self, dim: int) -> Symbol:
        totals = list(self.unbind(dim))
        for at in range(1, len(totals)):
            totals[at] = totals[at - 1] + totals[at]
        return self.stack(totals, dim)


class Table(Symbol):
    """A contiguous tensor that all rays share. Each ray may look up its own entries, with its first indices."""

    def __init__(self, program: Program, tensor: int, kind: Kind, shape: Sequence[int]) -> None:
        self.program, self.averaged = program, False
        self._tensor, self._kind, self._shape = tensor, kind, tuple(shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def numbers(self) -> Any:  # type: ignore[override]
        places = (Place(self._tensor, 0, offset) for offset in range(math.prod(self._shape)))
        return np.reshape([self.program.add("read", self._kind, detail=place) for place in places], self._shape)

    def __getitem__(self, key: Any) -> Symbol:
        parts = key if isinstance(key, tuple) else (key,)
        if not any(isinstance(part, Symbol) for part in parts):
            return self._like(self.numbers[key])
        index, fixed = self._lift(0), 0
        for axis, part in enumerate(parts):
            stride = math.prod(self._shape[axis + 1 :])
            if isinstance(part, Symbol):  # Clamped, so that not even a NaN reads outside.
                index = index + part.clamp(0, self._shape[axis] - 1) * stride
            else:
                fixed += range(self._shape[axis])[part] * stride
        rest, starts = self._shape[len(parts) :], index.numbers
        entries = [
            self.program.add("gather", self._kind, int(start), detail=Place(self._tensor, 0, fixed + offset))
            for start in starts.flat
            for offset in range(math.prod(rest))
        ]
        return self._like(np.reshape(entries, (*starts.shape, *rest)))
