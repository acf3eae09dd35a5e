"""A model's inputs: their node, the templates given in place of theirs, and the names that they introduce."""

from __future__ import annotations

from typing import ClassVar

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.ir.model import Model
from modelviz.graphlib.ir.op import Family, Op
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import REST, Tensor


class Source(Op):
    """The node of one input. `declared` is the file's template, where `template` was given in its place."""

    kind: ClassVar[str] = "input"
    family: ClassVar[Family] = "input"

    template: Tensor
    declared: Tensor | None = None

    @property
    def overridden(self) -> bool:
        return self.declared is not None

    def describe(self) -> str:
        return "optional" if self.template.optional else ""

    def infer(self, c: Check) -> Tensor:
        dims = (dim if dim is REST else dim._replace(origin=c.node.id) for dim in self.template.dims)
        return c.output(dims, self.template.dtype, value=self.template.value)._replace(
            optional=self.template.optional
        )


def size_names(model: Model) -> dict[str, Size]:
    """What each name that an input introduces stands for."""
    pairs = [
        (op.declared or op.template, op.template) for node in model.nodes if isinstance(op := node.op, Source)
    ]
    current = {
        name: sizes.symbol(name)
        for _, new in pairs
        for dim in new.dims
        for name in sorted(sizes.names_in(dim.size))
    }
    return {**current, **bind_names(pairs)}


def bind_names(pairs: list[tuple[Tensor, Tensor]]) -> dict[str, Size]:
    """For each name in an old template, what the new template has in its place."""
    bound: dict[str, Size] = {}
    for old, new in pairs:
        for axis, dim in enumerate(old.dims):
            lined_up = len(old.dims) == len(new.dims) and (new.rank is not None or old.rank is None)
            size = new.dims[axis].size if lined_up else UNKNOWN
            for name in sizes.names_in(dim.size):
                if bound.get(name, UNKNOWN) is UNKNOWN:
                    same = sizes.symbol(name) if size == dim.size else UNKNOWN
                    bound[name] = size if sizes.name_of(dim.size) else same
    return bound
