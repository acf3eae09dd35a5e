"""An op that has been checked, reduced to what pictures, tables and diffs show of it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from modelviz.graphlib.ir.op import Op, spell_option


class Described(Op):
    """Plain text in place of an op that holds a framework's objects, or whose class is the user's.

    Each instance has its own `kind`, `family` and `glyph`. It has no rule.
    """

    description: str
    spelled: Mapping[str, str]
    usual: Mapping[str, str]

    def describe(self) -> str:
        return self.description

    def options(self) -> dict[str, Any]:
        return dict(self.spelled)

    def defaults(self) -> Mapping[str, Any]:
        return self.usual

    def infer(self, c: object, *inputs: object) -> None:
        raise TypeError("a described op has been checked already")


def described(op: Op) -> Described:
    spelled = {key: spell_option(value) for key, value in op.options().items()}
    plain = (int, float, str, tuple)
    usual = {key: spell_option(value) for key, value in op.defaults().items() if isinstance(value, plain)}
    return Described(op.describe(), spelled, usual).presented_as(op.kind, family=op.family, glyph=op.glyph)
