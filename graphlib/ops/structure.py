"""Ops that steer values and gradients, and the way out for a layer that we lack."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Annotated, cast

from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.engine.expectations import hold_to, line_up
from modelviz.graphlib.engine.ledger import locate
from modelviz.graphlib.ir.model import Expectation, Ref
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.options.option_types import Natural, Patterns, Templates, kind_of
from modelviz.graphlib.ir.options.var_scope import NO_VARS
from modelviz.graphlib.ir.ranges import Range, hull
from modelviz.graphlib.ir.routes import Route, Routes, Use
from modelviz.graphlib.ops.families import Copying, Pointwise
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.parse_template import Pattern
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import ANY, REST, UNRANKED, Dim, Dims, Tensor


class StopGrad(Copying, Pointwise):
    """Cut the gradient on purpose, so that `no-gradient` stays quiet."""

    cuts_on_purpose = True
    is_view = True

    def infer(self, c: Check, x: Tensor) -> Tensor:
        return c.output(x.dims, x.dtype, (), x.value)


class CustomGrad(Copying):
    """Give `x`, and send its gradient straight to the further inputs, whatever lies between."""

    least_inputs = 2
    sample = ("f32[batch, 8]", "f32[batch, 8]")
    is_view = True

    def infer(self, c: Check, x: Tensor, *reached: Tensor) -> Tensor:
        return c.output(x.dims, x.dtype)

    def routes(self, use: Use) -> Routes:
        return _passed_on(use, 0)


class Optional(Copying, Pointwise):
    """Mark a value as one that may be missing, as an input with `optional: true` is."""

    is_view = True

    def infer(self, c: Check, x: Tensor) -> Tensor:
        return c.output(x.dims, x.dtype, value=x.value)._replace(optional=True)


class OrElse(Copying, Pointwise):
    """`x` if it is there, and otherwise `default`. Where the two differ, the result is unknown."""

    sample = ("f32[batch, 8]", "f32[batch, 8]")

    def infer(self, c: Check, x: Tensor, default: Tensor) -> Tensor:
        if not x.optional:
            return c.output(x.dims, x.dtype)._replace(optional=False)
        dims = None
        if x.rank == default.rank and x.rank is not None:
            dims = [a if a.size == b.size else ANY for a, b in zip(x.dims, default.dims)]
        return c.output(dims, x.dtype if x.dtype == default.dtype else None)._replace(
            optional=default.optional
        )


class Cond(Pointwise):
    """One of two values, chosen by a scalar truth value. The two must broadcast together."""

    sample = ("u8[]", "f32[batch, 8]", "f32[batch, 8]")

    def infer(self, c: Check, predicate: Tensor, on_true: Tensor, on_false: Tensor) -> Tensor:
        if predicate.rank:
            op = c.syntax.op
            hint = (
                f"reduce it with {op('all')} or {op('any')}; to choose for each element, use {op('select')}"
            )
            c.error("rank", f"the predicate must be a scalar, got {predicate}", hint, rank_of=predicate)
        if predicate.dtype not in (None, "bool", c.policy.truth):
            message = f"the predicate must be {c.policy.truth}, got {predicate.dtype}"
            c.error(
                "dtype", message, "compare it with something", dtype_of=predicate, wanted=[c.policy.truth]
            )
        dims = shapes.broadcast(c, on_true.dims, on_false.dims, what="the branches ")
        return c.output(dims, result_dtype(c, on_true, on_false), [on_true, on_false])

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return hull(inputs[1:])


class Container(Copying):
    """Pass several values on together. `pair.1` is the second input of the layer `pair`."""

    sample = ("f32[batch, 8]", "i32[batch]")

    def infer(self, c: Check, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(c.output(x.dims, x.dtype, [x], x.value) for x in inputs)

    def routes(self, use: Use) -> Routes:
        return _passed_on(use, use.output)


def _passed_on(use: Use, slot: int) -> Routes:
    """The routes of a result that is the input `slot` as it is."""
    return Routes(
        [
            use.kept(slot=at) if at == slot else [Route(None, "ignored")] * len(shape or ())
            for at, shape in enumerate(use.inputs)
        ]
    )


class Custom(Op):
    """A layer that modelviz lacks, described by its templates. The names in `takes` bind to what arrives.

    Without `gives` nothing is known of its output, and it counts as unchecked.

    >>> preview(Custom(takes="f32[b, n, d]", gives="f32[b, 2*d]"), "f32[batch, seq, 64]")
    f32[batch, 128]
    """

    least_inputs = 0

    _: KW_ONLY
    takes: Annotated[Patterns | None, "A template for each input; by default it takes anything."] = None
    gives: Annotated[Templates | None, "A template for each output."] = None
    parameters: Annotated[Natural, "How many trainable scalars it has."] = 0

    def describe(self) -> str:
        return ""

    def output_count(self) -> int:
        return len(kind_of(Templates).read(self.gives, NO_VARS)) if self.gives else 1

    def infer(self, c: Check, *inputs: Tensor) -> tuple[Tensor, ...]:
        takes, gives = cast(Sequence[Pattern], self.takes or ()), cast(Sequence[Tensor], self.gives or ())
        if takes and len(takes) != len(inputs):
            c.error(
                "input-count",
                f"takes lists {counted(len(takes), 'input')}, got {len(inputs)}",
                option="takes",
            )
        bound = {name: LOST for pattern in takes for dim in pattern.dims for name in sizes.names_in(dim.size)}
        leading: Dims = UNRANKED
        for pattern, x in reversed(list(zip(takes, inputs))):
            pairs, run = line_up(pattern, x)
            bound.update(
                {name: x.dims[axis] for axis, dim in pairs or () if (name := sizes.name_of(dim.size))}
            )
            leading = run if run is not None else leading

        def fill(dim: Dim) -> Dim:
            if dim is REST or str(dim.size) in bound:
                return dim if dim is REST else bound[str(dim.size)]._replace(name=dim.name)
            return c.derived(size(dim.size), filter(None, map(bound.get, sizes.names_in(dim.size))))._replace(
                name=dim.name
            )

        def size(written: Size) -> Size:
            names = sizes.names_in(written)
            return sizes.substitute(written, {n: bound[n].size if n in bound else c.size(n) for n in names})

        for slot, (pattern, x) in enumerate(zip(takes, inputs)):
            subject = "the input" if len(takes) == 1 else f"input {slot}"
            hold_to(c, x, Expectation(Ref(""), pattern, locate(c.node, "takes"), subject), size)
        if self.parameters != 0:
            c.param("weights", size(kind_of(Natural).read(self.parameters, NO_VARS)))
        if not gives:
            c.unchecked = "it has no gives"
            return (c.output(None, None),)
        return tuple(
            c.output([each for dim in x.dims for each in (leading if dim is REST else [fill(dim)])], x.dtype)
            for x in gives
        )
