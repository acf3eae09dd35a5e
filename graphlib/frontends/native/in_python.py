"""Help for a model that was made with the Python builder, in the builder's own words."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import cache

from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.frontends.native.op_lookup import suggest_op
from modelviz.graphlib.ir.fix import Change, Insert, Redeclare, Rewire, SetOptions
from modelviz.graphlib.ir.op import LAYER_KEYS, fields_of
from modelviz.graphlib.ir.registry import OPS

_PHRASES = {
    "define it under vars, or use it": "use a Python variable, or use the name",
    "put channels: first at the top of the model": 'give mv.Model channels="first"',
    "put channels: last at the top of the model": 'give mv.Model channels="last"',
    "under inputs, list it under outputs": "as an input, make it an output",
    "mark it with stop_grad": "mark it with mv.StopGrad",
}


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
    return [f"{key}={_literal(value)}" for key, value in options.items()]


def _literal(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return repr(value) if isinstance(value, int | float | None) else f'"{value}"'


def reworded(help: str) -> str:
    """Help that was written for a model file, with its keys as keywords and its ops as classes.

    >>> reworded("add allow: [size-condition] to this layer; or convert it with as_type")
    'add allow=["size-condition"] to this layer; or convert it with mv.AsType'
    >>> reworded("use {op: glu, activation: gelu}"), reworded("feed it, as in inputs: {query: a, mask: b}")
    ('use mv.Glu(activation="gelu")', 'feed it, as in layer(query=a, mask=b)')
    """
    for phrase, ours in _PHRASES.items():
        help = help.replace(phrase, ours)
    help = re.sub(r"\binputs: [\[{](.*?)[]}]", lambda m: f"layer({m[1].replace(': ', '=')})", help)
    help = re.sub(r"\{op: (\w+)(?:, )?([^{}]*)\}|\bop: (custom)()", _call, help)
    help = re.sub(
        r"(?<![\w'])(\w+): (\[[^][]*\]|\{[^{}]*\}|[-\w.]+(?=$|[,;)]| (?:on|to|and|or) ))", _keyword, help
    )
    named = r"(?:\b(?:use|with|all or|adds an axis;|axis; squeeze,) |^(?=new_axis))([a-z_0-9]+)\b(?![(=])"
    return re.sub(named, lambda m: m[0].removesuffix(m[1]) + _class(m[1]), help)


def _class(kind: str) -> str:
    return f"mv.{OPS[kind].__name__}" if kind in OPS else kind


def _call(match: re.Match[str]) -> str:
    return f"{_class(match[1] or match[3])}({match[2] or ''})"


def _keyword(match: re.Match[str]) -> str:
    words = {"true": "True", "false": "False", "null": "None"}
    value = re.sub(r"[A-Za-z_][-\w]*", lambda word: words.get(word[0], f'"{word[0]}"'), match[2])
    return f"{match[1]}={value}" if match[1] in _keys() else match[0]


@cache
def _keys() -> frozenset[str]:
    return frozenset((*LAYER_KEYS, *(key for cls in OPS.values() for key in fields_of(cls))))


def suggest_class(name: str, public: Iterable[str]) -> str:
    """Help for `mv.Name`, which doesn't exist."""
    classes = {cls.__name__ for cls in OPS.values()}
    others = [each for each in public if each[:1].isupper() and each not in classes]
    help = "a block is a function under @mv.block" if name == "Block" else suggest_op(name, others)
    return reworded(re.sub(r"'(\w+)'", lambda m: repr(_class(m[1]).removeprefix("mv.")), help))
