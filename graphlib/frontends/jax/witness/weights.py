"""Makes up the weights of a real run."""

from __future__ import annotations

from math import log2, prod
from typing import Any, NamedTuple
from zlib import crc32

import jax
import numpy

from modelviz.graphlib.frontends.jax.templates import is_float
from modelviz.graphlib.frontends.jax.trace.data import Value
from modelviz.graphlib.frontends.jax.witness.evaluate import as_numpy

_LARGEST_KEPT = 2**22
_PERIOD, _OFFSETS = 100_003, 4096
_OVERLAPPING = 7
"""Each row of a large weight starts this far after the row before, so that it takes hardly any memory."""


class Held(NamedTuple):
    elements: Any
    is_signal: bool
    is_invented: bool = False


class Weights:
    """All are views of a few pools of random numbers, so a model of many like layers takes the memory of one."""

    def __init__(self, outputs_come_first: bool) -> None:
        self._outputs_come_first = outputs_come_first
        self._pools: dict[int, Any] = {}
        self._noise = numpy.random.default_rng(0).standard_normal(_PERIOD, numpy.float32)

    def of(self, value: Value) -> Held:
        """Equinox trains every array of floats, but one with two values, as a mask has, is taken as it is."""
        leaf, shape = value.leaf, value.aval.shape
        assert leaf
        if not (isinstance(leaf.array, jax.ShapeDtypeStruct) or value.is_key or prod(shape) > _LARGEST_KEPT):
            real = as_numpy(leaf.array, value.aval)
            if leaf.role != "weight" or (len(shape) > 1 and _has_two_values(real)):
                return Held(real, False)
        if not is_float(value.aval) or leaf.role != "weight":
            return Held(as_numpy(numpy.ones(shape), value.aval), False, True)
        if len(shape) < 2 or "bias" in leaf.name.rpartition(".")[2]:
            return Held(self._random(leaf.name, shape, 3) + ("bias" not in leaf.name), True)
        fan_in = prod(shape[1:] if self._outputs_come_first else shape[:-1])
        return Held(
            self._random(leaf.name, shape, 0 if "embed" in leaf.name else round(log2(max(fan_in, 1)) / 2)),
            True,
        )

    def _random(self, name: str, shape: tuple[int, ...], halvings: int) -> Any:
        size, start = prod(shape), crc32(name.encode()) % _OFFSETS
        row = size // max(shape[0], 1) if shape else 1
        step = min(row, _OVERLAPPING) if size > _LARGEST_KEPT else row
        needed = start + row + step * (size // max(row, 1))
        if len(self._pools.get(halvings, ())) < needed:
            self._pools[halvings] = numpy.resize(self._noise / 2**halvings, needed + _OFFSETS)
        rows = numpy.lib.stride_tricks.sliding_window_view(self._pools[halvings][start:], row)[
            :: max(step, 1)
        ]
        return rows[: size // max(row, 1)].reshape(shape)


def _has_two_values(array: Any) -> bool:
    if len(numpy.unique(array.flat[:64])) > 2:
        return False
    others = array[array != array.flat[0]] if array.size else array
    return bool(others.size and (others == others.flat[0]).all())
