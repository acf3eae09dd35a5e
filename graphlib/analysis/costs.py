"""What a model, or a part of one, holds and computes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from modelviz.graphlib.ir.report import NodeReport, Result
from modelviz.graphlib.shapes import dtypes, sizes
from modelviz.graphlib.shapes.dtypes import DType
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size


class Costs(NamedTuple):
    trainable: Size = 0
    frozen: Size = 0
    """Scalars that don't train: frozen parameters, and state such as running means."""
    parameter_bytes: Size = 0
    activation_bytes: Size = 0
    """Every layer's outputs, as if all were kept for the backward pass."""
    multiply_adds: Size = 0


def costs_of(entries: Iterable[NodeReport], known: dict[int, Costs] | None = None) -> Costs:
    """A caller that asks about the same layers again may keep their costs in `known`."""
    results = {} if known is None else known
    uses: Counter[int] = Counter()
    for node, _, result in entries:  # the copies of a repeated layer hold one result
        if id(result) not in results:
            results[id(result)] = _of_one(result, stores=not node.plumbing and node.op.kind != "input")
        uses[id(result)] += 1
    columns = zip(
        *(results[key] if n == 1 else [figure * n for figure in results[key]] for key, n in uses.items())
    )
    return Costs(*map(sizes.total, columns))


def _of_one(result: Result, stores: bool) -> Costs:
    own = [param for param in result.params if param.owner is None]
    return Costs(
        result.parameters,
        sizes.total(param.scalars for param in own if not param.trainable),
        sizes.total(bytes_of(param.dtype, param.scalars) for param in own),
        sizes.total(bytes_of(output.dtype, output.elements) for output in result.outputs) if stores else 0,
        result.multiply_adds,
    )


def bytes_of(dtype: DType, elements: Size) -> Size:
    return sizes.ceil_divide(elements * dtypes.BITS[dtype], 8) if dtype in dtypes.BITS else UNKNOWN
