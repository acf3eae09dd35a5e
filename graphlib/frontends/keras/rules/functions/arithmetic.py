"""Element-wise functions, reductions and products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from modelviz.graphlib import ops
from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.frontends.keras.rules import option_types
from modelviz.graphlib.frontends.keras.rules.base import FUNCTIONS, Layer, Outputs, reads
from modelviz.graphlib.frontends.keras.rules.layers.core import halved
from modelviz.graphlib.frontends.keras.rules.option_types import (
    DTypeName,
    Flag,
    Integer,
    Integers,
    Natural,
    Text,
)
from modelviz.graphlib.ir.op import Family, spell_option
from modelviz.graphlib.rules import reshaping, shapes
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.rules.einsum import einsum
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.tensor import Dims, Tensor


class Function(Layer):
    family: ClassVar[Family] = "arithmetic"
    has_gradient: ClassVar[bool] = True
    gives: ClassVar[str | None] = None
    """The dtype that it always gives."""

    def result(self, c: Check, dims: Dims | None, *inputs: Tensor, dtype: str | None = None) -> Tensor:
        promoted = result_dtype(c, *inputs)
        dtype = dtype or self.gives or promoted
        flows = self.has_gradient and dtype not in dtypes.INTEGERS | dtypes.BOOL
        return c.output(dims, dtype, None if flows else ())


@reads(
    FUNCTIONS,
    """Arccos Arccosh Arcsin Arcsinh Arctan Arctanh Cbrt Ceil Cos Cosh Deg2rad Erf Erfc Erfinv Exp Exp2 Expm1
    Floor I0 Lgamma Log Log10 Log1p Log2 Rad2deg Reciprocal Rsqrt Sin Sinc Sinh Sqrt Tan""",
    dtype_rule="float",
)
@reads(
    FUNCTIONS,
    """Celu Elu Gelu HardShrink HardSigmoid HardSilu LeakyRelu LogSigmoid Selu Sigmoid Silu SoftShrink
    Softplus Softsign SparsePlus SparseSigmoid Squareplus Tanh TanhShrink Threshold""",
    dtype_rule="float",
    family="activation",
)
@reads(FUNCTIONS, "Relu Relu6 HardTanh", dtype_rule="number", family="activation")
@reads(FUNCTIONS, "BatchNorm LayerNorm RMSNorm Normalize", dtype_rule="float", family="norm")
@reads(FUNCTIONS, "Negative Sign Round Trunc NanToNum Conj Conjugate Copy", dtype_rule="number")
@reads(FUNCTIONS, "Tril Triu Roll Flip Fliplr Flipud", family="shape")
@reads(FUNCTIONS, "Abs Absolute Real Imag", dtype_rule="magnitude")
@reads(FUNCTIONS, "Angle Fabs", dtype_rule="component")
@reads(FUNCTIONS, "Square Clip", dtype_rule="counting")
@reads(FUNCTIONS, "BitwiseNot BitwiseInvert")
@reads(FUNCTIONS, "LogicalNot Isfinite Isinf Isnan Isneginf Isposinf Isreal IsIn Signbit", dtype_rule="truth")
@reads(FUNCTIONS, "Digitize", gives="i32")
@reads(FUNCTIONS, "StopGradient", has_gradient=False, cuts_on_purpose=True, family="other")
@reads(FUNCTIONS, "RGBToHSV HSVToRGB AffineTransform PerspectiveTransform GaussianBlur ElasticTransform")
@reads(FUNCTIONS, "ScatterUpdate SliceUpdate", family="index")
class Unary(Function):
    def rule(self, c: Check, x: Tensor) -> Tensor:
        return self.result(c, x.dims, x)


@reads(FUNCTIONS, "Cast SaturateCast ConvertToTensor Array")
@reads(FUNCTIONS, "OnesLike ZerosLike EmptyLike FullLike", has_gradient=False, cuts_on_purpose=True)
class Cast(Function):
    family = "shape"

    dtype: DTypeName | None = None

    def describe(self) -> str:
        return self.dtype or ""

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return self.result(c, x.dims, x, dtype=self.dtype)


@reads(FUNCTIONS, "Add", glyph="+", dtype_rule="same")
@reads(FUNCTIONS, "Subtract", glyph="−")
@reads(FUNCTIONS, "Multiply", glyph="×")
@reads(FUNCTIONS, "Divide TrueDivide DivideNoNan", glyph="÷", dtype_rule="float")
@reads(FUNCTIONS, "Power Maximum Minimum Fmax Fmin FloorDivide")
@reads(FUNCTIONS, "Mod Fmod", dtype_rule="counting")
@reads(
    FUNCTIONS,
    "Arctan2 Copysign FloatPower Gammainc Heaviside Hypot Ldexp Logaddexp Logaddexp2 Nextafter",
    dtype_rule="float",
)
@reads(FUNCTIONS, "Equal NotEqual LogicalAnd LogicalOr LogicalXor Isclose", dtype_rule="truth")
@reads(FUNCTIONS, "Greater GreaterEqual Less LessEqual", dtype_rule="ordering")
@reads(
    FUNCTIONS,
    "BitwiseAnd BitwiseOr BitwiseXor BitwiseLeftShift BitwiseRightShift LeftShift RightShift Gcd Lcm",
)
@reads(FUNCTIONS, "BinaryCrossentropy", dtype_rule="float", family="loss")
class Binary(Function):
    dtype_rule = "number"

    def rule(self, c: Check, x1: Tensor, x2: Tensor) -> Tensor:
        dims = shapes.broadcast(c, x1.dims, x2.dims)
        shapes.warn_of_outer_broadcast(c, x1, x2)
        return self.result(c, dims, x1, x2)


@reads(FUNCTIONS, "Where")
class Where(Function):
    def rule(self, c: Check, condition: Tensor, x1: Tensor, x2: Tensor) -> Tensor:
        return c.output(
            shapes.broadcast(c, condition.dims, x1.dims, x2.dims), result_dtype(c, x1, x2), [x1, x2]
        )


class _OverAxes(Function):
    axis: Integers | None = None

    def describe(self) -> str:
        axis = self.axis
        return "" if axis is None else f"axis={spell_option(axis[0] if len(axis) == 1 else axis)}"


@reads(FUNCTIONS, "Softmax LogSoftmax Sparsemax", dtype_rule="float", family="activation")
class Softmax(_OverAxes):
    def rule(self, c: Check, x: Tensor) -> Tensor:
        c.axes(x, self.axis or (), "axis")
        return self.result(c, x.dims, x)


@reads(FUNCTIONS, "Cumsum Cumprod Nancumsum Nancumprod", dtype_rule="counting", family="reduction")
@reads(FUNCTIONS, "Sort", family="index")
@reads(FUNCTIONS, "Argsort Argpartition", gives="i32", family="index")
class Running(_OverAxes):
    dtype: DTypeName | None = None

    def rule(self, c: Check, x: Tensor) -> Tensor:
        c.axes(x, self.axis or (), "axis")
        return self.result(
            c, (reshaping.merged(c, x.dims),) if self.axis is None else x.dims, x, dtype=self.dtype
        )


@reads(FUNCTIONS, "Sum Prod Nansum Nanprod", dtype_rule="accumulate")
@reads(
    FUNCTIONS,
    "Mean Average Std Var Median Logsumexp Norm Nanmean Nanmedian Nanstd Nanvar",
    dtype_rule="float",
)
@reads(FUNCTIONS, "Max Min Amax Amin Nanmax Nanmin Ptp")
@reads(FUNCTIONS, "All Any", dtype_rule="truth")
@reads(FUNCTIONS, "Argmax Argmin Nanargmax Nanargmin CountNonzero", gives="i32")
class Reduction(_OverAxes):
    family = "reduction"

    keepdims: Flag = False
    dtype: DTypeName | None = None

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return self.result(c, shapes.reduce(c, x, self.axis, self.keepdims, "axis"), x, dtype=self.dtype)


@reads(FUNCTIONS, "Moments", dtype_rule="float")
class Moments(Function):
    family = "reduction"

    axes: Integers
    keepdims: Flag = False

    def rule(self, c: Check, x: Tensor) -> Outputs:
        return [self.result(c, shapes.reduce(c, x, self.axes, self.keepdims), x)] * 2


@reads(FUNCTIONS, "CategoricalCrossentropy SparseCategoricalCrossentropy", dtype_rule="float")
class Crossentropy(Function):
    family = "loss"

    axis: Integer = -1

    def rule(self, c: Check, target: Tensor, output: Tensor) -> Tensor:
        return self.result(c, shapes.reduce(c, output, [self.axis], False, "axis"), output)


@reads(FUNCTIONS, "Diff")
class Diff(Function):
    n: Natural = 1
    axis: Integer = -1

    def rule(self, c: Check, x: Tensor) -> Tensor:
        axis = c.axis(x, self.axis)
        dim = LOST if axis is None else x.dims[axis]
        size = 0 if c.exceeds(self.n, dim.size) else dim.size - self.n
        return self.result(c, shapes.replaced(x, axis, c.resized(dim, size)), x)


@reads(FUNCTIONS, "Glu", dtype_rule="float", family="activation")
class Glu(Function):
    axis: Integer = -1

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return self.result(c, halved(c, x, self.axis), x)


class _Product(Function):
    dtype_rule = "contraction"


@reads(FUNCTIONS, "Matmul")
class Matmul(_Product):
    transpose_a: Flag = False
    transpose_b: Flag = False

    def rule(self, c: Check, x1: Tensor, x2: Tensor) -> Tensor:
        a, b = _swapped(x1) if self.transpose_a else x1, _swapped(x2) if self.transpose_b else x2
        return self.result(
            c, shapes.matmul(c, a, b), x1, x2, dtype="i32" if a.dtype == b.dtype == "i8" else None
        )


def _swapped(x: Tensor) -> Tensor:
    leading, last = x.split_last(2)
    return x._replace(dims=(*leading, *last[::-1]))


@reads(FUNCTIONS, "Dot")
class Dot(_Product):
    def rule(self, c: Check, x1: Tensor, x2: Tensor) -> Tensor:
        return ops.Dot.made_of({}).infer(c, x1, x2)


@reads(FUNCTIONS, "Outer")
class Outer(_Product):
    def rule(self, c: Check, x1: Tensor, x2: Tensor) -> Tensor:
        return ops.Outer.made_of({}).infer(c, x1, x2)


@reads(FUNCTIONS, "Inner", axes=(-1, -1))
@reads(FUNCTIONS, "Tensordot")
class Tensordot(_Product):
    axes: option_types.AxisLists = 2

    def rule(self, c: Check, x1: Tensor, x2: Tensor) -> Tensor:
        axes = self.axes
        if isinstance(axes, int):
            axes = range(-axes, 0), range(axes)
        lists = [[each] if isinstance(each, int) else each for each in (*axes, (), ())]
        return ops.Dot.made_of({"contract_axes1": lists[0], "contract_axes2": lists[1]}).infer(c, x1, x2)


@reads(FUNCTIONS, "Einsum")
class Einsum(_Product):
    spreads = True

    subscripts: Text

    def describe(self) -> str:
        return self.subscripts

    def rule(self, c: Check, operands: Sequence[Tensor]) -> Tensor:
        return self.result(c, einsum(c, self.subscripts, operands), *operands)


@reads(FUNCTIONS, "DotProductAttention", family="attention")
class DotProductAttention(_Product):
    def rule(self, c: Check, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        inputs = {"query": query, "key": key, "value": value}
        if False in (
            [c.rank(x, 4, 4, "[batch, sequence, heads, features]", what) for what, x in inputs.items()]
        ):
            return self.result(c, None, query)
        c.fits(query.dims[3], key.dims[3], f"query {query} and key {key} must have the same last size")
        keys = c.fits(key.dims[1], value.dims[1], f"key {key} and value {value} must have the same length")
        c.multiply_adds = 2 * query.elements * keys.size
        return self.result(c, (*query.dims[:3], value.dims[3]), query)
