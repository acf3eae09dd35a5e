"""Makes up the weights of a real run."""

from __future__ import annotations

from collections.abc import Hashable
from math import log2, prod
from typing import Any, NamedTuple
from zlib import crc32

import jax
import numpy
from jax.extend.core import ClosedJaxpr
from jax.interpreters.partial_eval import dce_jaxpr

from modelviz.graphlib.frontends.jax.program import Leaf, Undrawn
from modelviz.graphlib.frontends.jax.templates import is_float, is_key
from modelviz.graphlib.frontends.jax.trace.data import Call, Value
from modelviz.graphlib.frontends.jax.trace.flatten import Flattener
from modelviz.graphlib.frontends.jax.witness.evaluate import as_numpy, constant_of
from modelviz.graphlib.ir.tape import HUGE, Setup

_LARGEST_KEPT, _LARGEST_WANTED = 2**22, 2**28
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
        self._stacks: dict[Hashable, Any] = {}
        self._noise = numpy.random.default_rng(0).standard_normal(_PERIOD, numpy.float32)

    def of(self, value: Value, setup: Setup) -> Held:
        """Equinox trains every array of floats, but one that holds a mask is taken as it is."""
        leaf, shape = value.leaf, value.aval.shape
        assert leaf
        if (real := self._start_of(leaf, setup)) is not None:
            if leaf.role != "weight" or _is_a_mask(real):
                return Held(real, False, trains_as_a_mask=leaf.role == "weight" and not self._is_equinox)
            if setup.is_at_the_start:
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

    def _start_of(self, leaf: Leaf, setup: Setup) -> Any:
        """Its first elements, or None. Unless they are wanted, we only look for them where a mask may be.

        They are drawn only for a backward pass, which takes the memory of whole weights in any case.
        """
        is_wanted = setup.is_at_the_start and leaf.role == "weight"
        is_drawn, most = is_wanted and bool(setup.watched), _LARGEST_WANTED if is_wanted else _LARGEST_KEPT
        if is_key(leaf.array) or prod(leaf.array.shape) > most:
            return None
        if not isinstance(leaf.array, jax.ShapeDtypeStruct):
            return as_numpy(leaf.array, leaf.array)
        if leaf.part_of and is_wanted:
            stack, at = leaf.part_of
            if (key := (stack.name, stack.array.shape, is_drawn)) not in self._stacks:
                self._stacks[key] = self._start_of(stack, setup)
            return None if self._stacks[key] is None else self._stacks[key][at]
        may_be_a_mask = leaf.name.rpartition(".")[2] not in _OF_LAYERS and not isinstance(leaf.array, Undrawn)
        if not (leaf.made_by and leaf.role == "weight" and (is_wanted or may_be_a_mask)):
            return None
        jaxpr, at = leaf.made_by
        if (
            is_drawn
        ):  # by itself, since a scan that makes a stack of weights also runs its layers on the input
            alone, _ = dce_jaxpr(jaxpr.jaxpr, [each == at for each in range(len(jaxpr.out_avals))], True)
            (made,) = _results_of(ClosedJaxpr(alone, jaxpr.consts))
            return constant_of(made, most, crc32(leaf.name.encode()))
        if jaxpr not in self._initialised:
            self._initialised[jaxpr] = _results_of(jaxpr)
        return constant_of(self._initialised[jaxpr][at], most)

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


def _results_of(jaxpr: Any) -> list[Value]:
    return Flattener().within(Call("", (), ()), jaxpr, [Value(each) for each in jaxpr.in_avals])


def _is_a_mask(array: Any) -> bool:
    """Or the number that a mask fills in."""
    return bool((abs(array.flat[:64]) >= HUGE).any()) or (array.ndim > 1 and _has_two_values(array))


def _has_two_values(array: Any) -> bool:
    if len(numpy.unique(array.flat[:64])) > 2:
        return False
    others = array[array != array.flat[0]] if array.size else array
    return bool(others.size and (others == others.flat[0]).all())
