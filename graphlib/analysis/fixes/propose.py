"""The usual causes of a fault, as changes worth trying, the likeliest first."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

from modelviz.graphlib.analysis.fixes import hints, layouts, rewire
from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.engine.ledger import Fault
from modelviz.graphlib.engine.propagate import Engine
from modelviz.graphlib.ir.fix import Fix, Redeclare, SetOptions
from modelviz.graphlib.ir.model import Node
from modelviz.graphlib.ir.op import spell_option
from modelviz.graphlib.ops import ConvTranspose, Dot
from modelviz.graphlib.shapes import dtypes, sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import Dim, Dims, Tensor


class Remedies:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.ledger = engine.run.ledger
        self.dialect = engine.model.dialect
        self.sources = {node.id: node.op for node in engine.model.nodes if isinstance(node.op, Source)}

    def propose(self, fault: Fault) -> Iterator[Fix]:
        """Any model's inputs can be declared anew. Its layers can be changed only where we can say how, and try it."""
        engine, can_edit = self.engine, self.dialect.takes_new_layers
        if self.dialect.is_native:
            yield from rewire.propose(engine, fault)
        if can_edit:
            yield from layouts.for_a_loss(engine, fault)
        if fault.dtype_of:
            yield from fault.fixes
            yield from self._other_dtype(fault, fault.dtype_of)
            return
        if fault.dims:
            yield from self._other_channel_order(fault)
        if can_edit:
            yield from self._batched_product(fault)
            yield from layouts.propose(engine, fault)
            yield from fault.fixes
        # Code is harder to follow than a model file, so there a new width mustn't hide a fault further up.
        if len(fault.dims) == 2 and not (self.dialect.calls and hints.cause_upstream(engine, fault)):
            yield from self._other_size(fault)
        if fault.rank_of:
            yield from self._other_rank()

    def adopt(self, fault: Fault, fix: Fix) -> Fault:
        """`fault` with `fix` as its help, and the node that `fix` changes as its origin."""
        change, help = fix.change, self.dialect.help_for(fix, fault.node.id)
        source_of = self.ledger.node(change.node).source_of
        if isinstance(change, SetOptions) and source_of:
            source = next(filter(None, map(source_of, change.options)), None)
            help = f"{help}; it now comes from {source}" if source else help
        diagnostic = fault.diagnostic._replace(help=help)
        dim = next((dim for dim in fault.dims if dim.origin == change.node != fault.node.id), None)
        if dim and dim.origin:
            diagnostic = self.ledger.blame(diagnostic, dim.origin, dim.option, str(dim.size))
        return fault._replace(diagnostic=diagnostic, proved=fix)

    def _other_dtype(self, fault: Fault, x: Tensor) -> Iterator[Fix]:
        origin = x.dtype_origin
        for dtype in fault.wanted:
            if origin in self.sources:
                yield _redeclare(origin, self.sources[origin].template._replace(dtype=dtype))
            elif origin and self.dialect.is_native:
                node = self.ledger.node(origin)
                for option in ("dtype", "type", "param_dtype"):
                    if getattr(node.op, option, None) == x.dtype and (
                        option != "param_dtype" or dtype in dtypes.FLOATS
                    ):
                        yield _setting(node, **{option: dtype})
            if self.dialect.is_native:
                yield from rewire.insert(self.engine, fault, x, "as_type", dtype=dtype)

    def _other_channel_order(self, fault: Fault) -> Iterator[Fix]:
        """An image whose few channels stand at the wrong end."""
        first = self.engine.run.channels == "first"
        for name, source in self.sources.items():
            dims = source.template.dims
            if (source.template.rank or 0) < 3:
                continue
            expected, other = (dims[1], dims[-1]) if first else (dims[-1], dims[1])
            if layouts.is_few(other.size) and not layouts.is_few(expected.size):
                moved = (dims[0], dims[-1], *dims[1:-1]) if first else (dims[0], *dims[2:], dims[1])
                here, there = ("first", "last") if first else ("last", "first")
                why = f"{name} looks channels-{there}, but this model takes channels {here}: "
                yield _redeclare(name, source.template._replace(dims=moved), why)

    def _batched_product(self, fault: Fault) -> Iterator[Fix]:
        """`dot` batches over nothing unless it is told to, which shows on it or in the rank that it gives."""
        origins = [fault.node.id, *(x.rank_origin for x in fault.inputs if x)]
        for entry in filter(None, (self.engine.nodes.get(id or "") for id in dict.fromkeys(origins))):
            if not isinstance(entry.node.op, Dot) or entry.node.op.options() or len(entry.edges) != 2:
                continue
            a, b = (self.engine.nodes[edge.source].result.outputs[edge.output] for edge in entry.edges)
            if not a.shape or not b.shape:
                continue
            common = len([*takewhile(lambda pair: pair[0] == pair[1], zip(a.shape[:-1], b.shape[:-1]))])
            batch = tuple(range(min(common, max(min(len(a.shape), len(b.shape)) - 2, 1))))
            why = "dot has no batch axes by default, unlike matmul: " if batch else ""
            for axis in -2, -1:
                if len(b.shape) + axis >= len(batch) and a.shape[-1] == b.shape[axis]:
                    batched = {"batch_axes1": batch, "batch_axes2": batch} if batch else {}
                    yield _setting(entry.node, why, contract_axes1=(-1,), contract_axes2=(axis,), **batched)

    def _other_size(self, fault: Fault) -> Iterator[Fix]:
        """Change whichever of two unequal sizes was set last."""
        order = {id: position for position, id in enumerate(self.engine.nodes)}
        newest, oldest = sorted(fault.dims, key=lambda dim: order.get(dim.origin or "", -1), reverse=True)
        for dim, other in (newest, oldest), (oldest, newest):
            if dim.origin in self.sources:
                if _would_pin(dim.size, other.size):
                    continue
                template = self.sources[dim.origin].template
                for axis in reversed([i for i, each in enumerate(template.dims) if each.size == dim.size]):
                    yield _redeclare(
                        dim.origin, template._replace(dims=_with(template.dims, axis, other.size))
                    )
            elif dim.origin in order and self.dialect.takes_new_layers and other.size is not UNKNOWN:
                node = self.ledger.node(dim.origin)
                yield from (
                    self._other_option(node, dim, other.size) if dim.option else self._other_window(node)
                )
        if all(isinstance(dim.size, int) and not dim.option for dim in fault.dims):
            yield from self._rounder_input(fault)

    def _other_option(self, node: Node, dim: Dim, size: Size) -> Iterator[Fix]:
        option = dim.option or ""
        value = getattr(node.op, option, dim.size if self.dialect.calls else None)
        if isinstance(value, tuple):
            for axis in reversed([i for i, item in enumerate(value) if item == dim.size]):
                yield _setting(node, **{option: (*value[:axis], size, *value[axis + 1 :])})
        elif value == dim.size:
            yield _setting(node, **{option: size})

    def _other_window(self, node: Node) -> Iterator[Fix]:
        """A conv or pool that trims, or strides, one branch but not the other."""
        kernel = getattr(node.op, "kernel_size", None)
        if kernel is None:
            return
        if node.op.kind == "conv_transpose":
            yield from _other_enlargement(node)
        if isinstance(kernel, int) and getattr(node.op, "padding", None) != kernel // 2:
            yield _setting(node, padding=kernel // 2)
        yield _setting(node, padding="same")
        if hasattr(node.op, "output_padding"):
            yield _setting(node, "the skip is off by one: ", output_padding=1)
        yield from (_setting(node, strides=stride) for stride in (1, 2))

    def _rounder_input(self, fault: Fault) -> Iterator[Fix]:
        """Halving an odd size and doubling it again loses one."""
        first = self.engine.run.channels == "first"
        for name, source in self.sources.items():
            dims = source.template.dims
            spatial = range(2, len(dims)) if first else range(1, len(dims) - 1)
            for multiple in 2, 4, 8, 16, 32, 64:
                rounded = dims
                for axis in spatial:
                    if isinstance(size := dims[axis].size, int):
                        rounded = _with(rounded, axis, -(-size // multiple) * multiple)
                if rounded != dims:
                    why = f"halving an odd size loses one, so sizes must be multiples of {multiple}: "
                    yield _redeclare(name, source.template._replace(dims=rounded), why)

    def _other_rank(self) -> Iterator[Fix]:
        for name, source in self.sources.items():
            template = source.template
            if template.rank is not None:
                declared = (source.declared or template).dims
                batch = declared[0] if len(declared) == template.rank + 1 else Dim(1)
                if not template.dims or isinstance(template.dims[0].size, int) or batch.size != 1:
                    yield _redeclare(
                        name, template._replace(dims=(batch, *template.dims)), "add a batch axis: "
                    )
                else:
                    yield _redeclare(name, template._replace(dims=(*template.dims, Dim(1))))
                yield _redeclare(name, template._replace(dims=template.dims[:-1]))


def _other_enlargement(node: Node) -> Iterator[Fix]:
    """The paddings with which a transposed convolution multiplies each size by its stride, or else by 2."""
    op = node.op
    assert isinstance(op, ConvTranspose)
    for strides in op.strides, 2:
        exact = op.exact_paddings(strides)
        changes = {
            key: value for key, value in exact.items() if getattr(op, key) not in (value, value or "valid")
        }
        if changes:
            yield _setting(node, f"to enlarge by exactly {spell_option(strides)}, ", **changes)


def _redeclare(name: str, template: Tensor, why: str = "") -> Fix:
    return Fix(Redeclare(name, template), why)


def _setting(node: Node, why: str = "", /, **options: object) -> Fix:
    return Fix(SetOptions(node.id, options), why)


def _would_pin(size: Size, wanted: Size) -> bool:
    """A name stands for every size, so a number in its place hides the fault and cures nothing."""
    return isinstance(wanted, int) and not isinstance(size, int) and not sizes.is_unknown(size)


def _with(dims: Dims, axis: int, size: Size) -> Dims:
    return (*dims[:axis], dims[axis]._replace(size=size), *dims[axis + 1 :])
