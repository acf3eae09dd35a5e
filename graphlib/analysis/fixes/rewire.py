"""Faults in which the right values meet in the wrong way, as changes worth trying."""

from __future__ import annotations

from collections.abc import Iterator

from modelviz.graphlib.engine.ledger import Fault
from modelviz.graphlib.engine.propagate import Engine
from modelviz.graphlib.ir.fix import Fix, Insert, Rewire, SetOptions, Wire
from modelviz.graphlib.ir.op import signature_of
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.ir.report import Edge
from modelviz.graphlib.shapes import dtypes, sizes
from modelviz.graphlib.shapes.tensor import Tensor


def propose(engine: Engine, fault: Fault) -> Iterator[Fix]:
    kind = fault.node.op.kind
    if kind == "attention":
        yield from _attention_inputs(engine, fault)
    if fault.dtype_of:
        return
    if kind in ("concatenate", "stack"):
        yield from _one_for_all_samples(engine, fault)
    if kind == "concatenate" and "axis" not in vars(fault.node.op):
        yield from _concatenation_axis(fault)
    if fault.diagnostic.code == "broadcast" and len(fault.inputs) == 2:
        yield from _lined_up(engine, fault)
        yield from _part_of_a_table(engine, fault)
    if fault.rank_of:
        yield from _last_step(engine, fault)


def insert(
    engine: Engine, fault: Fault, x: Tensor, kind: str, why: str = "", **options: object
) -> Iterator[Fix]:
    """A new layer on the way by which `x` reaches the fault."""
    for edge in engine.nodes[fault.node.id].edges:
        if fault.inputs[edge.slot] is x:
            source = engine.nodes[edge.source].output_name(edge.output)
            yield Fix(Insert(fault.node.id, edge.slot, source, OPS[kind].made_of(options)), why)


def _attention_inputs(engine: Engine, fault: Fault) -> Iterator[Fix]:
    """PyTorch's attention takes a query, a key and a value; ours a query, a context and a mask."""
    given, id = fault.node.inputs, fault.node.id
    wires = {edge.slot: _wire(engine, edge) for edge in engine.nodes[id].edges}
    second = fault.inputs[1] if len(fault.inputs) == 2 else None
    if second is not None and (second.rank == 2 or second.dtype not in dtypes.FLOATS):
        change = Rewire(id, {"query": wires.get(0), "context": None, "mask": wires.get(1)})
        yield Fix(change, "the second input is the context, so give a mask by name: ")
    if len(given) > 2 and given[1] == given[2]:
        change = Rewire(id, {"query": wires.get(0), "context": wires.get(1), "mask": wires.get(3)})
        yield Fix(change, "the context gives both keys and values, so drop the third input: ")


def _wire(engine: Engine, edge: Edge) -> Wire:
    return Wire(edge.slot, engine.nodes[edge.source].output_name(edge.output))


def _concatenation_axis(fault: Fault) -> Iterator[Fix]:
    """The default axis is the last, even where channels come first."""
    for x in fault.inputs[:1]:
        for axis, dim in enumerate(x.dims if x else ()):
            if dim in fault.dims:
                yield Fix(SetOptions(fault.node.id, {"axis": axis}))


def _one_for_all_samples(engine: Engine, fault: Fault) -> Iterator[Fix]:
    """Joining doesn't broadcast, so a class token needs a copy for each sample."""
    if len(fault.dims) != 2:
        return
    for one, many in fault.dims, fault.dims[::-1]:
        for x in filter(None, fault.inputs):
            if one.size == 1 and x.rank and x.dims[0] == one and not sizes.is_unknown(many.size):
                shape = many.size, *(dim.size for dim in x.dims[1:])
                for fix in insert(engine, fault, x, "broadcast", shape=shape):
                    assert isinstance(fix.change, Insert)
                    yield fix._replace(why=f"broadcast {fix.change.source} over the batch: ")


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
    edges = engine.nodes[fault.node.id].edges
    if (
        edges
        and edges[0].slot == edges[0].output == 0
        and "hidden" in engine.nodes[edges[0].source].result.ports
    ):
        roles = signature_of(type(fault.node.op)).names
        if len(edges) == len(fault.inputs) <= len(roles):
            wires = [
                Wire(0, f"{edges[0].source}.hidden", "hidden"),
                *(_wire(engine, edge) for edge in edges[1:]),
            ]
            yield Fix(Rewire(fault.node.id, dict(zip(roles, wires))), "for the last step alone, ")
