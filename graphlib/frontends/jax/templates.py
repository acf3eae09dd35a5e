"""Between JAX's abstract arrays and our templates."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import jax
import numpy

from modelviz.graphlib.base.errors import BadValue, ModelvizError
from modelviz.graphlib.shapes import dtypes, sizes
from modelviz.graphlib.shapes.parse_size import evaluate, whole
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import Tensor, tensor

_LONG = {"i": "int", "u": "uint", "f": "float", "bf": "bfloat", "c": "complex"}
_SHORT = {long: short for short, long in _LONG.items()}


def size_of(dim: Any) -> Size:
    return int(dim) if isinstance(dim, int | numpy.integer) else _parsed(str(dim))


@cache
def _parsed(text: str) -> Size:
    """
    >>> _parsed("floordiv(n - 3, 2) + n^2") == (sizes.symbol("n") - 3) // 2 + sizes.symbol("n") * sizes.symbol("n")
    True
    """

    def with_operator(call: re.Match[str]) -> str:
        name, inside = call[1], call[2]
        if name in ("floordiv", "mod"):
            return "<<{}> {} <{}>>".format(
                inside.split(",")[0], "%" if name == "mod" else "//", inside.split(",")[1]
            )
        if name == "max" and "0" in inside.split(", "):  # JAX allows for an empty result, and we don't
            return f"<{max(inside.split(', '), key=lambda each: each != '0')}>"
        return f"{name}<{inside.replace(',', ';')}>"

    while "(" in text:
        text = re.sub(r"(\w*)\(([^()]*)\)", with_operator, text)
    text = re.sub(r"(\w+)\^(\d+)", lambda power: "*".join([power[1]] * int(power[2])), text)
    try:
        return whole(evaluate(text.translate(str.maketrans("<>;", "(),"))), text)
    except BadValue:
        return UNKNOWN


def shape_of(array: Any) -> tuple[Size, ...]:
    return tuple(map(size_of, getattr(array, "shape", ())))


@cache
def dtype_of(dtype: Any) -> str | None:
    """None for a random key, and for what else we have no name for."""
    name = re.sub(r"^[a-z]+(?=\d)", lambda kind: _SHORT.get(kind[0], kind[0]), str(dtype)).replace("_", "")
    return name if name in dtypes.NUMBERS else None


def template_of(array: Any) -> Tensor:
    return tensor(dtype_of(getattr(array, "dtype", None)), shape_of(array))


def is_key(array: Any) -> bool:
    return str(getattr(array, "dtype", "")).startswith("key<")


def is_float(array: Any) -> bool:
    return dtype_of(getattr(array, "dtype", None)) in dtypes.INEXACT


def abstract(name: str, template: Tensor, dims: Mapping[str, Any]) -> Any:
    """`dims` has a number or one of JAX's symbols for each name. A 64-bit dtype narrows as JAX is set to."""
    if template.shape is None or template.dtype not in dtypes.NUMBERS or UNKNOWN in template.shape:
        raise ModelvizError(
            f"JAX needs a dtype and a number or a name for each axis, but {name} is {template}"
        )
    long = re.sub(r"^[a-z]+(?=\d)", lambda kind: _LONG[kind[0]], template.dtype or "")
    dtype = jax.dtypes.canonicalize_dtype(re.sub(r"(?<=\d)e(?=\dm)", "_e", long, count=1))
    return jax.ShapeDtypeStruct([dim_for(size, dims) for size in template.shape], dtype)


def dim_for(size: Size, dims: Mapping[str, Any]) -> Any:
    if isinstance(size, int):
        return size
    if name := sizes.name_of(size):
        return dims[name]
    size = sizes.substitute(size, {name: dim for name, dim in dims.items() if isinstance(dim, int)})
    if isinstance(size, int):
        return size
    scope = next(dim.scope for dim in dims.values() if not isinstance(dim, int))
    return jax.export.symbolic_shape(str(size), scope=scope)[0]
