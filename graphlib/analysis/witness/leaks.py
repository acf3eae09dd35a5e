"""Compares two runs whose inputs differ from some position on, and finds the call that carries the change back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from itertools import combinations
from typing import NamedTuple

import numpy

from modelviz.graphlib.analysis.witness.bench import ancestors
from modelviz.graphlib.ir.tape import Array, Elements, Event, Tape

_SLIGHT, _PLAIN = 2e-5, 3e-4
"""As shares of a value's size. A slight change is followed, and a plain one is believed."""
_HALF_PRECISION = 100
_FILL = 1e4
"""A number this large is a mask's, and says nothing of how large the values are."""


class Cut(NamedTuple):
    """Of `size` positions in time, those from `start` on were changed. Of `size` samples, only that one was."""

    size: int
    start: int
    is_time: bool = True
    """Time is padded, trimmed and strided, and is set against itself in attention. A batch is only folded."""

    @property
    def changed(self) -> slice:
        return slice(self.start, None if self.is_time else self.start + 1)

    @property
    def spared(self) -> slice:
        """The changed sample is the first or the last."""
        return slice(self.start) if self.start else slice(1, None)

    def confines(self, changed: Elements) -> bool:
        """Whether there is a way to read the array in which the positions before the cut are as they were."""
        if not changed.any():
            return True
        # The forward half of a bidirectional layer's features would pass for the earlier positions.
        ends_in_features = (
            self.is_time and self.size in changed.shape[1:-1] and changed.shape[-1] != self.size
        )
        for axis, length in enumerate(changed.shape[: -1 if ends_in_features else None]):
            if length > 1 and self._spares(
                changed.any(tuple(at for at in range(changed.ndim) if at != axis))
            ):
                return True
        return self.is_time and self.is_in_pairs(changed)

    def _spares(self, changed: Elements) -> bool:
        length = len(changed)
        for size in (self.size, self.size - 1) if self.is_time else (self.size,):
            copies = length // size if size > self.start and length % size == 0 else 0
            for inner in _divisors(copies):
                if not changed.reshape(-1, size, inner)[:, self.spared].any():
                    return True
        spared = self.start if length >= self.size - 1 else length * self.start // self.size
        return self.is_time and length % self.size > 0 and spared > 0 and not changed[:spared].any()

    def is_in_pairs(self, changed: Elements) -> bool:
        """Whether two axes count the positions, and an element changed only if one of its two did."""
        least = self.size - self.is_time
        axes = [at for at, n in enumerate(changed.shape) if n == self.size or (self.is_time and n >= least)]
        for pair in combinations(axes, 2):
            corner = tuple(self.spared if at in pair else slice(None) for at in range(changed.ndim))
            if abs(changed.shape[pair[0]] - changed.shape[pair[1]]) < 2 and not changed[corner].any():
                return True
        return False


def _divisors(number: int) -> Iterator[int]:
    for small in range(1, int(number**0.5) + 1):
        if number % small == 0:
            yield from (small, number // small)


class Leak(NamedTuple):
    path: list[Array]
    """From the first array that a change has escaped in, to the end that it reaches."""
    comparison: Comparison

    @property
    def events(self) -> list[Event]:
        return [array.source for array in self.path if array.source]

    @property
    def origin(self) -> Event:
        return self.events[0]

    @property
    def end(self) -> Array:
        return self.path[-1]

    @property
    def reached(self) -> list[Array]:
        """All the arrays on the way to the end in which the change has escaped, and not only those of one path."""
        has_escaped = self.comparison.has_escaped
        return list(
            filter(has_escaped, ancestors([self.end], lambda event: any(map(has_escaped, event.outputs))))
        )

    def movement(self, axis: int | None = None) -> tuple[int | None, float]:
        """The first position along `axis` at which the end has moved, and by how much."""
        difference = self.comparison.difference(self.end) * self.comparison.changed(self.end, _PLAIN)
        if axis is None:
            return None, float(difference.max())
        along = numpy.moveaxis(difference, axis, 0).reshape(difference.shape[axis], -1).max(1)
        along[self.comparison.cut.changed] = 0
        first = int((along > 0).argmax())
        return (first, float(along[first])) if along.any() else self.movement()


class Comparison:
    def __init__(self, first: Tape, second: Tape, cut: Cut) -> None:
        self.cut, self.outputs = cut, first.outputs
        self._scale = _HALF_PRECISION if first.has_half_precision else 1
        self._twins = dict(zip(first.outputs, second.outputs))
        others = dict(_keyed(second))
        self._reads = [event for event in first.events if event.role == "read"]
        self._with_other_operands: set[Event] = set()
        for key, event in _keyed(first):
            if twin := others.get(key):
                if event.operands != twin.operands:
                    self._with_other_operands.add(event)
                self._twins.update(zip((*event.inputs, *event.outputs), (*twin.inputs, *twin.outputs)))
        self._escaped: dict[Array, bool] = {}

    def twin(self, array: Array) -> Array | None:
        twin = self._twins.get(array)
        is_known = twin and twin.shape == array.shape and twin.elements is not None
        return twin if is_known and array.elements is not None else None

    def difference(self, array: Array) -> Elements:
        """0 where either is NaN, or both are infinite."""
        twin = self.twin(array)
        assert twin
        return numpy.nan_to_num(abs(array.elements * 1.0 - twin.elements), nan=0, posinf=_FILL)

    def changed(self, array: Array, share: float = _SLIGHT) -> Elements:
        """For each element. None if the runs can't be compared there."""
        if not (twin := self.twin(array)):
            return None
        if not array.is_float or not array.elements.size:
            return numpy.asarray(array.elements != twin.elements)
        sizes = abs(array.elements)
        usual = numpy.where(sizes < _FILL, sizes, 0).mean()
        return numpy.asarray(
            self.difference(array) > share * self._scale * (numpy.nan_to_num(sizes, posinf=0) + usual)
        )

    def has_changed(self, array: Array) -> bool:
        return bool(array.inputs) and (changed := self.changed(array)) is not None and bool(changed.any())

    def has_escaped(self, array: Array) -> bool:
        if array not in self._escaped:
            changed = self.changed(array) if array.inputs else None
            self._escaped[array] = changed is not None and not self.cut.confines(changed)
        return self._escaped[array]

    def has_plainly_escaped(self, array: Array) -> bool:
        return (changed := self.changed(array, _PLAIN)) is not None and not self.cut.confines(changed)

    def leaks_to(self, ends: Iterable[Array]) -> Iterator[Leak]:
        for end in ends:
            if end.inputs and self.has_plainly_escaped(end) and (leak := self._traced(end)):
                yield leak

    def _traced(self, end: Array) -> Leak | None:
        """Back through the arrays in which the change has escaped, to the earliest whose inputs hold it in."""
        next_of: dict[Array, Array | None] = {end: None}
        waiting, firsts = [end], list[tuple[int, int, Array, Event]]()
        for array in waiting:
            escaped = self._escaped_into(array.source) if array.source else []
            if array.source and not escaped:
                firsts.append((array.source.index, len(firsts), array, array.source))
            for each in escaped:
                if each not in next_of:
                    next_of[each] = array
                    waiting.append(each)
        if not firsts:
            return None
        *_, first, origin = min(firsts)
        is_unknown = any(each.inputs and not self.twin(each) for each in origin.inputs)
        if is_unknown or not any(map(self.has_changed, origin.inputs)) or not self.has_plainly_escaped(first):
            return None  # the change came by way of Python, or is an error of rounding that has grown
        path = [*self._weights_before(origin), first]
        while following := next_of[path[-1]]:
            path.append(following)
        return Leak(path, self)

    def _escaped_into(self, event: Event) -> list[Array]:
        """Those of its inputs in which the change has escaped, or else what Python read to make one of its operands.

        In `x - x.mean().item()`, that leads from the subtraction back to the mean.
        """
        if escaped := list(filter(self.has_escaped, event.inputs)):
            return escaped
        reads = (each for read in self._reads if read.index < event.index for each in read.inputs)
        latest = list(filter(self.has_escaped, reads))[-1:]
        constants = (self.changed(each) for each in event.inputs if latest and not each.inputs)
        is_changed = event in self._with_other_operands or any(map(numpy.any, constants))
        return latest if is_changed else []

    def _weights_before(self, product: Event) -> list[Array]:
        """Weights on later keys have already let the change in, though only the next product shows it."""
        for array in product.inputs if product.role == "product" and self.cut.is_time else ():
            while array.source and array.source.role == "move":
                array = array.source.inputs[0]
            if array.source and array.source.role == "softmax" and array.inputs:
                return [array]
        return []


def _keyed(tape: Tape) -> Iterator[tuple[Hashable, Event]]:
    """A call has the same key in both runs, even if the data has sent one of them another way."""
    counts: Counter[Hashable] = Counter()
    for event in tape.events:
        place = event.name, event.lines
        counts[place] += 1
        yield (place, counts[place]), event
