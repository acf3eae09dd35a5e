"""Faults in which the right values meet in the wrong way, as changes worth trying."""

from __future__ import annotations

from collections.abc import Iterator

from modelviz.graphlib.engine.ledger import Fault
from modelviz.graphlib.engine.propagate import Engine
from modelviz.graphlib.ir.fix import Arguments, Fix
from modelviz.graphlib.ir.model import Ref
from modelviz.graphlib.ir.op import spell_option
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.tensor import Tensor


def propose(engine: Engine, fault: Fault) -> Iterator[Fix]:
    kind = fault.node.op.kind
    if kind == "attention":
        yield from _attention_inputs(fault)
    if fault.dtype_of:
        return
    if kind == "concatenate" and "axis" not in vars(fault.node.op):
        yield from _concatenation_axis(fault)
    if fault.diagnostic.code == "broadcast" and len(fault.inputs) == 2:
        yield from _lined_up(engine, fault)
        yield from _part_of_a_table(engine, fault)
    if fault.rank_of:
        yield from _last_step(engine, fault)


def insert(engine: Engine, fault: Fault, x: Tensor, kind: str, **options: object) -> Iterator[Fix]:
    """A new layer on the way by which `x` reaches the fault."""
    for edge in engine.nodes[fault.node.id].edges:
        if fault.inputs[edge.slot] is x:
            source = engine.nodes[edge.source].output_name(edge.output)
            text = f"put {spell_option({'op': kind, **options})} between {source} and {fault.node.id}"
            yield Fix(text, fault.node.id, insert=(edge.slot, OPS[kind].made_of(options)))


def _attention_inputs(fault: Fault) -> Iterator[Fix]:
    """PyTorch's attention takes a query, a key and a value; ours a query, a context and a mask."""
    given, id = fault.node.inputs, fault.node.id
    second = fault.inputs[1] if len(fault.inputs) == 2 else None
    if second is not None and (second.rank == 2 or second.dtype not in dtypes.FLOATS):
        text = "the second input is the context: give a mask by name, as in inputs: {query: a, mask: b}"
        yield Fix(text, id, rewire=lambda inputs: (inputs[0], None, inputs[1]))
    if len(given) > 2 and given[1] == given[2]:
        text = "the inputs are query, context and mask, and the context gives keys and values: drop the third"
        yield Fix(text, id, rewire=lambda inputs: (*inputs[:2], *inputs[3:]))


def _concatenation_axis(fault: Fault) -> Iterator[Fix]:
    """The default axis is the last, even where channels come first."""
    for x in fault.inputs[:1]:
        for axis, dim in enumerate(x.dims if x else ()):
            if dim in fault.dims:
                yield Fix.setting(fault.node, axis=axis)


def _lined_up(engine: Engine, fault: Fault) -> Iterator[Fix]:
    """Broadcasting lines shapes up from the right, so [batch, channels] misses the batch of an image."""
    short, long = sorted(filter(None, fault.inputs), key=lambda x: len(x.dims))
    if short.rank and long.rank and short.rank < long.rank:
        left = [dim.size for dim in short.dims]
        shape = tuple(left.pop(0) if left and dim.size == left[0] else 1 for dim in long.dims)
        if not left:
            yield from insert(engine, fault, short, "reshape", shape=shape)


def _part_of_a_table(engine: Engine, fault: Fault) -> Iterator[Fix]:
    """A table of positions has a row for the longest sequence, not for this one."""
    for table in filter(None, fault.inputs):
        for rows, length in (fault.dims, fault.dims[::-1]) if len(fault.dims) == 2 else ():
            source = engine.nodes.get(rows.origin or "")
            if (
                source
                and source.result.params
                and rows in table.dims[:-1]
                and not isinstance(length.size, int)
            ):
                axis = table.dims.index(rows)
                yield from insert(
                    engine, fault, table, "slice_along_axis", start_index=0, len=length.size, axis=axis
                )


def _last_step(engine: Engine, fault: Fault) -> Iterator[Fix]:
    """A recurrent layer's first output is the whole sequence."""
    for edge in engine.nodes[fault.node.id].edges[:1]:
        if edge.slot == edge.output == 0 and "hidden" in engine.nodes[edge.source].result.ports:
            text = f"for the last step alone, give {fault.node.id} the input {edge.source}.hidden"
            yield Fix(text, fault.node.id, rewire=_to_hidden)


def _to_hidden(inputs: Arguments) -> Arguments:
    first, *rest = inputs
    return (first._replace(output="hidden") if isinstance(first, Ref) else first, *rest)
