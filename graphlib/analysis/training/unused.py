"""Finds trainable weights that reach no output: a whole layer, a piece of one, or one of its two directions."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from modelviz.graphlib import ops
from modelviz.graphlib.analysis.training.axes.flow import RECURRENCES
from modelviz.graphlib.analysis.training.axes.pieces import Axis, size_of
from modelviz.graphlib.analysis.training.steps import Step, Steps, Value
from modelviz.graphlib.analysis.training.values import before_moves, only_moves
from modelviz.graphlib.analysis.training.walk import Walk
from modelviz.graphlib.analysis.training.warning import Found
from modelviz.graphlib.base.code_owners import is_users
from modelviz.graphlib.base.statements import statements_at, statements_in
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.ir.report import NodeReport
from modelviz.graphlib.ops.layers.dense import _Affine

_LONGEST_WAY = 32


def dead_branches(walk: Walk) -> Iterator[Found]:
    """One warning for each branch, at its last layer that has weights. A node that allows `unused` counts as used."""
    model, nodes, alive = walk.steps.model, walk.steps.nodes, set(walk.steps.output_nodes)
    if not alive:
        return
    dead = []
    for id, (node, edges, _) in reversed(list(nodes.items())):
        if id in alive or "unused" in node.allow:
            for edge in edges:
                alive.add(edge.source)
        else:
            dead.append(id)
    if not any(nodes[id].result.params for id in dead):
        return
    dead_ids = set(dead)
    used = {key for id, entry in nodes.items() if id not in dead_ids for key in _weights(entry)}
    end_of: dict[str, str] = {}
    branches: dict[str, list[str]] = {}
    for id in dead:
        end = end_of.setdefault(id, id)
        for edge in nodes[id].edges:
            end_of.setdefault(edge.source, end)
        if set(_weights(nodes[id])) - used:
            branches.setdefault(end, []).append(id)
    for end, layers in branches.items():
        names = listed(dict.fromkeys(nodes[id].node.twin or id for id in layers[::-1]), most=4)
        message = f"the result of {end} reaches no output, so the weights of {names} never train"
        help = (
            "give it to a later layer as an input, make it an output, or remove it"
            if model.dialect.is_native
            else "use the result, or remove the layer"
        )
        yield Found(
            "unused",
            nodes[layers[0]].node,
            message,
            help,
            None,
            nodes[end].node,
            "nothing uses this",
            (layers[-1], end),
        )


def _weights(entry: NodeReport) -> Iterator[object]:
    for param in entry.result.params:
        if param.trainable:
            yield (param.owner or entry.node.id, param.name) if param.key is None else param.key


def unused_pieces(walk: Walk) -> Iterator[Found]:
    """As when the keys stand in for the values. A piece may be dropped on purpose, so it takes a further sign."""
    steps = walk.steps
    for step in steps.all:
        made = before_moves(step.values[0]) if isinstance(step.op, ops.Split) and step.values else None
        if made is None or not isinstance(made.step.op, _Affine) or len(steps.readers[made]) > 1:
            continue
        idle = [at for at, piece in enumerate(step.outputs) if piece not in steps.alive]
        busy = [uses for piece in step.outputs if len(uses := _uses_of(piece, steps)) > 1]
        is_kept = any(
            "unused" in each.node.allow
            for at in idle
            for each in (step, *steps.readers.get(step.outputs[at], ()))
        )
        if idle and not is_kept and (busy or _is_forgotten(step, idle[0])):
            message = (
                f"piece {idle[0] + 1} of {len(step.outputs)} reaches no output, so that part of {made.step.node.id} "
                "never trains"
            )
            help = "use it, or make the layer narrower"
            again = busy[0][-1].node if busy else None
            yield Found("unused", step.node, message, help, None, again, "another piece is used again here")


def _is_forgotten(split: Step, piece: int) -> bool:
    """Whether Python code gives the piece a proper name, and never reads that."""
    at = split.node.location
    is_python = at and at.file.endswith(".py") and is_users(at.file)
    statement = statements_at(at.file, at.line)[-1:] if at and is_python else []
    names = [
        each
        for last in statement
        for target in getattr(last, "targets", ())
        for each in getattr(target, "elts", ())
    ]
    name = getattr(names[piece], "id", "_") if len(names) == len(split.outputs) else "_"
    if at is None or name.startswith(("_", "unused", "dummy")):
        return False
    functions = (each for each in statements_in(at.file) if isinstance(each, ast.FunctionDef))
    around = (each for each in functions if each.lineno <= (at.line or 0) <= (each.end_lineno or 0))
    reads = (
        node for each in around for node in ast.walk(each) if isinstance(node, ast.Name) and node.id == name
    )
    return not any(isinstance(node.ctx, ast.Load) for node in reads)


def _uses_of(value: Value, steps: Steps) -> list[Step]:
    """The steps that compute with it, after any moves."""
    copies, uses = [value], []
    for copy in copies:
        for reader in steps.readers.get(copy, ()):
            if (
                only_moves(reader)
                and len(reader.values) == 1
                and not isinstance(reader.op, ops.Index | ops.Split)
            ):
                copies += reader.outputs
            elif any(each in steps.alive for each in reader.outputs):
                uses.append(reader)
    return sorted(uses, key=steps.all.index) if len(uses) > 1 else uses


def wasted_directions(walk: Walk) -> Iterator[Found]:
    """At the last position, the backward half of a bidirectional layer has seen that position and no other."""
    steps = walk.steps
    for step in steps.all:
        source = step.values[0].step if isinstance(step.op, ops.Reverse) and step.values else None
        if source is None or not isinstance(source.op, RECURRENCES) or step.values[0].index:
            continue
        time = walk.flow.axes[step.outputs[0]][1:2]
        if any(state in steps.alive for state in source.outputs[1:]) or not time or size_of(time[0]) < 2:
            continue
        picks = _picks_of(step.outputs[0], time[0], walk)
        if picks:
            message = (
                f"at the last position, the backward half of {source.node.id} has read only that position, so its "
                "recurrent weights never train"
            )
            help = (
                "join the last state of each direction: the forward half of the "
                "last position, and the backward half of the first"
            )
            path = source.node.id, picks[0].node.id
            yield Found(
                "unused", picks[0].node, message, help, "at", source.node, "it runs in both directions", path
            )


def _picks_of(value: Value, time: Axis, walk: Walk) -> list[Step]:
    """The steps that take the last position of `value`, if nothing else is ever done with it."""
    steps, copies, picks = walk.steps, [value], []
    for copy in copies:
        axes = list(walk.flow.axes[copy])
        if copy in steps.outputs or axes.count(time) != 1:
            return []
        at = axes.index(time)
        for reader in (
            each for each in steps.readers.get(copy, ()) if any(x in steps.alive for x in each.outputs)
        ):
            routes = steps.routes_to(reader.outputs[0])
            route = routes.inputs[reader.inputs.index(copy)][at] if routes else None
            is_one = route and (route.to is None or (reader.outputs[0].shape or ())[route.to] == 1)
            if (
                route
                and is_one
                and route.how == "moved"
                and list(route.reads(0, size_of(time))) == [size_of(time) - 1]
            ):
                picks.append(reader)
            elif route and route.how in ("kept", "regrouped") and len(copies) < _LONGEST_WAY:
                copies += reader.outputs
            else:
                return []
    return picks
