"""Help for a model that was made with the Python builder, in the builder's own words."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.frontends.native.op_lookup import suggest_op
from modelviz.graphlib.ir.dialect import Dialect, Syntax
from modelviz.graphlib.ir.fix import Change, Insert, Redeclare, Rewire, SetOptions
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.shapes.policies.policy import Policy


class _Python(Syntax):
    variable = "use a Python variable"

    def op(self, kind: str, **options: object) -> str:
        return f"mv.{OPS[kind].__name__}" + (f"({', '.join(_keywords(options))})" if options else "")

    def option(self, key: str, value: object) -> str:
        return f"{key}={_literal(value)}"

    def inputs(self, *ordered: str, **named: str) -> str:
        return f"layer({', '.join([*ordered, *(f'{key}={name}' for key, name in named.items())])})"

    def setting(self, key: str, value: object) -> str:
        return f"give mv.Model {self.option(key, value)}"


_SYNTAX = _Python()


def dialect_for(policy: Policy) -> Dialect:
    return Dialect(
        policy,
        stop_gradient=_SYNTAX.op("stop_grad"),
        spell=as_in_python,
        syntax=_SYNTAX,
        axis="axis={}",
        transpose="mv.Transpose(axes=[{}])",
    )


def as_in_python(change: Change) -> str:
    """
    >>> as_in_python(SetOptions("head", {"padding": "same", "use_bias": False}))
    'set padding="same" and use_bias=False on head'
    """
    match change:
        case SetOptions(node, options):
            return f"set {listed(_keywords(options))} on {node}"
        case Insert(node, _, source, op):
            return f"put mv.{type(op).__name__}({', '.join(_keywords(vars(op)))}) between {source} and {node}"
        case Rewire(node, inputs):
            names = {role: wire.name for role, wire in inputs.items() if wire}
            named = (f"{role}={name}" for role, name in names.items())
            return f"call {node} on ({', '.join(named if len(names) > 1 else names.values())})"
        case Redeclare(node, template):
            return f'declare {node} as "{template}"'


def _keywords(options: Mapping[str, object]) -> list[str]:
    return [_SYNTAX.option(key, value) for key, value in options.items()]


def _literal(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return repr(value) if isinstance(value, int | float | None) else f'"{value}"'


def suggest_class(name: str, public: Iterable[str]) -> str:
    """Help for `mv.Name`, which doesn't exist."""
    classes = {cls.__name__ for cls in OPS.values()}
    others = [each for each in public if each[:1].isupper() and each not in classes]
    return "a block is a function under @mv.block" if name == "Block" else suggest_op(name, others, _SYNTAX)
