"""The values that the Python builder passes between layers. They record calls and compute nothing."""

from __future__ import annotations

import itertools
import linecache
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, TypeAlias

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import Malformed
from modelviz.graphlib.ir.later_sizes import LaterSize, Shape, axes_in
from modelviz.graphlib.ir.registry import OPS

serials = itertools.count()
_LOOK_AHEAD_EVERY = 50_000


class LayerCall:
    """One application of a layer. `serial` orders calls as they were made."""

    def __init__(self, layer: Any, inputs: Sequence[object], named: Mapping[str, object]) -> None:
        self.depth: int = 1
        """The longest chain of calls that ends in this one. It shows up a loop that never ends."""
        for argument in (*inputs, *named.values()):
            if isinstance(argument, Value):
                self.depth = max(self.depth, argument._call.depth + 1)
            elif argument is not None and not isinstance(argument, int | float | LaterSize):
                what = type(argument).__name__
                hint = f"; call it first, as in mv.{what}(...)(x)" if hasattr(argument, "infer") else ""
                raise TypeError(
                    f"a layer's inputs are values from mv.Input or other layers, not {what}{hint}"
                )
        self.axes = axes_in((inputs, named, getattr(layer, "keys", vars(layer))))
        """The sizes of other values that it needs."""
        self.measured: list[LaterSize] = []
        """Keeps the sizes that were taken of its outputs alive."""
        self.layer = layer
        self.inputs = inputs
        self.named = named
        self.location = caller()
        self.serial = next(serials)
        if self.depth > limits.NODES or (self.depth % _LOOK_AHEAD_EVERY == 0 and _will_pass_the_limit()):
            message = f"the model has more than {limits.NODES:,} nodes, the limit"
            raise Malformed("limit", message, self.location)


class Operators:
    """Arithmetic that adds a layer."""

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

    def __matmul__(self, other: Operand) -> Value:
        return _apply("matmul", self, other)

    def __neg__(self) -> Value:
        return _apply("negate", self)


class Value(Operators):
    """The output of an input or a layer.

    Of a layer with several outputs it is the first; `best.indices` or `parts[1]` picks another.
    Any other subscript indexes the tensor, as in `x[:, 0]`.
    """

    def __init__(self, call: LayerCall, output: int | str = 0) -> None:
        self._call = call
        self._output = output

    @property
    def shape(self) -> Shape:
        """`x.shape[1]` is a size that is settled when the model is checked."""
        return Shape(self, self._call.measured)

    def __getattr__(self, name: str) -> Value:
        if name.startswith("_") or name == "dtype":
            raise AttributeError(f"a value has no {name} while the model is built; mv.check(model) infers it")
        return self._pick(name)

    def __getitem__(self, index: object) -> Value:
        if isinstance(index, int):
            return self._pick(index)
        if any(isinstance(each, Value | str) for each in (index if isinstance(index, tuple) else [index])):
            raise TypeError(
                "a subscript holds numbers, slices, ... and None; to pick by a tensor, use mv.Take"
            )
        return record(OPS["index"](index), [self], {})

    def __iter__(self) -> Iterator[Value]:
        copies = self._copies() if self._output == 0 else None
        return (self[index] for index in range(copies or self._call.layer.output_count()))

    def _copies(self) -> Any:
        return getattr(self._call.layer, "copies", None)

    def _pick(self, output: int | str) -> Value:
        if self._copies():  # the copy comes first, and as text, which tells copy 0 from all of them
            output = f"{self._output}.{output}" if self._output else str(output)
        return Value(self._call, output)


class Standalone(Operators):
    """A layer that may take no input. Where a value is needed, it stands for its own output."""


def as_value(argument: Any) -> Any:
    if not isinstance(argument, Standalone):
        return argument
    if "_value" not in vars(argument):
        vars(argument)["_value"] = record(argument, (), {})
    return vars(argument)["_value"]


Operand: TypeAlias = Operators | LaterSize | float


def record(layer: object, inputs: Sequence[object], named: Mapping[str, object]) -> Value:
    """Apply `layer`. Its inputs may also come as one list, as in `Add()([a, b])`."""
    if len(inputs) == 1 and isinstance(inputs[0], list | tuple):
        inputs = inputs[0]
    return Value(
        LayerCall(layer, [*map(as_value, inputs)], {key: as_value(each) for key, each in named.items()})
    )


def is_ours(frame: FrameType) -> bool:
    return bool(frame.f_globals.get("__name__", "").startswith("modelviz.graphlib."))


def caller() -> Location:
    """The innermost place on the stack that is outside modelviz."""
    frame = sys._getframe(1)
    while frame.f_back and is_ours(frame):
        frame = frame.f_back
    line, end_line, column, end = _positions(frame.f_code)[frame.f_lasti // 2]
    if line is None or column is None or end is None:
        return Location(frame.f_code.co_filename, frame.f_lineno)
    if not (text := linecache.getline(frame.f_code.co_filename, line)).isascii():  # Python counts bytes
        column, end = (len(text.encode()[:at].decode(errors="ignore")) for at in (column, end))
    return Location(frame.f_code.co_filename, line, column + 1, end + 1 if end_line == line else None)


_last_positions: list[Any] = [None, None]


def _positions(code: Any) -> Sequence[tuple[int | None, int | None, int | None, int | None]]:
    if _last_positions[0] is not code:  # a long flat script asks once a line; hashing its code would be slow
        _last_positions[:] = code, list(code.co_positions())
    positions: Sequence[tuple[int | None, int | None, int | None, int | None]] = _last_positions[1]
    return positions


def _will_pass_the_limit() -> bool:
    from modelviz.graphlib.ir.long_loops import will_pass_the_limit

    return will_pass_the_limit()


def _apply(kind: str, *inputs: Operand) -> Value:
    return record(OPS[kind](), inputs, {})
