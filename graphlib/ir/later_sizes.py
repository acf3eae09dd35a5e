"""What `x.shape` gives in the Python builder: sizes that are settled when the model is checked."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn
from weakref import WeakValueDictionary

from modelviz.graphlib.base.patterns import lazy_pattern

_NAME = lazy_pattern(r"\b_size\d+\b")
_numbers = itertools.count()
_alive: WeakValueDictionary[str, LaterSize] = WeakValueDictionary()
"""By name, so that a size is also found in text, such as an f-string for a template."""


class Axis(NamedTuple):
    value: Any
    position: int


class Shape:
    """The shape of a value. Its length is not known yet."""

    def __init__(self, value: object, keep: list[LaterSize]) -> None:
        self._value, self._keep = value, keep

    def __getitem__(self, axis: int | slice) -> Any:
        if isinstance(axis, slice):
            start = axis.start or 0
            stop = 0 if axis.stop is None and start < 0 else axis.stop
            if stop is None or (start < 0) != (stop < 0 or axis.stop is None):
                self.__len__()
            return tuple(self[each] for each in range(start, stop, axis.step or 1))
        if not isinstance(axis, int):
            raise TypeError(f"an axis of a shape is a whole number, not {type(axis).__name__}")
        name = f"_size{next(_numbers)}"
        size = _alive[name] = LaterSize(name, {name: Axis(self._value, axis)})
        self._keep.append(size)
        return size

    def __len__(self) -> NoReturn:
        raise TypeError(
            "a value's rank isn't known until the model is checked; take its sizes as x.shape[1] or x.shape[:4]"
        )

    __iter__ = __len__


def _operator(sign: str, is_reflected: bool = False) -> Callable[[LaterSize, object], Any]:
    def apply(self: LaterSize, other: object) -> Any:
        if not isinstance(other, int | float | LaterSize):
            return NotImplemented
        a, b = (other, self) if is_reflected else (self, other)
        return LaterSize(f"({a}){sign}({b})", {**self.axes, **getattr(other, "axes", {})})

    return apply


class LaterSize:
    """The size of an axis, or arithmetic on such sizes. It can be an option, or an operand of a value."""

    def __init__(self, text: str, axes: Mapping[str, Axis]) -> None:
        self.text, self.axes = text, axes

    def __repr__(self) -> str:
        return self.text

    def __neg__(self) -> LaterSize:
        return LaterSize(f"-({self})", self.axes)

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(
            "a size from .shape isn't known until the model is checked, so Python can't compare it or count with "
            "it; use it in an option, with + - * / // % and **"
        )

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", True)
    __mod__, __rmod__ = _operator("%"), _operator("%", True)
    __pow__, __rpow__ = _operator("**"), _operator("**", True)
    __bool__ = __index__ = __float__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse


def as_text(option: Any) -> Any:
    """`option` with each such size as the text of its formula, which is how a model file would have it."""
    if not _alive or isinstance(option, str):
        return option
    if isinstance(option, LaterSize):
        return option.text
    if isinstance(option, slice):
        return slice(as_text(option.start), as_text(option.stop), as_text(option.step))
    if type(option) in (list, tuple):
        return type(option)(map(as_text, option))
    return {key: as_text(item) for key, item in option.items()} if type(option) is dict else option


def axes_in(option: Any) -> dict[str, Axis]:
    """The axes whose sizes `option` needs, by their names in its text."""
    if not _alive:
        return {}
    if isinstance(option, LaterSize):
        return dict(option.axes)
    if isinstance(option, str):
        return {name: _alive[name].axes[name] for name in _NAME.findall(option) if name in _alive}
    if isinstance(option, slice):
        option = option.start, option.stop, option.step
    items = option.values() if type(option) is dict else option if type(option) in (list, tuple) else ()
    return {name: axis for item in items for name, axis in axes_in(item).items()}
