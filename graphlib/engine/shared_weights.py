"""Counts parameters that several nodes use once, and checks that they fit every use."""

from __future__ import annotations

from collections.abc import Hashable

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.ir.model import Model, Node
from modelviz.graphlib.ir.report import Param
from modelviz.graphlib.shapes.tensor import Dim, spell


class Sharing:
    def __init__(self, model: Model) -> None:
        self.owners = {node.shares for node in model.nodes if node.shares}
        self._tables = {
            node.id for node in model.nodes if node.id in self.owners and node.op.kind == "embedding"
        }
        self._first: dict[Hashable, tuple[Node, Param]] = {}

    def settle(self, c: Check) -> list[Param]:
        """The node's parameters, with those that an earlier node already counts marked as such."""
        node = c.node
        holder = node.shares or (node.id if node.id in self.owners else None)
        settled = []
        for param in c.params:
            own = holder is None or (holder in self._tables and param.name == "bias")
            key = param.key if param.key is not None or own else (holder, param.name)
            if key is not None:
                first, original = self._first.setdefault(key, (node, param))
                if first is not node and param.key is None and not _agree(c, first, original, param):
                    return []
                owner = None if original is param else first.id
                param = param._replace(key=key, owner=owner, trainable=original.trainable)
            settled.append(param)
        return settled


def _agree(c: Check, first: Node, original: Param, param: Param) -> bool:
    transposed = {first.op.kind, c.node.op.kind} == {"dense", "embedding"}
    shape = original.shape[::-1] if transposed else original.shape
    if len(shape) == len(param.shape) and all(map(c.equal, shape, param.shape)):
        return True
    message = (
        f"this layer needs a {param.name} of {spell(param.shape)}, "
        f"but shares that of {first.id}, which {'transposed is' if transposed else 'is'} {spell(shape)}"
    )
    theirs, ours = next(((a, b) for a, b in zip(shape, param.shape) if a != b), (0, 0))
    arrived = [dim for x in c.inputs if x for dim in x.dims if dim.size == ours]
    dims = [Dim(theirs, origin=first.id), *(arrived[-1:] or [Dim(ours)])]
    help = "give both layers the same options and input width, or drop shares"
    if not c.run.model.dialect.is_native:
        help = "give every call of the layer the same input width, or make a layer for each"
    if transposed:
        help = "a dense that shares an embedding takes its embedding_size, and has its vocab_size as units"
    fixes = [c.fix(**{key: theirs}) for key, value in c.node.op.options().items() if value == ours]
    c.error("shared-shape", message, help, dims=dims, option="shares", fixes=fixes)
    return False
