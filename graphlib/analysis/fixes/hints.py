"""Help for a fault that no change was proved to cure: where to look."""

from __future__ import annotations

from modelviz.graphlib import ops
from modelviz.graphlib.analysis.fixes import layouts
from modelviz.graphlib.engine.ledger import CLASHES, Fault
from modelviz.graphlib.engine.propagate import Engine
from modelviz.graphlib.ir.dialect import Dialect
from modelviz.graphlib.ir.lowering import Given, Step
from modelviz.graphlib.rules.reshaping import per_sample
from modelviz.graphlib.shapes import dtypes, sizes
from modelviz.graphlib.shapes.tensor import Dim


def with_general_help(engine: Engine, fault: Fault) -> Fault:
    dialect = engine.model.dialect
    help = cause_upstream(engine, fault) or (_in_code(dialect, fault) if dialect.calls else None)
    return fault._replace(diagnostic=fault.diagnostic._replace(help=help or _by_evidence(engine, fault)))


def cause_upstream(engine: Engine, fault: Fault) -> str | None:
    """Where a layer gets another width than its own: what suggests that the layer is right, and its input wrong."""
    x = fault.inputs[0] if fault.inputs else None
    if (
        x is None
        or len(fault.dims) != 2
        or not (fault.dims[0].option and fault.dims[0].origin == fault.node.id)
    ):
        return None
    wanted, got = fault.dims
    if isinstance(wanted.size, int) and not isinstance(got.size, int) and not sizes.is_unknown(got.size):
        return "this size changes with the input's, and the layer takes only one: give the input a fixed size"
    if parts := _parts_joined(engine, got):
        return (
            f"{got.size} is {parts}, joined by {got.origin}: check that it joins the tensors that you meant"
        )
    if found := next(layouts.misplaced(fault), None):
        around = "before and after" if fault.node.op.family == "norm" else "before"
        return f"axis {found.axis} has that size, so a transpose may be missing {around} this layer"
    if fault.node.op.kind == "dense" and len(x.dims) > 3:
        flatten = engine.model.dialect.spell_call("flatten")
        return f"this layer reads only the last axis; to read them all, use {flatten} first"
    return None


def _parts_joined(engine: Engine, dim: Dim) -> str | None:
    """`8 + 4`, if `dim` comes from a concatenation."""
    entry = engine.nodes.get(dim.origin or "")
    if entry is None:
        return None
    given = {edge.slot: engine.nodes[edge.source].result.outputs[edge.output] for edge in entry.edges}
    op, result = entry.node.op, entry.result.outputs[0]
    last, *_ = op.lower(list(given.values())) or [Step(op, tuple(map(Given, given)))]
    if not (isinstance(last, Step) and isinstance(last.op, ops.Concatenate)):
        return None
    axis, parts = last.op.axis, [given[each.slot] for each in last.inputs if isinstance(each, Given)]
    if not isinstance(axis, int) or any(x.rank is None or x.rank != result.rank for x in parts):
        return None
    lengths = [x.dims[axis].size for x in parts]
    return " + ".join(map(str, lengths)) if sizes.total(lengths) == dim.size else None


def _in_code(dialect: Dialect, fault: Fault) -> str | None:
    """Slips of those who write the calls by hand. In a model file, the same changes are tried and proved."""
    op, given = fault.node.op, [x for x in fault.inputs if x and x.shape is not None]
    if isinstance(op, ops.Subtract) and fault.dtype_of and fault.dtype_of.dtype == "bool":
        cast = dialect.spell_call("as_type", dtype="f32")
        return f"to invert a mask, write ~mask; to do arithmetic on it, convert it with {cast}"
    if op.family == "loss" and fault.dtype_of in given[:1] and given[0].dtype not in dtypes.INEXACT:
        return "pass the scores, not the predicted classes"
    if isinstance(op, ops.Reshape) and given and (each := per_sample(given[0], op.shape)):
        return f"each sample has {each} elements; {dialect.spell_call('flatten')} keeps the batch at any size"
    if len(given) != 2:
        return None
    short, long = sorted((x.shape or () for x in given), key=len)
    if fault.diagnostic.code == "broadcast" and len(short) < len(long) and short == long[: len(short)]:
        index = ", ".join(["...", *["None"] * (len(long) - len(short))])
        return f"axes line up from the last: index {min(given, key=lambda x: len(x.dims))} with [{index}]"
    unequal = [at for at, (a, b) in enumerate(zip(short, long)) if a != b]
    if isinstance(op, ops.Concatenate) and len(short) == len(long) and len(unequal) == 1:
        is_spatial = unequal[0] > 1 and len(long) > 3  # then a stride or a padding is likelier at fault
        return None if is_spatial else f"they would join along {dialect.spell_axis(unequal[0])}"
    return None


def _by_evidence(engine: Engine, fault: Fault) -> str | None:
    dialect = engine.model.dialect
    known = [dim for dim in fault.dims if dim.origin in engine.nodes]
    if len(known) == 2 and fault.diagnostic.code in CLASHES and known[0].origin != known[1].origin:
        a, b = (f"{dim.size} from {dim.origin}" + (f" ({dim.option})" if dim.option else "") for dim in known)
        return f"make the two sizes agree: {a}, and {b}"
    if fault.wanted and dialect.takes_new_layers:
        what = fault.dtype_of if dialect.calls and len(fault.inputs) > 1 else "the input"
        return (
            f"convert {what} to {fault.wanted[0]} with {dialect.spell_call('as_type', dtype=fault.wanted[0])}"
        )
    if fault.rank_of and dialect.is_native:
        op = dialect.syntax.op
        return f"{op('new_axis')} adds an axis; {op('squeeze')}, {op('flatten')} or a pool removes one"
    return None
