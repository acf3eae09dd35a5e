"""Reads one layer's options, for model files and the builder alike."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.codes import WARNINGS
from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.base.wording import closest, did_you_mean, listed, quote
from modelviz.graphlib.frontends.native.declaration import Layer
from modelviz.graphlib.ir.op import (
    LAYER_KEYS,
    REQUIRED,
    Op,
    fields_of,
    is_ignored,
    our_spelling,
    required_of,
    signature_of,
)
from modelviz.graphlib.ir.options.option_types import (
    DEFAULT,
    NO_STAND_IN,
    DTypeName,
    Patterns,
    as_list,
    kind_of,
)
from modelviz.graphlib.ir.options.var_scope import Scope
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.ops.unchecked import Unknown

Locate = Callable[[str], Location | None]


_DONE_OTHERWISE = {
    "num_layers": "stack layers with repeat",
    "bidirectional": "wrap the layer, as in {op: bidirectional, layer: {op: lstm, units: 64}}",
    **dict.fromkeys(
        ("return_sequences", "return_state"),
        "leave it out, and refer to NAME.sequence, or NAME.hidden for the last step",
    ),
    "batch_first": "leave it out: the batch always comes first",
    **dict.fromkeys(("inplace", "padding_idx", "device"), "leave it out: it changes no shape"),
}
"""Help for other libraries' options that have no twin here."""


def bad_option(key: str, bad: BadValue, at: Location | None, code: str = "bad-option") -> Diagnostic:
    joint = "" if not key else " " if bad.message.startswith(("must", "may")) else ": "
    return Diagnostic("error", bad.code or code, f"{key}{joint}{bad.message}", help=bad.help, location=at)


def unknown_option(owner: str, key: str, choices: list[str], at: Location | None) -> Diagnostic:
    hint = did_you_mean(key, (*choices, *LAYER_KEYS, "inputs", "label"))
    if ":" in key:
        hint = f"put a space after the colon: {key.replace(':', ': ', 1)}"
    hint = hint or (f"its options are {listed(choices, most=12)}" if choices else "it has no options")
    return Diagnostic(
        "error", "unknown-option", f"{owner} has no option {quote(key)}", help=hint, location=at
    )


def _instead(cls: type[Op], key: str) -> str | None:
    inputs = signature_of(cls).names
    if key in inputs[1:]:
        return f"{key} is an input: write inputs: {{{inputs[0]}: a, {key}: b}}"
    if key == "axis" and f"{cls.kind}_along_axis" in OPS:
        return f"for one axis, use {cls.kind}_along_axis"
    return _DONE_OTHERWISE.get(key)


def read_op(
    cls: type[Op], given: Mapping[str, Any], scope: Scope, locate: Locate
) -> tuple[Op, list[Diagnostic]]:
    """The op with `given` as its options. A bad one is reported, and stood in for where that is safe."""
    fields = fields_of(cls)
    options: dict[str, object] = {}
    problems, usable = [], True
    for key, value in given.items():
        name = key if key in fields else our_spelling(cls, key)
        guessed = name is None
        if name is None:
            if is_ignored(key):
                continue
            problem = unknown_option(cls.kind, key, [n for n in fields if n != "param_dtype"], locate(key))
            problems.append(problem._replace(help=_instead(cls, key) or problem.help))
            name = closest(key, (name for name in fields if name not in given))
            if name is None:
                continue
        elif name != key and (name in given or name in options):
            message = f"{key} and {name} are one option, given twice"
            problems.append(
                Diagnostic("error", "duplicate-key", message, help=f"keep {name}", location=locate(key))
            )
            continue
        field = fields[name]
        if scope.resolve(value) in (None, "None") and field.default is not REQUIRED:
            continue
        try:
            options[name] = field.kind.read(value, scope)
        except BadValue as bad:
            if not guessed:
                problem = bad_option(key, bad, locate(key))
                problems.append(
                    problem._replace(origin_location=scope.place_of(value), label="the value comes from here")
                )
            if field.kind.stand_in is NO_STAND_IN or (
                field.kind.stand_in is DEFAULT and field.default is REQUIRED
            ):
                options[name], usable = None, False
            elif field.kind.stand_in is not DEFAULT:
                options[name] = field.kind.stand_in
    missing = [fields[name] for name in required_of(cls) if name not in options]
    if missing and not problems:
        message = f"{cls.kind} needs {listed(field.name for field in missing)}"
        help = listed(
            f"{field.name} ({field.doc[:1].lower()}{field.doc[1:].rstrip('.')})" for field in missing
        )
        problems.append(
            Diagnostic("error", "missing-option", message, help=f"add {help}", location=locate(""))
        )
    for field in missing:
        options[field.name] = field.kind.stand_in
        usable = usable and field.kind.stand_in not in (NO_STAND_IN, DEFAULT)
    return cls.made_of(options) if usable else unjudged(cls.kind, "its options can't be read"), problems


def unjudged(called: str, reason: str) -> Op:
    return Unknown.made_of({"called": called, "reason": reason})


def with_layer_keys(layer: Layer, given: Mapping[str, Any], scope: Scope, locate: Locate) -> Layer:
    """`layer` with the keys that any layer may have, except `name` and `inputs`."""
    changes: dict[str, Any] = {}
    problems = list(layer.problems)
    for key, read in _READERS.items():
        if given.get(key) is not None:
            try:
                changes[key] = read(given[key], scope)
            except BadValue as bad:
                problems.append(bad_option(key, bad, locate(key)))
                if key in ("repeat", "copies"):
                    changes["what"] = unjudged(layer.what.kind, f"its {key} can't be read")
    return layer._replace(problems=problems, **changes)


def _count(least: int, value: object, scope: Scope) -> int:
    count: int = kind_of(int).read(value, scope)
    if count < least:
        raise BadValue(f"must be at least {least}, got {count}")
    if count > limits.NODES:
        raise BadValue(f"may be at most {limits.NODES:,}, the limit on a model's nodes", code="limit")
    return count


def _allow(value: object, scope: Scope) -> frozenset[str]:
    items = as_list(value, scope)
    codes = frozenset(kind_of(str).read(code, scope) for code in ([value] if items is None else items))
    for code in sorted(codes.difference(WARNINGS)):
        hint = did_you_mean(code, WARNINGS) or f"the warnings are {listed(WARNINGS)}; errors can't be allowed"
        raise BadValue(f"{quote(code)} is not a warning's code", hint)
    return codes


_READERS: dict[str, Callable[[Any, Scope], object]] = {
    "expect": kind_of(Patterns).read,
    "repeat": partial(_count, 0),
    "copies": partial(_count, 1),
    "shares": kind_of(str).read,
    "trainable": kind_of(bool).read,
    "allow": _allow,
    "param_dtype": kind_of(DTypeName).read,
}
COMMON_KEYS = frozenset(_READERS)
