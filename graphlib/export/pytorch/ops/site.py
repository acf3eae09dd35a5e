"""What the translation of one op works with."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeAlias, TypeVar

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.export.pytorch.symbols import Symbols
from modelviz.graphlib.ir.report import NodeReport, Report
from modelviz.graphlib.shapes.dtypes import FLOATS, DType
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import Tensor

MODULE = "_module_"
"""Stands for a layer's module in its code, until it is known where the module is kept."""

DEVICE = "_device_"

_DTYPES = {
    "bool": "bool",
    "u8": "uint8",
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "c32": "complex32",
    "c64": "complex64",
    "c128": "complex128",
    **dict.fromkeys(("u16", "u32", "u64"), "int64"),  # PyTorch can hardly compute with these
}
_CASTS = {"bool": "bool", "int32": "int", "int64": "long", "float16": "half", "float32": "float"}


class NoTranslation(ModelvizError):
    """The message says which layer it is, and why."""


def torch_dtype(dtype: DType) -> str:
    if dtype not in _DTYPES:
        raise NoTranslation(f"PyTorch can't compute with the dtype {dtype or '?'}")
    return f"torch.{_DTYPES[dtype]}"


def filled_in(code: str, placeholder: str, text: str) -> str:
    """`code` with `text` for a placeholder such as `MODULE`, which may also be part of a name: `cas_module_0`."""
    return re.sub(rf"\b{placeholder}\b", lambda _: text, code)


def cast(code: object, dtype: DType) -> str:
    name = torch_dtype(dtype).removeprefix("torch.")
    return f"({code}).{_CASTS[name]}()" if name in _CASTS else f"({code}).to(torch.{name})"


@dataclass(frozen=True)
class Expression:
    """A tensor or a bare number in the code. `str` spells it with its axes in the model file's order."""

    code: str
    checked: Tensor
    shape: tuple[Size, ...]
    """In symbols, with one entry for each of `checked.dims`."""
    is_moved: bool = False
    """The code holds it with its channels first, where the model file has them last."""
    is_number: bool = False
    among: tuple[str, Size] | None = None
    """The list that it is one of, and that list's length, where a reference stands for all the copies."""

    def __repr__(self) -> str:
        return permuted(self.code, [0, *range(2, self.rank), 1]) if self.is_moved else self.code

    @property
    def rank(self) -> int:
        if self.checked.rank is None:
            raise NoTranslation("the rank of its input is not known")
        return self.checked.rank

    def as_dtype(self, dtype: DType) -> Expression:
        if self.is_number or self.checked.dtype in (None, dtype) or dtype is None:
            return self
        return replace(self, code=cast(self.code, dtype), checked=self.checked._replace(dtype=dtype))


def permuted(code: str, order: Sequence[int]) -> str:
    moved = [axis for place, axis in enumerate(order) if axis != place]
    if len(moved) == 2:
        return f"({code}).transpose({min(moved)}, {max(moved)})"
    return f"({code}).permute{tuple(order)}" if moved else code


def literal(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"({''.join(f'{literal(item)}, ' for item in value)})"
    if isinstance(value, float) and math.isinf(value):
        return "math.inf" if value > 0 else "-math.inf"
    return repr(value)


def call(function: str, *ordered: object, **named: Any) -> str:
    """A call. A keyword is given as (value, default), and is left out if the two are equal."""
    keywords = [f"{key}={literal(value)}" for key, (value, default) in named.items() if value != default]
    arguments = [item if isinstance(item, str) else literal(item) for item in ordered]
    return f"{function}({', '.join([*arguments, *keywords])})"


class Code(str):
    """Code where `literal` would otherwise see text."""

    def __repr__(self) -> str:
        return str(self)


class Site:
    """One layer: its op with the file's vars in its options, its inputs, and what the translation adds."""

    def __init__(
        self,
        op: Any,
        inputs: Sequence[Expression | None],
        entry: NodeReport,
        report: Report,
        symbols: Symbols,
    ) -> None:
        self.op, self.inputs, self.entry, self.symbols = op, inputs, entry, symbols
        self.policy = report.model.dialect.policy
        self._channels = report.model.channels or self.policy.channels
        self.result = entry.result.outputs[0]
        self.dtype = self.result.dtype
        """The dtype that the code gives, if the model file's rules give another."""
        self.made: str | None = None
        """The code that makes its module, its parameter or its buffer."""
        self.is_buffer = False
        self.is_moved = False
        self.unpacking: Sequence[str] | None = None
        """For several outputs: the targets to assign to, and then how to spell each output."""

    def refuse(self, reason: str) -> NoReturn:
        raise NoTranslation(reason)

    def module(self, function: str, *ordered: object, **named: Any) -> str:
        self.made = call(function, *ordered, **named)
        return MODULE

    def fixed(self, size: Size) -> int:
        """The number that `size` is now. The vars in it then can't be arguments."""
        if self.symbols.is_free(size):
            self.refuse("it needs a fixed size where the inputs leave one free")
        return self.symbols.fixed(size)

    def axis(self, x: Expression, axis: int | str) -> int:
        return axis if isinstance(axis, int) else [dim.name for dim in x.checked.dims].index(axis)

    def axes(self, x: Expression, axes: Iterable[int | str]) -> tuple[int, ...]:
        return tuple(self.axis(x, axis) for axis in axes)

    @property
    def is_first(self) -> bool:
        """Whether the model file has this layer's channels first."""
        return (getattr(self.op, "channels", None) or self._channels) == "first"

    def channels(self, x: Expression) -> Size:
        return x.shape[1 if self.is_first else -1]

    def spatial_axes(self, x: Expression) -> int:
        if x.rank > 5:
            self.refuse("PyTorch's takes at most three spatial axes")
        return x.rank - 2

    def as_float(self, x: Expression) -> Expression:
        """For a layer that PyTorch has only for floats."""
        if x.checked.dtype in FLOATS:
            return x
        self.dtype = "f32"
        return x.as_dtype("f32")

    def image(self, x: Expression, is_first: bool | None = None) -> str:
        """`x` with its channels first, as PyTorch wants it. The result is taken to be laid out so too."""
        if (self.is_first if is_first is None else is_first) or x.rank < 3:
            return str(x)
        self.is_moved = True
        return x.code if x.is_moved else permuted(x.code, [0, x.rank - 1, *range(1, x.rank - 1)])

    def elementwise(self, *inputs: Expression) -> list[str]:
        """The inputs of an op that doesn't mind the order of the axes, so that they needn't be moved back."""
        tensors = [x for x in inputs if x.checked.rank != 0]
        self.is_moved = bool(tensors) and all(x.is_moved and x.rank == self.result.rank for x in tensors)
        return [x.code if self.is_moved else str(x) for x in inputs]

    def listed(self, inputs: Sequence[Expression]) -> str:
        """A list of `inputs`, in which the copies of a layer stay one list of any length."""
        items, at = [], 0
        while at < len(inputs):
            among = inputs[at].among
            items.append(f"*{among[0]}" if among else str(inputs[at]))
            at += self.symbols.value(among[1]) if among else 1
        return items[0][1:] if len(items) == 1 and items[0][0] == "*" else f"[{', '.join(items)}]"


Translation: TypeAlias = Callable[..., str]
"""Takes a `Site` and the op's inputs, and gives the expression for its output."""

_T = TypeVar("_T", bound=Translation)

TRANSLATIONS: dict[str, Translation] = {}


def translates(kinds: str | Iterable[str]) -> Callable[[_T], _T]:
    def register(translation: _T) -> _T:
        TRANSLATIONS.update(dict.fromkeys(kinds.split() if isinstance(kinds, str) else kinds, translation))
        return translation

    return register


def per_axis(option: Any, count: int) -> tuple[Any, ...]:
    return tuple(option) if isinstance(option, list | tuple) else (option,) * count


def short(items: Sequence[Size]) -> object:
    """One size where all the axes have the same."""
    return items[0] if len(set(items)) == 1 and items[0] is not UNKNOWN else tuple(items)
