"""Finds a parameter that is made from empty memory, and that no code ever fills.

It reads the source, since a live module's parameter doesn't show where its numbers came from.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torch import nn

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.statements import statements_at
from modelviz.graphlib.frontends.torch.training.authors import (
    is_own_attribute,
    is_pytorchs,
    library_bases,
    methods_of,
    nodes_in,
)
from modelviz.graphlib.frontends.torch.training.traced import Placed, Traced, warning

_EMPTY = ("empty", "empty_like", "new_empty")
_TAKE_SIZES = ("Tensor", "FloatTensor", "DoubleTensor")
_REACH_EVERY_WEIGHT = ("parameters", "named_parameters", "_parameters", "state_dict", "load_state_dict")


def never_initialized(traced: Traced) -> Iterator[Placed]:
    set_at = traced.authors.set_at
    users = [module for module in traced.modules.values() if traced.authors.wrote_class_of(module)]
    used = {id(value.weight): call.node for call in traced.invocations for value in call.values}
    own = {
        (type(module), name): (module, weight)
        for module in users
        for name, weight in module.named_parameters(recurse=False)
    }
    empty = {key: each for key, each in own.items() if _is_made_empty(each[1], set_at(each[0], key[1]))}
    if not empty or any(map(_may_fill_any_weight, {type(module): module for module in users}.values())):
        return
    files = {method.file for module in users for method in methods_of(module)}
    left = {key: each for key, each in empty.items() if not _may_be_filled(key[1], each[0], files)}
    has_layers = any(
        is_pytorchs(each) and list(each.parameters(recurse=False)) for each in traced.modules.values()
    )
    if len(left) == len(own) > 1 and not has_layers:  # it is only ever loaded from a checkpoint
        return
    for (_, name), (module, weight) in left.items():
        if (node := used.get(id(weight))) and weight.numel():
            message = f"self.{name} is never filled, so it starts as whatever was in memory, which may be NaN"
            help = f"initialise it, as in nn.init.normal_(self.{name}, std=0.02)"
            yield warning(
                node,
                "uninitialized",
                message,
                help,
                (node.location, "it is used here"),
                at=set_at(module, name),
            )


def _called(node: ast.AST) -> str | None:
    return getattr(node.func, "attr", getattr(node.func, "id", None)) if isinstance(node, ast.Call) else None


def _is_made_empty(weight: nn.Parameter, at: Location | None) -> bool:
    for statement in statements_at(at.file, at.line)[-1:] if at else ():
        made = getattr(statement, "value", None)
        if (
            isinstance(made, ast.Call)
            and _called(made) == "Parameter"
            and made.args
            and len(getattr(statement, "targets", "x")) == 1
        ):
            inner, rank = made.args[0], weight.dim()
            if isinstance(inner, ast.Call) and _called(inner) in _TAKE_SIZES:
                is_a_size = len(inner.args) == 1 and isinstance(getattr(inner.args[0], "value", None), int)
                return is_a_size or len(inner.args) == rank > 1  # one argument may as well be the elements
            return _called(inner) in _EMPTY
    return False


def _may_fill_any_weight(module: nn.Module) -> bool:
    """By a loop over its weights, or by a library's base class."""
    if any(base is not type(module) for base in library_bases(module)):
        return True
    nodes = (
        node
        for method in methods_of(module)
        if "optim" not in method.tree.name
        for node in ast.walk(method.tree)
    )
    return any(
        getattr(node, "attr", None) in _REACH_EVERY_WEIGHT or _called(node) == "getattr" for node in nodes
    )


def _may_be_filled(name: str, module: nn.Module, files: set[str]) -> bool:
    """Whether its class writes into it or names it while setting up; or other code names it at all."""
    for method in methods_of(module):
        sets_up = re.search("init|reset|load|setup|build", method.tree.name)
        for node in ast.walk(method.tree):
            is_a_statement = isinstance(node, ast.Expr | ast.AugAssign)
            parts = [node] if is_a_statement or sets_up else getattr(node, "targets", ())
            if any(_names(each, name) for part in parts for each in ast.walk(part)):
                return True
    return any(_names(node, name) and not is_own_attribute(node, name) for node in nodes_in(files))


def _names(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == name and isinstance(node.ctx, ast.Load)
