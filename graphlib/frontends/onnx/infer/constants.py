"""The elements of small tensors. Exported graphs compute their shapes, so the rules compute along with them.

An element is a size (booleans are 0 and 1), a float, or a `Ratio`: a float that hangs on a name.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from modelviz.graphlib.shapes import dtypes, signs, sizes
from modelviz.graphlib.shapes.dtypes import DType
from modelviz.graphlib.shapes.sizes import UNKNOWN, Expr, Size
from modelviz.graphlib.shapes.tensor import Tensor

MOST = 1024
"""Elements of one integer tensor that are followed."""

MOST_FLOATS = 64


@dataclass(frozen=True)
class Ratio:
    top: Size
    bottom: Size


Element: TypeAlias = Size | float | Ratio
Elements: TypeAlias = Sequence[Element]
Array: TypeAlias = NDArray[Any]


def small_shape(shape: Iterable[Size] | None) -> tuple[int, ...] | None:
    """`shape`, if a tensor of that shape is small enough to follow."""
    numbers = tuple(shape or ())
    if shape is None or len(numbers) > 8 or not all(isinstance(size, int) and size >= 0 for size in numbers):
        return None
    numbers = cast("tuple[int, ...]", numbers)
    return numbers if math.prod(size or 1 for size in numbers) <= MOST else None


def elements(x: Tensor | None) -> Elements | None:
    """The elements of `x`, if they are known and few."""
    return x.value if x is not None and x.value is not None and len(x.value) <= MOST else None


def whole_numbers(x: Tensor | None) -> list[Size] | None:
    """The elements of a list of sizes. Where only its length is known, each is unknown."""
    if (values := elements(x)) is not None:
        return [value if isinstance(value, int | Expr) else _whole(value) for value in values]
    shape = small_shape(x.shape) if x is not None else None
    return None if shape is None else [UNKNOWN] * math.prod(shape)


def integers(x: Tensor | None) -> list[int] | None:
    """The elements, if every one is a plain integer."""
    values = whole_numbers(x)
    return (
        cast("list[int]", values) if values is not None and all(isinstance(v, int) for v in values) else None
    )


def scalar(x: Tensor | None) -> Element:
    values = elements(x)
    return values[0] if values is not None and len(values) == 1 else UNKNOWN


def size_in(x: Tensor | None) -> Size:
    """The one element of `x`, as a size."""
    return _whole(scalar(x))


def array(x: Tensor | None) -> Array | None:
    """The elements in their shape, as objects."""
    values = elements(x)
    shape = None if x is None or values is None else small_shape(x.shape)
    if values is None or shape is None or math.prod(shape) != len(values):
        return None
    return np.array(values, dtype=object).reshape(shape)


def stored(values: Elements | None, dtype: DType) -> Sequence[Size] | None:
    """`values` as a tensor of `dtype` holds them. What it would wrap, or round in its own way, is unknown."""
    if values is None or dtype is None:
        return None
    if isinstance(values, range):
        return values if dtype in ("i32", "i64") else None
    return cast("Sequence[Size]", tuple([converted(value, dtype) for value in values]))


def converted(value: Element, dtype: str) -> Element:
    """What `Cast` makes of `value`."""
    if dtype == "bool":
        return subtract(1, equal(value, 0))
    if dtype in dtypes.INTEGERS:
        whole = value if isinstance(value, int | Expr) else truncated(value)
        if isinstance(whole, Expr):
            return whole if dtypes.BITS[dtype] >= 32 else UNKNOWN
        half = 2 ** (dtypes.BITS[dtype] - 1)
        return whole if 0 <= whole + (half if dtype in dtypes.SIGNED else 0) < 2 * half else UNKNOWN
    if not isinstance(value, int | float):
        return value if dtype in ("f32", "f64") else UNKNOWN
    if dtype == "f64" or not math.isfinite(value):
        return float(value)
    if dtype == "f32":
        return float(np.float32(value)) if abs(value) <= 3.4028235e38 else UNKNOWN
    return float(value) if dtype in dtypes.HALVES and value % 1 == 0 and abs(value) <= 256 else UNKNOWN


# Arithmetic


def add(a: Element, b: Element) -> Element:
    if isinstance(a, int | Expr) and isinstance(b, int | Expr):
        return a + b
    if isinstance(a, int | float) and isinstance(b, int | float):
        return a + b
    x, y = _ratio(a), _ratio(b)
    return _quotient(x.top * y.bottom + y.top * x.bottom, x.bottom * y.bottom)


def subtract(a: Element, b: Element) -> Element:
    return add(a, multiply(b, -1))


def multiply(a: Element, b: Element) -> Element:
    if isinstance(a, int | Expr) and isinstance(b, int | Expr):
        return a * b
    if isinstance(a, int | float) and isinstance(b, int | float):
        return a * b
    x, y = _ratio(a), _ratio(b)
    return _quotient(x.top * y.top, x.bottom * y.bottom)


def divide(a: Element, b: Element) -> Element:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return a / b if b else UNKNOWN
    x, y = _ratio(a), _ratio(b)
    return _quotient(x.top * y.bottom, x.bottom * y.top)


def divide_integers(a: Element, b: Element) -> Size:
    """ONNX divides integers as C does, towards zero."""
    top, bottom = _whole(a), _whole(b)
    if not signs.never_negative(bottom, signs.LARGE):
        top, bottom = -top, -bottom
    if not signs.never_negative(bottom, signs.LARGE):
        return UNKNOWN
    if signs.never_negative(top, signs.LARGE):
        return sizes.floor_divide(top, bottom)
    ahead, behind = signs.larger(top, 0), signs.larger(-top, 0)
    return sizes.floor_divide(ahead, bottom) - sizes.floor_divide(behind, bottom)


def floor(value: Element) -> Size:
    if isinstance(value, float):
        return math.floor(value) if math.isfinite(value) else UNKNOWN
    return sizes.floor_divide(value.top, value.bottom) if isinstance(value, Ratio) else value


def ceil(value: Element) -> Size:
    if isinstance(value, Ratio) and signs.never_negative(value.bottom, signs.LARGE):
        return sizes.ceil_divide(value.top, value.bottom)
    return -floor(multiply(value, -1))


def truncated(value: Element) -> Size:
    if isinstance(value, Ratio):
        return divide_integers(value.top, value.bottom)
    return ceil(value) if isinstance(value, float) and value < 0 else floor(value)


def scaled(size: Size, factor: Element) -> Size:
    """`floor(size * factor)`, with the product in f32, as runtimes resize."""
    return floor(converted(multiply(size, factor), "f32"))


def power(a: Element, b: Element) -> Element:
    if isinstance(b, int | float) and b in range(5):
        result: Element = 1
        for _ in range(int(b)):
            result = multiply(result, a)
        return result
    if isinstance(a, int | float) and isinstance(b, int | float) and a > 0 and abs(b * math.log2(a)) < 53:
        return math.pow(a, b)
    return UNKNOWN


def less(a: Element, b: Element) -> Size:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return int(a < b)
    gap = _whole(b) - _whole(a)
    if signs.never_negative(gap - 1) and b != 0 != a:  # a cache may be empty, so 0 < past is open
        return 1
    return 0 if signs.never_negative(-gap, signs.LARGE if b == 0 else 1) else UNKNOWN


def equal(a: Element, b: Element) -> Size:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return int(a == b)
    x, y = sorted((_whole(a), _whole(b)), key=lambda size: isinstance(size, int))
    if isinstance(gap := x - y, int):
        return int(gap == 0)
    if isinstance(y, int) and y < 0 and signs.never_negative(x, signs.LARGE):  # a size against -1
        return 0
    return 0 if signs.never_negative(gap - 1) or signs.never_negative(-gap - 1) else UNKNOWN


def choose(condition: Element, a: Element, b: Element) -> Element:
    if isinstance(condition, int):
        return a if condition else b
    return a if a == b else UNKNOWN


def smaller(a: Element, b: Element) -> Element:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return min(a, b)
    return signs.smaller(_whole(a), _whole(b))


def larger(a: Element, b: Element) -> Element:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return max(a, b)
    return signs.larger(_whole(a), _whole(b))


def _whole(value: Element) -> Size:
    if isinstance(value, float):
        return int(value) if value.is_integer() else UNKNOWN
    return UNKNOWN if isinstance(value, Ratio) else value


def _ratio(value: Element) -> Ratio:
    if isinstance(value, float):
        return _simple_fraction(value)
    return value if isinstance(value, Ratio) else Ratio(value, 1)


def _simple_fraction(value: float) -> Ratio:
    """The fraction that `value` stands for, if sizes scaled by either round alike: 0.6 is 3/5."""
    if not abs(value) < 2**24:
        return Ratio(UNKNOWN, 1)
    top, bottom = Fraction(value).limit_denominator(1024).as_integer_ratio()
    if top / bottom != value:
        lengths = np.arange(1, 8193)
        products = lengths.astype(np.float32) * np.float32(value)
        if not np.array_equal(np.floor(products), lengths * top // bottom):
            return Ratio(UNKNOWN, 1)
    return Ratio(top, bottom)


def _quotient(top: Size, bottom: Size) -> Element:
    if top is UNKNOWN or bottom is UNKNOWN or bottom == 0:
        return UNKNOWN
    if isinstance(top, int) and isinstance(bottom, int):
        return top / bottom
    exact = sizes.exact_quotient(top, bottom)
    return Ratio(top, bottom) if exact is None else exact
