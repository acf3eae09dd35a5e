"""Rearrangement in einops notation."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Annotated

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.base.wording import listed, quote
from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.ir.lowering import NoRule
from modelviz.graphlib.ir.options.option_types import NamedSizes
from modelviz.graphlib.ir.routes import Regrouping, Routes, Use
from modelviz.graphlib.ops.families import Copying
from modelviz.graphlib.rules import reshaping
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.tensor import Dim, Dims, Tensor

_Side = list[list[str]]
"""One side of a pattern: for each axis, the names that it is made of."""

_AXIS = lazy_pattern(r"\s*(?:\(([^()]*)\)|([^\s()]+))\s*")


class Rearrange(Copying):
    """Split, merge and reorder axes in one step, as einops does.

    >>> preview(Rearrange("b n (h d) -> b h n d", {"h": 8}), "f32[batch, seq, 512]")
    f32[batch, 8, seq, 64]
    """

    family = "shape"
    is_view = True

    pattern: Annotated[str, "Such as `b c h w -> b (h w) c`."]
    sizes: Annotated[NamedSizes | None, "The sizes that the input's shape doesn't settle."] = None

    def describe(self) -> str:
        return self.pattern

    def sides(self) -> tuple[_Side, _Side]:
        return parse_pattern(self.pattern, self.sizes or {})

    def infer(self, c: Check, x: Tensor) -> Tensor:
        given = self.sizes or {}
        try:
            before, after = self.sides()
        except BadValue as bad:
            c.error("bad-option", f"pattern {quote(self.pattern)}: {bad.message}", bad.help, option="pattern")
            return c.output(None, x.dtype)
        known: dict[str, Dims] = {name: (c.dim(size, "sizes"),) for name, size in given.items()}
        open_ended = ["..."] in before
        count = len(before) - open_ended
        if c.rank(
            x, count, None if open_ended else count, f"for {quote(self.pattern.partition('->')[0].strip())}"
        ):
            rest = list(x.dims)
            for names in before:
                taken = len(x.dims) - count if names == ["..."] else 1
                dims, rest = tuple(rest[:taken]), rest[taken:]
                known.update({"...": dims} if names == ["..."] else _split(c, x, dims[0], names, known))
        elif open_ended:
            return c.output(None, x.dtype)
        result: list[Dim] = []
        for names in after:
            parts = [dim for name in names if name != "1" for dim in known.get(name, (LOST,))]
            if names == ["..."] or (len(parts) == 1 and "..." not in names):
                result += parts
            else:
                result.append(reshaping.merged(c, parts) if parts else c.dim(1, "pattern"))
        return c.output(result, x.dtype)

    def routes(self, use: Use) -> Routes:
        try:
            before, after = self.sides()
        except BadValue:
            raise NoRule from None
        x = use.input(0, len(before) - (["..."] in before))
        dots = [f"...{at}" for at in range(len(x) - len(before) + 1)]
        axes = [
            each for names in before for each in ([[dot] for dot in dots] if names == ["..."] else [names])
        ]
        given = {name: use.number(size) for name, size in (self.sizes or {}).items()}
        parts = {}
        for names, size in zip(axes, x):
            fixed = math.prod(given.get(name, 1) for name in names)
            parts.update({name: given.get(name, size // fixed) for name in names if name != "1"})
        order = [each for names in after for name in names for each in (dots if name == "..." else [name])]
        places = tuple(list(parts).index(name) for name in order if name in parts)
        return use.regrouped(Regrouping(tuple(parts.values()), places))


def _split(c: Check, x: Tensor, dim: Dim, names: Sequence[str], known: Mapping[str, Dims]) -> dict[str, Dims]:
    """The size of the one name in `names` that is not known yet."""
    free = [name for name in names if name not in known and name != "1"]
    fixed = sizes.product(known[name][0].size for name in names if name in known)
    if len(names) == 1 and free:
        return {free[0]: (dim,)}
    fits = c.divides(fixed, dim.size) if free else c.equal(fixed, dim.size)
    if not fits:
        message = f"({' '.join(names)}) needs {'a multiple of ' * len(free)}{fixed}, but that axis of {x} is {dim.size}"
        c.error("not-divisible" if free else "size-mismatch", message, dims=(dim,), option="sizes")
        return dict.fromkeys(names, (LOST,))
    return {name: (c.derived(sizes.floor_divide(dim.size, fixed), [dim]),) for name in free}


def parse_pattern(pattern: str, given: Collection[str]) -> tuple[_Side, _Side]:
    if pattern.count("->") != 1:
        raise BadValue("it needs one ->")
    before, after = map(_side, pattern.split("->"))
    left, right = ([name for names in side for name in names if name != "1"] for side in (before, after))
    for name in (*left, *right, *given):
        if not (name.isidentifier() or name == "..."):
            raise BadValue(f"{quote(name)} can't name an axis", "name it, and give its size under sizes")
        if left.count(name) != 1 or right.count(name) != 1:
            raise BadValue(f"{name} must come once on each side")
    for names in before:
        free = [name for name in names if name not in given and name != "1"]
        if "..." in names and names != ["..."]:
            raise BadValue("... can't be in brackets on the left")
        if len(free) > 1:
            raise BadValue(
                f"the sizes of {listed(free)} can't be told apart",
                f"give that of {free[0]} in the option sizes",
            )
    return before, after


@lru_cache(maxsize=256)
def _side(text: str) -> _Side:
    text = text.strip()
    if len(text) > limits.EXPRESSION_CHARACTERS or _AXIS.sub("", text):
        raise BadValue("each side is a few names, and brackets can't be nested or left open")
    # A merged "..." gets a 1 beside it, which tells it from a bare one.
    return [
        [name] if name else [*group.split(), *["1"] * ("..." in group)] for group, name in _AXIS.findall(text)
    ]
