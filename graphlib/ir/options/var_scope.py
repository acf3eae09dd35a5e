"""The vars that a layer's options can see."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.parse_size import Formula, Number, evaluate, number_in

_LIST_ITEMS = 10_000
_ITEM = lazy_pattern(r"(\w+(?:\[[^][]*\]){0,3})\[([^][]*)\]")


class Scope:
    """Vars by name, already worked out. A name that is no var is an input's size."""

    def __init__(
        self,
        values: Mapping[str, object],
        axis_names: Collection[str] = (),
        places: Mapping[str, Location] | None = None,
    ) -> None:
        self.values = values
        self.axis_names = axis_names
        self.places = {} if places is None else places
        """Where each var's value was written out."""

    def place_of(self, value: object) -> Location | None:
        """Where the first var in `value` got its value."""
        return next((self.places[word] for word in words_in(value) if word in self.places), None)

    def source_of(self, options: Mapping[str, object], key: str) -> str | None:
        """In words, the var that the option `key` takes its value from."""
        name = next((word for word in words_in(options.get(key)) if self._is_var(word)), None)
        if name is None:
            return None
        return f"the var {name}" + (f", on line {self.places[name].line}" if name in self.places else "")

    def _is_var(self, name: str) -> bool:
        return name in self.values and (name in self.places or not isinstance(self.values[name], Formula))

    def resolve(self, value: object) -> object:
        """The var that `value` names, or the item of one, or else `value`."""
        if not isinstance(value, str):
            return value
        if "[" in value and value not in self.values and (picked := _ITEM.fullmatch(value)):
            items = self.resolve(picked[1])
            if isinstance(items, list | tuple):
                with suppress(BadValue, IndexError, TypeError):  # whoever needs a number says what is wrong
                    return items[evaluate(picked[2], self.number)]  # type: ignore[index]
        return self.values.get(value, value)

    def number(self, name: str) -> Number:
        return number_in(self.values[name], name) if name in self.values else sizes.symbol(name)

    def work_out(self, value: object, depth: int = 0) -> object:
        """`value` with the vars in it replaced, so that it means the same in any other scope."""
        if isinstance(value, list | tuple):
            items = [self.work_out(item, depth + 1) for item in value]
            if depth == 0 and _longer_than(items, _LIST_ITEMS):
                raise BadValue(f"a var's list may have at most {_LIST_ITEMS:,} items", code="limit")
            return items
        if not isinstance(value, str) or self.resolve(value) is not value or value in self.values:
            return self.resolve(value)
        used = []

        def lookup(name: str) -> Number:
            used.append(name in self.values)
            return self.number(name)

        with suppress(BadValue):  # then it is text, and whoever needs a number says what is wrong with it
            number = evaluate(value, lookup)
            return number if any(used) or not used else value
        return value


NO_VARS = Scope({})


def words_in(value: object) -> Iterator[str]:
    """Whatever in `value` could name a var."""
    if isinstance(value, str):
        yield value
        yield from re.findall(r"\w+", value)
    elif isinstance(value, list):
        for item in value:
            yield from words_in(item)


def _longer_than(items: list[object], limit: int) -> bool:
    pending = [(items, 0)]
    while pending:
        items, depth = pending.pop()
        limit -= len(items)
        if limit < 0 or depth > limits.NESTING:
            return True
        pending += [(item, depth + 1) for item in items if isinstance(item, list)]
    return False
