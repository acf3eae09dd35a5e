"""Element-wise functions of one input."""

from __future__ import annotations

from typing import Annotated, ClassVar

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.options.option_types import DTypeName
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.tensor import Tensor


class _Unary(Op):
    family = "arithmetic"
    dtype_rule = "float"
    has_gradient: ClassVar[bool] = True

    def infer(self, c: Check, x: Tensor) -> Tensor:
        return c.output(x.dims, result_dtype(c, x), None if self.has_gradient else ())


class _Rounding(_Unary):
    dtype_rule = "real-number"
    has_gradient = False


class _Test(_Unary):
    dtype_rule = "truth"
    has_gradient = False


class _Bits(_Unary):
    dtype_rule = "integer"
    has_gradient = False
    sample = ("i32[batch, 8]",)


class Expm1(_Unary):
    """`exp(x) - 1`."""


class Log(_Unary):
    """The natural logarithm."""


class Log1p(_Unary):
    """`log(1 + x)`."""


class Log2(_Unary):
    """The logarithm to base 2."""


class Log10(_Unary):
    """The logarithm to base 10."""


class Sqrt(_Unary):
    """The square root."""


class Rsqrt(_Unary):
    """One over the square root."""


class Cbrt(_Unary):
    """The cube root."""


class Sin(_Unary):
    """The sine."""


class Cos(_Unary):
    """The cosine."""


class Tan(_Unary):
    """The tangent."""


class Asin(_Unary):
    """The inverse sine."""


class Acos(_Unary):
    """The inverse cosine."""


class Atan(_Unary):
    """The inverse tangent."""


class Sinh(_Unary):
    """The hyperbolic sine."""


class Cosh(_Unary):
    """The hyperbolic cosine."""


class Asinh(_Unary):
    """The inverse hyperbolic sine."""


class Acosh(_Unary):
    """The inverse hyperbolic cosine."""


class Atanh(_Unary):
    """The inverse hyperbolic tangent."""


class Erf(_Unary):
    """The error function."""

    dtype_rule = "real-float"


class Erfc(_Unary):
    """One minus the error function."""

    dtype_rule = "real-float"


class ErfInv(_Unary):
    """The inverse error function."""

    dtype_rule = "real-float"


class Negate(_Unary):
    """`-x`."""

    dtype_rule = "number"


class Square(_Unary):
    """`x * x`."""

    dtype_rule = "number"


class Sign(_Unary):
    """-1, 0 or 1."""

    dtype_rule = "number"
    has_gradient = False


class Abs(_Unary):
    """The magnitude."""

    dtype_rule = "magnitude"


class Real(_Unary):
    """The real part."""

    dtype_rule = "component"


class Conjugate(_Unary):
    """The complex conjugate."""

    dtype_rule = "complex"


class _OffTheRealLine(_Unary):
    """Constant, and so without a gradient, for a real input."""

    dtype_rule = "component"
    sample = ("c64[batch, 8]",)

    def infer(self, c: Check, x: Tensor) -> Tensor:
        return c.output(x.dims, result_dtype(c, x), () if x.dtype in dtypes.REAL else None)


class Imag(_OffTheRealLine):
    """The imaginary part."""


class Phase(_OffTheRealLine):
    """The angle in the complex plane."""


class Floor(_Rounding):
    """Round down."""


class Ceil(_Rounding):
    """Round up."""


class Round(_Rounding):
    """Round to the nearest whole number."""


class LogicalNot(_Test):
    """Whether each element is zero."""


class IsNan(_Test):
    """Whether each element is not a number."""


class IsInfinity(_Test):
    """Whether each element is infinite."""


class Mask(_Test):
    """Mark where a sequence holds its end token.

    >>> preview(Mask(eos_token=0), "i32[batch, seq]")
    u8[batch, seq]
    """

    eos_token: Annotated[int, "The id that ends or pads a sequence."]


class BitwiseNot(_Bits):
    """Flip every bit."""


class PopulationCount(_Bits):
    """The number of bits that are set."""


class CountLeadingZeros(_Bits):
    """The number of zero bits before the first one."""


class Clip(Op):
    """Limit every element to a range. The bounds take part in dtype promotion.

    >>> preview(Clip(0, 0.5), "i32[4]")
    f32[4]
    """

    family = "arithmetic"
    dtype_rule = "real-number"

    min: Annotated[float | None, "The lower bound."] = None
    max: Annotated[float | None, "The upper bound."] = None

    def infer(self, c: Check, x: Tensor) -> Tensor:
        bounds = [c.policy.scalar(bound) for bound in (self.min, self.max) if bound is not None]
        if not bounds:
            c.error("missing-option", "clip needs min, max or both")
        return c.output(x.dims, result_dtype(c, x, *bounds))


class AsType(Op):
    """Convert to another dtype.

    >>> preview(AsType("bf16"), "f32[batch, 8]")
    bf16[batch, 8]
    """

    family = "shape"

    dtype: Annotated[DTypeName, "The dtype to convert to."]

    def describe(self) -> str:
        return self.dtype

    def infer(self, c: Check, x: Tensor) -> Tensor:
        cuts = c.policy.integer_casts_cut_gradient and self.dtype not in dtypes.INEXACT
        value = x.value if self.dtype in ("i32", "i64", "u32", "u64") else None
        return c.output(x.dims, self.dtype, () if cuts else None, value)


class Bitcast(Op):
    """Read the same bits as another dtype of the same width.

    >>> preview(Bitcast("u32"), "f32[4]")
    u32[4]
    """

    family = "shape"
    dtype_rule = "real-number"

    dtype: Annotated[DTypeName, "The dtype to read them as."]

    def infer(self, c: Check, x: Tensor) -> Tensor:
        source = result_dtype(c, x)
        if self.dtype not in dtypes.REAL:
            c.error("bad-option", f"bitcast can't give {self.dtype}", "choose a real dtype", option="dtype")
        elif source and dtypes.BITS[source] != dtypes.BITS[self.dtype]:
            message = (
                f"{source} has {dtypes.BITS[source]} bits, but {self.dtype} has {dtypes.BITS[self.dtype]}"
            )
            c.error("dtype", message, "to convert the values, use as_type", dtype_of=x)
        return c.output(x.dims, self.dtype, () if c.policy.integer_casts_cut_gradient else None)
