"""Gives a block a var for each size in which its uses differ."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from modelviz.graphlib.export.model_file.folding import Block, Member

_BETTER_NAMES = {"repeat": "depth", "copies": "count", "shape": "size", "scale": "factor", "rate": "drop"}


class Variables:
    """Sets each use's options, and gives the options of the block's own layers in terms of them."""

    def __init__(self, block: Block, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self.columns: dict[str, Sequence[Any]] = {}
        """Each var's value in each use."""
        layers = [
            [_options(each) for each in members] for members in zip(*(use.members for use in block.uses))
        ]
        self._all = [
            column
            for options in layers
            for key in options[0]
            for column in _columns(each[key] for each in options)
        ]
        self.options = [
            {key: self._common([each[key] for each in options], key) for key in options[0]}
            for options in layers
        ]
        for at, use in enumerate(block.uses):
            use.options.update({name: column[at] for name, column in self.columns.items()})

    def _common(self, values: Sequence[Any], key: str) -> Any:
        if all(value == values[0] for value in values):
            return values[0]
        if isinstance(values[0], tuple):
            return tuple(self._common(items, key) for items in zip(*values))
        if isinstance(values[0], dict):
            return {name: self._common([each[name] for each in values], name) for name in values[0]}
        column = [0 if value == "valid" else value for value in values]
        factors = [(factor, other) for other in self._all if (factor := _factor(other, column))]
        factor, base = max(factors, key=lambda pair: pair[0], default=(1, column))
        name = next((name for name, known in self.columns.items() if known == base), None) or self._new(
            key, base
        )
        return name if factor == 1 else f"{factor}*{name}"

    def _new(self, key: str, column: Sequence[Any]) -> str:
        name = stem = _BETTER_NAMES.get(key, key.rstrip("0123456789"))
        count = 1
        while name in self._taken or name in self.columns:
            name = f"{stem}{(count := count + 1)}"
        self.columns[name] = column
        return name


def _options(member: Member) -> dict[str, Any]:
    return {**member.one.options, **member.options}


def _columns(values: Iterable[Any]) -> list[list[Any]]:
    column = list(values)
    if all(isinstance(value, tuple) for value in column):
        return [each for items in zip(*column) for each in _columns(items)]
    return [column]


def _factor(base: Sequence[Any], column: Sequence[Any]) -> int | None:
    """The whole number by which `base` is multiplied to give `column`. Tiny numbers would match by luck."""
    if not all(type(value) is int and value > 2 for value in (*base, *column)):
        return None
    factor: int = column[0] // base[0]
    return factor if all(a * factor == b for a, b in zip(base, column)) else None
