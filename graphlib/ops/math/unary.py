"""Element-wise functions of one input."""

from __future__ import annotations

import math
from typing import Annotated, ClassVar

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.ir.options.option_types import DTypeName
from modelviz.graphlib.ir.ranges import NOT_NEGATIVE, WITHIN_ONE, ZERO_TO_ONE, Curve, Hazard, Range, spanning
from modelviz.graphlib.ir.routes import Use
from modelviz.graphlib.ops.families import Pointwise
from modelviz.graphlib.ops.math import curves
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.tensor import Tensor


class _Unary(Pointwise):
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
    bounds = ZERO_TO_ONE


class _Bits(_Unary):
    dtype_rule = "integer"
    has_gradient = False
    sample = ("i32[batch, 8]",)


class Expm1(_Unary):
    """`exp(x) - 1`."""

    curve = Curve(lambda x: curves.exp(x) - 1)
    saves = "output"


class Log(_Unary):
    """The natural logarithm."""

    curve = Curve(curves.log)
    hazard = Hazard(domain=NOT_NEGATIVE, poles=(0,))


class Log1p(_Unary):
    """`log(1 + x)`."""

    curve = Curve(lambda x: curves.log(1 + x))
    hazard = Hazard(domain=Range(low=-1), poles=(-1,))


class Log2(_Unary):
    """The logarithm to base 2."""

    curve = Curve(lambda x: curves.log(x) / math.log(2))
    hazard = Hazard(domain=NOT_NEGATIVE, poles=(0,))


class Log10(_Unary):
    """The logarithm to base 10."""

    curve = Curve(lambda x: curves.log(x) / math.log(10))
    hazard = Hazard(domain=NOT_NEGATIVE, poles=(0,))


class Sqrt(_Unary):
    """The square root."""

    curve = Curve(math.sqrt)
    hazard = Hazard(domain=NOT_NEGATIVE, steep=(0,))
    saves = "output"


class Rsqrt(_Unary):
    """One over the square root."""

    curve = Curve(lambda x: curves.power(x, -0.5))
    hazard = Hazard(domain=NOT_NEGATIVE, poles=(0,))
    saves = "output"


class Cbrt(_Unary):
    """The cube root."""

    curve = Curve(math.cbrt)
    hazard = Hazard(steep=(0,))


class Reciprocal(_Unary):
    """`1 / x`."""

    hazard = Hazard(poles=(0,))
    saves = "output"

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0].reciprocal()


class Sin(_Unary):
    """The sine."""

    bounds = WITHIN_ONE


class Cos(_Unary):
    """The cosine."""

    bounds = WITHIN_ONE


class Tan(_Unary):
    """The tangent."""

    saves = "output"


class Asin(_Unary):
    """The inverse sine."""

    curve = Curve(math.asin)
    hazard = Hazard(domain=WITHIN_ONE, steep=(-1, 1))


class Acos(_Unary):
    """The inverse cosine."""

    curve = Curve(math.acos)
    hazard = Hazard(domain=WITHIN_ONE, steep=(-1, 1))


class Atan(_Unary):
    """The inverse tangent."""

    curve = Curve(math.atan)


class Sinh(_Unary):
    """The hyperbolic sine."""

    curve = Curve(lambda x: (curves.exp(x) - curves.exp(-x)) / 2)


class Cosh(_Unary):
    """The hyperbolic cosine."""

    bounds = Range(low=1)


class Asinh(_Unary):
    """The inverse hyperbolic sine."""

    curve = Curve(math.asinh)


class Acosh(_Unary):
    """The inverse hyperbolic cosine."""

    curve = Curve(math.acosh)
    hazard = Hazard(domain=Range(low=1), steep=(1,))


class Atanh(_Unary):
    """The inverse hyperbolic tangent."""

    curve = Curve(lambda x: (curves.log(1 + x) - curves.log(1 - x)) / 2)
    hazard = Hazard(domain=WITHIN_ONE, poles=(-1, 1))


class Erf(_Unary):
    """The error function."""

    dtype_rule = "real-float"
    curve = Curve(math.erf)


class Erfc(_Unary):
    """One minus the error function."""

    dtype_rule = "real-float"
    curve = Curve(math.erfc)


class ErfInv(_Unary):
    """The inverse error function."""

    dtype_rule = "real-float"
    hazard = Hazard(domain=WITHIN_ONE, poles=(-1, 1))


class Negate(_Unary):
    """`-x`."""

    dtype_rule = "number"
    curve = Curve(lambda x: -x)
    linear_in = "all"
    saves = "nothing"


class Square(_Unary):
    """`x * x`."""

    dtype_rule = "number"
    curve = Curve(lambda x: x * x, turns=(0,))


class Sign(_Unary):
    """-1, 0 or 1."""

    dtype_rule = "number"
    has_gradient = False
    curve = Curve(lambda x: (x > 0) - (x < 0))


class Abs(_Unary):
    """The magnitude."""

    dtype_rule = "magnitude"
    curve = Curve(abs, turns=(0,))


class Real(_Unary):
    """The real part."""

    dtype_rule = "component"
    linear_in = "all"
    saves = "nothing"


class Conjugate(_Unary):
    """The complex conjugate."""

    dtype_rule = "complex"
    linear_in = "all"
    saves = "nothing"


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

    bounds = Range(-math.pi, math.pi)


class Floor(_Rounding):
    """Round down."""

    curve = Curve(curves.if_finite(math.floor))


class Ceil(_Rounding):
    """Round up."""

    curve = Curve(curves.if_finite(math.ceil))


class Round(_Rounding):
    """Round to the nearest whole number."""

    curve = Curve(curves.if_finite(round))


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


class Clip(Pointwise):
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

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return inputs[0].clipped(
            -math.inf if self.min is None else self.min, math.inf if self.max is None else self.max
        )


class NanToNum(Pointwise):
    """Put finite numbers in place of NaN and the infinities."""

    family = "arithmetic"

    nan: Annotated[float, "What NaN becomes."] = 0.0
    posinf: Annotated[float | None, "What infinity becomes; by default the dtype's largest number."] = None
    neginf: Annotated[float | None, "What its negative becomes; by default the dtype's lowest number."] = None

    def infer(self, c: Check, x: Tensor) -> Tensor:
        return c.output(x.dims, x.dtype)

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return spanning([*inputs[0], self.nan, self.posinf or 0, self.neginf or 0])


class AsType(Pointwise):
    """Convert to another dtype.

    >>> preview(AsType("bf16"), "f32[batch, 8]")
    bf16[batch, 8]
    """

    family = "shape"
    saves = "nothing"

    dtype: Annotated[DTypeName, "The dtype to convert to."]

    def describe(self) -> str:
        return self.dtype

    def infer(self, c: Check, x: Tensor) -> Tensor:
        cuts = c.policy.integer_casts_cut_gradient and self.dtype not in dtypes.INEXACT
        value = x.value if self.dtype in ("i32", "i64", "u32", "u64") else None
        return c.output(x.dims, self.dtype, () if cuts else None, value)

    def value_range(self, use: Use, *inputs: Range) -> Range:
        if self.dtype in dtypes.INEXACT:
            return inputs[0]
        if self.dtype == "bool":
            return ZERO_TO_ONE
        whole = Curve(curves.if_finite(math.trunc)).over(inputs[0])
        return NOT_NEGATIVE if self.dtype.startswith("u") and whole.low < 0 else whole


class Bitcast(Pointwise):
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
            c.error("dtype", message, f"to convert the values, use {c.syntax.op('as_type')}", dtype_of=x)
        return c.output(x.dims, self.dtype, () if c.policy.integer_casts_cut_gradient else None)
