"""Reads a layer's options as they are written, so that the exported code keeps the file's vars."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.export.pytorch.symbols import SYMBOL, Setting, Symbol, Symbols
from modelviz.graphlib.ir.op import Op, fields_of, our_spelling
from modelviz.graphlib.ir.options.option_types import as_list
from modelviz.graphlib.ir.options.subscript import Subscript, read_subscript
from modelviz.graphlib.ir.options.var_scope import NO_VARS, words_in
from modelviz.graphlib.shapes.parse_template import read_flag
from modelviz.graphlib.shapes.sizes import Expr, Size

_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*\b(?!\s*\()")
_SETTINGS = ("number", "number in [0, 1)", "true or false")
_STRUCTURE = re.compile(r"axis|axes|integer|any value|template")
"""The kinds of option that decide what the code looks like."""


class Variables:
    """The names that the layers of one use of a block can see."""

    def __init__(
        self,
        symbols: Symbols,
        block: str | None,
        defaults: Mapping[str, object],
        outer: Variables | None = None,
    ) -> None:
        self.symbols, self._block, self._defaults, self._outer = symbols, block, defaults, outer
        self.codes: dict[str, str | None] = {}
        """How code spells each name. None for a var that holds text, which is always a constant."""
        self.given: dict[str, str] = {}
        """For a var's symbol, the caller's code for it."""
        self._passed: dict[str, tuple[object, Variables]] = {}

    def take(self, entry: Mapping[str, object], caller: Variables) -> None:
        self._passed = {name: (entry[name], caller) for name in self._defaults if name in entry}

    def lookup(self, name: str) -> str | None:
        if name in self.codes:
            return self.codes[name]
        outside = self._outer.lookup(name) if self._outer else None
        if name not in self._defaults:
            return outside
        self.codes[name] = outside  # as in `width: 2*width`
        default = self.code(self._defaults[name])
        written, reader = self._passed.get(name, (self._defaults[name], self))
        code = reader.code(written)
        value = reader.value(written) if code else None
        if code is None or value is None:
            reader.pin(written)
            code = None
        elif (self._block, name) in self.symbols.pinned and not self.symbols.is_free(code):
            self.symbols.pin(code)
            code = repr(value)
        elif name in self._passed or not self.symbols.is_free(code):
            free = 0 if self.symbols.is_free(code) else None
            symbol = Symbol(name, value, self, (self._block, name), None if free == 0 else default, free)
            key = str(self.symbols.new(symbol))
            self.given.update({key: code} if name in self._passed else {})
            code = key
        self.codes[name] = code
        return code

    def code(self, written: object) -> str | None:
        """A number, a flag or a list of them, as code. None for anything else."""
        if (items := as_list(written, NO_VARS)) is not None:
            codes = [self.code(item) for item in items]
            return None if None in codes else f"({''.join(f'{code}, ' for code in codes)})"
        text = str(written).strip()
        names = {name: self.lookup(name) for name in _NAME.findall(text)}
        if None in names.values():
            with suppress(BadValue):
                return str(read_flag(written))
            return None
        if text in names:
            return names[text]
        code = _NAME.sub(lambda name: _bracketed(names[name[0]] or ""), text)
        return None if (value := self.symbols.value(code)) is None else code if names else repr(value)

    def value(self, written: object) -> Any:
        if (items := as_list(written, NO_VARS)) is not None:
            return tuple(map(self.value, items))
        code = self.code(written)
        return code == "True" if code in ("True", "False") else self.symbols.value(code)

    def pin(self, written: object) -> None:
        for word in words_in(written):
            self.symbols.pin(self.lookup(word))

    def size(self, written: object, checked: Size) -> Size:
        """A size that is `written` so, and came to `checked`."""
        code, size = self.code(written), self.symbols.from_report(checked)
        if code and SYMBOL.search(code) and self.symbols.value(code) == self.symbols.value(size):
            return self.symbols.size(code)
        self.pin(written)
        return size

    def options(self, op: Op, entry: Mapping[str, object]) -> tuple[Op, Op]:
        """`op` with symbols in its sizes; and the same with a `Setting` for each flag or number from a var."""
        fields = fields_of(type(op))
        written = {key if key in fields else our_spelling(type(op), key): entry[key] for key in entry}
        sized, settings = {}, {}
        for key, value in vars(op).items():
            label = fields[key].kind.label if key in fields else ""
            code = self.code(written.get(key))
            if label in _SETTINGS and code and SYMBOL.search(code):
                settings[key] = Setting(self.symbols, code)
            elif label in _SETTINGS or _STRUCTURE.search(label):
                self.pin(None if isinstance(value, str) else written.get(key))
            else:
                sized[key] = self._sizes(written.get(key), value)
        op = op.with_options(sized)
        return op, op.with_options(settings)

    def _sizes(self, written: Any, checked: Any) -> Any:
        if isinstance(checked, Subscript):
            return self._subscript(written, checked)
        if isinstance(checked, Mapping):
            each = written if isinstance(written, Mapping) else {}
            return {key: self._sizes(each.get(key), item) for key, item in checked.items()}
        if isinstance(checked, tuple):
            items = as_list(written, NO_VARS)
            if items is None:
                is_a_list = isinstance(self.value(written), tuple)
                items = [f"{written}[{at}]" if is_a_list else written for at in range(len(checked))]
            return tuple(map(self._sizes, items, checked))
        return self.size(written, checked) if type(checked) is int or isinstance(checked, Expr) else checked

    def _subscript(self, written: object, checked: Subscript) -> Subscript:
        def size(item: object) -> Size:
            if (code := self.code(item)) is None:
                raise BadValue("it is a var that holds text")
            return self.symbols.size(code)

        with suppress(BadValue):
            if written is not None:
                return read_subscript(written, size)

        def plain(item: Any) -> Any:
            if isinstance(item, tuple):
                return item._make(map(plain, item))  # type: ignore[attr-defined]
            return self.symbols.from_report(item) if isinstance(item, Expr) else item

        return Subscript(tuple(map(plain, checked.entries)))


def _bracketed(code: str) -> str:
    return code if re.fullmatch(r"\w+", code) else f"({code})"
