"""A model's inputs: their node, the templates given in place of theirs, and the names that they introduce."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from modelviz.graphlib import sizes
from modelviz.graphlib.check import Check
from modelviz.graphlib.diagnostics import BadValue, ModelvizError, NoSuchName, did_you_mean, listed, quote
from modelviz.graphlib.model import Model
from modelviz.graphlib.op import Family, Op
from modelviz.graphlib.sizes import UNKNOWN, Size
from modelviz.graphlib.templates import read_template
from modelviz.graphlib.tensor import REST, Tensor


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


def read_overrides(inputs: Mapping[str, object]) -> dict[str, Tensor]:
    """The templates that `--input` or `inputs=` gives."""
    templates = {}
    for name, value in inputs.items():
        try:
            templates[name] = read_template(value)
        except BadValue as bad:
            raise ModelvizError(
                f"input {quote(name)}: {bad.message}" + (f"; {bad.help}" if bad.help else "")
            ) from None
    return templates


def with_inputs(model: Model, templates: Mapping[str, Tensor]) -> Model:
    """`model` with other templates for some inputs.

    A name that a new template fixes is fixed everywhere: with `tokens=i32[2, 16]` in place of
    `i32[batch, seq]`, a mask of `[batch, seq]` is `[2, 16]` too.
    """
    if not templates or not model.parsed:
        return model
    sources = {node.id: node.op for node in model.nodes if isinstance(node.op, Source)}
    for name in templates:
        if name not in sources:
            hint = did_you_mean(name, sources) or f"its inputs are: {listed(sources) or 'none'}"
            raise NoSuchName(f"{model.path or model.name} has no input {quote(name)}; {hint}", "inputs", name)
    bound = _bind([(sources[name].template, template) for name, template in templates.items()])
    bound = {name: size for name, size in bound.items() if size is not UNKNOWN}
    ops = {}
    for name, source in sources.items():
        old = source.template
        if name in templates:
            new = templates[name]._replace(optional=old.optional)
            if new.rank == old.rank and new.rank and not any(dim.name for dim in new.dims):
                new = new._replace(dims=tuple(a._replace(name=b.name) for a, b in zip(new.dims, old.dims)))
        else:
            dims = (
                dim if dim is REST else dim._replace(size=sizes.substitute(dim.size, bound))
                for dim in old.dims
            )
            new = old._replace(dims=tuple(dims))
        ops[name] = source if new == old else Source(new, source.declared or old)
    return model._replace(
        nodes=[node._replace(op=ops[node.id]) if node.id in ops else node for node in model.nodes]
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
    return {**current, **_bind(pairs)}


def _bind(pairs: list[tuple[Tensor, Tensor]]) -> dict[str, Size]:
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
