"""Lowerings of matrix products, and of the layers that are one."""

from __future__ import annotations

from collections.abc import Sequence

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.torch.lower.elementwise import in_order
from modelviz.graphlib.frontends.torch.lower.table import (
    Array,
    Result,
    expect,
    holding,
    listed,
    lowers,
    plus,
    require,
    scaled,
    shaped,
    step,
)
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.ops.expected import HasRank
from modelviz.graphlib.shapes import dtypes, sizes


def _expect_matrices(call: Invocation, *factors: Array) -> None:
    rank = {"mm": 2, "addmm": 2, "bmm": 3, "baddbmm": 3}.get(call.stem)
    for x in factors if rank else ():
        expect(
            call, HasRank, x, least=rank, most=rank, what="each matrix", help="torch.matmul takes any number"
        )


@lowers("matmul mm bmm mv dot sparse_mm spmm", multiplies=True)
def product(call: Invocation, x: Array, other: Array) -> Result:
    _expect_matrices(call, x, other)
    return step(ops.Matmul, *in_order(call, x, other))


@lowers("outer ger", multiplies=True)
def outer(call: Invocation, x: Array, other: Array) -> Result:
    return step(ops.Outer, x, other)


@lowers("einsum", multiplies=True)
def einsum(call: Invocation, equation: str, *operands: Array | Sequence[Array]) -> Result:
    return step(ops.Einsum, *listed(operands), equation=equation.replace(" ", ""))


@lowers("tensordot", multiplies=True)
def tensordot(call: Invocation, x: Array, other: Array, dim: int | Sequence[Sequence[int]] = 2) -> Result:
    pair = (range(-dim, 0), range(dim)) if isinstance(dim, int) else dim
    require(len(pair) == 2)
    return step(ops.Dot, x, other, contract_axes1=tuple(pair[0]), contract_axes2=tuple(pair[1]))


@lowers("linear", multiplies=True)
def linear(call: Invocation, x: Array, weight: Array, bias: Array | None = None) -> Result:
    if weight.is_own and weight.rank == 2:
        has_bias = bool(bias and bias.is_own and bias.shape == weight.shape[:1])
        result = step(ops.Dense, x, units=weight.shape[0], in_features=weight.shape[1], use_bias=has_bias)
        bias = None if has_bias else bias
    else:
        result = step(ops.Matmul, x, step(ops.Transpose, weight))
    return plus(result, bias) if bias else result


@lowers("addmm baddbmm addmv", multiplies=True)
def add_product(
    call: Invocation, x: Array, a: Array, b: Array, *, beta: float = 1, alpha: float = 1
) -> Result:
    _expect_matrices(call, a, b)
    if b.is_own and x.is_own and b.rank == 2 and x.shape == b.shape[1:] and alpha == beta == 1:
        return step(ops.Dense, a, units=b.shape[1], in_features=b.shape[0])
    if a.dtype in dtypes.INTEGERS:
        alpha, beta = int(alpha), int(beta)
    result = scaled(step(ops.Matmul, a, b), alpha)
    return plus(result, scaled(x, beta)) if beta else result


@lowers("bilinear", multiplies=True)
def bilinear(
    call: Invocation, input1: Array, input2: Array, weight: Array, bias: Array | None = None
) -> Result:
    require(weight.rank == 3)
    return holding(
        step(ops.Bilinear, input1, input2, units=weight.shape[0], use_bias=bool(bias)), weight, bias
    )


@lowers("grouped_mm", multiplies=True)
def grouped_product(call: Invocation, x: Array, other: Array) -> Result:
    """Each run of rows meets its own matrix, as in a mixture of experts."""
    require(x.rank in (2, 3) and other.rank == 3)
    shape = [*x.shape[:-1], other.shape[-1]]
    return shaped(x, shape, range(x.rank - 1), other, multiply_adds=sizes.product(shape) * x.shape[-1])
