"""Sizes and settings as the exported code will spell them: in terms of vars and of the axes that arrive.

Each symbol also has the value that it had in the check, which decides whatever the formulas leave open.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.parse_size import evaluate, number_in
from modelviz.graphlib.shapes.sizes import UNKNOWN, Expr, Size

VarKey: TypeAlias = tuple[str | None, str]
"""The block that has a var, or None for the model, and the var's name."""

SYMBOL = re.compile(r"\b_s\d+\b")
"""How a symbol stands in code until its class gives it a name."""

_ROUND_NUMBER = 2**8 * 3**2 * 5 * 7


class Pin(Exception):
    """The code would differ for other values of these vars. It is written again, with them as constants."""

    def __init__(self, keys: frozenset[VarKey]) -> None:
        self.keys = keys


@dataclass
class Symbol:
    name: str
    value: Any
    owner: object = None
    """The use of a block that it belongs to."""
    var: VarKey | None = None
    default: str | None = None
    free: Size | None = None
    """Set if it may differ from call to call. For a size of the model's inputs, it is that size."""
    axis: tuple[str, int] | None = None
    """The input of `forward`, and the axis, that it can be read from."""
    pins: frozenset[VarKey] = frozenset()
    """The vars that must be constants before it can be spelt."""


class Symbols:
    def __init__(self, size_names: Mapping[str, Size], pinned: frozenset[VarKey]) -> None:
        self.size_names, self.pinned = size_names, pinned
        self.table: dict[str, Symbol] = {}
        self.aliases: dict[str, Size] = {}
        """For an axis that a rule needs to be equal to something simpler, that."""
        self._inputs: dict[str, Expr] = {}

    def new(self, symbol: Symbol) -> Expr:
        key = f"_s{len(self.table)}"
        self.table[key] = symbol
        return sizes.symbol(key)

    def from_report(self, size: Size) -> Size:
        """A size of the check, with a symbol for each size name of the model's inputs."""
        if sizes.is_unknown(size):
            return UNKNOWN
        for name in sorted(sizes.names_in(size) - self._inputs.keys()):
            trial = _ROUND_NUMBER * (11 + 6 * len(self._inputs))
            self._inputs[name] = self.new(Symbol(name, trial, free=sizes.symbol(name)))
        return sizes.substitute(size, self._inputs)

    def value(self, code: object) -> Any:
        """What `code` came to in the check, or None."""
        text = code.key if isinstance(code, Expr) else str(code)
        if text in self.table:
            return self.table[text].value
        with suppress(BadValue):
            return evaluate(text.replace("round", ""), lambda name: number_in(self.table[name].value, name))
        return None

    def used_in(self, code: object) -> list[Symbol]:
        return [self.table[key] for key in SYMBOL.findall(str(code))]

    def is_free(self, code: object) -> bool:
        return code is UNKNOWN or any(symbol.free is not None for symbol in self.used_in(code))

    def size(self, code: str) -> Size:
        """`code` as a size. What our arithmetic on sizes can't follow stays as it is written, in brackets."""
        value = self.value(code)
        if not SYMBOL.search(code):
            return UNKNOWN if value is None else int(value)
        if isinstance(value, float) and "round" not in code:
            code = code.replace("/", "//") if re.fullmatch(r"[\w* ]+/ *\w+", code) else f"round({code})"
        if not re.search(r"\*\*|%|round", code):
            with suppress(BadValue):
                if isinstance(size := evaluate(code), int | Expr):
                    return size
        return sizes.symbol(f"({code})")

    def replaced(self, size: Size, meanings: Mapping[str, object]) -> Size:
        if isinstance(size, int) or size is UNKNOWN:
            return size
        text = spelt_out(size.key, meanings)
        return size if text == size.key else UNKNOWN if "?" in text else self.size(text)

    def at_present(self, size: Size) -> Size:
        """`size` with a number in place of each symbol that may differ from call to call."""
        free = (key for key in SYMBOL.findall(str(size)) if self.table[key].free is not None)
        return self.replaced(size, {key: self.table[key].value or "?" for key in free})

    def pin(self, code: object) -> None:
        """Note that the code is only right for the present values of the vars in `code`."""
        keys = {key for symbol in self.used_in(code) for key in (*symbol.pins, symbol.var) if key}
        if keys := keys - self.pinned:
            raise Pin(frozenset(keys))

    def fixed(self, size: Size) -> int:
        self.pin(size)
        return int(self.value(size))

    def equate(self, a: Size, b: Size) -> None:
        """A rule needs `a == b`. If one is an axis that arrives, the other can stand for it."""
        for axis, other in (a, b), (b, a):
            key, rest = str(axis), self.used_in(self.replaced(other, self.aliases))
            is_plain = all(not each.axis and each.free is None and not each.pins for each in rest)
            if key in self.table and self.table[key].axis and is_plain and self.value(axis) != 1:
                self.aliases.setdefault(key, self.replaced(other, self.aliases))


def spelt_out(code: str, meanings: Mapping[str, object]) -> str:
    """`code` with its meaning in place of each symbol that has one."""

    def meaning(symbol: re.Match[str]) -> str:
        if symbol[0] not in meanings:
            return symbol[0]
        text = str(meanings[symbol[0]])
        return text if re.fullmatch(r"\w+", text) else f"({text})"

    return SYMBOL.sub(meaning, code)


class Setting:
    """A flag or a number that comes from vars. It can be written into code, but to branch on it pins them."""

    def __init__(self, symbols: Symbols, code: str) -> None:
        self._symbols, self._code = symbols, code

    def __repr__(self) -> str:
        return self._code if SYMBOL.fullmatch(self._code) else f"({self._code})"

    def __bool__(self) -> bool:
        self._symbols.pin(self._code)
        return bool(self._symbols.value(self._code))

    def __eq__(self, other: object) -> bool:
        return False

    def __hash__(self) -> NoReturn:
        raise TypeError("a setting has no fixed value")
