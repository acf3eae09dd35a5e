"""JAX decides whether a call fails, and our ops' rules say why. They also give the result to go on with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import EllipsisType
from typing import Any

import jax
import numpy

from modelviz.graphlib import ops
from modelviz.graphlib.engine.check import Check, Run
from modelviz.graphlib.engine.lowered import infer_as
from modelviz.graphlib.frontends.common.steps import with_our_ops
from modelviz.graphlib.frontends.jax import library_of
from modelviz.graphlib.frontends.jax.dialect import DIALECT
from modelviz.graphlib.frontends.jax.lower import layers
from modelviz.graphlib.frontends.jax.templates import size_of
from modelviz.graphlib.frontends.jax.trace.data import Failure, Note
from modelviz.graphlib.ir.model import Model, Node
from modelviz.graphlib.ir.op import Op, signature_of
from modelviz.graphlib.ir.options.subscript import Span, Subscript
from modelviz.graphlib.rules.weights import check_declared
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import Dim, Tensor, tensor

_PLAIN: dict[str, Any] = dict(
    with_our_ops(
        "add= sub=subtract mul=multiply truediv=divide matmul= dot= subtract= multiply= divide= maximum=max "
        "minimum=min where=select and=logical_and or=logical_or"
    )
)
METHODS = (
    *(f"__{name}__" for name in ("add", "sub", "mul", "truediv", "matmul", "and", "or", "getitem")),
    *("reshape", "transpose"),
)
FUNCTIONS = (
    *(
        "matmul",
        "dot",
        "maximum",
        "minimum",
        "where",
        "reshape",
        "transpose",
        "concatenate",
        "stack",
        "einsum",
    ),
)
"""Those of an array and of `jax.numpy` whose failure we can explain."""


def _is_a_size(value: Any) -> bool:
    return (isinstance(value, int | numpy.integer) and type(value) is not bool) or jax.export.is_symbolic_dim(
        value
    )


def is_plain_index(index: Any) -> bool:
    """Whether it has only positions, slices, `...` and None."""
    entries = index if isinstance(index, tuple) else (index,)
    parts = (part for e in entries for part in ((e.start, e.stop, e.step) if isinstance(e, slice) else (e,)))
    return all(each is None or isinstance(each, EllipsisType) or _is_a_size(each) for each in parts)


def index_op(index: Any, hidden: int = 0) -> Op:
    """`hidden` axes stand before those that it indexes."""

    def entry(each: Any) -> Any:
        if isinstance(each, slice):
            return Span(*map(entry, (each.start, each.stop, each.step)))
        return size_of(each) if _is_a_size(each) else each

    entries = map(entry, index if isinstance(index, tuple) else (index,))
    return ops.Index(Subscript((*[Span()] * hidden, *entries)))


def _function_op(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Op | None:
    if name in _PLAIN:
        op: Op = _PLAIN[name]()
        return op
    if name == "einsum":
        return ops.Einsum(args[0]) if args and isinstance(args[0], str) else None
    if name == "getitem":
        return index_op(args[1]) if is_plain_index(args[1]) else None
    numbers = jax.tree.leaves((args[1:], [kwargs.get(key) for key in ("axis", "axes", "shape")]))
    if not all(map(_is_a_size, numbers)):
        return None
    if name in ("concatenate", "stack"):
        return (ops.Concatenate if name == "concatenate" else ops.Stack)(int(next(iter(numbers), 0)))
    return (ops.Reshape if name == "reshape" else ops.Transpose).made_of(
        {"shape" if name == "reshape" else "axes": tuple(map(size_of, numbers))}
    )


def explained(
    note: Note, failure: Failure, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Failure, Tensor | None]:
    """`failure` with what our rule makes of it, and the template to go on with, if there is one."""
    operands = failure.operands[:1] if note.module else failure.operands
    op = layers.op_of(note, note.rank) if note.module else _function_op(note.kind, args, kwargs)
    if op is None or len(operands) < max(signature_of(type(op)).least, 1):
        return failure, None
    if isinstance(op, ops.Attention):  # its first step is what a wrong width trips
        width = getattr(note.module, "in_features", None) or getattr(note.module, "query_size", None)
        units = (
            getattr(note.module, "out_features", None) or getattr(note.module, "output_size", None) or width
        )
        if not (isinstance(width, int) and isinstance(units, int)):
            return failure, None
        op = ops.Dense(units, in_features=width)
    run = Run(Model("", dialect=DIALECT), {"batch": sizes.symbol("batch")})
    c = Check(run, Node("", op), operands)
    (result,) = run_rule(c, note, op, operands)
    c.finish()
    is_explained = any(each.diagnostic.severity == "error" for each in run.ledger.faults)
    condition = next((each.diagnostic.message for each in run.ledger.faults if each.names), None)
    is_guessed = result.rank is None or any(dim.doubtful or dim.size is UNKNOWN for dim in result.dims)
    failure = failure._replace(
        op=op, operands=operands, is_explained=is_explained, condition=condition, is_guessed=is_guessed
    )
    like = max(operands, key=lambda x: len(x.dims))
    if result.rank is None or (is_guessed and result.rank != like.rank) or _also_gives_state(note):
        return failure, None
    shape = [old.size if new.size is UNKNOWN else new.size for old, new in zip(like.dims * 9, result.dims)]
    return failure, tensor(result.dtype or like.dtype, shape)


def _also_gives_state(note: Note) -> bool:
    return library_of(type(note.module)) == "equinox" and layers.stock_name(note.module) == "BatchNorm"


def run_rule(c: Check, note: Note, op: Op, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """A layer of Equinox takes one sample, and a convolution of Flax may."""
    x, is_equinox = operands[0], library_of(type(note.module)) == "equinox"
    window = len(getattr(op, "kernel_size", ()))
    if is_equinox and x.rank is not None and not isinstance(op, ops.Dropout | ops.GroupNorm | ops.BatchNorm):
        wanted = window + 1 if window else {"Linear": 1, "Embedding": 0}.get(layers.stock_name(note.module))
        wanted = len(getattr(op, "normalized_shape", None) or ()) or wanted
        help = "a layer of Equinox takes one sample: map it over the other axes with jax.vmap"
        if wanted is not None and not c.rank(x, wanted, wanted, help=help if x.rank > wanted else None):
            return infer_as(c, op, [x._replace(dims=tuple(dim._replace(doubtful=True) for dim in x.dims))])
    if window and x.rank == window + 1:
        check_declared(c, x, x.dims[0 if is_equinox else -1], vars(op)["in_channels"], "in_channels")
        (y,) = infer_as(c, op.with_options({"in_channels": None}), [x._replace(dims=(Dim(1), *x.dims))])
        return [y._replace(dims=y.dims[1:]) if y.rank else y]
    return infer_as(c, op, operands)
