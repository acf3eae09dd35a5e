"""Finds dropout that stays on in eval mode."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from modelviz.graphlib.base.statements import statements_at
from modelviz.graphlib.frontends.torch.lower.layers import drops
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.frontends.torch.trace.recorder import Plan
from modelviz.graphlib.frontends.torch.training.traced import Placed, Traced, warning

_ATTENTION = "scaled_dot_product_attention"


def dropout_in_eval(traced: Traced) -> Iterator[Placed]:
    """A module in training mode is run once more, in eval mode, but only if its code leaves room for doubt."""
    registered = set(map(id, traced.modules.values()))
    suspects = {
        call.node.place: call
        for call in traced.invocations[::-1]
        if drops(call) and id(call.module) not in registered and traced.authors.wrote(call.node)
    }
    if any(module.training for module in traced.modules.values()):
        suspects = {place: call for place, call in suspects.items() if not _asks_for_the_mode(call)}
        calls = traced.rerun(Plan(in_eval=True)).calls if suspects else []
        still_on = {call.place for call in calls if any(map(drops, call.invocations))}
        suspects = {place: call for place, call in suspects.items() if place in still_on}
    for call in reversed(suspects.values()):
        message = "this dropout stays on after model.eval(), so predictions are random"
        is_meant = not call.module and any(getattr(each, "value", None) is True for each in _modes(call))
        if call.module:
            help = "eval() doesn't reach this layer: make it in __init__, and keep it in an attribute"
        elif call.name == _ATTENTION:
            help = "pass dropout_p=p if self.training else 0.0"
        else:
            help = "pass training=self.training" + (", unless it is meant to sample" if is_meant else "")
        yield warning(call.node, "eval-dropout", message, help, severity="note" if is_meant else "warning")


def _statement(call: Invocation) -> list[ast.AST]:
    at = call.node.location
    return [node for statement in statements_at(at.file, at.line)[-1:] for node in ast.walk(statement)]


def _modes(call: Invocation) -> Iterator[ast.expr]:
    """What is written for `training`, by name or in third place."""
    for node in _statement(call):
        if isinstance(node, ast.keyword) and node.arg == "training":
            yield node.value
        elif isinstance(node, ast.Call) and "dropout" in ast.unparse(node.func):
            yield from node.args[2:3]


def _asks_for_the_mode(call: Invocation) -> bool:
    """A module that isn't registered never learns of the mode, even if it asks."""
    return not call.module and any(getattr(node, "attr", None) == "training" for node in _statement(call))
