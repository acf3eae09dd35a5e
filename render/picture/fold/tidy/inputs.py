"""Names the members of an input that is a tuple."""

from __future__ import annotations

import ast

from modelviz.render.picture.fold.tidy.draft import Draft
from modelviz.render.picture.fold.words.names import as_input


def name_members(draft: Draft) -> None:
    """After `audio, text = pair`, the input `pair.0` is `Audio`."""
    inputs = {id: entry for id, entry in draft.nodes.items() if entry.node.op.kind == "input"}
    variables: dict[str, str] = {}
    for id, (node, _, _) in inputs.items():
        if "." in id and node.location and not node.label:  # its place is the line of `def forward`
            function = draft.source.function(node.location._replace(column=100))
            variables[id] = _unpacked(function, id.partition(".")[0]).get(id, "") if function else ""
    for id, name in variables.items():
        if name.strip("_"):
            shape = inputs[id].result.outputs[0].shape or ()
            label = as_input(name, shape, {*inputs, *variables.values()})
            draft.set(id, plumbing=inputs[id].node.plumbing, label=label)


def _unpacked(function: ast.FunctionDef, argument: str) -> dict[str, str]:
    """
    >>> _unpacked(ast.parse("def f(p): a, (b, c) = p; d = p[2]; p = g(p); e, f = p").body[0], "p")
    {'p.0': 'a', 'p.1.0': 'b', 'p.1.1': 'c', 'p.2': 'd'}
    """
    found: dict[str, str] = {}

    def assign(target: ast.expr, source: str) -> None:
        if isinstance(target, ast.Name):
            found.setdefault(source, target.id)
        for at, each in enumerate(_members(target)):
            if isinstance(each, ast.Starred):
                break
            assign(each, f"{source}.{at}")

    for statement in function.body:
        if isinstance(statement, ast.Assign):
            target, value = statement.targets[0], statement.value
            are_several = isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)
            for one, given in zip(_members(target), _members(value)) if are_several else [(target, value)]:
                match given:
                    case ast.Name(id=name) if name == argument:
                        assign(one, name)
                    case ast.Subscript(ast.Name(id=name), ast.Constant(value=int(at))) if name == argument:
                        assign(one, f"{name}.{at}")
        names = (each for each in ast.walk(statement) if isinstance(each, ast.Name))
        if any(each.id == argument and isinstance(each.ctx, ast.Store) for each in names):
            break
    return found


def _members(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple | ast.List) else []
