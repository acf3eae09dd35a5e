"""Products that contract axes."""

from __future__ import annotations

import itertools
from functools import reduce
from typing import Annotated

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.ir.lowering import NoRule
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.options.option_types import Axes, Axis
from modelviz.graphlib.ir.ranges import WITHIN_ONE, Range
from modelviz.graphlib.ir.routes import ACROSS, Route, Routes, Use
from modelviz.graphlib.rules import reshaping, shapes
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.rules.einsum import contracts, einsum
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.tensor import ANY, Dims, Tensor


class _Product(Op):
    family = "arithmetic"
    dtype_rule = "contraction"
    linear_in = "each"
    saves = "others"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return reduce(Range.times, inputs).summed(0)


class Matmul(_Product):
    """The matrix product of the last two axes. The leading axes broadcast, as in NumPy.

    >>> preview(Matmul(), "f32[batch, 4, 8]", "f32[8, 3]")
    f32[batch, 4, 3]
    """

    def infer(self, c: Check, a: Tensor, b: Tensor) -> Tensor:
        return c.output(shapes.matmul(c, a, b), result_dtype(c, a, b))

    def routes(self, use: Use) -> Routes:
        a, b = use.input(0, 1), use.input(1, 1)
        end = use.rank - (len(a) > 1) - (len(b) > 1)
        rows, columns = [Route(end)] * (len(a) > 1), [Route(use.rank - 1)] * (len(b) > 1)
        return Routes(
            [[*use.lined_up(a[:-2], end), *rows, ACROSS], [*use.lined_up(b[:-2], end), ACROSS, *columns]]
        )


class Dot(_Product):
    """Nx's product. By default the last axis of `a` meets the next to last of `b`, with no batching.

    >>> preview(Dot(), "f32[2, 4, 8]", "f32[5, 8, 3]")
    f32[2, 4, 5, 3]
    """

    contract_axes1: Annotated[Axes | None, "The axes of `a` to sum over."] = None
    contract_axes2: Annotated[Axes | None, "The axes of `b` that meet them."] = None
    batch_axes1: Annotated[Axes, "The leading axes of `a` to batch over."] = ()
    batch_axes2: Annotated[Axes, "The same axes of `b`."] = ()

    def infer(self, c: Check, a: Tensor, b: Tensor) -> Tensor:
        return c.output(self._shape(c, a, b), result_dtype(c, a, b))

    def _shape(self, c: Check, a: Tensor, b: Tensor) -> Dims | None:
        if a.rank is None or b.rank is None:
            return None
        first, second = self.contract_axes1, self.contract_axes2
        if first is None and second is None:
            first, second = ([-1], [max(b.rank - 2, 0)]) if a.rank and b.rank else ([], [])
        left, right = c.axes(a, first or (), "contract_axes1"), c.axes(b, second or (), "contract_axes2")
        batch, other = c.axes(a, self.batch_axes1, "batch_axes1"), c.axes(b, self.batch_axes2, "batch_axes2")
        if left is None or right is None or batch is None or other is None:
            return None
        if len(left) != len(right):
            c.error("axis", "contract_axes1 and contract_axes2 must list the same number of axes")
        elif not batch == other == list(range(len(batch))) or set(batch) & {*left, *right}:
            c.error("axis", "the batch axes must be 0, 1, ... on both sides, and none may be contracted")
        if c.size_guessed:
            return None
        help = "choose the axes that meet with contract_axes1 and contract_axes2; "
        help += f"for a batched product, use {c.syntax.op('matmul')}"
        met = [
            c.fits(a.dims[i], b.dims[j], f"axis {i} of {a} must equal axis {j} of {b}", help)
            for i, j in zip((*batch, *left), (*batch, *right))
        ]
        free = [
            dim
            for x, used in ((a, left), (b, right))
            for i, dim in enumerate(x.dims)
            if i not in (*batch, *used)
        ]
        c.multiply_adds = sizes.product(dim.size for dim in (*met, *free))
        return None if c.size_guessed else shapes.uniquely_named(c, (*met[: len(batch)], *free))

    def routes(self, use: Use) -> Routes:
        ranks = len(use.input(0)), len(use.input(1))
        summed = self.contract_axes1 or (), self.contract_axes2 or ()
        if self.contract_axes1 is None and self.contract_axes2 is None and all(ranks):
            summed = [-1], [max(ranks[1] - 2, 0)]
        batch = len(self.batch_axes1)
        free = itertools.count(batch)
        routes = []
        for rank, axes in zip(ranks, summed):
            gone = [use.axis(axis, rank) for axis in axes]
            routes.append(
                [ACROSS if at in gone else Route(at if at < batch else next(free)) for at in range(rank)]
            )
        return Routes(routes)


class Outer(_Product):
    """Every element of `a` times every element of `b`."""

    dtype_rule = "number"
    sample = ("f32[4]", "f32[2, 3]")

    def infer(self, c: Check, a: Tensor, b: Tensor) -> Tensor:
        dims = [x.dims[0] if x.rank == 1 else reshaping.merged(c, x.dims) for x in (a, b)]
        c.multiply_adds = dims[0].size * dims[1].size
        return c.output(shapes.without_repeated_names(dims), result_dtype(c, a, b))

    def routes(self, use: Use) -> Routes:
        if len(use.input(0)) != 1 or len(use.input(1)) != 1:
            raise NoRule
        return Routes([[Route(0)], [Route(1)]])


class Einsum(_Product):
    """A product in Einstein's notation, as NumPy reads it.

    >>> preview(Einsum("...qd,...kd->...qk"), "f32[batch, n, 64]", "f32[batch, m, 64]")
    f32[batch, n, m]
    """

    equation: Annotated[str, "Such as `bij,bjk->bik`."]

    def describe(self) -> str:
        return self.equation

    def infer(self, c: Check, *inputs: Tensor) -> Tensor:
        dims = einsum(c, self.equation, inputs)
        if contracts(self.equation, inputs):
            return c.output(dims, result_dtype(c, *inputs))
        return c.output(dims, result_dtype(c, *(x._replace(dims=(ANY,)) for x in inputs), rule="number"))

    def routes(self, use: Use) -> Routes:
        left, arrow, result = "".join(self.equation.split()).partition("->")
        if not arrow:
            result = "..." + "".join(sorted(n for n in left if n.isalpha() and left.count(n) == 1))
        places = {letter: at for at, letter in enumerate(_letters(result, use.rank))}
        return Routes(
            [
                [
                    use.meeting(size, places[letter]) if letter in places else ACROSS
                    for letter, size in zip(_letters(term, len(shape or ())), shape or ())
                ]
                for term, shape in zip(left.split(","), use.inputs)
            ]
        )


def _letters(term: str, rank: int) -> list[str]:
    """A name for each axis. Those under the dots are numbered from the end, as they broadcast."""
    head, dots, tail = term.partition("...")
    return [*head, *map(str, range(len(head + tail) - rank, 0) if dots else ()), *tail]


class CosineSimilarity(Op):
    """The cosine of the angle between the vectors of two inputs, which broadcast together.

    >>> preview(CosineSimilarity(), "f32[batch, 128]", "f32[batch, 128]")
    f32[batch]
    """

    family = "reduction"
    dtype_rule = "real-float"
    bounds = WITHIN_ONE

    axis: Annotated[Axis, "The axis that the vectors lie along."] = -1
    epsilon: Annotated[float, "The least length that it divides by."] = 1e-8

    def infer(self, c: Check, a: Tensor, b: Tensor) -> Tensor:
        both = Tensor(a.dtype, shapes.broadcast(c, a.dims, b.dims))
        dtype = result_dtype(c, *(x._replace(dims=both.dims) for x in (a, b)))
        return c.output(shapes.reduce(c, both, [self.axis], False, "axis"), dtype)

    def routes(self, use: Use) -> Routes:
        return use.reduced([use.axis(self.axis, use.rank + 1)], False)
