"""Reads the user's classes, to see who wrote a call and where an attribute is set or used."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from torch import nn

from modelviz.graphlib.base.code_owners import home_of, is_users
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.statements import statements_in
from modelviz.graphlib.frontends.torch.trace.data import Call

_EMPTY_BASES = ("torch.nn.modules.module", "lightning.", "pytorch_lightning.")
"""The modules of base classes that neither use nor fill a subclass's weights."""


class Method(NamedTuple):
    file: str
    tree: ast.FunctionDef


def _first_lines(kind: type) -> Iterator[tuple[str, int]]:
    for member in vars(kind).values():
        function = member.fget if isinstance(member, property) else member
        code = getattr(inspect.unwrap(function), "__code__", None) if inspect.isfunction(function) else None
        if code and is_users(code.co_filename):
            yield code.co_filename, code.co_firstlineno


def is_users_class(kind: type) -> bool:
    return any(_first_lines(kind))


def is_pytorchs(module: object) -> bool:
    return home_of(type(module)).startswith(("torch.", "modelviz."))


class Authors:
    def __init__(self) -> None:
        self._is_users: dict[type, bool] = {}
        self._set_at: dict[tuple[type, str], Location | None] = {}

    def set_at(self, module: object, name: str) -> Location | None:
        """Where the user's code sets this attribute of `module`."""
        key = type(module), name
        if key not in self._set_at:
            found = assignment_of(module, name)
            self._set_at[key] = found[0] if found else None
        return self._set_at[key]

    def wrote_class_of(self, module: object) -> bool:
        kind = type(module)
        if kind not in self._is_users:
            self._is_users[kind] = not is_pytorchs(module) and any(map(is_users_class, kind.__mro__))
        return self._is_users[kind]

    def wrote(self, call: Call) -> bool:
        """Whether the user's own code made `call`, and not a library that it called."""
        if not (call.location and is_users(call.location.file)):
            return False
        owner = next((module for module in call.modules if not is_pytorchs(module)), None)
        return owner is None or self.wrote_class_of(owner)


def methods_of(module: object) -> list[Method]:
    """Those that the user wrote, in its class and its bases."""
    return [method for base in type(module).__mro__ for method in methods_in(base)]


def methods_in(kind: type) -> list[Method]:
    return [
        Method(file, tree)
        for file, line in _first_lines(kind)
        for tree in statements_in(file)
        if isinstance(tree, ast.FunctionDef)
        and min([tree.lineno, *(each.lineno for each in tree.decorator_list)]) == line
    ]


def branches_on_training(module: object) -> bool:
    nodes = (node for method in methods_of(module) for node in ast.walk(method.tree))
    tests = (node.test for node in nodes if isinstance(node, ast.If | ast.IfExp))
    return any(is_own_attribute(node, "training") for test in tests for node in ast.walk(test))


def library_bases(module: object) -> list[type]:
    """Those whose code may use or fill a subclass's weights."""
    bases = (base for base in type(module).__mro__ if issubclass(base, nn.Module))
    return [base for base in bases if not (is_users_class(base) or home_of(base).startswith(_EMPTY_BASES))]


def nodes_in(files: Iterable[str]) -> Iterator[ast.AST]:
    statements = (each for file in files for each in statements_in(file) if not hasattr(each, "body"))
    return (node for statement in statements for node in ast.walk(statement))


def is_own_attribute(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == name and getattr(node.value, "id", "") == "self"


def assignment_of(module: object, name: str) -> tuple[Location, Method] | None:
    """Where `self.name` is set, or registered as a buffer."""
    for method in methods_of(module):
        for node in ast.walk(method.tree):
            if isinstance(node, ast.Attribute | ast.Call) and _sets(node, name):
                end = (node.end_col_offset or 0) + 1 if node.end_lineno == node.lineno else None
                return Location(method.file, node.lineno, node.col_offset + 1, end), method
    return None


def _sets(node: ast.Attribute | ast.Call, name: str) -> bool:
    if isinstance(node, ast.Attribute):
        return is_own_attribute(node, name) and isinstance(node.ctx, ast.Store)
    return is_own_attribute(node.func, "register_buffer") and any(
        getattr(each, "value", None) == name for each in node.args[:1]
    )
