"""Takes out what an imported model did only for its framework's sake."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator

from modelviz.graphlib import ops
from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.export.model_file.flat import Flat, FlatLayer, Port
from modelviz.graphlib.ir.options.option_types import ACTIVATIONS


def tidied(flat: Flat) -> Flat:
    users = Counter(port.line for port in _ports(flat))
    for line in flat.lines:
        _keep_leading_axes(line, users)
    same: dict[FlatLayer, Port] = {}
    joins: dict[Hashable, FlatLayer] = {}
    for line in flat.lines:
        line.inputs = [same.get(each.line, each) if isinstance(each, Port) else each for each in line.inputs]
        _merge_with_source(line)
        _take_numbers(line)
        _join_onto(line, joins)
        if absorbing := _absorbed(line, users):
            same[line] = absorbing
            users[absorbing.line] = users[line]
        first = line.inputs[0] if line.inputs else None
        if isinstance(first, Port) and _changes_nothing(line, first):
            same[line] = first
            users[first.line] += users[line] - 1
    flat = flat._replace(outputs=[(name, same.get(port.line, port)) for name, port in flat.outputs])
    return flat._replace(lines=_beside_their_users(_alive(flat), [port for _, port in flat.outputs]))


def _ports(flat: Flat) -> Iterator[Port]:
    yield from (each for line in flat.lines for each in line.inputs if isinstance(each, Port))
    yield from (port for _, port in flat.outputs)


def _source(line: FlatLayer) -> FlatLayer | None:
    return line.inputs[0].line if line.inputs and isinstance(line.inputs[0], Port) else None


def _keep_leading_axes(line: FlatLayer, users: Counter[FlatLayer]) -> None:
    """A dense layer takes any leading axes, so they needn't be merged before it and parted after it."""
    dense = _source(line)
    merging = dense and _source(dense)
    if not (dense and merging and users[dense] == users[merging] == 1 and "?" not in str(line.outputs[0])):
        return
    if [type(each.op) for each in (merging, dense, line)] == [ops.Reshape, ops.Dense, ops.Reshape]:
        merged, parted = merging.outputs[0], line.outputs[0]
        if parted.rank and parted.dims[-1].size == dense.outputs[0].dims[-1].size:
            merging.outputs = [merged._replace(dims=(*parted.dims[:-1], merged.dims[-1]))]
            merging.op, dense.outputs = (
                merging.op.with_options({"shape": merging.outputs[0].shape}),
                line.outputs,
            )


def _merge_with_source(line: FlatLayer) -> None:
    """Two reshapes in a row are one, and so are two transposes."""
    before = _source(line)
    if before is None or "?" in str(before.outputs[0]):
        return
    if isinstance(line.op, ops.Reshape) and isinstance(before.op, ops.Reshape):
        line.inputs = before.inputs[:1]
    first, second = (each.op.axes if isinstance(each.op, ops.Transpose) else None for each in (before, line))
    if first and second:
        order = tuple(int(first[int(axis)]) % len(first) for axis in second)
        line.op, line.inputs = line.op.with_options({"axes": order}), before.inputs[:1]


def _take_numbers(line: FlatLayer) -> None:
    """Arithmetic takes a constant scalar as a bare number."""
    if (
        line.op.family != "arithmetic"
        or len(line.inputs) != 2
        or isinstance(line.op, ops.Einsum | ops.Matmul)
    ):
        return
    for slot, (given, other) in enumerate((line.inputs, line.inputs[::-1])):
        if isinstance(given, Port) and isinstance(other, Port) and isinstance(given.line.op, ops.Constant):
            x, value = given.tensor, given.line.op.value
            if x.rank == 0 and x.dtype == other.tensor.dtype != "bool" and isinstance(value, int | float):
                line.inputs[slot] = value
                return


def _join_onto(line: FlatLayer, joins: dict[Hashable, FlatLayer]) -> None:
    """A DenseNet joins all its features anew for each layer. Adding the newest to the last join is the same."""
    if isinstance(line.op, ops.Concatenate):
        joins[line.op.axis, *line.inputs] = line
        if before := joins.get((line.op.axis, *line.inputs[:-1])):
            line.inputs = [Port(before), line.inputs[-1]]


def _absorbed(line: FlatLayer, users: Counter[FlatLayer]) -> Port | None:
    """The layer that takes `line` in as its bias or its activation, if one does."""
    ports = [each for each in line.inputs if isinstance(each, Port)]
    port = next((each for each in ports if isinstance(each.line.op, ops.Dense | ops.Conv)), None)
    if port is None or users[port.line] != 1 or port.tensor.dtype != line.outputs[0].dtype:
        return None
    layer, op = port.line, port.line.op
    assert isinstance(op, ops.Dense | ops.Conv)
    if op.activation is None and line.node is layer.node and line.op.kind in ACTIVATIONS:
        if line.op.options() in ({}, {"axis": -1}):
            layer.op = op.with_options({"activation": line.op.kind})
            return port
    elif isinstance(line.op, ops.Add) and isinstance(op, ops.Dense) and len(line.inputs) == len(ports) == 2:
        bias = ports[ports[0] is port].line
        is_own = isinstance(bias.op, ops.Param) and users[bias] == 1 and bias.is_stored and not layer.shares
        if is_own and not (op.use_bias or op.activation) and bias.outputs[0].shape == (op.units,):
            layer.op = op.with_options({"use_bias": True})
            return port
    return None


def _changes_nothing(line: FlatLayer, given: Port) -> bool:
    x, y = given.tensor, line.outputs[0]
    if x.dtype != y.dtype or x.shape != y.shape or "?" in str(x) or x.rank is None:
        return False
    if isinstance(line.op, ops.Index):
        return not any(getattr(entry, "step", None) for entry in line.op.subscript().entries)
    if isinstance(line.op, ops.Transpose):
        return line.op.axes == tuple(range(x.rank))
    if isinstance(line.op, ops.Dropout):
        return line.op.rate == 0
    if isinstance(line.op, ops.Multiply | ops.Add):
        return line.inputs[1:] == [int(isinstance(line.op, ops.Multiply))]
    return isinstance(
        line.op, ops.Reshape | ops.Broadcast | ops.AsType | ops.Linear | ops.Pad | ops.Tile
    ) and (not isinstance(line.op, ops.Pad) or "-" not in str(line.op.padding_config))


def _alive(flat: Flat) -> list[FlatLayer]:
    """The inputs, and whatever leads to an output or to weights that count."""
    alive = {port.line for _, port in flat.outputs}
    for line in reversed(flat.lines):
        counts = line.params and not (line.shares or line.is_stored) and line.keys.get("trainable", True)
        if line in alive or counts or isinstance(line.op, Source):
            alive.update([line, *(each.line for each in line.inputs if isinstance(each, Port))])
            alive.update(filter(None, [line.shares]))
    return [line for line in flat.lines if line in alive]


def _beside_their_users(lines: list[FlatLayer], outputs: list[Port]) -> list[FlatLayer]:
    """A file's arrays may all stand at its start. Each goes just before its first user, and into that one's block."""
    placed: dict[FlatLayer, None] = {}

    def place(line: FlatLayer, user: FlatLayer) -> None:
        for each in line.inputs:
            if isinstance(each, Port) and each.line.is_stored and each.line not in placed:
                place(each.line, user)
        if line is not user:
            line.node = line.node._replace(id=re.split(r"[./]", line.node.id)[-1], group=user.node.group)
            line.is_main = line.is_main and bool(line.params)
        placed[line] = None

    for line in *(line for line in lines if not line.is_stored), *(port.line for port in outputs):
        place(line, line)
    return [*placed]
