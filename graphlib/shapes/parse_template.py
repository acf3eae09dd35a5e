"""Reads templates: `f32[batch, 8]`, the long form, a bare list, or anything with `.shape` and `.dtype`."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, TypeAlias

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.base.wording import did_you_mean, quote
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.dtypes import DType, read_dtype
from modelviz.graphlib.shapes.parse_size import ANY_SIZE, Lookup, evaluate, whole
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import ANY, REST, Dim, Dims, Tensor, spell


class Array(Protocol):
    @property
    def shape(self) -> Any: ...
    @property
    def dtype(self) -> Any: ...


TemplateLike: TypeAlias = str | list[Any] | tuple[Any, ...] | Mapping[str, Any] | Array

_TEMPLATE = re.compile(r"([^\[\]()]*)(?:\[(.*)\]|\((.*)\))", re.DOTALL)
_EXAMPLE = "a template is a dtype and a shape, such as f32[batch, 8]"


class Pattern(NamedTuple):
    """What `expect` takes: a template in which `...` may stand anywhere, once."""

    dtype: DType
    dims: Dims

    def __repr__(self) -> str:
        return f"{self.dtype or ''}{spell('_' if dim == ANY else dim for dim in self.dims)}"


def read_template(value: object, lookup: Lookup = sizes.symbol) -> Tensor:
    """
    >>> read_template("S32[rows=2*n, None]"), read_template([4, -1]), read_template({"dtype": "long"})
    (i32[rows=2*n, ?], f32[4, ?], i64[...])
    """
    if isinstance(value, Tensor):
        return value
    dtype, dims = read_pattern(value, lookup, default="f32")
    if any(dim is REST for dim in dims[1:]):
        raise BadValue("'...' can only stand first in a template", "write ? for each axis of any size")
    return Tensor(
        dtype, dims, optional=isinstance(value, Mapping) and read_flag(value.get("optional", False))
    )


def read_pattern(value: object, lookup: Lookup = sizes.symbol, default: DType = None) -> Pattern:
    if isinstance(value, Pattern):
        return value
    dtype, shape = _parts(value)
    if len(shape) > limits.RANK and not hasattr(value, "dtype"):  # for a real array, the model gets an error
        raise BadValue(f"a template may have at most {limits.RANK} axes, got {len(shape):,}", code="limit")
    dims = tuple(_dim(item, lookup) for item in shape)
    if sum(dim is REST for dim in dims) > 1:
        raise BadValue("'...' can only stand once in a template")
    names = [dim.name for dim in dims if dim.name]
    if len(set(names)) < len(names):
        raise BadValue(
            f"two axes are named {quote(max(names, key=names.count))}", "give each axis its own name"
        )
    return Pattern(default if dtype in (None, "") else None if dtype == "_" else read_dtype(dtype), dims)


def read_flag(value: object) -> bool:
    word = str(value).strip().lower() if isinstance(value, str | bool) else ""
    if word not in ("true", "yes", "on", "false", "no", "off"):
        raise BadValue(f"expected true or false, got {quote(value)}")
    return word in ("true", "yes", "on")


def split_items(text: str) -> list[str]:
    """The comma-separated items of `text`, leaving commas inside brackets alone."""
    items, start, depth = [], 0, 0
    for mark in re.finditer(r"[(\[\]),]", text):
        depth += (mark[0] in "([") - (mark[0] in ")]")
        if mark[0] == "," and depth == 0:
            items.append(text[start : mark.start()].strip())
            start = mark.end()
    last = text[start:].strip()
    return [*items, last] if last else items


@lru_cache(maxsize=256)
def _parts_of_text(text: str) -> tuple[str, Sequence[str]]:
    match = _TEMPLATE.fullmatch(text.strip())
    if not match:
        raise BadValue(f"{quote(text)} is not a template", _EXAMPLE)
    return match[1].strip(), split_items(match[2] or match[3] or "")


def _parts(value: object) -> tuple[object, Sequence[Any]]:
    if isinstance(value, str):
        return _parts_of_text(value)
    if isinstance(value, list | tuple):
        return None, list(value)
    if isinstance(value, Mapping):
        keys = ("shape", "dtype", "optional")
        for key in value:
            if key not in keys:
                hint = did_you_mean(str(key), keys) or "the long form is {shape: [4, 8], dtype: f32}"
                raise BadValue(f"a template has no key {quote(key)}", hint)
        shape = value.get("shape")
        if isinstance(shape, Mapping):
            raise BadValue("shape must be a list of sizes", "the long form is {shape: [4, 8], dtype: f32}")
        dtype, items = (None, ["..."]) if shape is None else _parts(shape)
        return value.get("dtype") or dtype, items
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return str(getattr(value.dtype, "name", value.dtype)), list(value.shape)
    raise BadValue(
        "the template is missing" if value is None else f"{quote(value)} is not a template", _EXAMPLE
    )


def _dim(item: object, lookup: Lookup) -> Dim:
    if item is Ellipsis:
        return REST
    if item is None or isinstance(item, sizes.Expr):
        return Dim(item or UNKNOWN)
    if isinstance(item, bool) or not (isinstance(item, str | float) or hasattr(item, "__index__")):
        raise BadValue(f"{quote(item)} is not a size", _EXAMPLE)
    text = str(item if isinstance(item, str | float) else operator.index(item))
    name, _, text = map(str.strip, text.rpartition("="))
    if name and not name.isidentifier():
        raise BadValue(f"{quote(name)} can't name an axis", "use letters, digits and _, as in f32[rows=4]")
    if text in ("...", "…"):
        return REST
    if not text:
        raise BadValue("a size is missing from the template", _EXAMPLE)
    size = UNKNOWN if text == "_" or text.lower() in ANY_SIZE else whole(evaluate(text, lookup), text)
    if isinstance(size, int) and size < 0:
        raise BadValue(f"a size can't be negative, got {size}", "write ? or -1 for any size")
    return Dim(size, name or None)
