"""Matches tensors against the templates that a model's author wrote down."""

from __future__ import annotations

from collections.abc import Callable

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.engine.ledger import Fault
from modelviz.graphlib.ir.model import Expectation
from modelviz.graphlib.shapes.parse_template import Pattern
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import REST, UNRANKED, Dim, Dims, Tensor


def line_up(pattern: Pattern, tensor: Tensor) -> tuple[list[tuple[int, Dim]] | None, Dims | None]:
    """Each known axis of `tensor` with its part of `pattern` (None if the ranks differ), and what `...` covers."""
    gap = next((i for i, dim in enumerate(pattern.dims) if dim is REST), None)
    head, tail = ((), pattern.dims) if gap is None else (pattern.dims[:gap], pattern.dims[gap + 1 :])
    count = len(tensor.dims)
    needed, present = len(head) + len(tail), count - (tensor.rank is None)
    if (present > needed and gap is None) or (present < needed and tensor.rank is not None):
        return None, None
    pairs = list(zip(range(count - 1, count - 1 - present, -1), reversed(tail)))[::-1]
    if tensor.rank is None:
        return pairs, None
    return [*enumerate(head), *pairs], None if gap is None else tensor.dims[gap : count - len(tail)]


def hold_to(
    c: Check, tensor: Tensor, expectation: Expectation, resolve: Callable[[Size], Size] | None = None
) -> Tensor:
    """Check `tensor`. Either side may be the wrong one, so what doesn't match goes on as unknown."""
    pattern = expectation.pattern

    def fail(detail: str, **evidence: object) -> None:
        message = f"{expectation.subject} is expected to be {pattern}, got {tensor}{detail}"
        help = "correct the layer or the expectation, whichever is wrong"
        diagnostic = Diagnostic(
            "error", "expect", message, c.node.id, help, expectation.location or c.node.location
        )
        if not c.size_guessed:
            c.run.ledger.add(Fault(diagnostic, c.node, c.inputs, **evidence))  # type: ignore[arg-type]

    dtype, dims = tensor.dtype, list(tensor.dims)
    if pattern.dtype and dtype and dtype != pattern.dtype:
        fail("", dtype_of=tensor, wanted=[pattern.dtype])
        dtype = None
    pairs, _ = line_up(pattern, tensor)
    if pairs is None:
        fail(f", which has {counted(len(dims) - (tensor.rank is None), 'axis', 'axes')}", rank_of=tensor)
        return tensor._replace(dtype=dtype, dims=UNRANKED)
    for axis, wanted in pairs:
        got, size = dims[axis], (resolve or c.size)(wanted.size)
        if got.doubtful:
            continue
        if wanted.name and got.name and got.name != wanted.name:
            fail(f": axis {axis} is not named {wanted.name}")
        elif size is not UNKNOWN and not c.equal(got.size, size):
            fail(f": axis {axis} is {got.size}, not {size}", dims=(got, Dim(size)))
            dims[axis] = LOST._replace(name=got.name)
    return tensor._replace(dtype=dtype, dims=tuple(dims))
