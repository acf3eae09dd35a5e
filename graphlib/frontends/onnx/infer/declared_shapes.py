"""The templates that a file records for its tensors. They are checked, and believed only where nothing else speaks."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from onnx import ValueInfoProto

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.frontends.onnx.infer.progress import progress_of
from modelviz.graphlib.frontends.onnx.read.protos import SizeNames, template_of
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.tensor import ANY, Tensor, spell


class Declared(NamedTuple):
    name: str
    template: Tensor
    shown: str
    """As the file has it, with its own labels for sizes."""
    current: bool
    """False when the model is given other inputs than those that it was recorded for."""


def read_declared(record: ValueInfoProto, names: SizeNames, overridden: bool) -> Declared:
    template = template_of(record.type, names.find)
    shown = str(template)
    if template.rank and record.type.HasField("tensor_type"):
        labels = (dim.dim_param or own for dim, own in zip(record.type.tensor_type.shape.dim, template.dims))
        shown = f"{template.dtype or '?'}{spell(labels)}"
    if overridden and template.rank:
        template = template._replace(dims=(ANY,) * template.rank)
    return Declared(str(record.name), template, shown, not overridden)


def hold_to_declared(c: Check, output: Tensor, declared: Declared) -> Tensor:
    name, template, shown, current = declared
    if c.unchecked and output.rank is None:
        return c.output(template.dims, output.dtype or template.dtype, value=template.value)
    if not current:
        return output
    message = f"the file declares {name} as {shown}, but it is {output}"
    if template.dtype and output.dtype and template.dtype != output.dtype:
        help = f"runtimes refuse to load this: declare it as {output.dtype}, or cast it to {template.dtype}"
        c.error("dtype-mismatch", message, help, dtype_of=output)
    elif not c.size_guessed and (causes := _differences(output, template)):
        stale = progress_of(c.run).stale
        if not causes <= stale:
            help = (
                "the record is stale, or the graph is not what was meant; export again, or correct the record"
            )
            c.warn("declared-shape", message, help)
        stale |= causes
    return output


def _differences(output: Tensor, template: Tensor) -> set[Hashable]:
    """One cause for each. A label such as `seq` promises nothing, so only numbers and ranks can differ."""
    if output.rank is None or template.rank is None or any(dim.doubtful for dim in output.dims):
        return set()
    if output.rank != template.rank:
        return {(output.rank_origin, output.rank, template.rank)}
    return {
        (got.size, recorded.size)
        for got, recorded in zip(output.dims, template.dims)
        if isinstance(recorded.size, int)
        and got.size != recorded.size
        and (isinstance(got.size, int) or sizes.name_of(got.size))
    }
