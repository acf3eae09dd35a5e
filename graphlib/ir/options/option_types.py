"""The types that an op's options can have. Each knows how to read a value and how to describe itself.

Model files hand over every scalar as text, so the option's type decides what `1e-5` or `no` means.
"""

from __future__ import annotations

import math
import operator
import types
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, Union, get_args, get_origin

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.base.wording import did_you_mean, listed, quote
from modelviz.graphlib.ir.options.subscript import read_subscript
from modelviz.graphlib.ir.options.var_scope import NO_VARS, Scope
from modelviz.graphlib.shapes.dtypes import read_dtype
from modelviz.graphlib.shapes.parse_size import ANY_SIZE, Formula, Number, evaluate, whole
from modelviz.graphlib.shapes.parse_template import (
    TemplateLike,
    read_flag,
    read_pattern,
    read_template,
    split_items,
)
from modelviz.graphlib.shapes.sizes import UNKNOWN, Expr, Size

NO_STAND_IN: Any = object()
DEFAULT: Any = object()


class Kind(NamedTuple):
    label: str
    schema: Mapping[str, Any]
    read: Callable[[Any, Scope], Any]
    stand_in: Any = NO_STAND_IN
    """What inference goes on with when the value is bad: a value, or the option's `DEFAULT`."""

    def __hash__(self) -> int:
        return hash(self.label)  # `typing` hashes annotations, and a schema has no hash


def _number(value: object, scope: Scope) -> Number:
    if isinstance(value, str):
        return scope.number(value) if value in scope.values else evaluate(value, scope.number)
    if isinstance(value, float | Expr):
        return value
    if hasattr(value, "__index__") and not isinstance(value, bool):
        return evaluate(str(operator.index(value)))
    raise BadValue(f"expected a number, got {_spelt(value)}")


def _spelt(value: object) -> str:
    kinds: dict[type, str] = {type(None): "nothing", list: "a list", tuple: "a list", dict: "a map"}
    return next((text for kind, text in kinds.items() if isinstance(value, kind)), None) or quote(value)


def _constant(value: object, scope: Scope) -> int | float:
    if isinstance(text := scope.resolve(value), str) and text.lower().lstrip("+-.") in ("inf", "infinity"):
        return -math.inf if text.startswith("-") else math.inf
    number = _number(value, scope)
    if isinstance(number, Formula):
        raise BadValue(f"expected a fixed number, but {quote(value)} hangs on a size that arrives")
    if isinstance(number, Expr):
        raise BadValue(f"expected a number, got {quote(number)}", did_you_mean(number.text, scope.values))
    return number


def _integer(value: object, scope: Scope) -> Size:
    return whole(_constant(value, scope), value)


def _size(least: int | None) -> Callable[[object, Scope], Size]:
    def read(value: object, scope: Scope) -> Size:
        size = UNKNOWN if value == "?" else whole(_number(value, scope), value)
        if least is not None and isinstance(size, int) and size < least:
            raise BadValue(f"must be at least {least}, got {size}")
        return size

    return read


def _free_size(value: object, scope: Scope) -> Size:
    free = value is None or (isinstance(value, str) and value.lower() in (*ANY_SIZE, "auto"))
    size = -1 if free else _size(None)(value, scope)
    return size if size == -1 else _size(1)(size, scope)


def _axis(value: object, scope: Scope) -> object:
    if isinstance(value, str) and value.isidentifier():
        if value in scope.axis_names or isinstance(scope.values.get(value), Formula | None):
            return value
        return _axis(scope.values[value], NO_VARS)
    return _integer(value, scope)


def _rate(value: object, scope: Scope) -> float:
    rate = _constant(value, scope)
    if not 0 <= rate < 1:
        hint = f"for {rate:g}%, write {rate / 100:g}" if 5 <= rate < 100 else None
        raise BadValue(f"must be at least 0 and below 1, got {rate:g}", hint)
    return rate


def _text(value: object, scope: Scope) -> str:
    value = value if isinstance(held := scope.resolve(value), Formula) else held
    if not isinstance(value, str):
        raise BadValue(f"expected text, got {_spelt(value)}")
    return str(value)


def _name(value: object, scope: Scope) -> str | None:
    if value is not None and not (isinstance(value, str) and value.isidentifier()):
        raise BadValue(f"{_spelt(value)} can't name an axis", "use letters, digits and _")
    return None if value in (None, "None", "nil") else str(value)


def _dtype(value: object, scope: Scope) -> str:
    dtype = read_dtype(scope.resolve(value))
    if dtype is None:
        raise BadValue("expected a dtype such as f32, got '?'")
    return dtype


def as_list(value: object, scope: Scope) -> Sequence[object] | None:
    """The items of a list, or of text such as `(3, 3)`. None for anything else."""
    value = scope.resolve(value)
    if isinstance(value, str) and (text := value.strip())[:1] + text[-1:] in ("()", "[]"):
        inside = text[1:-1]
        enclosed = min(accumulate((mark in "([") - (mark in ")]") for mark in inside), default=0) >= 0
        items = split_items(inside)
        return items if enclosed and (text[0] == "[" or items != [inside.strip()]) else None
    return value if isinstance(value, list | tuple) else None


def list_of(item: Kind, label: str, *, single: bool = False, most: int = limits.RANK) -> Kind:
    """A list. One bare item is kept as it is if `single`, and otherwise read as a list of one."""

    def read(value: object, scope: Scope) -> object:
        items = as_list(value, scope)
        if items is None:
            return item.read(value, scope) if single else (item.read(value, scope),)
        if len(items) > most:
            raise BadValue(f"may have at most {most:,} items, got {len(items):,}", code="limit")
        return tuple(item.read(each, scope) for each in items)

    schema = {"anyOf": [item.schema, {"type": "array", "items": item.schema}]}
    return Kind(label, schema, read, item.stand_in if single else NO_STAND_IN)


def one_of(*choices: str, stand_in: Any = NO_STAND_IN) -> Kind:
    by_key = {choice.replace("_", ""): choice for choice in choices}

    def read(value: object, scope: Scope) -> str:
        value = scope.resolve(value)
        key = "".join(filter(str.isalnum, str(value).lower())) if isinstance(value, str | Expr) else ""
        if key not in by_key:
            hint = did_you_mean(key, choices) or (
                f"choose from {', '.join(choices)}" if len(choices) > 6 else None
            )
            wanted = listed(choices, "or") if len(choices) <= 6 else "a known name"
            raise BadValue(f"expected {wanted}, got {_spelt(value)}", hint)
        return by_key[key]

    return Kind(" or ".join(choices), {"type": "string", "examples": list(choices)}, read, stand_in)


def _padding(value: object, scope: Scope) -> object:
    word = scope.resolve(value)
    if isinstance(word, str) and word.lower() in ("valid", "same", "causal"):
        return word.lower()
    if isinstance(word, str) and word.isidentifier():
        hint = did_you_mean(word, ("valid", "same", *scope.values))
        raise BadValue(f"expected valid, same, a number or a list, got {quote(word)}", hint)
    return _PADS.read(value, scope)


def _pair(value: object, scope: Scope) -> object:
    items = as_list(value, scope)
    if items is None:
        return _size(0)(value, scope)
    if len(items) != 2:
        raise BadValue(f"expected a pair [low, high], got {len(items)} numbers")
    return tuple(_size(None)(item, scope) for item in items)


def _fft_length(value: object, scope: Scope) -> object:
    return "power_of_two" if scope.resolve(value) == "power_of_two" else _size(1)(value, scope)


def _templates(reader: Callable[..., object]) -> Callable[[object, Scope], object]:
    def read(value: object, scope: Scope) -> object:
        value = scope.resolve(value)
        several = isinstance(value, list | tuple) and any(
            isinstance(item, list | tuple | Mapping) or "[" in str(item) for item in value
        )
        return tuple(
            reader(item, scope.number) for item in (as_list(value, scope) or () if several else [value])
        )

    return read


def _named_sizes(value: object, scope: Scope) -> object:
    if not isinstance(value, Mapping):
        raise BadValue(f"expected a map such as {{heads: 8}}, got {_spelt(value)}")
    return {str(name): _size(1)(size, scope) for name, size in value.items()}


def _subscript(value: object, scope: Scope) -> object:
    return read_subscript(scope.resolve(value), lambda item: _size(None)(item, scope))


_INTEGER_SCHEMA = {"type": ["integer", "string"]}
_NUMBER_SCHEMA = {"type": ["number", "string"]}
_TEXT_SCHEMA = {"type": "string"}
_PAIR = Kind("pair", {"type": ["integer", "string", "array"]}, _pair, UNKNOWN)
_PADS = list_of(_PAIR, "pairs", single=True)
_COUNT = Kind("size", _INTEGER_SCHEMA, _size(1), UNKNOWN)
_OFFSET = Kind("number or size", _INTEGER_SCHEMA, _size(None), UNKNOWN)
_AXIS = Kind("axis", _INTEGER_SCHEMA, _axis)
_NAME = Kind("name", {"type": ["string", "null"]}, _name, DEFAULT)
_FFT_LENGTH = Kind("size or power_of_two", _INTEGER_SCHEMA, _fft_length, UNKNOWN)
_TEMPLATE_SCHEMA = {"type": ["string", "array", "object"]}
_FREE_SIZE = Kind("size", {"type": ["integer", "string", "null"]}, _free_size)

ACTIVATIONS = (
    *(
        "relu",
        "gelu",
        "silu",
        "sigmoid",
        "tanh",
        "softmax",
        "log_softmax",
        "leaky_relu",
        "relu6",
        "elu",
        "celu",
    ),
    *("selu", "exp", "hard_sigmoid", "hard_silu", "hard_tanh", "linear", "log_sigmoid", "mish", "softplus"),
    *("softsign", "quick_gelu"),
)

SizeLike: TypeAlias = int | str | Expr
"""A number, or an expression of the inputs' size names. `Check.size` turns it into a `Size`."""

Count: TypeAlias = Annotated[SizeLike, _COUNT]
Natural: TypeAlias = Annotated[SizeLike, Kind("size, or 0", _INTEGER_SCHEMA, _size(0), UNKNOWN)]
Offset: TypeAlias = Annotated[SizeLike, _OFFSET]
Counts: TypeAlias = Annotated[Sequence[SizeLike], list_of(_COUNT, "list of sizes")]
Offsets: TypeAlias = Annotated[Sequence[SizeLike], list_of(_OFFSET, "list of numbers")]
PerAxis: TypeAlias = Annotated[SizeLike | Sequence[SizeLike], list_of(_COUNT, "size or list", single=True)]
OffsetPerAxis: TypeAlias = Annotated[
    SizeLike | Sequence[SizeLike], list_of(_OFFSET, "number or list", single=True)
]
SubscriptLike: TypeAlias = Annotated[
    object, Kind("subscript", {"type": ["string", "integer", "array"]}, _subscript)
]
NaturalPerAxis: TypeAlias = Annotated[
    SizeLike | Sequence[SizeLike], list_of(_COUNT._replace(read=_size(0)), "size or list", single=True)
]
Parts: TypeAlias = Annotated[
    SizeLike | Sequence[SizeLike],
    list_of(
        _COUNT._replace(stand_in=NO_STAND_IN), "count, or list of sizes", single=True, most=limits.OUTPUTS
    ),
]
NewShape: TypeAlias = Annotated[Sequence[SizeLike | None], list_of(_FREE_SIZE, "list of sizes")]
FftLength: TypeAlias = Annotated[SizeLike, _FFT_LENGTH]
FftLengths: TypeAlias = Annotated[Sequence[SizeLike], list_of(_FFT_LENGTH, "list of sizes")]
NamedSizes: TypeAlias = Annotated[
    Mapping[str, SizeLike], Kind("map of sizes", {"type": "object"}, _named_sizes)
]
Axis: TypeAlias = Annotated[int | str, _AXIS]
Axes: TypeAlias = Annotated[Sequence[int | str], list_of(_AXIS, "list of axes")]
AxisOrAxes: TypeAlias = Annotated[
    int | str | Sequence[int | str], list_of(_AXIS, "axis or list", single=True)
]
AxisName: TypeAlias = Annotated[str, _NAME]
AxisNames: TypeAlias = Annotated[Sequence[str | None], list_of(_NAME, "list of names")]
Pads: TypeAlias = Annotated[SizeLike | Sequence[SizeLike | Sequence[SizeLike]], _PADS]
Padding: TypeAlias = Annotated[
    SizeLike | Sequence[SizeLike | Sequence[SizeLike]],
    _PADS._replace(label="valid, same, causal, size or list", read=_padding),
]
Rate: TypeAlias = Annotated[float, Kind("number in [0, 1)", _NUMBER_SCHEMA, _rate, DEFAULT)]
DTypeName: TypeAlias = Annotated[str, Kind("dtype", _TEXT_SCHEMA, _dtype)]
Channels: TypeAlias = Literal["first", "last"]
ActivationName: TypeAlias = Annotated[
    str, one_of(*ACTIVATIONS, stand_in=DEFAULT)._replace(label="activation")
]
Template: TypeAlias = Annotated[
    TemplateLike,
    Kind("template", _TEMPLATE_SCHEMA, lambda value, s: read_template(s.resolve(value), s.number)),
]
Templates: TypeAlias = Annotated[
    TemplateLike, Kind("template or list", _TEMPLATE_SCHEMA, _templates(read_template))
]
Patterns: TypeAlias = Annotated[
    TemplateLike, Kind("template or list", _TEMPLATE_SCHEMA, _templates(read_pattern))
]
Anything: TypeAlias = Annotated[
    Any, Kind("any value", {}, lambda value, scope: scope.work_out(value), DEFAULT)
]

_PLAIN: dict[object, Kind] = {
    bool: Kind(
        "true or false", {"type": ["boolean", "string"]}, lambda value, s: read_flag(s.resolve(value))
    ),
    int: Kind("integer", _INTEGER_SCHEMA, _integer),
    float: Kind("number", _NUMBER_SCHEMA, _constant, DEFAULT),
    str: Kind("text", _TEXT_SCHEMA, _text),
}


def kind_of(annotation: Any) -> Kind:
    """The kind of an option, from its type annotation."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return next((extra for extra in arguments if isinstance(extra, Kind)), None) or kind_of(arguments[0])
    if origin in (Union, types.UnionType):
        return kind_of(arguments[0])
    return one_of(*arguments) if origin is Literal else _PLAIN[annotation]
