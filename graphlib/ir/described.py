"""An op that has been checked, reduced to what pictures, tables and diffs show of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from modelviz.graphlib.ir.lowering import Lowering
from modelviz.graphlib.ir.op import Op, spell_option
from modelviz.graphlib.shapes.tensor import Tensor


class Described(Op):
    """Plain text in place of an op that holds a framework's objects, or whose class is the user's.

    Each instance has its own `kind`, `family` and `glyph`. It has no rule.
    """

    description: str
    spelled: Mapping[str, str]
    usual: Mapping[str, str]
    lowering: Lowering | None = None
    effect: str | None = None

    def describe(self) -> str:
        return self.description

    def options(self) -> dict[str, Any]:
        return dict(self.spelled)

    def defaults(self) -> Mapping[str, Any]:
        return self.usual

    def lower(self, inputs: Sequence[Tensor | None]) -> Lowering | None:
        return self.lowering

    def hidden_effect(self) -> str | None:
        return self.effect

    def infer(self, c: object, *inputs: object) -> None:
        raise TypeError("a described op has been checked already")


def described(op: Op, lowering: Lowering | None = None, effect: str | None = None) -> Described:
    spelled = {key: spell_option(value) for key, value in op.options().items()}
    plain = (int, float, str, tuple)
    usual = {key: spell_option(value) for key, value in op.defaults().items() if isinstance(value, plain)}
    data = Described(op.describe(), spelled, usual, lowering, effect)
    return data.presented_as(op.kind, family=op.family, glyph=op.glyph, cuts_on_purpose=op.cuts_on_purpose)
