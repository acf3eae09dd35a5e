"""Puts a block's lines together as a class. Only now do its symbols get names, and its arguments become known."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from modelviz.graphlib.export.pytorch import text
from modelviz.graphlib.export.pytorch.ops.site import DEVICE, Expression, NoTranslation, filled_in
from modelviz.graphlib.export.pytorch.symbols import SYMBOL, Symbol, Symbols, spelt_out
from modelviz.graphlib.export.pytorch.text import LOOK_LIKE_DIGITS, Names
from modelviz.graphlib.shapes import sizes

_BODY = " " * 8


class CodeLine(NamedTuple):
    code: str
    note: str = ""
    """Goes beside it."""
    words: str = ""
    """The user's own, which go above it."""
    is_in_a_loop: bool = False


@dataclass
class Draft:
    """One use of a block, as lines in which sizes are still symbols."""

    owner: object
    """What the symbols of its own vars and axes belong to."""
    formals: list[Expression] = field(default_factory=list)
    making: list[CodeLine] = field(default_factory=list)
    forward: list[CodeLine] = field(default_factory=list)
    returns: str = "Tensor"
    about: Sequence[object] = ()
    locals: Names = field(default_factory=Names)
    attributes: Names = field(default_factory=lambda: Names(are_attributes=True))


class Signature(NamedTuple):
    name: str
    arguments: dict[str, str]
    """The constructor's, by symbol."""
    sizes: dict[str, str]
    """The sizes that `forward` takes beside its inputs, by symbol."""


class Classes:
    """The classes of one file. Uses of a block that come to the same code share one."""

    def __init__(self, symbols: Symbols) -> None:
        self.texts: list[str] = []
        self._symbols = symbols
        self._names = Names()
        self._known: dict[tuple[str, ...], str] = {}

    def add(self, kind: str | None, draft: Draft) -> Signature:
        """`kind` is None for the model itself."""
        spelling = _Spelling(self._symbols, draft, self._known.values(), is_model=kind is None)
        key = kind or "", *spelling.lines(with_notes=False)
        if key not in self._known:
            name = self._known[key] = "Model" if kind is None else self._names.new(text.class_name(kind))
            about = text.docstring(draft.about, "    ")
            lines = [
                f"class {name}(nn.Module):",
                *about,
                *[""] * bool(about),
                *spelling.lines(with_notes=True),
            ]
            self.texts.append("\n".join(lines))
        return Signature(self._known[key], spelling.arguments, spelling.sizes)


class _Spelling:
    def __init__(self, symbols: Symbols, draft: Draft, classes: Iterable[str], is_model: bool) -> None:
        self._symbols, self._draft, self._is_model = symbols, draft, is_model
        self._prologue: list[CodeLine] = []
        self._in_forward: dict[str, str] = {}
        self._kept: dict[str, str] = {}
        self.sizes: dict[str, str] = {}
        for key in self._used(line.code for line in draft.forward):
            self._in_forward[key] = self._for_forward(key)
        needed = {*self._used(line.code for line in draft.making), *self._kept}
        while more := {*self._used(self._default(key) or "" for key in needed)} - needed:
            needed |= more
        names = Names(("i", *classes))
        in_order = sorted(needed, key=lambda key: (not symbols.table[key].axis, int(key[2:])))
        own_first = sorted(in_order, key=lambda key: not (self._is_own(key) and symbols.table[key].var))
        named = {key: names.new(symbols.table[key].name, "size_") for key in own_first}
        self.arguments = {
            key: named[key] for key in sorted(in_order, key=lambda key: bool(self._default(key)))
        }

    def _used(self, codes: Iterable[str]) -> list[str]:
        keys = [key for code in codes for key in SYMBOL.findall(spelt_out(code, self._symbols.aliases))]
        for key in keys:
            if self._symbols.table[key].pins:
                self._symbols.pin(key)
        return list(dict.fromkeys(keys))

    def _is_own(self, key: str) -> bool:
        return self._symbols.table[key].owner is self._draft.owner

    def _default(self, key: str) -> str | None:
        default = self._symbols.table[key].default
        return spelt_out(default, self._symbols.aliases) if default and self._is_own(key) else None

    def _for_forward(self, key: str) -> str:
        symbol, draft = self._symbols.table[key], self._draft
        if not symbol.axis and symbol.free is None:
            self._kept[key] = draft.attributes.new(symbol.name, "size_")
            return f"self.{self._kept[key]}"
        name = draft.locals.new(symbol.name, "size_")
        if symbol.axis and self._is_own(key):
            self._prologue.append(CodeLine(f"{name} = {symbol.axis[0]}.shape[{symbol.axis[1]}]"))
        elif source := not symbol.var and self._source_of(symbol):
            self._prologue.append(CodeLine(f"{name} = {source}"))
        elif self._is_model:
            raise NoTranslation(f"the size {symbol.name} can't be read from the shape of any input")
        else:
            self.sizes[key] = name
        return name

    def _source_of(self, symbol: Symbol) -> str | None:
        """Code for a size of the model's inputs. Only the model itself undoes arithmetic to get it."""
        found = []
        for x in self._draft.formals:
            for axis, dim in enumerate(() if x.checked.optional else x.checked.dims):
                terms = dict(sizes.terms_of(dim.size))
                rest, code = (
                    terms.pop((), 0),
                    f"{x.code}.shape[{axis - len(x.shape) * (x.checked.rank is None)}]",
                )
                if dim.size == symbol.free:
                    return code
                if self._is_model and [*terms] == [*sizes.terms_of(symbol.free or 0)]:
                    found.append(f"({code} - {rest}) // {next(iter(terms.values()))}")
        return next(iter(found), None)

    def lines(self, with_notes: bool) -> list[str]:
        draft, lines = self._draft, []
        if draft.making or self._kept:
            late = [
                key for key in sorted(self.arguments, key=lambda key: int(key[2:])) if self._is_derived(key)
            ]
            lines += _signature("__init__", map(self._argument, self.arguments), "None")
            lines.append(f"{_BODY}super().__init__()")
            for key in late:
                name, default = self.arguments[key], self._symbols.size(self._default(key) or "")
                code = default if type(self._symbols.value(key)) is int else self._default(key)
                lines += self._spelt(
                    [CodeLine(f"{name} = {code} if {name} is None else {name}")], self.arguments, False
                )
            lines += [
                f"{_BODY}self.{attribute} = {self.arguments[key]}" for key, attribute in self._kept.items()
            ]
            lines += [*self._spelt(draft.making, self.arguments, with_notes), ""]
        last_needed = max((at for at, x in enumerate(draft.formals) if not x.checked.optional), default=-1)
        inputs = [
            f"{x.code}: Tensor" + (" | None" + " = None" * (at > last_needed)) * x.checked.optional
            for at, x in enumerate(draft.formals)
        ]
        inputs += [*["*"] * bool(self.sizes), *(f"{name}: int" for name in self.sizes.values())]
        head = _signature("forward", inputs, draft.returns)
        lines += [
            line + "  # noqa: E741" * any(f" {name}:" in line for name in LOOK_LIKE_DIGITS) for line in head
        ]
        if with_notes and draft.formals:
            lines += text.comment(", ".join(f"{x.code}: {x.checked}" for x in draft.formals), _BODY)
        return lines + self._spelt([*self._prologue, *draft.forward], self._in_forward, with_notes)

    def _is_derived(self, key: str) -> bool:
        return bool(SYMBOL.search(self._default(key) or ""))

    def _argument(self, key: str) -> str:
        default = self._default(key)
        if default and not self._is_derived(key):
            return f"{self.arguments[key]}: {self._type(key)} = {text.expression(default)}"
        return f"{self.arguments[key]}: {self._type(key)}" + (" | None = None" if default else "")

    def _type(self, key: str) -> str:
        value = self._symbols.table[key].value
        return "int" if value is None else type(value).__name__

    def _spelt(self, lines: Iterable[CodeLine], names: dict[str, str], with_notes: bool) -> list[str]:
        present = next((x.code for x in self._draft.formals if not x.checked.optional), None)
        spelt = []
        for line in lines:
            code = SYMBOL.sub(lambda symbol: names[symbol[0]], spelt_out(line.code, self._symbols.aliases))
            code = filled_in(code, DEVICE, f"{present}.device" if present else "None")
            indent = _BODY + "    " * line.is_in_a_loop
            spelt += text.comment(line.words, indent) if with_notes else []
            spelt += text.statement(code, indent, line.note if with_notes else "")
        return spelt


def _signature(name: str, arguments: Iterable[str], returns: str) -> list[str]:
    items = ["self", *arguments]
    line = f"    def {name}({', '.join(items)}) -> {returns}:"
    if len(line) <= text.WIDTH:
        return [line]
    together = _BODY + ", ".join(items)
    inside = [together] if len(together) <= text.WIDTH else [f"{_BODY}{item}," for item in items]
    return [f"    def {name}(", *inside, f"    ) -> {returns}:"]
