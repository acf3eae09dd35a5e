"""Layers that rearrange the axes after the batch."""

from __future__ import annotations

from collections.abc import Sequence

from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.frontends.keras.rules.base import LAYERS, Layer, ranked, reads
from modelviz.graphlib.frontends.keras.rules.option_types import Count, Integers, Shape
from modelviz.graphlib.ir.op import spell_option
from modelviz.graphlib.rules import reshaping
from modelviz.graphlib.shapes.tensor import ANY, UNRANKED, Dim, Dims, Tensor


def _batch(c: Check, x: Tensor) -> Dim:
    return x.dims[0] if c.rank(x, 1) else LOST if c.size_guessed else ANY


@reads(LAYERS, "Flatten")
class Flatten(Layer):
    family = "shape"

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return c.output((_batch(c, x), reshaping.merged(c, x.dims[1:]) if x.rank else ANY), self.cast(x))


@reads(LAYERS, "Reshape")
class Reshape(Layer):
    family = "shape"

    target_shape: Shape

    def describe(self) -> str:
        return spell_option(self.target_shape)

    def rule(self, c: Check, x: Tensor) -> Tensor:
        batch = _batch(c, x)
        example = x._replace(dims=x.dims[1:] if x.rank else UNRANKED)
        return c.output((batch, *reshaped(c, example, self.target_shape, "target_shape")), self.cast(x))


def reshaped(c: Check, x: Tensor, shape: Sequence[int | None], option: str) -> Dims:
    target = [None if size is None or size == -1 else c.dim(size, option) for size in shape]
    if shape.count(-1) > 1:
        c.error("bad-option", f"{option} may hold only one -1", "give the other sizes")
    if target.count(None) > 1:
        return tuple(dim or (LOST if c.size_guessed else ANY) for dim in target)
    return reshaping.reshape(c, x, target)


@reads(LAYERS, "Permute")
class Permute(Layer):
    family = "shape"

    dims: Integers

    def describe(self) -> str:
        return spell_option(self.dims)

    def rule(self, c: Check, x: Tensor) -> Tensor:
        rank = len(self.dims) + 1
        if sorted(self.dims) != list(range(1, rank)):
            c.error("axis", f"dims must hold each of 1 to {rank - 1} once, got {spell_option(self.dims)}")
        elif ranked(c, x, rank, rank, f"for dims {spell_option(self.dims)}", "list every axis but the batch"):
            return c.output([x.dims[axis] for axis in (0, *self.dims)], self.cast(x))
        return c.output(None, self.cast(x))


@reads(LAYERS, "RepeatVector")
class RepeatVector(Layer):
    family = "shape"

    n: Count

    def describe(self) -> str:
        return str(self.n)

    def rule(self, c: Check, x: Tensor) -> Tensor:
        help = "flatten or pool it first; a recurrent layer before it needs return_sequences=False"
        batch, width = x.dims if ranked(c, x, 2, 2, "[batch, features]", help) else (LOST, LOST)
        return c.output((batch, c.dim(self.n, "n"), width), self.cast(x))
