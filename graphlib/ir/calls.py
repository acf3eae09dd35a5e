"""The values that the Python builder passes between layers. They record calls and compute nothing."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import Malformed
from modelviz.graphlib.ir.registry import OPS

serials = itertools.count()


class LayerCall:
    """One application of a layer. `serial` orders calls as they were made."""

    def __init__(self, layer: Any, inputs: Sequence[object], named: Mapping[str, object]) -> None:
        self.depth: int = 1
        """The longest chain of calls that ends in this one. It shows up a loop that never ends."""
        for argument in (*inputs, *named.values()):
            if isinstance(argument, Value):
                self.depth = max(self.depth, argument._call.depth + 1)
            elif argument is not None and not isinstance(argument, int | float):
                raise TypeError(
                    f"a layer's inputs are values from mv.Input or other layers, not {type(argument).__name__}"
                )
        self.layer = layer
        self.inputs = inputs
        self.named = named
        self.location = caller()
        self.serial = next(serials)
        if self.depth > limits.NODES or (self.depth % 50_000 == 0 and _is_endless()):
            message = f"the model has more than {limits.NODES:,} nodes, the limit"
            raise Malformed("limit", message, self.location)


class Value:
    """The output of an input or a layer.

    Of a layer with several outputs it is the first; `best.indices` or `parts[1]` picks another.
    """

    def __init__(self, call: LayerCall, output: int | str = 0) -> None:
        self._call = call
        self._output = output

    def __getattr__(self, name: str) -> Value:
        if name.startswith("_") or name in ("shape", "dtype"):
            raise AttributeError(f"a value has no {name} while the model is built; mv.check(model) infers it")
        return Value(self._call, name)

    def __getitem__(self, index: int) -> Value:
        if not isinstance(index, int):
            raise TypeError("value[n] picks one output of several; to cut a tensor, use mv.SliceAlongAxis")
        return Value(self._call, index)

    def __iter__(self) -> Iterator[Value]:
        return (self[index] for index in range(self._call.layer.output_count()))

    def __add__(self, other: Operand) -> Value:
        return _apply("add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return _apply("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return _apply("subtract", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return _apply("subtract", other, self)

    def __mul__(self, other: Operand) -> Value:
        return _apply("multiply", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return _apply("multiply", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return _apply("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return _apply("divide", other, self)

    def __matmul__(self, other: Value) -> Value:
        return _apply("matmul", self, other)

    def __neg__(self) -> Value:
        return _apply("negate", self)


Operand: TypeAlias = Value | float


def record(layer: object, inputs: Sequence[object], named: Mapping[str, object]) -> Value:
    """Apply `layer`. Its inputs may also come as one list, as in `Add()([a, b])`."""
    if len(inputs) == 1 and isinstance(inputs[0], list | tuple):
        inputs = inputs[0]
    return Value(LayerCall(layer, inputs, named))


def caller() -> Location:
    """The innermost place on the stack that is outside modelviz."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("modelviz.graphlib."):
        frame = frame.f_back
    line, end_line, column, end = _positions(frame.f_code)[frame.f_lasti // 2]
    if line is None or column is None or end is None:
        return Location(frame.f_code.co_filename, frame.f_lineno)
    return Location(frame.f_code.co_filename, line, column + 1, end + 1 if end_line == line else None)


_last_positions: list[Any] = [None, None]


def _positions(code: Any) -> Sequence[tuple[int | None, int | None, int | None, int | None]]:
    if _last_positions[0] is not code:  # a long flat script asks once a line; hashing its code would be slow
        _last_positions[:] = code, list(code.co_positions())
    positions: Sequence[tuple[int | None, int | None, int | None, int | None]] = _last_positions[1]
    return positions


def _is_endless() -> bool:
    from modelviz.graphlib.base.statements import is_in_an_endless_loop

    return is_in_an_endless_loop()


def _apply(kind: str, *inputs: Operand) -> Value:
    return record(OPS[kind](), inputs, {})
