"""A worker's reply as JSON. Reading one runs no code, which unpickling would let the user's script do.

The text is a list of rows, one for each object, and each after its parts. A row is a kind and then the parts, where
`[3]` stands for the object of row 3. So an object that two others share is still one when it is read back.

>>> from modelviz.graphlib.ir.model import Ref
>>> encode([Ref("a"), {1: None}])
b'[["modelviz.graphlib.ir.model:Ref","a",0],["dict",1,null],["list",[0],[1]]]'
>>> decode(_)
[Ref(node='a', output=0), {1: None}]
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from fractions import Fraction
from functools import cache, partial
from importlib import import_module
from itertools import chain
from json import dumps, loads
from numbers import Integral, Real
from typing import Any

from modelviz.graphlib.base.wording import Suggestion, suggesting
from modelviz.graphlib.ir.described import described
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.shapes.policies import POLICIES
from modelviz.graphlib.shapes.policies.policy import Policy
from modelviz.graphlib.shapes.sizes import UNKNOWN, Expr
from modelviz.graphlib.shapes.tensor import REST

_SCALARS = frozenset({str, int, float, bool, type(None)})
_CONSTANTS = {"unknown": UNKNOWN, "rest": REST, "ellipsis": ...}
"""These are told by their identity."""
_OUR_OPS = ("modelviz.graphlib.ops.", "modelviz.graphlib.engine.", "modelviz.graphlib.ir.")
_MAKERS: dict[str, Callable[[list[Any]], Any]] = {
    "list": list,
    "tuple": tuple,
    "set": frozenset,
    "dict": lambda parts: dict(zip(parts[::2], parts[1::2])),
    "scalar": lambda parts: parts[0],
    "constant": lambda parts: _CONSTANTS[parts[0]],
    "policy": lambda parts: POLICIES[parts[0]],
    "fraction": lambda parts: Fraction(*parts),
    "suggestion": lambda parts: suggesting(*parts),
}


def encode(value: object) -> bytes:
    rows: list[list[Any]] = []
    met: dict[int, tuple[object, list[int]]] = {}

    def add(item: object) -> list[int]:
        if id(item) not in met:
            kind, parts = _taken_apart(item)
            rows.append([kind, *[each if type(each) in _SCALARS else add(each) for each in parts]])
            met[id(item)] = item, [len(rows) - 1]
        return met[id(item)][1]

    add(value)
    return dumps(rows, separators=(",", ":"), check_circular=False).encode()


def decode(data: bytes) -> Any:
    objects: list[Any] = []
    for kind, *parts in loads(data):
        objects.append(_maker(kind)([objects[each[0]] if type(each) is list else each for each in parts]))
    return objects[-1]


def _taken_apart(item: Any) -> tuple[str, Iterable[Any]]:
    if item is UNKNOWN or item is REST or item is ...:
        return "constant", [name for name, each in _CONSTANTS.items() if each is item]
    if isinstance(item, Policy):  # a front end's own changes to one matter only while it infers
        return "policy", [item.name]
    if isinstance(item, tuple):
        return "tuple" if type(item) is tuple else _name_of(type(item)) or "tuple", item
    if isinstance(item, Expr):
        return _name_of(type(item)) or "", [item.terms, item.key]
    if isinstance(item, Op):
        op = item if type(item).__module__.startswith(_OUR_OPS) else described(item)
        return _name_of(type(op)) or "", [vars(op)]
    if isinstance(item, Suggestion):
        return "suggestion", [str(item), item.word, item.matches]
    if isinstance(item, Fraction):
        return "fraction", item.as_integer_ratio()
    if isinstance(item, Mapping):
        return "dict", chain.from_iterable(item.items())
    if isinstance(item, Set | Sequence) and not isinstance(item, str):
        return "set" if isinstance(item, Set) else "list", item
    return "scalar", [_as_scalar(item)]


def _as_scalar(item: Any) -> Any:
    """A function, which only inference calls, is left behind."""
    if type(item) in _SCALARS:
        return item
    if isinstance(item, Real):
        return int(item) if isinstance(item, Integral) else float(item)
    return str.__str__(item)[:] if isinstance(item, str) else None if callable(item) else str(item)


def _name_of(cls: type) -> str | None:
    return f"{cls.__module__}:{cls.__name__}" if cls.__module__.startswith("modelviz.") else None


@cache
def _maker(kind: str) -> Callable[[list[Any]], Any]:
    if kind in _MAKERS:
        return _MAKERS[kind]
    module, _, name = kind.partition(":")
    cls = getattr(import_module(module), name) if module.startswith("modelviz.") else None
    if isinstance(cls, type) and _name_of(cls) == kind:
        if issubclass(cls, tuple):
            return partial(tuple.__new__, cls)
        if issubclass(cls, Expr):
            return lambda parts: cls(*parts)
        if issubclass(cls, Op):
            return partial(_op, cls)
    raise ValueError(f"{kind} is not plain data")


def _op(cls: type[Op], parts: list[Any]) -> Op:
    op = object.__new__(cls)
    vars(op).update(parts[0])
    return op
