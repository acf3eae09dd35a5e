"""Layers whose weights act on the last axis."""

from __future__ import annotations

from dataclasses import KW_ONLY
from functools import cache
from typing import Annotated, ClassVar

from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.ir.op import Op, Saves
from modelviz.graphlib.ir.options.option_types import ActivationName, Count
from modelviz.graphlib.ir.routes import ACROSS, Route, Routes, Use
from modelviz.graphlib.ops.families import Pointwise
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.rules.dtypes import require_indices, require_within, result_dtype
from modelviz.graphlib.rules.weights import check_declared, weigh
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.tensor import ANY, UNRANKED, Dims, Tensor


class _Affine(Op):
    family = "weights"
    dtype_rule = "weights"
    linear_in = "each"
    saves: ClassVar[Saves] = "others"

    _: KW_ONLY
    use_bias: Annotated[bool, "Whether to add a learned bias."] = True
    activation: Annotated[ActivationName | None, "An activation to apply to the result."] = None

    def _notes(self, *notes: object) -> str:
        return ", ".join(
            str(note) for note in (*notes, self.activation, not self.use_bias and "no bias") if note
        )


class Dense(_Affine):
    """A fully connected layer on the last axis.

    >>> preview(Dense(10), "f32[batch, 64]")
    f32[batch, 10]
    """

    units: Annotated[Count, "The width of the output."]
    _: KW_ONLY
    in_features: Annotated[Count | None, "The width that must arrive; by default any."] = None

    def describe(self) -> str:
        return self._notes(self.units)

    def infer(self, c: Check, x: Tensor) -> Tensor:
        fits = c.rank(x, c.policy.least_dense_rank, layout="[batch, ..., features]") or x.rank is None
        leading, (width,) = x.split_last(1) if fits else (UNRANKED, (LOST,))
        width = check_declared(c, x, width, self.in_features, "in_features")
        units = c.dim(self.units, "units")
        weigh(c, (width.size, units.size), units.size if self.use_bias else None)
        c.multiply_adds = sizes.product([dim.size for dim in (*leading, width, units)])
        return c.output((*leading, units), result_dtype(c, x, weights=True))

    def routes(self, use: Use) -> Routes:
        return _onto_features(len(use.input(least_rank=1)), len(use.shape))


@cache
def _onto_features(rank: int, result_rank: int) -> Routes:
    return Routes(((*map(Route, range(rank - 1)), ACROSS),), {result_rank - 1: "features"})


class Bilinear(_Affine):
    """One learned bilinear form of two inputs for each unit.

    >>> preview(Bilinear(5), "f32[batch, 3]", "f32[batch, 4]")
    f32[batch, 5]
    """

    units: Annotated[Count, "The width of the output."]

    def describe(self) -> str:
        return self._notes(self.units)

    def infer(self, c: Check, a: Tensor, b: Tensor) -> Tensor:
        leading: Dims = UNRANKED
        if all(c.rank(x, c.policy.least_dense_rank, layout="[batch, ..., features]") for x in (a, b)):
            common = shapes.agree(c, [a, b._replace(dims=(*b.dims[:-1], ANY))])
            leading = UNRANKED if common is None else tuple(common[:-1])
        units = c.dim(self.units, "units")
        kernel = (units.size, *(x.split_last(1)[1][0].size for x in (a, b)))
        weigh(c, kernel, units.size if self.use_bias else None)
        c.multiply_adds = sizes.product((*(dim.size for dim in leading), *kernel))
        return c.output((*leading, units), result_dtype(c, a, b, weights=True))

    def routes(self, use: Use) -> Routes:
        return Routes([use.kept({use.axis(-1): ACROSS})] * 2, {use.rank - 1: "features"})


class Bias(Pointwise):
    """Add a learned vector along the last axis."""

    family = "weights"
    dtype_rule = "weights"
    linear_in = "all"
    saves = "nothing"

    def infer(self, c: Check, x: Tensor) -> Tensor:
        c.rank(x, 1)
        c.param("bias", x.split_last(1)[1][0].size)
        return c.output(x.dims, result_dtype(c, x, weights=True))


class Embedding(Op):
    """Look up one learned vector for each integer id.

    >>> preview(Embedding(65, 16), "i32[batch, 8]")
    f32[batch, 8, 16]
    """

    family = "weights"

    vocab_size: Annotated[Count, "The number of distinct ids."]
    embedding_size: Annotated[Count, "The length of each vector."]

    def describe(self) -> str:
        return f"{self.vocab_size} × {self.embedding_size}"

    def infer(self, c: Check, x: Tensor) -> Tensor:
        require_indices(c, x)
        entries, width = c.size(self.vocab_size), c.dim(self.embedding_size, "embedding_size")
        require_within(c, x, entries, "the table")
        c.param("kernel", entries, width.size)
        return c.output((*x.dims, width), c.param_dtype, grad_to=())

    def routes(self, use: Use) -> Routes:
        return Routes([use.kept()], {use.rank - 1: "features"})
