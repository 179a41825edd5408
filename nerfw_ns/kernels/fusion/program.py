"""What a function does to one ray, as a graph of operations on single numbers, and that graph's derivative."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

Kind = Literal["bool", "int", "float"]
_RANK = ("bool", "int", "float")


class Value(NamedTuple):
    """One number of one ray. Its operands are earlier values, by their place in the program."""

    op: str
    kind: Kind
    operands: tuple[int, ...]
    detail: Any = None
    """A `constant`'s value, a `number`'s place among the call's numbers, or the `Place` of a `read` or `gather`."""


class Place(NamedTuple):
    """In one of a call's tensors: `ray · stride + offset`. A stride of 0 is the same place for every ray."""

    tensor: int
    stride: int = 0
    offset: int = 0


class Write(NamedTuple):
    """A value is stored at its ray's place, summed over the rays into one place, or added at an `entry` of a table."""

    how: Literal["store", "sum", "scatter"]
    place: Place
    value: int
    entry: int | None = None


class Kernel(NamedTuple):
    """Tensors that are summed or scattered into must hold zeros."""

    values: dict[int, Value]
    """Only those that are needed, each after its operands."""
    writes: list[Write]
    dtypes: list[torch.dtype]


Runner = Callable[[int, Sequence[Tensor], Sequence[float]], None]
"""Runs a kernel on so many rays, with a call's tensors and numbers."""


class Program:
    """Equal values are made once."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self.varies: list[bool] = []
        """Whether each value can differ from ray to ray."""
        self._known: dict[Value, int] = {}

    def add(self, op: str, kind: Kind, *operands: int, detail: Any = None) -> int:
        value = Value(op, kind, operands, detail)
        number = self._known.setdefault(value, len(self.values))
        if number == len(self.values):
            self.values.append(value)
            self.varies.append(any(self.varies[x] for x in operands) or (op == "read" and detail.stride != 0))
        return number

    def constant(self, number: float) -> int:
        kind: Kind = "bool" if isinstance(number, bool) else "int" if isinstance(number, int) else "float"
        return self.add("constant", kind, detail=number)

    def cast(self, x: int, kind: Kind) -> int:
        value = self.values[x]
        if value.kind == kind:
            return x
        if value.op == "constant":
            return self.constant({"bool": bool, "int": int, "float": float}[kind](value.detail))
        if kind == "bool":
            return self.apply("ne", x, self.constant(0))
        return self.add("cast", kind, self.cast(x, "float") if kind == "int" else x)

    def apply(self, op: str, *operands: int) -> int:
        """An operation, with torch's rules for mixing kinds."""
        if op == "where":
            kind = self.widest(operands[1:])
            return self.add(op, kind, self.cast(operands[0], "bool"), *(self.cast(x, kind) for x in operands[1:]))
        kind = self.widest(operands)
        if op in ("div", "sqrt", "exp", "log", "sin", "cos", "sigmoid"):
            kind = "float"
        elif kind == "bool" and op in ("mul", "add"):
            op = "and" if op == "mul" else "or"
        operands = tuple(self.cast(x, kind) for x in operands)
        for x, other in (operands, operands[::-1]) if op in ("mul", "add") else ():
            if self.values[x].op == "constant" and self.values[x].detail == (op == "mul"):
                return other
        return self.add(op, "bool" if op in ("lt", "le", "ne") else kind, *operands)

    def widest(self, operands: Iterable[int]) -> Kind:
        return max((self.values[x].kind for x in operands), key=_RANK.index)

    def needed(self, writes: list[Write]) -> dict[int, Value]:
        """The values behind these writes, ordered depth first, so that few are alive at a time."""
        ordered: dict[int, Value] = {}
        pending = [x for write in reversed(writes) for x in (write.entry, write.value) if x is not None]
        while pending:
            missing = [x for x in self.values[pending[-1]].operands if x not in ordered]
            if missing:
                pending += reversed(missing)
            else:
                number = pending.pop()
                ordered.setdefault(number, self.values[number])
        return ordered

    def dependants(self, tensors: set[int]) -> set[int]:
        """The values through which a gradient reaches these tensors."""
        found: set[int] = set()
        for number, value in enumerate(self.values):
            if value.op in ("read", "gather"):
                if value.detail.tensor in tensors:
                    found.add(number)
            elif value.kind == "float" and value.op not in ("detach", "floor") and found.intersection(value.operands):
                found.add(number)
        return found

    def differentiate(self, seeds: Iterable[tuple[int, int]], wanted: set[int]) -> dict[int, int]:
        """From pairs of a value and its gradient, the gradient of each `read` and `gather` among those `wanted`."""
        slopes: dict[int, int] = {}

        def credit(x: int, slope: int) -> None:
            if x in wanted:
                slopes[x] = self.apply("add", slopes[x], slope) if x in slopes else slope

        for x, slope in seeds:
            credit(x, slope)
        for number in sorted(wanted, reverse=True):
            value = self.values[number]
            if number in slopes and value.op not in ("read", "gather"):
                for side, x in enumerate(value.operands):
                    if x in wanted:
                        credit(x, self._pull_back(number, side, slopes[number]))
                del slopes[number]
        return slopes

    def _pull_back(self, y: int, side: int, slope: int) -> int:
        """The gradient of operand number `side` of `y`."""
        do, (op, _, operands, _), zero = self.apply, self.values[y], self.constant(0.0)
        x = operands[side]
        match op:
            case "add":
                return slope
            case "sub":
                return do("sub", zero, slope) if side else slope
            case "mul":
                return do("mul", slope, operands[1 - side])
            case "div":
                share = do("div", slope, operands[1])
                return do("sub", zero, do("mul", share, y)) if side else share
            case "where":
                return do("where", operands[0], *((slope, zero) if side == 1 else (zero, slope)))
            case "max" | "min":
                second = do("lt", *operands[:: 1 if op == "max" else -1])
                return do("where", second, *((slope, zero) if side else (zero, slope)))
            case "abs":
                return do(
                    "where", do("lt", zero, x), slope, do("where", do("lt", x, zero), do("sub", zero, slope), zero)
                )
            case "sqrt":
                return do("div", slope, do("add", y, y))
            case "exp":
                return do("mul", slope, y)
            case "log":
                return do("div", slope, x)
            case "sigmoid":
                return do("mul", slope, do("mul", y, do("sub", self.constant(1.0), y)))
            case "sin":
                return do("mul", slope, do("cos", x))
            case "cos":
                return do("sub", zero, do("mul", slope, do("sin", x)))
        raise NotImplementedError(f"the gradient of {op}")
