"""Dtypes are their printed names, such as `f32`. None is an unknown dtype."""

from __future__ import annotations

from typing import TypeAlias

from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.base.wording import did_you_mean, quote

DType: TypeAlias = str | None

_SMALL_FLOATS = ("f8e4m3fn", "f8e4m3fnuz", "f8e5m2", "f8e5m2fnuz", "f8e8m0", "f6e2m3", "f6e3m2", "f4e2m1")

BOOL = frozenset({"bool"})
SIGNED = frozenset({"i2", "i4", "i8", "i16", "i32", "i64"})
UNSIGNED = frozenset({"u2", "u4", "u8", "u16", "u32", "u64"})
INTEGERS = SIGNED | UNSIGNED
HALVES = frozenset({"f16", "bf16"})
FLOATS = HALVES | {"f32", "f64", *_SMALL_FLOATS}
COMPLEX = frozenset({"c32", "c64", "c128"})
INEXACT = FLOATS | COMPLEX
REAL = BOOL | INTEGERS | FLOATS
NUMBERS = REAL | COMPLEX
ALL = NUMBERS | {"string"}

BITS = {
    **{name: int(name.lstrip("biufc").partition("e")[0]) for name in NUMBERS - BOOL},
    "bool": 8,
}
"""Bits for each element. A string has no fixed width."""

_LONG_PREFIXES = {"i": ("int", "s"), "u": ("uint",), "f": ("float", "fp"), "c": ("complex",)}
_SPELLINGS = {
    **{long + name[1:]: name for name in sorted(NUMBERS) for long in _LONG_PREFIXES.get(name[0], ())},
    **{name: name for name in sorted(ALL)},
    "bfloat16": "bf16",
    "half": "f16",
    "float": "f32",
    "double": "f64",
    "byte": "u8",
    "short": "i16",
    "int": "i32",
    "long": "i64",
    "chalf": "c32",
    "cfloat": "c64",
    "cdouble": "c128",
    "boolean": "bool",
    "str": "string",
    "f8": "f8e5m2",
    "f8e4m3": "f8e4m3fn",
    "float8e8m0fnu": "f8e8m0",
}


def read_dtype(value: object) -> DType:
    """The dtype that `value` spells: a name, `?`, or a NumPy or PyTorch dtype.

    >>> [read_dtype(name) for name in ("S32", "float32", "torch.long", "float8_e5m2", "?")]
    ['i32', 'f32', 'i64', 'f8e5m2', None]
    """
    text = str(getattr(value, "name", None) or getattr(value, "__name__", value)).strip()
    key = text.lower().rpartition(".")[2].replace("_", "")
    if key == "?":
        return None
    if key not in _SPELLINGS:
        common = ("f32", "f16", "bf16", "f64", "i32", "i64", "u8", "u32", "bool")
        hint = did_you_mean(key, (*common, *_SPELLINGS)) or f"the usual dtypes are {', '.join(common)}"
        raise BadValue(f"{quote(text)} is not a dtype", hint)
    return _SPELLINGS[key]


def real_part(dtype: str) -> str:
    return f"f{BITS[dtype] // 2}" if dtype in COMPLEX else dtype


def as_complex(dtype: str) -> str:
    return "c128" if dtype in ("f64", "c128") else "c64"


def as_float(dtype: str) -> str:
    return dtype if dtype in INEXACT else "f32"
