"""What layers with weights have in common."""

from __future__ import annotations

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.ir.options.option_types import SizeLike
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Dim, Tensor


def check_declared(c: Check, x: Tensor, dim: Dim, declared: SizeLike | None, option: str) -> Dim:
    """The width that the weights are made for: `dim`, which must match `in_features` or the like."""
    if declared is None:
        return dim
    wanted = c.dim(declared, option)
    axis = next(
        (i - len(x.dims) * (x.rank is None) for i in reversed(range(len(x.dims))) if x.dims[i] is dim), -1
    )
    message = f"{option} is {wanted.size}, but axis {axis} of the input {x} is {dim.size}"
    c.fits(wanted, dim, message, option=option)
    return wanted


def require_divisor(c: Check, option: str, divisor: Size, dim: Dim, what: str) -> bool:
    """Check that the option's value divides `dim`, and offer the nearest values that do."""
    if c.divides(divisor, dim.size):
        return True
    fixes = []
    if isinstance(divisor, int) and isinstance(size := dim.size, int):
        near = range(max(divisor - 512, 1), min(divisor + 512, size + 1))
        fits = sorted((n for n in near if size % n == 0), key=lambda n: (abs(n - divisor), n))
        fixes = [c.fix(**{option: n}) for n in fits[:4]]
    message = f"{option} is {divisor}, which doesn't divide the {dim.size} {what}"
    c.error(
        "not-divisible", message, f"choose a divisor of {dim.size}", dims=(dim,), option=option, fixes=fixes
    )
    return False


def weigh(c: Check, kernel: tuple[Size, ...], bias: Size | None, prefix: str = "") -> None:
    c.param(f"{prefix}kernel", *kernel)
    if bias is not None:
        c.param(f"{prefix}bias", bias)
