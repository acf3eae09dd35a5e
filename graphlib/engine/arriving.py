"""Settles the sizes that a layer reads from tensors, such as `c//2` in a block that takes `f32[b, c, h, w]`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, cast

from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.base.wording import did_you_mean, listed, quote
from modelviz.graphlib.engine.check import Check, Settled
from modelviz.graphlib.ir.model import Argument, AxisOf, Node, Ref
from modelviz.graphlib.ir.op import fields_of
from modelviz.graphlib.ir.options.var_scope import NO_VARS
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.parse_size import Formula, Number, evaluate, whole
from modelviz.graphlib.shapes.parse_template import Pattern
from modelviz.graphlib.shapes.sizes import UNKNOWN, Expr, Size
from modelviz.graphlib.shapes.tensor import REST, Tensor

Sizes: TypeAlias = Mapping[str, Size]


def measure(c: Check, axes: Mapping[str, AxisOf], tensor_at: Callable[[Ref], Tensor]) -> dict[str, Size]:
    """The size of each of `axes`. It is unknown where a fault that is already reported left it in doubt."""
    found = {}
    is_after_a_fault = any(dim.doubtful for x in c.inputs if x for dim in x.dims)
    for name, (ref, axis, is_checked) in axes.items():
        x = tensor_at(ref)
        is_missing = x.rank is not None and not -x.rank <= axis < x.rank
        position = None if is_checked and is_missing else c.axis(x, axis, "")
        is_sure = position is not None and not x.dims[position].doubtful and not is_after_a_fault
        found[name] = x.dims[position or 0].size if is_sure else UNKNOWN
    return found


def settled_node(c: Check, known: Sizes) -> Node:
    """The node with a value in place of each formula. One that can't be used is reported, and is then unknown."""
    node, options = c.node, {}
    for key, written in vars(node.op).items():
        if formulas := formulas_in(written):
            try:
                options[key] = fields_of(type(node.op))[key].kind.read(settled(c, written, known), NO_VARS)
            except BadValue as bad:
                _report(c, key, bad, formulas, known)
                options[key] = settled(c, written, dict.fromkeys(known, UNKNOWN))
                node = node._replace(has_error=True)
    inputs = tuple(_number(c, each, known) for each in node.inputs)
    return node._replace(op=node.op.with_options(options) if options else node.op, inputs=inputs)


def settled_pattern(c: Check, pattern: Pattern, known: Sizes) -> Pattern:
    try:
        return cast(Pattern, settled(c, pattern, known))
    except BadValue as bad:
        _report(c, "expect", bad, formulas_in(pattern), known)
        return cast(Pattern, settled(c, pattern, dict.fromkeys(known, UNKNOWN)))


def settled(c: Check, value: Any, known: Sizes) -> Any:
    """`value`, which is an option or a template, with a size in place of each formula."""
    if isinstance(value, Formula):
        size = whole(_evaluate(c, value, known), value)
        return size if isinstance(size, int) or size is UNKNOWN else Settled(size.terms, size.key)
    if not formulas_in(value):
        return value
    if isinstance(value, Mapping):
        return {key: settled(c, item, known) for key, item in value.items()}
    items = [settled(c, item, known) for item in value]
    return value._make(items) if hasattr(value, "_make") else tuple(items)


def formulas_in(value: object) -> list[Formula]:
    if isinstance(value, Formula):
        return [value]
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return [formula for item in items for formula in formulas_in(item)]


def _evaluate(c: Check, formula: Formula, known: Sizes) -> Number:
    if any(known.get(name) is UNKNOWN for name in formula.names):
        return UNKNOWN
    for name in sorted(formula.names - known.keys() - c.run.names.keys()):
        hint = did_you_mean(name, (*known, *c.run.model.var_names, *c.run.names))
        raise BadValue(f"{quote(name)} is neither a var nor a size of an input", hint, code="unknown-name")
    return evaluate(formula.key, {**c.run.names, **known}.__getitem__)


def _number(c: Check, argument: Argument, known: Sizes) -> Argument:
    """An input that is a formula stays one, in the inputs' own sizes, unless it comes out as a number."""
    if not isinstance(argument, Formula):
        return argument
    try:
        number = _evaluate(c, argument, {name: _named_or_fixed(size) for name, size in known.items()})
    except BadValue as bad:
        _report(c, "inputs", bad, [argument], known)
        return Formula.of("?")
    return Formula.of(number.text) if isinstance(number, Expr) else number


def _named_or_fixed(size: Size) -> Size:
    return size if isinstance(size, int) or sizes.is_unknown(size) else Formula.of(size.key)


def _report(c: Check, key: str, bad: BadValue, formulas: Sequence[Formula], known: Sizes) -> None:
    names = sorted({name for formula in formulas for name in formula.names} & known.keys())
    values = listed(f"{name} is {known[name]}" for name in names)
    message = f"{key}{' ' if bad.message.startswith(('must', 'may')) else ': '}{bad.message}"
    c.error(
        bad.code or "bad-option", f"{message}, where {values}" if values else message, bad.help, option=key
    )


def with_sizes(value: Any, names: Mapping[str, Size]) -> Any:
    """An option of a declared model, with what `--input` has made of its size names."""
    if isinstance(value, Expr):
        return value if isinstance(value, Settled) else sizes.substitute(value, names)
    if isinstance(value, Mapping):
        return {key: with_sizes(item, names) for key, item in value.items()}
    if not isinstance(value, tuple) or value is REST:
        return value
    items = [with_sizes(item, names) for item in value]
    return value._make(items) if hasattr(value, "_make") else tuple(items)
