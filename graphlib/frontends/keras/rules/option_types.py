"""The types of Keras's options. A config is JSON, so unlike in a model file, no text stands for a number."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.base.wording import listed, quote
from modelviz.graphlib.frontends.keras.read.json_values import as_map, dtype_named, is_integer
from modelviz.graphlib.ir.op import spell_option
from modelviz.graphlib.ir.options.option_types import Kind
from modelviz.graphlib.ir.options.subscript import Subscript, read_subscript


def kind(label: str, accepts: Callable[[Any], object], convert: Callable[[Any], Any] | None = None) -> Kind:
    def read(value: object, scope: object) -> object:
        if not accepts(value):
            raise BadValue(f"must be {label}, got {quote(value)}")
        return (convert or _frozen)(value)

    return Kind(label, {}, read)


def _frozen(value: object) -> Any:
    return tuple(map(_frozen, value)) if type(value) is list else value


def _as_tuple(value: object) -> object:
    return _frozen(value if type(value) is list else [value])


def each(accepts: Callable[[Any], object], most: int = limits.RANK) -> Callable[[Any], bool]:
    """Accepts one such value, or a list of them."""
    return lambda value: bool(
        len(value) <= most and all(map(accepts, value)) if type(value) is list else accepts(value)
    )


def _from(least: int) -> Callable[[Any], bool]:
    return lambda value: is_integer(value) and value >= least


def word(*choices: str) -> Kind:
    return kind(
        listed(choices, "or"), lambda value: isinstance(value, str) and value.lower() in choices, str.lower
    )


def spell_axes(axes: int | Sequence[int]) -> str:
    return spell_option(axes[0] if isinstance(axes, Sequence) and len(axes) == 1 else axes)


def _sides(accepts: Callable[[Any], object]) -> Callable[[Any], bool]:
    return each(lambda item: each(accepts)(item) and (type(item) is not list or len(item) == 2))


def _activation(value: object) -> str | None:
    name = value if isinstance(value, str) else as_map(value).get("config")
    name = name if isinstance(name, str) else str(as_map(value).get("class_name", "custom"))
    return None if name == "linear" else name


def _is_index(value: Any) -> bool:
    if isinstance(value, slice):
        return value.step != 0 and all(
            end is None or is_integer(end) for end in (value.start, value.stop, value.step)
        )
    return value is None or value is ... or is_integer(value)


Integer: TypeAlias = Annotated[int, kind("a whole number", is_integer)]
Natural: TypeAlias = Annotated[int, kind("a whole number from 0", _from(0))]
Count: TypeAlias = Annotated[int, kind("a whole number from 1", _from(1))]
Integers: TypeAlias = Annotated[
    Sequence[int], kind("whole numbers", each(is_integer, limits.OUTPUTS), _as_tuple)
]
Counts: TypeAlias = Annotated[Sequence[int], kind("whole numbers from 1", each(_from(1)), _as_tuple)]
PerAxis: TypeAlias = Annotated[int | Sequence[int], kind("whole numbers from 1", each(_from(1)))]
NaturalPerAxis: TypeAlias = Annotated[int | Sequence[int], kind("whole numbers from 0", each(_from(0)))]
OneOrMore: TypeAlias = Annotated[
    int | Sequence[int], kind("whole numbers", each(is_integer, limits.OUTPUTS - 1))
]
Sides: TypeAlias = Annotated[Any, kind("whole numbers from 0, or pairs of them", _sides(_from(0)))]
AxisLists: TypeAlias = Annotated[Any, kind("a number or two lists of axes", each(each(is_integer), 2))]
Shape: TypeAlias = Annotated[
    Sequence[int | None],
    kind("a list of sizes", each(lambda size: size is None or _from(-1)(size)), _as_tuple),
]
Index: TypeAlias = Annotated[
    Subscript, kind("numbers and slices", each(_is_index), lambda value: read_subscript(value, _frozen))
]
Anything: TypeAlias = Annotated[Any, kind("anything", lambda value: True)]
Flag: TypeAlias = Annotated[bool, kind("true or false", lambda value: isinstance(value, int), bool)]
Number: TypeAlias = Annotated[
    float, kind("a number", lambda value: type(value) is float or is_integer(value))
]
Text: TypeAlias = Annotated[str, kind("text", lambda value: isinstance(value, str) and len(value) < 500)]
Length: TypeAlias = Annotated[int, kind("a list", lambda value: type(value) is list, len)]
DTypeName: TypeAlias = Annotated[str, kind("a dtype", dtype_named, dtype_named)]
Activation: TypeAlias = Annotated[
    str, kind("a function", lambda value: isinstance(value, str | dict), _activation)
]
Padding: TypeAlias = Annotated[str, word("valid", "same", "causal")]
DataFormat: TypeAlias = Annotated[str, word("channels_last", "channels_first")]
NamedSizes: TypeAlias = Annotated[
    dict[str, int],
    kind("sizes", lambda value: isinstance(value, dict) and all(map(_from(1), value.values()))),
]
