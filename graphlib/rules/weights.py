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
    check_width(c, x, dim, wanted, option)
    return wanted


def check_width(c: Check, x: Tensor, dim: Dim, wanted: Dim, option: str, help: str | None = None) -> None:
    """The same for a layer whose weights are given, so that `wanted` is an axis of theirs."""
    axis = next((at for at in reversed(range(len(x.dims))) if x.dims[at] is dim), len(x.dims) - 1)
    where = "the last axis" if axis == len(x.dims) - 1 else f"axis {axis - len(x.dims) * (x.rank is None)}"
    message = f"{where} must be {wanted.size} ({c.word(option)}), but it is {dim.size} in {x}"
    c.fits(wanted, dim, message, help, option=option)


def require_divisor(c: Check, option: str, divisor: Size, dim: Dim, what: str) -> bool:
    """Check that the option's value divides `dim`, and offer the nearest values that do."""
    if c.divides(divisor, dim.size):
        return True
    fixes = []
    if isinstance(divisor, int) and isinstance(size := dim.size, int):
        near = range(max(divisor - 512, 1), min(divisor + 512, size + 1))
        fits = sorted((n for n in near if size % n == 0), key=lambda n: (abs(n - divisor), n))
        fixes = [c.fix(**{option: n}) for n in fits[:4]]
    message = f"{c.word(option)} is {divisor}, which doesn't divide the {dim.size} {what}"
    c.error(
        "not-divisible", message, f"choose a divisor of {dim.size}", dims=(dim,), option=option, fixes=fixes
    )
    return False


def weigh(c: Check, kernel: tuple[Size, ...], bias: Size | None, prefix: str = "") -> None:
    c.param(f"{prefix}kernel", *kernel)
    if bias is not None:
        c.param(f"{prefix}bias", bias)
