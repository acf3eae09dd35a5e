"""Resolves the names in a layer's `inputs` and in `outputs`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.base.wording import did_you_mean, listed, quote
from modelviz.graphlib.frontends.native.declaration import Body, by_position
from modelviz.graphlib.frontends.native.file.yaml_tree import Map, Quoted, Seq
from modelviz.graphlib.ir.model import UNRESOLVED, Argument, Output, Ref
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.options.option_types import kind_of
from modelviz.graphlib.ir.options.var_scope import Scope
from modelviz.graphlib.shapes.parse_size import Formula, Number, evaluate

_NUMBER = lazy_pattern(r"[-+]?(\.?\d[\d_.]*(e[-+]?\d+)?|\.inf)", re.IGNORECASE)
_SUGGESTIONS = 20
"""Looking for a near match scans every name, so only the first few unknown names get one."""


class References:
    """The names of one body."""

    def __init__(
        self, names: Iterable[str], scope: Scope, inside_block: bool, size_names: Collection[str]
    ) -> None:
        self.names = {name: name for name in names}
        """What each name means. One that is used twice means the latest layer to take it."""
        self._scope = scope
        self._inside_block = inside_block
        self._size_names = size_names
        self._suggestions = _SUGGESTIONS

    def inputs(self, entry: Map, what: Op | Body, problems: list[Diagnostic]) -> tuple[Argument, ...]:
        given = entry["inputs"]
        if isinstance(given, Map):
            named = {key: self._argument(value, given.near(key), problems) for key, value in given.items()}
            arguments, unknown = by_position(what, (), named, entry.near("inputs"))
            problems += unknown
            return arguments
        if isinstance(given, Seq):
            return tuple(
                Ref(self.names[item])
                if type(item) is str and item.isidentifier() and item in self.names
                else self._argument(item, given.locate(index), problems)
                for index, item in enumerate(given)
            )
        return (self._argument(given, entry.locate_value("inputs"), problems),)

    def outputs(self, owner: Map, problems: list[Diagnostic]) -> list[Output]:
        given = owner["outputs"]
        if isinstance(given, Map):
            entries = [(name, value, given.locate_value(name)) for name, value in given.items()]
        elif isinstance(given, Seq):
            entries = [("", value, given.locate(index)) for index, value in enumerate(given)]
        else:
            entries = [("", given, owner.locate_value("outputs"))]
        return [Output(self._reference(value, at, problems), name or None, at) for name, value, at in entries]

    def _argument(self, value: object, at: Location, problems: list[Diagnostic]) -> Argument:
        if value is None:
            return None
        if (
            isinstance(value, str)
            and not isinstance(value, Quoted)
            and (value not in self.names or _NUMBER.fullmatch(value))
        ):
            try:
                held = self._scope.values.get(value)
                if _NUMBER.fullmatch(value) or (
                    value in self._scope.values and not isinstance(held, Formula)
                ):
                    return kind_of(float).read(value, self._scope)  # type: ignore[no-any-return]
                if isinstance(number := evaluate(value, self._number), int | float | Formula):
                    return number
            except BadValue:
                pass
        return self._reference(value, at, problems)

    def _number(self, name: str) -> Number:
        is_a_size = name in self._size_names and name not in self._scope.values
        return Formula.of(name) if is_a_size else self._scope.number(name)

    def _reference(self, value: object, at: Location, problems: list[Diagnostic]) -> Ref:
        if not isinstance(value, str):
            problems.append(Diagnostic("error", "bad-structure", "expected a layer's name here", location=at))
            return UNRESOLVED
        if value in self.names:
            return Ref(self.names[value])
        name, _, output = value.rpartition(".")
        if name in self.names:
            return Ref(self.names[name], output)
        layer, _, copy = name.rpartition(".")
        if layer in self.names and copy.isdecimal():
            return Ref(self.names[layer], f"{copy}.{output}")
        self._suggestions -= 1
        hint = did_you_mean(name or value, self.names) if self._suggestions >= 0 else None
        if "," in value:
            hint = f"write several as a list: [{value}]"
        elif hint is None:
            known = f"the names here are {listed(self.names, most=8)}" if self._suggestions >= 0 else None
            hint = (
                f"a block sees only its own inputs and layers; {known}"
                if self._inside_block and known
                else known
            )
        message = f"there is no layer or input named {quote(value)}"
        problems.append(Diagnostic("error", "unknown-reference", message, help=hint, location=at))
        return UNRESOLVED
