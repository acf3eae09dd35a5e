"""Finds weights that PyTorch doesn't know of, and containers that hold one module several times."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Hashable, Iterator

from torch import nn

from modelviz.graphlib.base.code_owners import is_users
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.statements import statements_at
from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.frontends.torch.tensors import FACTORIES, leaves
from modelviz.graphlib.frontends.torch.trace.data import Call, Value
from modelviz.graphlib.frontends.torch.training.authors import assignment_of
from modelviz.graphlib.frontends.torch.training.traced import Holder, Placed, Traced, warning
from modelviz.graphlib.frontends.torch.weightless import place_of

_UNSEEN = "the optimiser, .to() and state_dict() never see"
_CONTAINERS = nn.ModuleList | nn.Sequential | nn.ModuleDict
_MAKERS = FACTORIES | {"from_numpy"}


def unregistered(traced: Traced) -> Iterator[Placed]:
    registered = {id(weight): weight for weight in traced.root.parameters()}
    filled = {id(_written_weight(call.values[0])) for call in traced.invocations if call.name == "copy_"}
    seen: set[Hashable] = set()
    moved = dict(_moved_parameters(traced))
    for call in traced.invocations:
        node = call.node
        for value in call.values:
            if value.trains_as is None or node.stops_gradient or node not in traced.alive:
                continue
            if value.trains_as in registered:
                at = moved.get(value.trains_as)
                if at and at not in seen:
                    seen.add(at)
                    message = f"on a GPU, .to() makes a plain tensor of this parameter, which {_UNSEEN}"
                    help = "move the tensor inside, as in nn.Parameter(tensor.to(device)), or leave it to model.to()"
                    yield warning(
                        node, "unregistered", message, help, (node.location, "it is used here"), at=at
                    )
            elif value.made_in_forward:
                at = value.made_in_forward.location
                if (
                    at not in seen
                    and at
                    and is_users(at.file)
                    and not value.is_filled
                    and value.trains_as not in filled
                ):
                    seen.add(at)
                    message = f"these weights are made inside forward, so they stay random: {_UNSEEN} them"
                    help = "make them once in __init__, and keep them in an attribute"
                    yield warning(
                        node, "unregistered", message, help, (node.location, "they are used here"), at=at
                    )
            elif (holder := traced.holders.get(value.trains_as)) and holder not in seen:
                seen.add(holder)
                yield _in_a_plain_attribute(node, holder, traced.authors.set_at(holder.module, holder.name))


def _moved_parameters(traced: Traced) -> Iterator[tuple[int, Location]]:
    """Each `self.w = nn.Parameter(...).to(device)`. On the CPU that is the same parameter, so only the source tells."""
    for module in filter(traced.authors.wrote_class_of, traced.modules.values()):
        for name, weight in module.named_parameters(recurse=False):
            at = traced.authors.set_at(module, name)
            for statement in statements_at(at.file, at.line)[-1:] if at else ():
                made = _moved_parameter(statement)
                if made and (found := assignment_of(module, name)) and _is_on_the_cpu(made, found[1].tree):
                    yield id(weight), found[0]


def _moved_parameter(statement: ast.stmt) -> ast.Call | None:
    match getattr(statement, "value", None):
        case ast.Call(func=ast.Attribute(value=ast.Call() as made)) as call if _is_a_move(call):
            return made if ast.unparse(made.func).endswith("Parameter") else None
    return None


def _is_a_move(call: ast.Call) -> bool:
    name = getattr(call.func, "attr", None)
    target = " ".join(map(ast.unparse, (*call.args, *call.keywords))).lower()
    return name == "cuda" or (name == "to" and bool(re.search("dev|cuda|gpu", target)))


def _is_on_the_cpu(tensor: ast.expr, method: ast.FunctionDef) -> bool:
    """Whether `method` makes it with a function such as `torch.randn`, and names no device on the way.

    Any other tensor may be on the device already, and then `.to()` gives the parameter itself.
    """
    earlier = [n for n in ast.walk(method) if isinstance(n, ast.Assign) and n.lineno < tensor.lineno]
    nodes = list(ast.walk(tensor))
    for node in nodes:  # it grows by what each variable was set to
        name = ast.unparse(node) if isinstance(node, ast.Name | ast.Attribute) else ""
        for assignment in [each for each in earlier if name in map(ast.unparse, each.targets)]:
            earlier.remove(assignment)
            nodes += ast.walk(assignment.value)
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    is_placed = any(
        _is_a_move(call)
        or "cuda" in ast.unparse(call.func)
        or {"device", None} & {k.arg for k in call.keywords}
        for call in calls
    )
    names = [ast.unparse(call.func).rpartition(".")[2] for call in calls]
    return not is_placed and any(name in _MAKERS or name.endswith("Tensor") for name in names)


def _written_weight(value: Value) -> object:
    """For `weight.copy_(...)` and `weight.data.copy_(...)`."""
    is_a_view = value.weight is None and value.source and value.source.kind in ("data", "detach")
    return (
        value.source.inputs[0].weight if is_a_view and value.source and value.source.inputs else value.weight
    )


def _in_a_plain_attribute(node: Call, holder: Holder, at: Location | None) -> Placed:
    if holder.container is None:
        message = (
            f"self.{holder.name} wants a gradient but is no nn.Parameter, so it never trains: {_UNSEEN} it"
        )
        help = "make nn.Parameter(...) the last thing that is done to it"
    else:
        holds_modules = any(
            isinstance(each, nn.Module) for each in leaves(getattr(holder.module, holder.name))
        )
        kind = "Module" if holds_modules else "Parameter"
        message = (
            f"self.{holder.name} is a plain {holder.container}, so its weights never train: {_UNSEEN} them"
        )
        help = f"wrap it in nn.{kind}{holder.container.title()}(...)"
    return warning(node, "unregistered", message, help, (node.location, "they are used here"), at=at)


def repeated(traced: Traced) -> Iterator[Placed]:
    """A module that also has an attribute of its own is taken to be shared on purpose."""
    for path, container in traced.modules.items():
        if not isinstance(container, _CONTAINERS) or len(set(map(id, container._modules.values()))) == len(
            container
        ):
            continue
        named = {
            id(child)
            for module in traced.modules.values()
            if not isinstance(module, _CONTAINERS)
            for child in module.children()
        }
        counts = Counter(map(id, container._modules.values()))
        parent, name = traced.attribute_holding(path)
        at = place_of(container) or _place_in_the_source(traced.modules.get(parent), name)
        for child in container.children():
            trains = any(weight.requires_grad for weight in child.parameters())
            if counts[id(child)] == 1 or not trains or id(child) in named or not (at and is_users(at.file)):
                continue
            kind = type(child).__name__
            message = (
                f"{path or type(container).__name__} holds the same {kind} {counted(counts[id(child)], 'time')}, "
                "so those layers share one set of weights"
            )
            help = f"make a new one for each place, as in [{kind}(...) for _ in range({counts[id(child)]})]"
            for node in traced.trace.calls:
                if any(module is child for module in node.modules):
                    yield warning(
                        node,
                        "repeated-module",
                        message,
                        help,
                        (place_of(child), f"{kind} is made here"),
                        at=at,
                    )
                    break


def _place_in_the_source(owner: nn.Module | None, name: str) -> Location | None:
    """For a live module: the one `[...] * n` in the method that sets the attribute, or else where it is set."""
    at, method = assignment_of(owner, name) or (None, None)
    nodes = ast.walk(method.tree) if method else ()
    repeats = [
        node
        for node in nodes
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult) and isinstance(node.left, ast.List)
    ]
    return Location(at.file, repeats[0].lineno, repeats[0].col_offset + 1) if at and len(repeats) == 1 else at
