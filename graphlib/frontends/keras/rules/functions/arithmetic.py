"""Element-wise functions, reductions and products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.common.steps import swapped
from modelviz.graphlib.frontends.keras.rules.base import FUNCTIONS, LAYERS, LayerCheck, reads
from modelviz.graphlib.frontends.keras.rules.functions.layout import flattened
from modelviz.graphlib.frontends.keras.rules.option_types import (
    AxisLists,
    DTypeName,
    Flag,
    Integer,
    Integers,
    Natural,
    Text,
    spell_axes,
)
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.tensor import Tensor


@reads(
    FUNCTIONS, "Arccos=acos Arccosh=acosh Arcsin=asin Arcsinh=asinh Arctan=atan Arctanh=atanh Erfinv=erf_inv"
)
@reads(FUNCTIONS, "Cbrt= Cos= Cosh= Erf= Erfc= Expm1= Log= Log10= Log1p= Log2= Rsqrt= Sin= Sinh= Sqrt= Tan=")
@reads(FUNCTIONS, "Abs= Absolute=abs Ceil= Floor= Negative=negate Sign= Square= Real= Imag= Conj=conjugate")
@reads(
    FUNCTIONS, "Conjugate= LogicalNot= Isinf=is_infinity Isnan=is_nan BitwiseNot= BitwiseInvert=bitwise_not"
)
@reads(FUNCTIONS, "HardTanh= LogSigmoid= Relu= Relu6= Selu= Sigmoid= Silu= Softplus= Softsign= Tanh=")
@reads(FUNCTIONS, "Exp= Copy=linear", family="arithmetic")
@reads(FUNCTIONS, "StopGradient=stop_grad", cuts_on_purpose=True)
def unary(c: LayerCheck, x: Tensor) -> Tensor:
    return c.apply(c.ours(), x)


@reads(FUNCTIONS, "Gelu=")
def gelu(c: LayerCheck, x: Tensor, *, approximate: Flag = False) -> Tensor:
    return c.apply(ops.Gelu(approximate), x)


@reads(FUNCTIONS, "Deg2rad Exp2 I0 Lgamma Rad2deg Reciprocal Sinc", dtype_rule="float", family="arithmetic")
@reads(
    FUNCTIONS, "HardShrink HardSigmoid HardSilu SoftShrink Threshold", dtype_rule="float", family="activation"
)
@reads(FUNCTIONS, "SparsePlus SparseSigmoid Squareplus TanhShrink", dtype_rule="float", family="activation")
@reads(FUNCTIONS, "BatchNorm LayerNorm RMSNorm", dtype_rule="float", family="norm")
@reads(FUNCTIONS, "Round Trunc NanToNum", dtype_rule="number", family="arithmetic")
@reads(FUNCTIONS, "Tril Triu Roll Fliplr Flipud", family="shape")
@reads(FUNCTIONS, "Angle Fabs", dtype_rule="component", family="arithmetic")
@reads(FUNCTIONS, "Clip", dtype_rule="counting", family="arithmetic")
@reads(FUNCTIONS, "Isfinite Isneginf Isposinf Isreal IsIn Signbit", dtype_rule="truth", family="arithmetic")
@reads(FUNCTIONS, "Digitize", fixed={"gives": "i32"}, family="arithmetic")
@reads(FUNCTIONS, "RGBToHSV HSVToRGB AffineTransform PerspectiveTransform", family="arithmetic")
@reads(FUNCTIONS, "GaussianBlur ElasticTransform", family="arithmetic")
@reads(FUNCTIONS, "ScatterUpdate SliceUpdate", family="index")
def same_shape(c: LayerCheck, x: Tensor, *, gives: DTypeName | None = None) -> Tensor:
    """A function that we have no op for."""
    dtype = gives or result_dtype(c, x)
    return c.output(x.dims, dtype, () if dtype in dtypes.INTEGERS | dtypes.BOOL else None)


def _dtype_words(call: Any) -> str:
    return call.dtype or ""


@reads(FUNCTIONS, "Cast ConvertToTensor Array", family="shape", shows=_dtype_words)
@reads(FUNCTIONS, "SaturateCast", family="shape", shows=_dtype_words, lowers=False)
def cast(c: LayerCheck, x: Tensor, *, dtype: DTypeName | None = None) -> Tensor:
    return x if dtype in (None, x.dtype) else c.apply(ops.AsType(dtype or ""), x)


@reads(
    FUNCTIONS,
    "OnesLike ZerosLike EmptyLike FullLike",
    family="shape",
    shows=_dtype_words,
    cuts_on_purpose=True,
)
def filled_like(c: LayerCheck, x: Tensor, *, dtype: DTypeName | None = None) -> Tensor:
    return c.output(x.dims, dtype or x.dtype, grad_to=())


@reads(FUNCTIONS, "Add= Subtract= Multiply= Divide= TrueDivide=divide Power=pow Maximum=max Minimum=min")
@reads(
    FUNCTIONS, "Equal= NotEqual= Greater= GreaterEqual= Less= LessEqual= LogicalAnd= LogicalOr= LogicalXor="
)
@reads(FUNCTIONS, "Arctan2=atan2 BitwiseAnd= BitwiseOr= BitwiseXor= LeftShift= RightShift= Dot= Outer=")
@reads(FUNCTIONS, "BitwiseLeftShift=left_shift BitwiseRightShift=right_shift")
@reads(FUNCTIONS, "DivideNoNan=divide Fmax=max Fmin=min FloorDivide=pow Gcd=pow Lcm=pow", lowers=False)
@reads(FUNCTIONS, "Mod=remainder Fmod=remainder Isclose=equal Copysign=atan2 FloatPower=atan2", lowers=False)
@reads(FUNCTIONS, "Gammainc=atan2 Heaviside=atan2 Hypot=atan2 Ldexp=atan2 Nextafter=atan2", lowers=False)
@reads(FUNCTIONS, "Logaddexp=atan2 Logaddexp2=atan2", lowers=False)
@reads(FUNCTIONS, "BinaryCrossentropy=atan2", family="loss", lowers=False)
def binary(c: LayerCheck, x1: Tensor, x2: Tensor) -> Tensor:
    """The functions that have no lowering borrow an op that gives their dtype: `atan2` gives floats."""
    return c.apply(c.ours(), x1, x2)


@reads(FUNCTIONS, "Where=select")
def where(c: LayerCheck, condition: Tensor, x1: Tensor, x2: Tensor) -> Tensor:
    return c.apply(ops.Select(), condition, x1, x2)


def _axis_words(call: Any) -> str:
    return "" if call.axis is None else f"axis={spell_axes(call.axis)}"


@reads(LAYERS, "Softmax=")
@reads(FUNCTIONS, "Softmax= LogSoftmax=", shows=_axis_words)
@reads(FUNCTIONS, "Sparsemax=softmax", shows=_axis_words, lowers=False)
def softmax(c: LayerCheck, x: Tensor, *, axis: Integers | None = None) -> Tensor:
    axes = tuple(range(x.rank or 0)) if axis is None else axis
    c.lowers &= len(axes) > 0
    return c.compute(c.ours(axes[0] if len(axes) == 1 else axes), x)


@reads(FUNCTIONS, "Cumsum=cumulative_sum Cumprod=cumulative_product Sort= Argsort=", shows=_axis_words)
@reads(FUNCTIONS, "Nancumsum=cumulative_sum Nancumprod=cumulative_product", shows=_axis_words, lowers=False)
@reads(FUNCTIONS, "Argpartition=argsort", shows=_axis_words, lowers=False)
def along_axis(
    c: LayerCheck, x: Tensor, *, axis: Integer | None = None, dtype: DTypeName | None = None
) -> Tensor:
    return cast(c, c.apply(c.ours(axis or 0), flattened(c, x) if axis is None else x), dtype=dtype)


@reads(FUNCTIONS, "Sum= Prod=product Mean= Std=standard_deviation Var=variance Logsumexp=", shows=_axis_words)
@reads(
    FUNCTIONS, "Max=reduce_max Min=reduce_min Amax=reduce_max Amin=reduce_min All= Any=", shows=_axis_words
)
@reads(
    FUNCTIONS,
    "Nansum=sum Nanprod=product Average=mean Median=mean Norm=mean",
    shows=_axis_words,
    lowers=False,
)
@reads(FUNCTIONS, "Nanmean=mean Nanmedian=mean Nanstd=mean Nanvar=mean", shows=_axis_words, lowers=False)
@reads(FUNCTIONS, "Nanmax=reduce_max Nanmin=reduce_min Ptp=reduce_max", shows=_axis_words, lowers=False)
@reads(FUNCTIONS, "CountNonzero=any", shows=_axis_words, lowers=False, fixed={"dtype": "i32"})
def reduction(
    c: LayerCheck,
    x: Tensor,
    *,
    axis: Integers | None = None,
    keepdims: Flag = False,
    dtype: DTypeName | None = None,
) -> Tensor:
    return cast(c, c.apply(c.ours(axis, keepdims), x), dtype=dtype)


@reads(FUNCTIONS, "Argmax= Argmin=", shows=_axis_words)
@reads(FUNCTIONS, "Nanargmax=argmax Nanargmin=argmin", shows=_axis_words, lowers=False)
def arg_extreme(
    c: LayerCheck,
    x: Tensor,
    *,
    axis: Integer | None = None,
    keepdims: Flag = False,
    dtype: DTypeName | None = None,
) -> Tensor:
    return c.apply(c.ours(axis, keepdims, type=dtype), x)


@reads(FUNCTIONS, "Moments", family="reduction")
def moments(c: LayerCheck, x: Tensor, *, axes: Integers, keepdims: Flag = False) -> list[Tensor]:
    return [c.apply(ops.Mean(axes, keepdims), x), c.apply(ops.Variance(axes, keepdims), x)]


@reads(FUNCTIONS, "CategoricalCrossentropy SparseCategoricalCrossentropy", dtype_rule="float", family="loss")
def crossentropy(c: LayerCheck, target: Tensor, output: Tensor, *, axis: Integer = -1) -> Tensor:
    return c.output(shapes.reduce(c, output, [axis], False, "axis"), result_dtype(c, output))


@reads(FUNCTIONS, "Diff=", family="arithmetic")
def diff(c: LayerCheck, x: Tensor, *, n: Natural = 1, axis: Integer = -1) -> Tensor:
    return c.apply(ops.Diff(axis, n), x)


@reads(FUNCTIONS, "Glu=")
def glu(c: LayerCheck, x: Tensor, *, axis: Integer = -1) -> Tensor:
    return c.apply(ops.Glu(axis), x)


@reads(FUNCTIONS, "Matmul=")
def matmul(
    c: LayerCheck, x1: Tensor, x2: Tensor, *, transpose_a: Flag = False, transpose_b: Flag = False
) -> Tensor:
    a = swapped(c, x1) if transpose_a else x1
    b = swapped(c, x2) if transpose_b else x2
    if a.dtype == b.dtype == "i8":
        a, b = cast(c, a, dtype="i32"), cast(c, b, dtype="i32")
    return c.apply(ops.Matmul(), a, b)


@reads(FUNCTIONS, "Inner=dot", fixed={"axes": (-1, -1)})
@reads(FUNCTIONS, "Tensordot=dot")
def tensordot(c: LayerCheck, x1: Tensor, x2: Tensor, *, axes: AxisLists = 2) -> Tensor:
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, int) else (*axes, (), ())[:2]
    return c.apply(ops.Dot(*([each] if isinstance(each, int) else each for each in pair)), x1, x2)


@reads(FUNCTIONS, "Einsum=", shows="{subscripts}", spreads=True)
def einsum(c: LayerCheck, operands: Sequence[Tensor], *, subscripts: Text) -> Tensor:
    return c.apply(ops.Einsum(subscripts), *operands)


@reads(FUNCTIONS, "DotProductAttention", family="attention", dtype_rule="contraction")
def dot_product_attention(c: LayerCheck, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    inputs = {"query": query, "key": key, "value": value}
    if False in [c.rank(x, 4, 4, "[batch, sequence, heads, features]", what) for what, x in inputs.items()]:
        return c.output(None, result_dtype(c, query))
    c.fits(query.dims[3], key.dims[3], f"query {query} and key {key} must have the same last size")
    keys = c.fits(key.dims[1], value.dims[1], f"key {key} and value {value} must have the same length")
    c.multiply_adds = 2 * query.elements * keys.size
    return c.output((*query.dims[:3], value.dims[3]), result_dtype(c, query))
