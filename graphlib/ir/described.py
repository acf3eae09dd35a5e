"""An op that has been checked, reduced to what pictures, tables and diffs show of it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

from modelviz.graphlib.ir.op import Op, spell_option


class Described(Op):
    """Plain text in place of an op that holds a framework's objects, or whose class is the user's.

    Each instance has its own `kind`, `family` and `glyph`. It has no rule.
    """

    description: str
    spelled: Mapping[str, str]
    defaults: Mapping[str, str]

    def describe(self) -> str:
        return self.description

    def options(self) -> dict[str, Any]:
        return dict(self.spelled)

    def default_of(self, option: str) -> object:
        return self.defaults.get(option)

    def infer(self, c: object, *inputs: object) -> None:
        raise TypeError("a described op has been checked already")


def described(op: Op) -> Described:
    spelled = {key: spell_option(value) for key, value in op.options().items()}
    cls: type = type(op)
    plain = Described(op.describe(), spelled, _defaults(cls))
    vars(plain).update(kind=op.kind, family=op.family, glyph=op.glyph)
    return plain


@cache
def _defaults(cls: type) -> dict[str, str]:
    values = {key: getattr(cls, key) for key in dir(cls) if not key.startswith("_")}
    return {
        key: spell_option(value)
        for key, value in values.items()
        if isinstance(value, int | float | str | tuple)
    }
