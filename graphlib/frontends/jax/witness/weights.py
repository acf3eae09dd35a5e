"""Makes up the weights of a real run."""

from __future__ import annotations

from math import log2, prod
from typing import Any, NamedTuple
from zlib import crc32

import jax
import numpy

from modelviz.graphlib.frontends.jax.program import Leaf
from modelviz.graphlib.frontends.jax.templates import is_float
from modelviz.graphlib.frontends.jax.trace.data import Call, Value
from modelviz.graphlib.frontends.jax.trace.flatten import Flattener
from modelviz.graphlib.frontends.jax.witness.evaluate import as_numpy, constant_of
from modelviz.graphlib.ir.tape import HUGE

_LARGEST_KEPT, _LARGEST_DRAWN = 2**22, 2**16
_OF_LAYERS = ("kernel", "bias", "scale", "embedding")
_PERIOD, _OFFSETS = 100_003, 4096
_OVERLAPPING = 7
"""Each row of a large weight starts this far after the row before, so that it takes hardly any memory."""


class Held(NamedTuple):
    elements: Any
    is_signal: bool
    is_invented: bool = False
    trains_as_a_mask: bool = False


class Weights:
    """All are views of a few pools of random numbers, so a model of many like layers takes the memory of one."""

    def __init__(self, is_equinox: bool) -> None:
        self._is_equinox = is_equinox
        self._pools: dict[int, Any] = {}
        self._initialised: dict[Any, list[Value]] = {}
        self._noise = numpy.random.default_rng(0).standard_normal(_PERIOD, numpy.float32)

    def of(self, value: Value, is_at_the_start: bool) -> Held:
        """Equinox trains every array of floats, but one that holds a mask is taken as it is."""
        leaf, shape = value.leaf, value.aval.shape
        assert leaf
        if (real := self._start_of(value, leaf, is_at_the_start)) is not None:
            if leaf.role != "weight" or _is_a_mask(real):
                return Held(real, False, trains_as_a_mask=leaf.role == "weight" and not self._is_equinox)
            if is_at_the_start:
                return Held(real, True)
        if not is_float(value.aval) or leaf.role != "weight":
            return Held(as_numpy(numpy.ones(shape), value.aval), False, True)
        if len(shape) < 2 or "bias" in leaf.name.rpartition(".")[2]:
            return Held(self._random(leaf.name, shape, 3) + ("bias" not in leaf.name), True)
        fan_in = prod(shape[1:] if self._is_equinox else shape[:-1])
        return Held(
            self._random(leaf.name, shape, 0 if "embed" in leaf.name else round(log2(max(fan_in, 1)) / 2)),
            True,
        )

    def _start_of(self, value: Value, leaf: Leaf, is_wanted: bool) -> Any:
        """Its first elements, or None. Unless they are wanted, we only look for them where a mask may be."""
        if value.is_key or prod(value.aval.shape) > _LARGEST_KEPT:
            return None
        if not isinstance(leaf.array, jax.ShapeDtypeStruct):
            return as_numpy(leaf.array, value.aval)
        may_be_a_mask = leaf.name.rpartition(".")[2] not in _OF_LAYERS
        if not (leaf.made_by and leaf.role == "weight" and (is_wanted or may_be_a_mask)):
            return None
        jaxpr, at = leaf.made_by
        if jaxpr not in self._initialised:
            arguments = [Value(each) for each in jaxpr.in_avals]
            self._initialised[jaxpr] = Flattener().within(Call("", (), ()), jaxpr, arguments)
        is_drawn = is_wanted and prod(value.aval.shape) <= _LARGEST_DRAWN
        seed = crc32(leaf.name.encode()) if is_drawn else None
        return constant_of(self._initialised[jaxpr][at], _LARGEST_KEPT, seed)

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


def _is_a_mask(array: Any) -> bool:
    """Or the number that a mask fills in."""
    return bool((abs(array.flat[:64]) >= HUGE).any()) or (array.ndim > 1 and _has_two_values(array))


def _has_two_values(array: Any) -> bool:
    if len(numpy.unique(array.flat[:64])) > 2:
        return False
    others = array[array != array.flat[0]] if array.size else array
    return bool(others.size and (others == others.flat[0]).all())
