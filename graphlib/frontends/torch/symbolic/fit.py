"""Names the sizes in a trace, by comparing it with traces at other input sizes.

A formula is only ever made from the sizes that went into the call, and must hold in every trace.
Where none does, the size is unknown.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import combinations, islice
from math import lcm, prod
from typing import NamedTuple, TypeAlias

from modelviz.graphlib.frontends.torch.trace.data import Axis, Call, Trace
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size

Numbers: TypeAlias = tuple[int, ...]
"""One size, in each trace."""

_MOST_FACTORS = 6
_DIVISORS = (2, 3, 4)


class Trial(NamedTuple):
    binding: Mapping[str, int]
    trace: Trace


class Formulas:
    def __init__(self, trials: Sequence[Trial], inputs: Iterable[Sequence[Size]]) -> None:
        self._bindings = [trial.binding for trial in trials]
        self._axes: dict[Axis, Size] = {}
        self._outputs: dict[Call, list[list[Size]]] = {}
        self._numbers: dict[Size, Numbers | None] = {}
        self._names = [sizes.symbol(name) for name in trials[0].binding]
        self._known: dict[Numbers, Size] = {}
        self._twins: dict[Call, list[Call]] = {}
        calls = trials[0].trace.calls
        for call, shape in zip(calls, inputs):
            self._axes.update(zip(call.outputs[0].axes, shape))
            for size in shape:
                self._remember(size)
        if self._names:
            others = [dict(trial.trace.keyed()) for trial in trials[1:]]
            for key, call in trials[0].trace.keyed():
                if others and all(key in other for other in others):
                    self._twins[call] = [call, *(other[key] for other in others)]
                self._outputs[call] = [self._fit_output(call, index) for index in range(len(call.outputs))]

    def of(self, axis: Axis) -> Size:
        """The size of any axis, even one that only a message mentions."""
        if axis.doubtful:
            return UNKNOWN
        if not self._names or axis.is_weight:
            return axis.size
        if axis in self._axes:
            return self._axes[axis]
        if axis.parents and prod(parent.size for parent in axis.parents) == axis.size:
            return sizes.product(map(self.of, axis.parents))
        return UNKNOWN if axis.parents else axis.size

    def of_outputs(self, call: Call) -> list[list[Size]]:
        fitted = self._outputs.get(call, [])
        return [*fitted, *([self.of(axis) for axis in value.axes] for value in call.outputs[len(fitted) :])]

    def multiply_adds(self, call: Call) -> Size:
        """The output's elements, times a cost for each that is a number or grows with an input's size."""
        if not self._names or not call.multiply_adds:
            return call.multiply_adds
        if call not in self._twins or not call.outputs:
            return UNKNOWN
        totals = tuple(twin.multiply_adds for twin in self._twins[call])
        for value in call.outputs[0], *call.inputs[:1]:
            count = sizes.product(size for size in map(self.of, value.axes) if not isinstance(size, int))
            counts = self._evaluate(count)
            if counts and all(n and total % n == 0 for total, n in zip(totals, counts)):
                each = self._fit(tuple(total // n for total, n in zip(totals, counts)), self._around(call))
                if each is not UNKNOWN:
                    return count * each
        return UNKNOWN

    def _fit_output(self, call: Call, index: int) -> list[Size]:
        axes = call.outputs[index].axes
        twins = [twin.outputs[index : index + 1] for twin in self._twins.get(call, ())]
        if not twins or not all(twin and twin[0].rank == len(axes) for twin in twins):
            return [axis.size if axis.is_weight else self._axes.setdefault(axis, UNKNOWN) for axis in axes]
        shape: list[Size] = []
        for at, axis in enumerate(axes):
            numbers = tuple(twin[0].axes[at].size for twin in twins)
            size = self._axes.get(axis, UNKNOWN)
            if any(twin[0].axes[at].doubtful for twin in twins):
                size = UNKNOWN
            elif self._evaluate(size) != numbers:
                size = self._fit_axis(axis, numbers, call)
            self._axes.setdefault(axis, size)
            shape.append(size)
        return shape

    def _fit_axis(self, axis: Axis, numbers: Numbers, call: Call) -> Size:
        if axis.window:
            size = (self.of(axis.parents[0]) + axis.window[0]) // axis.window[1]
            if self._evaluate(size) != numbers:
                return UNKNOWN
        else:
            size = self._fit(numbers, [*map(self.of, axis.parents), *self._around(call)])
        self._remember(size)
        return size

    def _around(self, call: Call) -> list[Size]:
        return [*(self.of(axis) for value in call.inputs[:4] for axis in value.axes), *self._names]

    def _fit(self, numbers: Numbers, near: Sequence[Size]) -> Size:
        if len(set(numbers)) == 1:
            return numbers[0]
        varying = [size for size in dict.fromkeys(near) if not isinstance(size, int) and size is not UNKNOWN]
        same = next((size for size in varying if self._evaluate(size) == numbers), self._known.get(numbers))
        if same is not None:
            return same
        for base in _combinations(varying[:_MOST_FACTORS]):
            if (values := self._evaluate(base)) and (
                size := _line_through(base, values, numbers)
            ) is not None:
                return size
        for base in varying[:2]:  # a slice with a step, or a half
            guesses = [(base + offset) // divisor for divisor in _DIVISORS for offset in range(-2, divisor)]
            if len(fitting := [size for size in guesses if self._evaluate(size) == numbers]) == 1:
                return fitting[0]
        return UNKNOWN

    def _remember(self, size: Size) -> None:
        if numbers := self._evaluate(size):
            self._known.setdefault(numbers, size)

    def _evaluate(self, size: Size) -> Numbers | None:
        if size not in self._numbers:
            values = [sizes.substitute(size, binding) for binding in self._bindings]
            numbers = tuple(value for value in values if isinstance(value, int))
            self._numbers[size] = numbers if len(numbers) == len(values) else None
        return self._numbers[size]


def _combinations(factors: Sequence[Size]) -> Iterator[Size]:
    yield from factors
    for count in 2, 3, 4:
        for some in islice(combinations(factors, count), 20):
            yield sizes.product(some)
            yield sizes.total(some)
    yield from (factor * factor for factor in factors)


def _line_through(base: Size, values: Numbers, numbers: Numbers) -> Size | None:
    """`a * base + b`, if that gives `numbers`. Two traces fix it, and the others confirm it."""
    if len(set(values)) < 3:
        return None
    low, high = values.index(min(values)), values.index(max(values))
    slope = Fraction(numbers[high] - numbers[low], values[high] - values[low])
    offset = numbers[low] - slope * values[low]
    if any(slope * value + offset != number for value, number in zip(values, numbers)):
        return None
    scale = lcm(slope.denominator, offset.denominator)
    if scale > 1 and offset:  # rounding, whose phase these traces can't tell
        return None
    return (base * int(slope * scale) + int(offset * scale)) // scale
