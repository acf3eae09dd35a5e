"""Finds modules that `forward` never calls, and statements whose result is dropped."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterable, Iterator

from torch import nn

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.statements import asks_about_training, statements_at, statements_in
from modelviz.graphlib.frontends.torch.tensors import is_in_place
from modelviz.graphlib.frontends.torch.trace.data import NEVER_CALLED, Call
from modelviz.graphlib.frontends.torch.training.authors import (
    is_own_attribute,
    is_pytorchs,
    library_bases,
    methods_in,
    methods_of,
    nodes_in,
)
from modelviz.graphlib.frontends.torch.training.traced import Placed, Traced, warning
from modelviz.graphlib.frontends.torch.weightless import place_of

_CONTAINERS = nn.ModuleList | nn.ModuleDict | nn.ParameterList | nn.ParameterDict
_LOOK_UPS = (
    "getattr",
    "children",
    "named_children",
    "_modules",
    "get_submodule",
    "parameters",
    "named_parameters",
)
"""With one of these, a method may reach a module without naming it."""


def never_called(traced: Traced) -> Iterator[Placed]:
    """One finding for each outermost module or parameter whose weights the run never reached."""
    idle = [call for call in traced.trace.calls if call.description == NEVER_CALLED]
    if not idle or traced.trace.has_hidden_uses:
        return
    idle_keys = {key for call in idle for key in call.weights}
    node_of = {key: call for call in idle for key in call.weights}
    called = {id(module) for call in traced.trace.calls for module in call.modules}
    reported: set[int] = set()
    for path, parent in traced.modules.items():
        parts = [*parent.named_parameters(recurse=False), *parent.named_children()]
        for name, part in parts if not is_pytorchs(parent) or isinstance(parent, _CONTAINERS) else ():
            weights = list(part.parameters()) if isinstance(part, nn.Module) else [part]
            keys = set(map(id, weights))
            if keys and keys <= idle_keys and not keys <= reported and id(part) not in called:
                reported |= keys
                is_frozen = not any(weight.requires_grad for weight in weights)
                owner, attribute = traced.attribute_holding(f"{path}.{name}".lstrip("."))
                site = traced.authors.set_at(traced.modules[owner], attribute)  # one helper may make several
                for call, found in _never_called(
                    traced, node_of[id(weights[0])], path, name, part, is_frozen
                ):
                    yield call, found._replace(site=site and (site, found.severity))


def _never_called(
    traced: Traced, node: Call, path: str, name: str, part: object, is_frozen: bool
) -> Iterator[Placed]:
    """A run in eval mode doesn't show what training uses, so there the model's code must have no use for it."""
    subject = f"{path}.{name}".lstrip(".")
    path, name = traced.attribute_holding(subject)
    assigned = traced.authors.set_at(traced.modules[path], name)
    at = (place_of(part) if isinstance(part, nn.Module) else None) or assigned
    is_a_stub = not any(call.weights for call in traced.trace.calls if call.description != NEVER_CALLED)
    is_sure = assigned and not (is_frozen or is_a_stub) and not _may_be_used(traced, path, name)
    if is_sure:
        message = (
            f"{subject} is never used, so it never trains, and DistributedDataParallel refuses the model"
        )
        help = "use it in forward, or remove it"
        yield warning(node, "unused", message, help, (assigned, "it is kept here"), at=at)
    elif (assigned and not _model_may_use(traced, path, name)) or all(
        module.training for module in _around(traced, path)
    ):
        message = f"{subject} is not used in this run" + (
            ", and is frozen" if is_frozen else ", so it gets no gradient"
        )
        yield warning(node, "unused", message, "if nothing else uses it, remove it", at=at, severity="note")


def _around(traced: Traced, path: str) -> list[nn.Module]:
    """The module at `path`, and those that hold it."""
    steps = path.split(".") if path else []
    return [traced.modules[".".join(steps[:count])] for count in range(len(steps) + 1)]


def _may_be_used(traced: Traced, path: str, name: str) -> bool:
    """Whether any code but the constructor names it, or could find it without its name."""
    heirs = [method for kind in type(traced.modules[path]).__subclasses__() for method in methods_in(kind)]
    if _model_may_use(traced, path, name) or any(_may_read(method.tree, name) for method in heirs):
        return True
    files = {method.file for module in _around(traced, path) for method in methods_of(module)}
    return _is_named_from_outside(name, nodes_in(files))


def _model_may_use(traced: Traced, path: str, name: str) -> bool:
    """The same, of the code of its owner and of the modules around that."""
    *holders, owner = _around(traced, path)
    if any("forward" in vars(base) for base in library_bases(owner)):
        return True
    if any(_may_read(method.tree, name) for method in methods_of(owner)):
        return True
    trees = (method.tree for module in holders for method in methods_of(module))
    return _is_named_from_outside(name, (node for tree in trees for node in ast.walk(tree)))


def _is_named_from_outside(name: str, nodes: Iterable[ast.AST]) -> bool:
    named = (node for node in nodes if isinstance(node, ast.Attribute) and node.attr == name)
    return any(getattr(node.value, "id", "") not in ("self", "nn", "F", "torch") for node in named)


def _may_read(method: ast.FunctionDef, name: str) -> bool:
    for node in ast.walk(method) if method.name != "__init__" else ():
        if is_own_attribute(node, name) and isinstance(getattr(node, "ctx", None), ast.Load):
            return True
        if method.name == "forward" and getattr(node, "attr", getattr(node, "id", None)) in _LOOK_UPS:
            return True
    return False


def dropped_results(traced: Traced) -> Iterator[Placed]:
    """`x.masked_fill(...)` as a statement does nothing, as it makes a new tensor."""
    told: set[Location] = set()
    for call in _loose_ends(traced):
        if _has_effects(call):
            continue
        if traced.authors.wrote(call) and _is_last_in(call, ast.Expr):
            help = "it doesn't work in place: keep its result, as in x = ..."
            if any(map(_has_effects, _in_its_line(call)[1:])):  # as in `w.copy_(x).view(-1)`
                yield warning(call, "unused", f"the result of {call.kind} is dropped", help, severity="note")
            else:
                message = f"the result of {call.kind} is dropped, so this line has no effect"
                yield warning(call, "unused", message, help)
        elif not call.weights and (at := _dropping_caller(call, traced)) and at not in told:
            told.add(at)
            message = "the result of this call is dropped, so the line has no effect"
            help = "the function returns new tensors: keep them, as in x = ..."
            yield warning(call, "unused", message, help, (call.location, "it is returned here"), at=at)


def dropped_in_any_mode(traced: Traced) -> set[Call]:
    """The calls whose results the code plainly throws away. Any other may be for a branch that only training takes."""
    ends = (
        call
        for call in _loose_ends(traced)
        if _is_last_in(call, ast.Expr) or _dropping_caller(call, traced) or _is_given_an_idle_name(call)
    )
    return {each for call in ends for each in _in_its_line(call)}


def _loose_ends(traced: Traced) -> Iterator[Call]:
    for call in traced.trace.calls:
        is_used = call in traced.alive or call in traced.read or call.is_read or call.is_kept
        if call.inputs and call.invocations and not is_used:
            yield call


def _has_effects(call: Call) -> bool:
    return any(
        is_in_place(each.name)
        or each.kwargs.get("inplace")
        or "out" in each.kwargs
        or each.name == "batch_norm"
        for each in call.invocations
    )


def _in_its_line(call: Call) -> list[Call]:
    """`call`, then the calls that its line made on the way to it."""
    found = [call]
    for each in found:
        sources = dict.fromkeys(value.source for value in each.inputs if value.source)
        found += [
            source
            for source in sources
            if source not in found
            and source.callers == call.callers
            and (source.location or ())[:2] == (call.location or ())[:2]
        ]
    return found


def _is_given_an_idle_name(call: Call) -> bool:
    """As in `y = self.norm(x)`, where no code that can run later names `y`."""
    if not (call.location and _is_last_in(call, ast.Assign)):
        return False
    around = statements_at(call.location.file, call.location.line)
    statement, functions = around[-1], _functions_around(around[-1], call.location)
    targets = getattr(statement, "targets", ())
    if not functions or not all(isinstance(target, ast.Name) for target in targets):
        return False
    is_in_a_loop = any(isinstance(each, ast.For | ast.While) for each in around)
    nodes = list(ast.walk(functions[-1]))
    if any(isinstance(node, ast.Global | ast.Nonlocal | ast.Lambda | ast.FunctionDef) for node in nodes[1:]):
        return False
    names = {"locals", *(target.id for target in targets)}
    return not any(
        isinstance(node, ast.Name)
        and node.id in names
        and (is_in_a_loop or node.lineno > (statement.end_lineno or 0))
        and node not in targets
        for node in nodes
    )


def _dropping_caller(call: Call, traced: Traced) -> Location | None:
    """The statement that calls a function and no more, where that function returns the result of `call`."""
    if not (call.location and call.callers):
        return None
    inner, outer = (statements_at(at.file, at.line)[-1:] for at in (call.location, call.callers[0]))
    is_dropped = any(isinstance(each, ast.Expr) and _is_a_plain_call(each.value) for each in outer)
    if not (is_dropped and inner and _is_returned(inner[0], call.location)):
        return None
    is_two_way = any(map(asks_about_training, _functions_around(inner[0], call.location)))
    return None if is_two_way and not traced.modules[""].training else call.callers[0]


def _functions_around(statement: ast.stmt, at: Location) -> list[ast.FunctionDef]:
    return [
        each
        for each in statements_in(at.file)
        if isinstance(each, ast.FunctionDef) and each.lineno <= statement.lineno <= (each.end_lineno or 0)
    ]


def _is_a_plain_call(node: ast.expr) -> bool:
    """One that has no other call among its arguments, as `print(f(x))` has."""
    return isinstance(node, ast.Call) and sum(isinstance(each, ast.Call) for each in ast.walk(node)) == 1


def _is_returned(statement: ast.stmt, at: Location) -> bool:
    """By that statement; or by a later one, in a function that keeps nothing in an attribute."""
    functions = _functions_around(statement, at)
    nodes = list(ast.walk(functions[-1])) if functions else []
    if any(
        isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store) for node in nodes
    ):
        return False
    names = {
        node.id
        for target in getattr(statement, "targets", ())
        for node in ast.walk(target)
        if isinstance(node, ast.Name)
    }
    returned = {
        getattr(each, "id", None) for node in nodes if isinstance(node, ast.Return) for each in ast.walk(node)
    }
    return isinstance(statement, ast.Return) or bool(names & returned)


def _is_last_in(call: Call, kind: type[ast.Expr | ast.Assign]) -> bool:
    """Whether it gives the whole value of a statement of that kind."""
    at = call.location
    for statement in statements_at(at.file, at.line)[-1:] if at else ():
        if at and isinstance(statement, kind) and isinstance(statement.value, ast.Call | ast.BinOp):
            last = linecache.getline(at.file, statement.end_lineno or 0).encode()[: statement.end_col_offset]
            if at.end_column:
                return (at.line, at.end_column) == (statement.end_lineno, len(last.decode()) + 1)
            return (at.line, at.column) == (statement.value.lineno, statement.value.col_offset + 1)
    return False
